#include "gunwale/memory.hpp"

#include <array>
#include <atomic>

#include "core/allocation.hpp"
#include "core/backend.hpp"
#include "core/fail.hpp"

namespace gunwale {
namespace detail {
namespace {

// Atomics and no lock, so that a fork in the middle of another thread's call leaves them usable.
struct Account {
  std::atomic<int64_t> current{0};
  std::atomic<int64_t> peak{0};
};

Account& account_of(Device device) {
  constexpr int kMostDevices = 64;
  static std::array<std::array<Account, kMostDevices>, 3> accounts;
  if (device.index < 0 || device.index >= kMostDevices) {
    fail<DeviceError>(to_string(device), "device numbers run from 0 to {}", kMostDevices - 1);
  }
  return accounts.at(static_cast<std::size_t>(device.type))[device.index];
}

class CountedBlock {
 public:
  CountedBlock(std::shared_ptr<void> block, int64_t bytes, Account& account)
      : block_(std::move(block)), bytes_(bytes), account_(account) {
    const int64_t now = account_.current += bytes_;
    int64_t peak = account_.peak;
    while (peak < now && !account_.peak.compare_exchange_weak(peak, now)) {
    }
  }
  ~CountedBlock() { account_.current -= bytes_; }
  CountedBlock(const CountedBlock&) = delete;
  CountedBlock& operator=(const CountedBlock&) = delete;

 private:
  std::shared_ptr<void> block_;
  int64_t bytes_;
  Account& account_;
};

std::string describe_limit(Limit limit, int64_t value) {
  switch (limit) {
    case Limit::memory: return "the memory budget is " + format_bytes(value);
    case Limit::max_buffer: return "the largest buffer is " + format_bytes(value);
    case Limit::max_elements: return message("an array holds at most {} elements", value);
    case Limit::max_pairs: return message("max_pairs is {}", value);
    default: return format_bytes(value) + " available";
  }
}

int64_t bytes_of(const std::vector<int64_t>& shape, Dtype dtype) {
  return multiply_sizes(product_of(shape), item_size(dtype));
}

/// `ask_allocator(stream)` is called if the context has one.
template <class Ask>
std::shared_ptr<void> allocate_by(std::string_view op, int64_t bytes, Device device,
                                  const Context& context, Ask ask_allocator) {
  const Stream stream = stream_on(device, context);
  if (bytes == 0) return nullptr;
  const bool overcommits = device.is_cpu() && bytes > kAskAboveBytes;
  std::shared_ptr<void> block;
  if (bytes < kUnlimited && (!overcommits || bytes <= available_memory(device, context))) {
    block = context.allocator ? ask_allocator(stream) : stream.device_queue()->allocate(bytes);
  }
  if (!block) {
    if (const int64_t most = within_device({}, device).max_buffer; bytes > most) {
      refuse({op, device, bytes, "one allocation", Limit::max_buffer, most});
    }
    refuse(
        {op, device, bytes, "one allocation", Limit::available, available_memory(device, context)});
  }
  return counted(std::move(block), bytes, device);
}

}  // namespace

Stream stream_on(Device device, const Context& context) {
  const bool given = context.stream && context.stream->device() == device;
  return given ? *context.stream : Stream::default_for(device);
}

int64_t available_memory(Device device, const Context& context) {
  const int64_t free = backend_of(device).available_memory(device.index);
  return context.allocator ? add_sizes(free, context.allocator->cached_bytes(device)) : free;
}

std::shared_ptr<void> counted(std::shared_ptr<void> block, int64_t bytes, Device device) {
  void* handle = block.get();
  return {std::make_shared<CountedBlock>(std::move(block), bytes, account_of(device)), handle};
}

std::shared_ptr<void> allocate(std::string_view op, int64_t bytes, Device device,
                               const Context& context) {
  return allocate_by(op, bytes, device, context, [&](const Stream& stream) {
    return context.allocator->allocate(bytes, stream);
  });
}

std::shared_ptr<void> allocate_array(std::string_view op, const std::vector<int64_t>& shape,
                                     Dtype dtype, Device device, const Context& context) {
  return allocate_by(op, bytes_of(shape, dtype), device, context, [&](const Stream& stream) {
    return context.allocator->allocate_array(shape, dtype, stream);
  });
}

void refuse(const Refusal& refusal) {
  std::string text =
      message("{}: {} is out of memory. Invalid buffer size: {}{} ({}), {}", refusal.op,
              to_string(refusal.device), refusal.needed_bytes == kUnlimited ? "over " : "",
              format_bytes(refusal.needed_bytes), refusal.purpose,
              describe_limit(refusal.limit, refusal.limit_value));
  if (refusal.max_rows >= 0) text += message(". At most {} rows fit", refusal.max_rows);
  if (!refusal.advice.empty()) text += (refusal.max_rows >= 0 ? "; or " : "; ") + refusal.advice;
  throw OutOfMemory(text, refusal.needed_bytes, refusal.limit, refusal.max_rows);
}

}  // namespace detail

std::shared_ptr<void> Allocator::allocate_array(const std::vector<std::int64_t>& shape, Dtype dtype,
                                                const Stream& stream) {
  return allocate(detail::bytes_of(shape, dtype), stream);
}

MemoryStats memory_stats(Device device) {
  const detail::Account& account = detail::account_of(device);
  return {account.current, account.peak};
}

void reset_peak_memory(Device device) {
  detail::Account& account = detail::account_of(device);
  account.peak = account.current.load();
}

void release_cached_memory(Device device) {
  detail::backend_of(device).release_cached_memory(device.index);
}

}  // namespace gunwale
