#include "index/state.hpp"

#include <numeric>

#include "core/fail.hpp"
#include "index/change.hpp"

namespace gunwale::detail {
namespace {

/// The largest int64 stands for no row in the kernels.
constexpr int64_t kMostId = kUnlimited - 1;

std::vector<int64_t> ids_for(const Call& call, const Tensor& given, int64_t count,
                             int64_t next_id) {
  const std::string_view op = call.op();
  if (!given.defined()) {
    if (count > kUnlimited - next_id)
      fail(op, "the ids have run out at 2^63 - 2; give some that are free");
    std::vector<int64_t> ids(count);
    std::iota(ids.begin(), ids.end(), next_id);
    return ids;
  }
  std::vector<int64_t> ids = read_ids(op, "the ids", given, call.context());
  if (std::ssize(ids) != count) fail(op, "there are {} rows but {} ids", count, ids.size());
  std::vector<int64_t> sorted = ids;
  if (!std::ranges::is_sorted(sorted)) std::ranges::sort(sorted);
  if (count > 0 && (sorted.front() < 0 || sorted.back() > kMostId)) {
    fail(op, "ids run from 0 to 2^63 - 2, got {}",
         sorted.front() < 0 ? sorted.front() : sorted.back());
  }
  if (const auto repeat = std::ranges::adjacent_find(sorted); repeat != sorted.end()) {
    fail(op, "the id {} is given more than once", *repeat);
  }
  return ids;
}

}  // namespace

IndexState::IndexState(std::string_view op, const Rows& base, const DistanceOptions& metric,
                       const IndexOptions& options)
    : budget{options.resident.value_or(kUnlimited), metric.context.limits},
      feature_names(options.feature_names) {
  Snapshot empty{std::make_shared<Schema>(op, base, metric)};
  if (budget.resident < 0) fail(op, "resident cannot be negative, got {}", budget.resident);
  if (options.next_id < 0) fail(op, "next_id cannot be negative, got {}", options.next_id);
  if (!feature_names.empty() && std::ssize(feature_names) != base.shape()[1]) {
    fail(op, "there are {} features but {} names", base.shape()[1], feature_names.size());
  }
  current_ = std::make_shared<Snapshot>(std::move(empty));
}

std::shared_ptr<const Snapshot> IndexState::snapshot() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

std::string IndexState::label(int64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = labels_.find(id);
  return found != labels_.end() ? found->second : "";
}

bool IndexState::has_labels() const {
  const std::lock_guard lock(mutex_);
  return !labels_.empty();
}

void IndexState::write(std::string_view op, const Context& context,
                       const std::function<void(Call&)>& body) {
  if (writer_ == std::this_thread::get_id()) {
    fail(op,
         "the index is in the middle of a change or a save, which a callback or a signal handler "
         "cannot wait for");
  }
  Call call(op, snapshot()->schema->device(), context);
  call.run([&] {
    const std::lock_guard lock(writer_mutex_);
    writer_ = std::this_thread::get_id();
    try {
      body(call);
    } catch (...) {
      writer_ = std::thread::id();
      // Kernels may still be writing past the end of the open segment.
      call.queue().synchronize();
      throw;
    }
    writer_ = std::thread::id();
  });
}

std::vector<int64_t> IndexState::add(Call& call, const Rows& rows, const RowNames& names,
                                     int64_t later_rows) {
  const std::shared_ptr<const Snapshot> before = snapshot();
  const Shape shape = rows.shape();
  const int64_t features = before->schema->kind().features;
  if (!rows.defined() || shape.size() != 2 || shape[1] != features) {
    fail(call.op(), "the rows must have shape n x {} to match the index, got {}", features,
         to_string(shape));
  }
  if (!names.labels.empty() && std::ssize(names.labels) != shape[0]) {
    fail(call.op(), "there are {} rows but {} labels", shape[0], names.labels.size());
  }
  Change change(call, budget, *before);
  change.require_room(shape[0]);
  std::vector<int64_t> ids = ids_for(call, names.ids, shape[0], before->next_id);
  change.remove(ids);
  change.add(rows, ids, later_rows);
  publish(change.finish(), ids);
  if (before->schema != snapshot()->schema) saved.last_stamp.clear();
  const std::lock_guard lock(mutex_);
  for (std::size_t row = 0; row < names.labels.size(); ++row) {
    names.labels[row].empty() ? void(labels_.erase(ids[row]))
                              : void(labels_[ids[row]] = names.labels[row]);
  }
  return ids;
}

int64_t IndexState::remove(Call& call, std::span<const int64_t> ids, int64_t next_id) {
  const std::shared_ptr<const Snapshot> before = snapshot();
  Change change(call, budget, *before);
  const std::vector<int64_t> removed = change.remove(ids);
  change.reserve_ids(next_id);
  publish(change.finish(), removed);
  const std::lock_guard lock(mutex_);
  for (const int64_t id : removed) labels_.erase(id);
  return std::ssize(removed);
}

void IndexState::publish(Snapshot next, std::span<const int64_t> changed) {
  if (std::ssize(saved.changed) + std::ssize(changed) > 2 * next.size + 1024)
    saved.last_stamp.clear();
  if (saved.last_stamp.empty()) {
    saved.changed = {};
  } else {
    saved.changed.insert(saved.changed.end(), changed.begin(), changed.end());
  }
  // The old snapshot is freed after the lock, since that may call the caller's allocator.
  std::shared_ptr<const Snapshot> other = std::make_shared<Snapshot>(std::move(next));
  const std::lock_guard lock(mutex_);
  current_.swap(other);
}

}  // namespace gunwale::detail
