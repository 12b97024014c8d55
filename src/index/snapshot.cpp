#include "index/snapshot.hpp"

#include <bit>
#include <numeric>

#include "core/fail.hpp"
#include "pairs/engine/row_filter.hpp"

namespace gunwale::detail {

void Mask::publish(const Schema& schema, const Context& context) {
  if (schema.coded() == nullptr) return;
  copy = Tensor::wrap(words.data(), {std::ssize(words)}, Dtype::int32)
             .to(schema.device(), {.stream = context.stream});
}

RowRun Segment::run_of(const Share& share) const {
  RowRun run{storage->rows, ids(), share.count};
  if (share.count == written) return run;
  run.picks.reserve(share.count);
  for (int64_t first = 0; std::ssize(run.picks) < share.count; first += 32) {
    for (std::uint32_t bits = share.mask->words[first / 32];
         bits != 0 && std::ssize(run.picks) < share.count; bits &= bits - 1) {
      run.picks.push_back(first + std::countr_zero(bits));
    }
  }
  return run;
}

Slot Snapshot::find(int64_t id) const {
  if (id < 0 || id >= next_id) return -1;
  table->build_once(size, [&] {
    for (int64_t number = 0; number < std::ssize(segments); ++number) {
      const Segment& each = segments[number];
      const int64_t* ids = each.written > 0 ? each.ids() : nullptr;
      for (int64_t row = 0; row < each.written; ++row) {
        if (each.live.has(row)) table->insert(ids[row], slot_of(number, row));
      }
    }
  });
  return table->find(id, [&](Slot slot) {
    const int64_t row = row_of_slot(slot);
    return segment_of(slot) < std::ssize(segments) && row < segment(slot).written &&
           segment(slot).live.has(row) && segment(slot).ids()[row] == id;
  });
}

Subset::Subset(const Snapshot& snapshot) : snapshot_(&snapshot) {
  shares_.reserve(snapshot.segments.size());
  for (const Segment& segment : snapshot.segments) shares_.push_back(segment.live);
}

int64_t Subset::size() const {
  return std::transform_reduce(shares_.begin(), shares_.end(), int64_t{0}, std::plus(),
                               [](const Share& share) { return share.count; });
}

Subset::Layout Subset::lay_out(const Context& context) const {
  const std::vector<Segment>& segments = snapshot_->segments;
  std::vector<int64_t> order;
  for (int64_t number = 0; number < std::ssize(shares_); ++number) {
    if (shares_[number].count > 0) order.push_back(number);
  }
  std::ranges::sort(order, {}, [&](int64_t number) { return segments[number].ids()[0]; });
  Layout layout{nullptr, std::vector<int64_t>(segments.size())};
  std::vector<RowRun> runs;
  bool ids_rise = true;
  int64_t last_id = -1;
  for (const int64_t number : order) {
    layout.run_of_segment[number] = std::ssize(runs);
    const RowRun& run = runs.emplace_back(segments[number].run_of(shares_[number]));
    ids_rise = ids_rise && segments[number].ids_rise && run.ids[run.row(0)] > last_id;
    last_id = run.ids[run.row(run.count - 1)];
  }
  RowSet::Kind kind = snapshot_->schema->kind();
  kind.has_wide_integers = snapshot_->has_wide_integers;
  layout.rows =
      std::make_shared<RowSet>(kind, std::move(runs), ids_rise, Context{.stream = context.stream});
  return layout;
}

void SubsetBuilder::add(Slot slot) {
  if (slot < 0) return;
  std::shared_ptr<Mask>& mask = masks_[segment_of(slot)];
  Share& share = shares_[segment_of(slot)];
  if (!mask)
    share.mask = mask = std::make_shared<Mask>(snapshot_.segment(slot).storage->capacity, false);
  share.count += mask->set(row_of_slot(slot), true) ? 1 : 0;
}

void SubsetBuilder::publish(const Context& context) const {
  for (const std::shared_ptr<Mask>& mask : masks_) {
    if (mask) mask->publish(*snapshot_.schema, context);
  }
}

std::vector<int64_t> read_ids(std::string_view op, std::string_view name, const Tensor& ids,
                              const Context& context) {
  if (!ids.defined() || ids.rank() > 1)
    fail(op, "{} must have one axis, got shape {}", name, to_string(ids.shape()));
  require_integers(op, name, ids);
  return ids.to_vector<int64_t>({.stream = context.stream});
}

}  // namespace gunwale::detail
