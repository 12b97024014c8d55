#include "core/parallel.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <unsupported/Eigen/CXX11/ThreadPool>
#include <utility>

#include "core/platform.hpp"

namespace gunwale::detail {
namespace {

struct Pool {
  explicit Pool(int threads) : workers(threads, /*allow_spinning=*/false) {}
  int64_t owner = process_id();
  Eigen::ThreadPool workers;
};

/// A forked child has none of its parent's threads, so it leaves that pool alone and makes its own.
/// No pool is destroyed at exit, when other threads may still be inside a call.
Eigen::ThreadPool& shared_pool() {
  static std::atomic<Pool*> current{nullptr};
  Pool* pool = current.load();
  if (pool == nullptr || pool->owner != process_id()) {
    auto fresh = std::make_unique<Pool>(usable_cores() - 1);
    if (current.compare_exchange_strong(pool, fresh.get())) pool = fresh.release();
  }
  return pool->workers;
}

class Loop;

/// The loop that this thread works for, and its call if the thread is the caller's.
struct Duty {
  const Loop* loop = nullptr;
  Call* polled = nullptr;
};
thread_local Duty duty;

/// Outlives the loop, since a helper may start after the last task has ended.
class Loop {
 public:
  Loop(int64_t tasks, const std::function<void(int64_t, int)>& body) : tasks_(tasks), body_(body) {}

  [[nodiscard]] bool has_failed() const { return has_failed_; }

  void help(int worker) {
    {
      const std::lock_guard lock(mutex_);
      ++helpers_;
    }
    work(worker, nullptr);
    const std::lock_guard lock(mutex_);
    if (--helpers_ == 0) idle_.notify_one();
  }

  void lead(Call& call) {
    work(0, &call);
    while (!helpers_end_within(std::chrono::milliseconds(20))) {
      if (!has_failed_) attempt([&] { call.poll(); });
    }
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  bool helpers_end_within(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return idle_.wait_for(lock, time, [this] { return helpers_ == 0; });
  }

  void work(int worker, Call* polled) {
    const Duty outer = std::exchange(duty, {this, polled});
    attempt([&] {
      for (int64_t task = next_++; task < tasks_; task = next_++) {
        body_(task, worker);
        if (polled != nullptr) polled->poll();
      }
    });
    duty = outer;
  }

  template <class Work>
  void attempt(Work work) {
    try {
      work();
    } catch (...) {
      next_ = tasks_;
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
      has_failed_ = true;
    }
  }

  const int64_t tasks_;
  const std::function<void(int64_t, int)>& body_;
  std::atomic<int64_t> next_{0};
  std::atomic<bool> has_failed_{false};
  std::mutex mutex_;
  std::condition_variable idle_;
  int helpers_ = 0;
  std::exception_ptr error_;
};

}  // namespace

void poll_task() {
  // The loop reports its first error, so this one is never seen.
  if (duty.loop != nullptr && duty.loop->has_failed()) throw Cancelled("cancelled");
  if (duty.polled != nullptr) duty.polled->poll();
}

void parallel_for(Call& call, int64_t tasks, const std::function<void(int64_t, int)>& body) {
  const auto loop = std::make_shared<Loop>(tasks, body);
  try {
    for (int worker = 1; worker < std::min<int64_t>(call.threads(), tasks); ++worker) {
      shared_pool().Schedule([loop, worker] { loop->help(worker); });
    }
  } catch (const std::exception&) {
    // With no thread or memory to spare, the loop runs on the helpers that it has.
  }
  loop->lead(call);
}

}  // namespace gunwale::detail
