#include "index/change.hpp"

#include <bit>
#include <complex>
#include <map>

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "core/platform.hpp"
#include "index/file_rows.hpp"
#include "pairs/metric/latitudes.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale::detail {
namespace {

/// Segments of about one size are merged so many at a time, so a row is rewritten a few times in
/// all.
constexpr int kMergeBits = 3;
constexpr std::size_t kMerged = 1U << kMergeBits;

/// Whether every value of one type is a value of the other.
bool always_fits(Dtype from, Dtype to) {
  if (is_complex(from) && !is_complex(to)) return false;
  const Dtype a = real_dtype(from);
  const Dtype b = real_dtype(to);
  if (a == b || a == Dtype::boolean) return true;
  return item_size(a) < item_size(b) && (is_floating(b) || !is_floating(a));
}

RowSet alone(const Schema& schema, RowRun run, const Context& context) {
  RowSet::Kind kind = schema.kind();
  kind.dtype = run.rows.dtype();
  return {kind, {std::move(run)}, false, {.stream = context.stream}};
}

/// A range of a source.
class SourcePart final : public RowSource {
 public:
  SourcePart(RowSource& whole, int64_t first, int64_t count)
      : whole_(whole), first_(first), count_(count) {}

  [[nodiscard]] int64_t rows() const override { return count_; }
  [[nodiscard]] int64_t features() const override { return whole_.features(); }
  [[nodiscard]] Dtype dtype() const override { return whole_.dtype(); }
  void read(int64_t first, const Tensor& block) override { whole_.read(first_ + first, block); }

 private:
  RowSource& whole_;
  int64_t first_;
  int64_t count_;
};

RowRun part_of(const RowRun& run, int64_t first, int64_t count) {
  RowSource* source = run.rows.source();
  return {source != nullptr ? Rows(std::make_shared<SourcePart>(*source, first, count))
                            : Rows(run.rows.tensor().slice(0, first, first + count)),
          run.ids + first, count};
}

}  // namespace

std::vector<int64_t> Change::remove(std::span<const int64_t> ids) {
  std::vector<int64_t> removed;
  std::map<int64_t, std::shared_ptr<Mask>> masks;
  for (const int64_t id : ids) {
    const Slot slot = before_.find(id);
    if (slot < 0) continue;
    Segment& segment = draft_.segments[segment_of(slot)];
    std::shared_ptr<Mask>& mask = masks[segment_of(slot)];
    if (!mask) {
      mask = segment.live.mask ? std::make_shared<Mask>(*segment.live.mask)
                               : std::make_shared<Mask>(segment.storage->capacity, true);
      segment.live.mask = mask;
    }
    if (!mask->set(row_of_slot(slot), false)) continue;
    --segment.live.count;
    removed.push_back(id);
    needs_tidying_ = needs_tidying_ || 4 * segment.live.count < 3 * segment.storage->capacity;
  }
  for (const auto& [number, mask] : masks) mask->publish(*draft_.schema, call_.context());
  draft_.size -= std::ssize(removed);
  if (draft_.size == 0) draft_.has_wide_integers = false;
  return removed;
}

