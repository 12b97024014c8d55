#include "backends/vulkan/runtime/backend.hpp"

#include "backends/vulkan/runtime/launcher.hpp"
#include "backends/vulkan/runtime/loader.hpp"
#include "core/fail.hpp"

namespace gunwale::detail::vulkan {
namespace {

const std::vector<Adapter>& all_adapters() {
  std::string reason;
  return adapters(reason);
}

class VulkanEvent final : public Event {
 public:
  explicit VulkanEvent(std::shared_ptr<Gpu> gpu)
      : gpu_(std::move(gpu)), command_(gpu_->last_command()) {}

  void synchronize() override { gpu_->wait_for(command_); }

 private:
  std::shared_ptr<Gpu> gpu_;
  uint64_t command_;
};

/// All queues of a device share its one order, and outlive its loss.
class VulkanQueue final : public DeviceQueue {
 public:
  explicit VulkanQueue(int index) : index_(index) {}

  [[nodiscard]] Device device() const override { return {DeviceType::vulkan, index_}; }
  [[nodiscard]] void* native_handle() const override { return nullptr; }

  std::shared_ptr<void> allocate(int64_t bytes) override { return gpu()->allocate(bytes); }

  void transfer(const Tensor& to, const Tensor& from) override {
    if (to.numel() == 0) return;
    if (to.device().is_cpu()) return gpu()->download(to.raw_data(), from.raw_data(), to.nbytes());
    gpu()->upload(to.raw_data(), from.raw_data(), to.nbytes());
  }

  void convert(const Tensor& to, const Tensor& from) override {
    vulkan::convert(Launcher(device()), to, from);
  }

  void gather(const Tensor& to, const Tensor& from, const Tensor& rows) override {
    const Launcher launch(device());
    const int64_t item = item_size(to.dtype());
    const int64_t bytes = to.size(1) * item;
    const int64_t run = from.stride(1) == 1 ? bytes : item;
    GatherArguments arguments{};
    arguments.to = launch.address(to);
    arguments.from = launch.address(from);
    arguments.rows = launch.address(rows);
    arguments.row_step = from.stride(0) * item;
    arguments.run_step = from.stride(1) * item;
    arguments.unit = (arguments.to | arguments.from | run | arguments.row_step) % 4 == 0 ? 4 : 1;
    arguments.units = bytes / arguments.unit;
    arguments.run_units = run / arguments.unit;
    arguments.count = to.size(0) * arguments.units;
    launch.run_items({&shaders::gather}, arguments, arguments.count, 1 << 26);
  }

  void clear(const Tensor& tensor) override {
    if (tensor.numel() == 0) return;
    // The device fills whole words, so the bytes at either end come from the host.
    auto* start = static_cast<std::byte*>(tensor.raw_data());
    const auto to_word = static_cast<int64_t>(-reinterpret_cast<uint64_t>(start) % 4);
    const int64_t head = std::min(tensor.nbytes(), to_word);
    const int64_t tail = (tensor.nbytes() - head) % 4;
    const uint32_t zeros = 0;
    if (head > 0) gpu()->upload(start, &zeros, head);
    if (tail > 0) gpu()->upload(start + tensor.nbytes() - tail, &zeros, tail);
    gpu()->clear(start + head, tensor.nbytes() - head - tail);
  }

  std::shared_ptr<Event> record() override { return std::make_shared<VulkanEvent>(gpu()); }
  void wait(const Event& /*event*/) override {}
  void synchronize() override { VulkanEvent(gpu()).synchronize(); }

 private:
  [[nodiscard]] std::shared_ptr<Gpu> gpu() const { return Gpu::at(index_); }

  int index_;
};

class VulkanBackend final : public Backend {
 public:
  using Backend::Backend;

  int device_count(std::string& reason) override {
    return static_cast<int>(adapters(reason).size());
  }

  // Loading the drivers takes tens of milliseconds and megabytes, which a CPU's call should not
  // pay.
  bool is_accelerator() override {
    return may_have_gpu() && !all_adapters().empty() && all_adapters().front().is_hardware();
  }

  Limits fixed_limits(int index) override {
    if (index < 0 || index >= std::ssize(all_adapters())) return {};
    const Adapter& adapter = all_adapters()[index];
    return {.max_buffer = adapter.max_buffer, .max_grid = adapter.max_groups};
  }

  DeviceInfo info(int index) override {
    const Adapter& adapter = all_adapters().at(index);
    Limits limits = fixed_limits(index);
    limits.available = available_memory(index);
    return {{DeviceType::vulkan, index},
            adapter.name,
            (adapter.is_hardware() ? "" : "software, ") + adapter.driver,
            0,
            total_memory(adapter),
            limits};
  }

  int64_t available_memory(int index) override {
    const std::shared_ptr<Gpu> gpu = Gpu::if_open(index);
    const int64_t free = gpu ? gpu->available_memory() : free_memory(all_adapters().at(index), 0);
    // Blocks are rounded up, and the driver needs some for itself.
    return std::max<int64_t>(0, free - 64 * kMiB);
  }

  void release_cached_memory(int index) override {
    if (const std::shared_ptr<Gpu> gpu = Gpu::if_open(index)) gpu->trim();
  }

  std::shared_ptr<void> allocate_staging(int /*index*/, int64_t /*bytes*/) override {
    return nullptr;
  }

  std::shared_ptr<DeviceQueue> new_queue(int index) override {
    return std::make_shared<VulkanQueue>(index);
  }

  std::shared_ptr<DeviceQueue> wrap_queue(int index, void* native_handle) override {
    if (native_handle != nullptr) fail<Unsupported>("vulkan", "it cannot use a caller's queue");
    return new_queue(index);
  }
};

}  // namespace

Backend& backend() {
  static VulkanBackend instance({make_kernels, nullptr, &code_kernels(), &gradient_kernels(),
                                 &squareform_kernels(), &loss_kernels(), &matrix_kernels(),
                                 &array_kernels(), nullptr});
  return instance;
}

}  // namespace gunwale::detail::vulkan
