// Each query's candidates, on the host. Any number of threads may offer them.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>

#include "backends/shared/index/codes.hpp"

namespace gunwale::detail {

class Candidates {
 public:
  Candidates(Workspace& workspace, ScanShape shape)
      : shape_(shape),
        entries_(workspace.take_host(Dtype::int64, {shape.queries, shape.capacity, 2})),
        uppers_(workspace.take_host(Dtype::float32, {shape.queries, shape.k})) {}

  void clear(int64_t queries, float limit) {
    counts_.assign(queries, 0);
    limits_ = std::vector<std::atomic<float>>(queries);
    for (std::atomic<float>& each : limits_) each = limit;
    std::fill_n(address_of<float>(uppers_), queries * shape_.k, limit);
    open_ = queries;
  }

  /// No row whose lower bound passes this is wanted.
  [[nodiscard]] float limit(int64_t query) const {
    return limits_[query].load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool all_have_failed() const { return open_ == 0; }
  [[nodiscard]] bool has_failed(int64_t query) const {
    return limit(query) == scalar::kClosedLimit;
  }

  void offer(int64_t query, scalar::Bounded found) {
    const std::lock_guard lock(mutexes_[query % mutexes_.size()]);
    if (has_failed(query)) return;
    // A max-heap of the k least upper bounds.
    float* uppers = address_of<float>(uppers_) + query * shape_.k;
    if (shape_.k > 0 && found.upper < uppers[0]) {
      std::pop_heap(uppers, uppers + shape_.k);
      uppers[shape_.k - 1] = found.upper;
      std::push_heap(uppers, uppers + shape_.k);
      limits_[query].store(uppers[0], std::memory_order_relaxed);
    }
    if (counts_[query] == shape_.capacity && std::ssize(left(query)) >= shape_.capacity / 8 * 7) {
      return fail(query);
    }
    entries(query)[counts_[query]++] = found;
  }

  // These are for one thread at a time, for each query.

  void fail(int64_t query) {
    if (has_failed(query)) return;
    limits_[query] = scalar::kClosedLimit;
    counts_[query] = 0;
    --open_;
  }

  /// Drops those that the limit has since ruled out.
  std::span<scalar::Bounded> left(int64_t query) {
    scalar::Bounded* first = entries(query);
    const auto is_out = [most = limit(query)](const scalar::Bounded& entry) {
      return entry.lower > most;
    };
    counts_[query] = std::remove_if(first, first + counts_[query], is_out) - first;
    return {first, first + counts_[query]};
  }

  [[nodiscard]] std::vector<int64_t> failed() const {
    std::vector<int64_t> queries;
    for (int64_t query = 0; query < std::ssize(counts_); ++query) {
      if (has_failed(query)) queries.push_back(query);
    }
    return queries;
  }

  /// See CodeScan::list.
  std::vector<int64_t> list(const std::function<void(Slot)>& take) {
    for (int64_t query = 0; query < std::ssize(counts_); ++query) {
      for (const scalar::Bounded& entry : left(query)) take(entry.slot);
    }
    return failed();
  }

 private:
  [[nodiscard]] scalar::Bounded* entries(int64_t query) const {
    return address_of<scalar::Bounded>(entries_) + query * shape_.capacity;
  }

  ScanShape shape_;
  Tensor entries_;
  Tensor uppers_;
  std::vector<int64_t> counts_;
  std::vector<std::atomic<float>> limits_;
  std::atomic<int64_t> open_ = 0;
  std::array<std::mutex, 61> mutexes_;
};

}  // namespace gunwale::detail