void Change::add(const Rows& rows, std::span<const int64_t> ids, int64_t later_rows) {
  const int64_t count = std::ssize(ids);
  if (count == 0) return;
  DistanceOptions metric = draft_.schema->options();
  metric.context = call_.context();
  if (draft_.schema->awaits_rows()) {
    const Tensor first =
        Tensor::empty({std::min<int64_t>(count, 1024), rows.shape()[1]}, rows.dtype());
    RowRun{rows}.copy_to(first, 0, call_.context());
    draft_.schema = std::make_shared<Schema>(call_.op(), in_own_dtype(first), metric);
  }
  if (metric.metric == Metric::haversine) require_latitudes(call_.op(), rows, call_.context());
  if (draft_.schema->kind().dtype == Dtype::int64 && rows.dtype() == Dtype::int64) {
    // This also refuses them for a metric that would lose their digits.
    draft_.has_wide_integers |=
        describe(kKnn, {rows}, Delivery::sink, metric).problem.recipe.split_integers;
  }
  reserve_ids(std::ranges::max(ids) + 1);
  call_.expect(count);

  const RowRun all{rows, ids.data(), count};
  if (draft_.writer != process_id()) close_open();
  if (draft_.size > 0 && count <= std::clamp<int64_t>(draft_.size / 64, 64, 4096) / 2)
    return append_to_open(all);
  close_open();
  // Even segments, since a short last one would be the first to be merged.
  const int64_t step =
      ceil_div(count, ceil_div(count, placement_.most_rows(draft_.size + count + later_rows)));
  const auto* in_file = dynamic_cast<const FileRows*>(rows.source());
  for (int64_t first = 0; first < count; first += step) {
    const RowRun part = part_of(all, first, std::min(step, count - first));
    const Rows stored = in_file != nullptr ? Rows(in_file->slice(first, part.count)) : Rows();
    Segment segment = new_segment(part.count, alone(*draft_.schema, part, call_.context()),
                                  count - first - part.count + later_rows, stored);
    append(segment, part, 0, part.count,
           !stored.defined() || segment.storage->rows.source() != stored.source());
    draft_.size += part.count;
    insert(std::move(segment));
  }
  needs_tidying_ = true;
}

void Change::append_to_open(const RowRun& run) {
  for (int64_t first = 0; first < run.count;) {
    if (draft_.open < 0) {
      const int64_t capacity = std::min(std::clamp<int64_t>(draft_.size / 64, 64, 4096),
                                        placement_.most_rows(draft_.size));
      draft_.open = insert(new_segment(capacity, alone(*draft_.schema, run, call_.context()), 0));
      draft_.writer = process_id();
    }
    Segment& open = draft_.segments[draft_.open];
    const int64_t count = std::min(run.count - first, open.storage->capacity - open.written);
    append(open, run, first, count);
    draft_.size += count;
    first += count;
    if (open.written == open.storage->capacity) close_open();
  }
}

void Change::close_open() {
  if (draft_.open < 0) return;
  const int64_t number = std::exchange(draft_.open, -1);
  const Segment& segment = draft_.segments[number];
  needs_tidying_ = true;
  if (segment.live.count > 0 && frame_for(alone(*draft_.schema, segment.run_of(segment.live),
                                                call_.context())) != segment.storage->frame) {
    drifted_.push_back(number);
  }
}

std::shared_ptr<const Frame> Change::frame_for(const RowSet& rows) const {
  constexpr std::size_t kMostTried = 16;
  std::vector<const Storage*> newest;
  for (const Segment& segment : draft_.segments) {
    if (segment.storage) newest.push_back(segment.storage.get());
  }
  std::ranges::sort(newest, std::greater(), &Storage::serial);
  std::vector<std::shared_ptr<const Frame>> known;
  for (const Storage* storage : newest) {
    if (known.size() < kMostTried && std::ranges::count(known, storage->frame) == 0)
      known.push_back(storage->frame);
  }
  return draft_.schema->frame_for(call_, rows, known);
}

Segment Change::new_segment(int64_t capacity, const RowSet& sample, int64_t later_rows,
                            const Rows& stored) {
  Storage storage = placement_.allocate(capacity, later_rows, stored);
  storage.frame = frame_for(sample);
  return {std::make_shared<Storage>(std::move(storage)), 0, {}, true};
}

int64_t Change::insert(Segment segment) {
  auto free = std::ranges::find(draft_.segments, nullptr, &Segment::storage);
  if (free == draft_.segments.end()) free = draft_.segments.emplace(free);
  *free = std::move(segment);
  return free - draft_.segments.begin();
}

