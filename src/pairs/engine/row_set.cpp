#include "pairs/engine/row_set.hpp"

#include <algorithm>

#include "core/allocation.hpp"
#include "core/layout.hpp"

namespace gunwale::detail {
namespace {

/// Reads consecutive picks at once.
void read_picks(RowSource& source, const int64_t* picks, const Tensor& to) {
  for (int64_t begin = 0, end = 1; begin < to.size(0); begin = end++) {
    while (end < to.size(0) && picks[end] == picks[end - 1] + 1) ++end;
    source.read(picks[begin], to.slice(0, begin, end));
  }
}

}  // namespace

void copy_picked(const Rows& rows, const int64_t* picks, const Tensor& to, const Context& context,
                 const Tensor& room) {
  if (to.numel() == 0) return;
  const Device home = rows.device();
  const Context ordered{.stream = context.stream};
  const Tensor& from = rows.tensor();
  if (to.device() != home || from.is_conj() || from.is_neg()) {
    Tensor staged = Tensor::empty(to.shape(), to.dtype(), home, ordered);
    const Tensor stored = from.is_neg() ? from.neg_view() : from;
    copy_picked(rows.source() != nullptr ? rows : Rows(from.is_conj() ? stored.conj() : stored),
                picks, staged, context);
    if (from.is_neg()) staged = staged.neg_view();
    return to.copy_from(from.is_conj() ? staged.conj() : staged, context);
  }
  if (rows.source() != nullptr) return read_picks(*rows.source(), picks, to);
  const int64_t wanted = to.size(0);
  Tensor chosen = Tensor::wrap(const_cast<int64_t*>(picks), {wanted}, Dtype::int64);
  if (!home.is_cpu()) {
    const Tensor there = room.defined() ? front_of(room, {wanted})
                                        : Tensor::empty({wanted}, Dtype::int64, home, ordered);
    there.copy_from(std::exchange(chosen, there), context);
  }
  stream_on(home, context).device_queue()->gather(to, from, chosen);
}

void RowRun::copy_to(const Tensor& to, int64_t first, const Context& context,
                     const Tensor& room) const {
  if (to.numel() == 0) return;
  if (!picks.empty()) return copy_picked(rows, picks.data() + first, to, context, room);
  if (rows.source() == nullptr) {
    return to.copy_from(rows.tensor().slice(0, first, first + to.size(0)), context);
  }
  const Tensor staged = to.device().is_cpu() ? to : Tensor::empty(to.shape(), to.dtype());
  rows.source()->read(first, staged);
  if (!to.device().is_cpu()) to.copy_from(staged, context);
}

RowSet::RowSet(Kind kind, std::vector<RowRun> runs, bool ids_rise, Context context)
    : kind_(kind), ids_rise_(ids_rise), context_(std::move(context)) {
  for (RowRun& run : runs) add_outsiders(std::move(run));
  searched_ = starts_.back();
}

void RowSet::add_outsiders(RowRun run) {
  if (run.count == 0) return;
  starts_.push_back(starts_.back() + run.count);
  runs_.push_back(std::move(run));
}

void RowSet::for_each_part(int64_t first, int64_t count,
                           const std::function<void(Part)>& visit) const {
  auto run = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
  for (int64_t at = 0; at < count; ++run) {
    const int64_t some = std::min(count - at, starts_[run + 1] - first - at);
    visit({runs_[run], first + at - starts_[run], some, at});
    at += some;
  }
}

void RowSet::read(int64_t first, const Tensor& block) {
  for_each_part(first, block.size(0), [&](Part part) {
    // Several threads may be here, and a host's stream would let in one at a time.
    const Context context = part.run.rows.device().is_cpu() ? Context{.threads = 1} : context_;
    part.run.copy_to(block.slice(0, part.at, part.at + part.count), part.first, context);
  });
}

int64_t RowSet::position(int64_t run, int64_t row) const {
  const std::vector<int64_t>& picks = runs_[run].picks;
  return starts_[run] +
         (picks.empty() ? row : std::ranges::lower_bound(picks, row) - picks.begin());
}

bool RowSet::ids_are_positions() const {
  if (!ids_rise_ || searched_ != rows()) return false;
  const auto is_whole = [](const RowRun& run) { return run.picks.empty(); };
  return std::ranges::all_of(runs_, is_whole) &&
         (runs_.empty() || runs_.back().ids[runs_.back().count - 1] == rows() - 1);
}

bool RowSet::is_on(Device device) const {
  return std::ranges::all_of(runs_, [&](const RowRun& run) { return run.is_on(device); });
}

Tensor RowSet::in_place(Device device, int64_t first, int64_t count) const {
  Tensor found;
  for_each_part(first, count, [&](Part part) {
    if (part.count < count || !part.run.is_on(device)) return;
    if (!part.run.picks.empty()) return;
    found = part.run.rows.tensor().slice(0, part.first, part.first + count);
  });
  return found;
}

void RowSet::read_ids(int64_t first, int64_t count, int64_t* ids) const {
  for_each_part(first, count, [&](Part part) {
    for (int64_t i = 0; i < part.count; ++i) {
      ids[part.at + i] = part.run.ids[part.run.row(part.first + i)];
    }
  });
}

void RowSet::sample(const Tensor& to, const Tensor& host) const {
  if (to.numel() == 0) return;
  const int64_t step = rows() / to.size(0);
  for (std::size_t number = 0; number < runs_.size(); ++number) {
    const RowRun& run = runs_[number];
    const int64_t begin = ceil_div(starts_[number], step);
    const int64_t count = std::min(to.size(0), ceil_div(starts_[number + 1], step)) - begin;
    if (count <= 0) continue;
    const Tensor part = to.slice(0, begin, begin + count);
    const int64_t first = begin * step - starts_[number];
    if (run.is_on(to.device())) {
      // One strided copy, which passes over the picks: a sample only steers speed.
      const int64_t end = first + (count - 1) * step + 1;
      part.copy_from(run.rows.tensor().slice(0, first, end, step), context_);
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      run.copy_to(host.slice(0, begin + i, begin + i + 1), first + i * step, context_);
    }
    if (!to.device().is_cpu()) part.copy_from(host.slice(0, begin, begin + count), context_);
  }
}

}  // namespace gunwale::detail
