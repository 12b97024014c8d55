// One running op: its Context, settled for the device that computes.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string_view>

#include "core/backend.hpp"
#include "gunwale/context.hpp"
#include "gunwale/error.hpp"

namespace gunwale::detail {

/// The threads that a context asks for, within the cores that there are.
int threads_for(const Context& context);

/// Throws InvalidArgument for negative limits or threads, or a stream on another device.
void require_valid_context(std::string_view op, Device device, const Context& context);

class Call {
 public:
  /// `op` is a string literal.
  Call(std::string_view op, Device device, Context context);

  [[nodiscard]] std::string_view op() const { return op_; }
  [[nodiscard]] Device device() const { return stream_.device(); }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] DeviceQueue& queue() const { return *stream_.device_queue(); }
  [[nodiscard]] int threads() const { return threads_; }

  /// Runs `body` in the stream's order. A driver's error gains the op's name, and a failure of the
  /// C++ heap becomes OutOfMemory.
  template <class Body>
  auto run(Body&& body) {
    try {
      return stream_.dispatch_sync_with_rethrow(std::forward<Body>(body));
    } catch (...) {
      rethrow_named();
    }
  }

  /// Uninitialised and row-major, on the call's device or the host. Limits are the planner's to
  /// check.
  [[nodiscard]] Tensor allocate(Shape shape, Dtype dtype, Device where) const;

  /// Announces the pairs that the call will visit.
  void expect(int64_t pairs) { total_ = pairs; }
  /// Counts finished pairs. Any thread may call it.
  void advance(int64_t pairs) { done_.fetch_add(pairs, std::memory_order_relaxed); }
  /// Reports progress, and throws Cancelled if asked to stop. For the calling thread alone.
  void poll();
  /// Ends a tile of `pairs`, of which kernels may have counted some. With someone watching, a GPU
  /// is kept at most one tile ahead, so that progress is true and cancelling is prompt.
  void finish_tile(int64_t pairs);
  /// Reports that all work is done.
  void finish();

 private:
  [[noreturn]] void rethrow_named() const;

  std::string_view op_;
  Context context_;
  Stream stream_;
  int threads_;
  int64_t total_ = 0;
  int64_t finished_ = 0;
  std::atomic<int64_t> done_{0};
  std::chrono::steady_clock::time_point next_report_{};
  std::shared_ptr<Event> previous_tile_;
};

}  // namespace gunwale::detail
