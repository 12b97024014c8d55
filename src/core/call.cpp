#include "core/call.hpp"

#include <algorithm>

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "core/platform.hpp"

namespace gunwale::detail {
namespace {

Stream checked_stream(std::string_view op, Device device, const Context& context) {
  require_valid_context(op, device, context);
  try {
    return stream_on(device, context);
  } catch (const DeviceError& error) {
    fail<DeviceError>(op, "{}", error.what());
  }
}

}  // namespace

int threads_for(const Context& context) {
  return context.threads > 0 ? std::min(context.threads, usable_cores()) : default_threads();
}

void require_valid_context(std::string_view op, Device device, const Context& context) {
  const Limits& limits = context.limits;
  const int64_t least =
      std::min({limits.memory, limits.available, limits.max_buffer, limits.max_elements});
  if (least < 0) fail(op, "memory and size limits cannot be negative, got {}", least);
  if (limits.max_grid < 1) fail(op, "max_grid must be positive, got {}", limits.max_grid);
  if (context.threads < 0) fail(op, "threads cannot be negative, got {}", context.threads);
  if (context.stream && context.stream->device() != device) {
    fail(op, "the stream is on {} but the call runs on {}", to_string(context.stream->device()),
         to_string(device));
  }
}

Call::Call(std::string_view op, Device device, Context context)
    : op_(op),
      context_(std::move(context)),
      stream_(checked_stream(op, device, context_)),
      threads_(threads_for(context_)) {
  context_.stream = stream_;
}

Tensor Call::allocate(Shape shape, Dtype dtype, Device where) const {
  std::shared_ptr<void> block = where == device()
                                    ? allocate_array(op_, shape, dtype, where, context_)
                                    : allocate_array(op_, shape, dtype, where, {});
  void* data = block.get();
  return Tensor::wrap(data, std::move(shape), dtype, where, {}, std::move(block));
}

void Call::poll() {
  if (!context_.cancelled && !context_.progress) return;
  // Callbacks may take an interpreter's lock, so they run a few hundred times a second at most.
  const auto now = std::chrono::steady_clock::now();
  if (now < next_report_) return;
  next_report_ = now + std::chrono::milliseconds(5);
  if (context_.progress) context_.progress(std::min(done_.load(), total_), total_);
  if (context_.cancelled && context_.cancelled()) fail<Cancelled>(op_, "cancelled");
}

void Call::finish_tile(int64_t pairs) {
  const int64_t before = finished_;
  finished_ = add_sizes(finished_, pairs);
  if (!context_.cancelled && !context_.progress) return;
  if (device().is_cpu()) {
    done_ = std::max(done_.load(), finished_);
  } else if (finished_ < total_ && !queue().is_capturing()) {
    if (auto previous = std::exchange(previous_tile_, queue().record())) previous->synchronize();
    done_ = before;
  }
  poll();
}

void Call::finish() {
  if (!context_.progress) return;
  queue().synchronize();
  context_.progress(total_, total_);
}

void Call::rethrow_named() const {
  try {
    throw;
  } catch (const DeviceError& error) {
    if (std::string_view(error.what()).starts_with(op_)) throw;
    fail<DeviceError>(op_, "{}", error.what());
  } catch (const std::bad_alloc&) {
    refuse({op_, Device::cpu(), 0, "the C++ heap", Limit::available, available_host_memory()});
  }
}

}  // namespace gunwale::detail
