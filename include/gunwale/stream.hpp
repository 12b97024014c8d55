// A serial queue of work on one device.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "gunwale/device.hpp"

namespace gunwale {

namespace detail {
class DeviceQueue;
class SerialQueue;
}  // namespace detail

/// Runs functions one at a time, in the order given, and orders the kernels that they launch.
/// Copies refer to the same queue, and any thread may use it.
class Stream {
 public:
  /// A new queue, independent of all others.
  explicit Stream(Device device = Device::cpu());

  /// Queues kernels on the caller's own `cudaStream_t`, which must outlive the tensors made on it.
  static Stream wrap(Device device, void* native_handle);
  /// What a call without a stream uses: one per thread, on CUDA's default stream.
  static Stream default_for(Device device);

  [[nodiscard]] Device device() const;
  [[nodiscard]] void* native_handle() const;

  /// Returns at once. If `work` throws, the next `synchronize` rethrows that exception.
  void dispatch_async(std::function<void()> work) const;

  /// Runs `work` after all that is queued, and returns its value or rethrows its exception. It
  /// runs on the calling thread, and at once when called from the queue itself.
  template <class Work>
  std::invoke_result_t<Work> dispatch_sync_with_rethrow(Work&& work) const {
    const Turn turn(serial_);
    return std::forward<Work>(work)();
  }

  /// Keeps `error` for the next `synchronize`, unless an earlier one is waiting.
  void defer_error(std::exception_ptr error) const;

  /// Waits for all queued work and kernels, then throws the first deferred error, once.
  void synchronize() const;

  /// For back ends.
  [[nodiscard]] const std::shared_ptr<detail::DeviceQueue>& device_queue() const { return queue_; }

 private:
  /// Holds the queue for the calling thread.
  class Turn {
   public:
    explicit Turn(std::shared_ptr<detail::SerialQueue> serial);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    std::shared_ptr<detail::SerialQueue> serial_;
  };

  explicit Stream(std::shared_ptr<detail::DeviceQueue> queue);

  std::shared_ptr<detail::DeviceQueue> queue_;
  std::shared_ptr<detail::SerialQueue> serial_;
};

}  // namespace gunwale
