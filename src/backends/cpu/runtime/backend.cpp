#include "backends/cpu/runtime/backend.hpp"

#include <algorithm>

#include "backends/cpu/array/array.hpp"
#include "backends/cpu/array/matrix.hpp"
#include "backends/cpu/loss/loss.hpp"
#include "backends/cpu/pairs/block_kernel.hpp"
#include "backends/cpu/pairs/gradient.hpp"
#include "backends/cpu/pairs/kernels.hpp"
#include "backends/cpu/pairs/squareform.hpp"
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
  void clear(const Tensor& tensor) override {
    std::fill_n(address_of<std::byte>(tensor), tensor.nbytes(), std::byte{0});
  }
  std::shared_ptr<Event> record() override { return std::make_shared<PassedEvent>(); }
  void wait(const Event& /*event*/) override {}
  void synchronize() override {}
};

class CpuBackend final : public Backend {
 public:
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

  std::unique_ptr<PairKernels> pair_kernels(const PairProblem& problem,
                                            Workspace& workspace) override {
    return make_kernels(problem, workspace);
  }

  const GradientKernels& gradient_kernels() override { return cpu::gradient_kernels(); }
  const LossKernels& loss_kernels() override { return cpu::loss_kernels(); }
  const MatrixKernels& matrix_kernels() override { return cpu::matrix_kernels(); }
  const ArrayKernels& array_kernels() override { return cpu::array_kernels(); }
  const LinalgKernels& linalg_kernels() override { return cpu::linalg_kernels(); }

  void expand_condensed(Call& call, const Tensor& matrix, const Tensor& condensed) override {
    cpu::expand_condensed(call, matrix, condensed);
  }

  void condense(Call& call, const Tensor& condensed, const Tensor& matrix) override {
    cpu::condense(call, condensed, matrix);
  }

  int64_t find_asymmetry(Call& call, const Tensor& matrix) override {
    return cpu::find_asymmetry(call, matrix);
  }
};

}  // namespace

Backend& backend() {
  static CpuBackend instance;
  return instance;
}

}  // namespace gunwale::detail::cpu
