#include "gunwale/stream.hpp"

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "core/backend.hpp"

namespace gunwale {
namespace detail {

/// Every piece of work draws a ticket and runs when that ticket is served: synchronous work on its
/// own thread, the rest on a thread that lives for as long as some is waiting.
class SerialQueue : public std::enable_shared_from_this<SerialQueue> {
 public:
  void enter() {
    std::unique_lock lock(mutex_);
    if (holder_ == std::this_thread::get_id()) {
      ++depth_;
    } else {
      hold(lock, next_ticket_++);
    }
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    if (--depth_ > 0) return;
    holder_ = {};
    ++served_ticket_;
    turn_ended_.notify_all();
  }

  void post(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    // The thread starts first, so that a failure to start it leaves no ticket unserved.
    if (!draining_) std::thread([self = shared_from_this()] { self->drain(); }).detach();
    draining_ = true;
    posted_.push_back({next_ticket_, std::move(work)});
    ++next_ticket_;
  }

  void defer(std::exception_ptr error) {
    const std::lock_guard lock(mutex_);
    if (!deferred_) deferred_ = std::move(error);
  }

  std::exception_ptr take_deferred() {
    const std::lock_guard lock(mutex_);
    return std::exchange(deferred_, nullptr);
  }

 private:
  struct Posted {
    uint64_t ticket;
    std::function<void()> work;
  };

  void hold(std::unique_lock<std::mutex>& lock, uint64_t ticket) {
    turn_ended_.wait(lock, [&] { return served_ticket_ == ticket; });
    holder_ = std::this_thread::get_id();
    depth_ = 1;
  }

  void drain() {
    std::unique_lock lock(mutex_);
    while (!posted_.empty()) {
      Posted next = std::move(posted_.front());
      posted_.pop_front();
      hold(lock, next.ticket);
      lock.unlock();
      try {
        std::exchange(next.work, nullptr)();
      } catch (...) {
        defer(std::current_exception());
      }
      leave();
      lock.lock();
    }
    draining_ = false;
  }

  std::mutex mutex_;
  std::condition_variable turn_ended_;
  /// An empty list allocates nothing, and a framework's stream is wrapped anew for each call.
  std::list<Posted> posted_;
  uint64_t next_ticket_ = 0;
  uint64_t served_ticket_ = 0;
  std::thread::id holder_;
  int depth_ = 0;
  bool draining_ = false;
  std::exception_ptr deferred_;
};

}  // namespace detail

Stream::Stream(std::shared_ptr<detail::DeviceQueue> queue)
    : queue_(std::move(queue)), serial_(std::make_shared<detail::SerialQueue>()) {}

Stream::Stream(Device device) : Stream(detail::backend_of(device).new_queue(device.index)) {}

Stream Stream::wrap(Device device, void* native_handle) {
  return Stream(detail::backend_of(device).wrap_queue(device.index, native_handle));
}

Stream Stream::default_for(Device device) {
  detail::backend_of(device);  // A device that was there may be gone in a forked child.
  thread_local std::vector<Stream> streams;
  for (const Stream& stream : streams) {
    if (stream.device() == device) return stream;
  }
  return streams.emplace_back(wrap(device, nullptr));
}

Device Stream::device() const { return queue_->device(); }
void* Stream::native_handle() const { return queue_->native_handle(); }
void Stream::dispatch_async(std::function<void()> work) const { serial_->post(std::move(work)); }
void Stream::defer_error(std::exception_ptr error) const { serial_->defer(std::move(error)); }

void Stream::synchronize() const {
  dispatch_sync_with_rethrow([this] {
    queue_->synchronize();
    if (const std::exception_ptr error = serial_->take_deferred()) std::rethrow_exception(error);
    queue_->throw_deferred();
  });
}

Stream::Turn::Turn(std::shared_ptr<detail::SerialQueue> serial) : serial_(std::move(serial)) {
  serial_->enter();
}

Stream::Turn::~Turn() { serial_->leave(); }

}  // namespace gunwale