void Change::append(Segment& segment, const RowRun& run, int64_t first, int64_t count,
                    bool with_rows) {
  const Storage& storage = *segment.storage;
  const Context& context = call_.context();
  const int64_t features = draft_.schema->kind().features;
  // A row may be staged as it is given, converted, checked in complex128, and coded.
  const int64_t staged_bytes =
      (features + 32) *
      (run.rows.dtype() == draft_.schema->kind().dtype ? 2 * item_size(run.rows.dtype()) + 2 : 80);
  if (context.limits.memory < staged_bytes) {
    refuse({call_.op(), call_.device(), staged_bytes, "scratch for one row", Limit::memory,
            context.limits.memory});
  }
  const int64_t step =
      std::max<int64_t>(1, std::min(context.limits.memory, 64 * kMiB) / staged_bytes);
  for (int64_t done = 0; done < count; done += step) {
    const int64_t some = std::min(step, count - done);
    Tensor rows;
    if (run.picks.empty() && run.rows.source() == nullptr) {
      rows = run.rows.tensor().slice(0, first + done, first + done + some);
    } else {
      rows = call_.allocate({some, features}, run.rows.dtype(), run.rows.device());
      run.copy_to(rows, first + done, context);
    }
    rows = in_own_dtype(rows);
    if (with_rows) write_rows(storage.rows, segment.written + done, rows, context);
    if (storage.frame) encode(storage, segment.written + done, rows);
    call_.finish_tile(some);
  }

  auto* ids = storage.ids.data<int64_t>();
  const int64_t begin = segment.written;
  for (int64_t i = 0; i < count; ++i) ids[begin + i] = run.ids[run.row(first + i)];
  segment.written += count;
  segment.live.count += count;
  segment.ids_rise =
      segment.ids_rise &&
      std::adjacent_find(ids + std::max<int64_t>(begin - 1, 0), ids + segment.written,
                         std::greater_equal()) == ids + segment.written;
  if (!storage.device_ids.defined()) return;
  storage.device_ids.slice(0, begin, segment.written)
      .copy_from(storage.ids.slice(0, begin, segment.written), context);
}

void Change::encode(const Storage& storage, int64_t first, const Tensor& rows) const {
  const Schema& schema = *draft_.schema;
  const Device coder = schema.coding_device();
  const Context ordered{.stream = call_.context().stream};
  const int64_t end = first + rows.size(0);
  const Tensor input = lies_on(storage.rows, coder) ? storage.rows.tensor().slice(0, first, end)
                                                    : rows.to(coder, ordered).contiguous(ordered);
  const bool in_place = lies_on(storage.codes[0], coder);
  Planes planes;
  for (int plane = 0; plane < kPlanes; ++plane) {
    planes[plane] =
        in_place ? storage.codes[plane].tensor().slice(0, first, end)
                 : call_.allocate({rows.size(0), schema.plane_bytes()[plane]}, Dtype::uint8, coder);
  }
  schema.kernels().encode(call_, *schema.coded(), *storage.frame, input, planes);
  for (int plane = 0; plane < kPlanes && !in_place; ++plane)
    write_rows(storage.codes[plane], first, planes[plane], ordered);
}

Tensor Change::in_own_dtype(const Tensor& rows) const {
  const Dtype dtype = draft_.schema->kind().dtype;
  const Context ordered{.stream = call_.context().stream};
  if (always_fits(rows.dtype(), dtype)) return rows.to(dtype, ordered);
  const Tensor given = rows.to(Device::cpu(), ordered).contiguous();
  Tensor converted = given.to(dtype);
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  const auto before = given.to_vector<std::complex<double>>();
  const auto after = converted.to_vector<std::complex<double>>();
  bool is_kept = std::ranges::equal(before, after, [&](auto a, auto b) {
    return same(a.real(), b.real()) && same(a.imag(), b.imag());
  });
  // Neither comparison alone sees all of an int64's digits.
  if (given.dtype() == Dtype::int64)
    is_kept = is_kept && given.to_vector<int64_t>() == converted.to_vector<int64_t>();
  if (dtype == Dtype::int64) {
    is_kept = is_kept && std::ranges::all_of(
                             before, [](auto value) { return std::abs(value.real()) <= 0x1p53; });
  }
  if (is_kept) return converted;
  fail(call_.op(),
       "the index holds {}, which would round these {} rows; convert them first, or make the index "
       "from {} rows",
       to_string(dtype), to_string(rows.dtype()), to_string(rows.dtype()));
}

Snapshot Change::finish() {
  call_.finish();
  if (needs_tidying_) tidy();
  update_table();
  call_.queue().synchronize();
  return std::move(draft_);
}

