#include "backends/cpu/runtime/backend.hpp"

#include <algorithm>

#include "backends/cpu/pairs/block_kernel.hpp"
#include "backends/cpu/runtime/convert.hpp"
#include "core/host_memory.hpp"
#include "core/platform.hpp"

namespace gunwale::detail::cpu {
namespace {

class PassedEvent final : public Event {
 public:
  void synchronize() override {}
};

/// Work on a CPU is finished when it returns, so there is never anything to wait for.
class CpuQueue final : public DeviceQueue {
 public:
  [[nodiscard]] Device device() const override { return Device::cpu(); }
  [[nodiscard]] void* native_handle() const override { return nullptr; }
  std::shared_ptr<void> allocate(int64_t bytes) override { return allocate_host(bytes); }
  void transfer(const Tensor& to, const Tensor& from) override { cpu::convert(to, from); }
  void convert(const Tensor& to, const Tensor& from) override { cpu::convert(to, from); }
  void gather(const Tensor& to, const Tensor& from, const Tensor& rows) override {
    const int64_t item = item_size(to.dtype());
    const int64_t step = from.stride(1) * item;
    const int64_t bytes = to.size(1) * item;
    const int64_t unit = step == item ? bytes : item;
    auto* target = address_of<std::byte>(to);
    for (const int64_t row : std::span(address_of<int64_t>(rows), rows.numel())) {
      const std::byte* source = address_of<std::byte>(from) + row * from.stride(0) * item;
      for (int64_t at = 0; at * unit < bytes; ++at)
        target = std::copy_n(source + at * step, unit, target);
    }
  }
  void clear(const Tensor& tensor) override {
    std::fill_n(address_of<std::byte>(tensor), tensor.nbytes(), std::byte{0});
  }
  std::shared_ptr<Event> record() override { return std::make_shared<PassedEvent>(); }
  void wait(const Event& /*event*/) override {}
  void synchronize() override {}
};

class CpuBackend final : public Backend {
 public:
  using Backend::Backend;

  int device_count(std::string& /*reason*/) override { return 1; }

  DeviceInfo info(int index) override {
    return {Device::cpu(),  processor_name(),    simd_target(),
            usable_cores(), total_host_memory(), {.available = available_memory(index)}};
  }

  int64_t available_memory(int /*index*/) override {
    // Page tables, stacks and the caller's next steps need some too.
    const int64_t free = available_host_memory();
    return free - std::min(free / 8, 256 * kMiB);
  }

  void release_cached_memory(int /*index*/) override { release_kept_host_memory(); }

  std::shared_ptr<void> allocate_staging(int /*index*/, int64_t bytes) override {
    return allocate_host(bytes);
  }

  std::shared_ptr<DeviceQueue> new_queue(int /*index*/) override {
    return std::make_shared<CpuQueue>();
  }

  std::shared_ptr<DeviceQueue> wrap_queue(int index, void* /*native_handle*/) override {
    return new_queue(index);
  }
};

}  // namespace

Backend& backend() {
  static CpuBackend instance({make_kernels, &step_kernels(), &code_kernels(), &gradient_kernels(),
                              &squareform_kernels(), &loss_kernels(), &matrix_kernels(),
                              &array_kernels(), &linalg_kernels()});
  return instance;
}

}  // namespace gunwale::detail::cpu