void Change::tidy() {
  try {
    for (const int64_t number : drifted_) rewrite({number});
    for (auto numbers = next_to_rewrite(); !numbers.empty(); numbers = next_to_rewrite())
      rewrite(numbers);
  } catch (const OutOfMemory&) {
    // The index is whole without it, and the next change tries again.
  } catch (const IoError&) {
    // The same for a full disk.
  }
}

/// A segment that is a quarter empty, or else several small ones of about one size. Those with one
/// frame are merged sooner, since rows from far apart would share a centre that is near none.
std::vector<int64_t> Change::next_to_rewrite() const {
  const int64_t most = placement_.most_rows(draft_.size);
  std::map<std::pair<int, const Frame*>, std::vector<int64_t>> alike;
  std::map<int, std::vector<int64_t>> as_large;
  for (int64_t number = 0; number < std::ssize(draft_.segments); ++number) {
    const Segment& segment = draft_.segments[number];
    if (!segment.storage || (number == draft_.open && segment.live.count > 0)) continue;
    if (4 * segment.live.count < 3 * segment.storage->capacity) return {number};
    if (segment.live.count > most / 4) continue;
    const int level = std::bit_width(static_cast<uint64_t>(segment.live.count)) / kMergeBits;
    alike[{level, segment.storage->frame.get()}].push_back(number);
    as_large[level].push_back(number);
  }
  std::vector<int64_t> chosen;
  for (const auto& [level, numbers] : as_large) {
    if (numbers.size() >= 3 * kMerged) chosen = numbers;
  }
  for (const auto& [kind, numbers] : alike) {
    if (numbers.size() >= kMerged) chosen = numbers;
  }
  std::ranges::sort(chosen, {}, [&](int64_t number) { return draft_.segments[number].ids()[0]; });
  std::size_t count = 0;
  for (int64_t rows = 0; count < std::min(chosen.size(), kMerged); ++count) {
    rows += draft_.segments[chosen[count]].live.count;
    if (rows > most) break;
  }
  chosen.resize(count);
  return chosen;
}

/// The draft stays as it was if this throws.
void Change::rewrite(const std::vector<int64_t>& numbers) {
  std::vector<Share> shares(draft_.segments.size());
  for (const int64_t number : numbers) shares[number] = draft_.segments[number].live;
  const std::shared_ptr<RowSet> rows = Subset(draft_, shares).lay_out(call_.context()).rows;
  const std::vector<Segment> old = draft_.segments;
  // The new segment takes these ones' share of the budget.
  for (const int64_t number : numbers) draft_.segments[number] = {};
  try {
    if (rows->rows() > 0) {
      Segment merged = new_segment(rows->rows(), *rows, 0);
      rows->for_each_part(0, rows->rows(),
                          [&](RowSet::Part part) { append(merged, part.run, 0, part.count); });
      draft_.segments[numbers.front()] = std::move(merged);
    }
    // The old rows may be freed in another stream's order.
    call_.queue().synchronize();
  } catch (...) {
    draft_.segments = old;
    throw;
  }
  if (numbers.front() == draft_.open) draft_.open = -1;
}

void Change::update_table() {
  const auto first_new_row = [&](std::size_t number) -> int64_t {
    if (number >= before_.segments.size()) return 0;
    const Segment& old = before_.segments[number];
    const Segment& now = draft_.segments[number];
    return old.storage && now.storage && old.storage->serial == now.storage->serial ? old.written
                                                                                    : 0;
  };
  int64_t added = 0;
  for (std::size_t number = 0; number < draft_.segments.size(); ++number)
    added += draft_.segments[number].written - first_new_row(number);
  if (!draft_.table->suits(draft_.size, added)) {
    draft_.table = std::make_shared<IdTable>();
    return;
  }
  for (int64_t number = 0; number < std::ssize(draft_.segments); ++number) {
    const Segment& segment = draft_.segments[number];
    for (int64_t row = first_new_row(number); row < segment.written; ++row) {
      draft_.table->insert(segment.ids()[row], slot_of(number, row));
    }
  }
}

}  // namespace gunwale::detail
