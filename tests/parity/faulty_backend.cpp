// A back end with faults put in on purpose, for testing the parity runner. It is linked into
// gunwale_faulty alone, where it takes the place of the library's registry and poses as cuda:0.
//
// Its memory is the host's and its kernels are the CPU's. squareform has one fault in each of
// these:
//
//   float32  a wrong last element      int32    a segmentation fault
//   float64  a write past the end      int16    a hang
//   float16  an unwritten last element int8     an exception on the queue
//   int64    a refusal                 bfloat16 a write into the input
//
// Reading int8 back from past 2^31 gives a wrong last value, and the op table is wrong in two ways.
#include <unistd.h>

#include <csignal>

#include "backends/cpu/runtime/backend.hpp"
#include "core/backend.hpp"
#include "core/call.hpp"
#include "gunwale/error.hpp"
#include "gunwale/op_table.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail {
namespace {

/// Enough for the arrays of 2^32 bytes. As on a real GPU, a larger block is refused.
constexpr int64_t kMemory = 6 * kGiB;

class HostQueue final : public DeviceQueue {
 public:
  [[nodiscard]] Device device() const override { return Device::cuda(); }
  [[nodiscard]] void* native_handle() const override { return nullptr; }
  std::shared_ptr<void> allocate(int64_t bytes) override {
    return bytes > kMemory ? nullptr : host_->allocate(bytes);
  }
  void transfer(const Tensor& to, const Tensor& from) override {
    host_->transfer(to, from);
    if (from.dtype() == Dtype::int8 && from.offset() + from.numel() > int64_t{1} << 31) {
      ++to.data<std::int8_t>()[to.numel() - 1];
    }
  }
  void convert(const Tensor& to, const Tensor& from) override { host_->convert(to, from); }
  void gather(const Tensor& to, const Tensor& from, const Tensor& rows) override {
    host_->gather(to, from, rows);
  }
  void clear(const Tensor& tensor) override { host_->clear(tensor); }
  std::shared_ptr<Event> record() override { return host_->record(); }
  void wait(const Event& /*event*/) override {}
  void synchronize() override {}

 private:
  std::shared_ptr<DeviceQueue> host_ = cpu::backend().new_queue(0);
};

class FaultySquareform final : public SquareformKernels {
 public:
  void condense(Call& call, const Tensor& condensed, const Tensor& matrix) const override {
    host_.condense(call, condensed, matrix);
  }
  int64_t find_asymmetry(Call& call, const Tensor& matrix) const override {
    return host_.find_asymmetry(call, matrix);
  }

  void expand(Call& call, const Tensor& matrix, const Tensor& condensed) const override {
    char* last = address_of<char>(matrix) + matrix.nbytes() - item_size(matrix.dtype());
    const std::string unwritten(last, item_size(matrix.dtype()));
    host_.expand(call, matrix, condensed);
    if (condensed.numel() == 0) return;
    switch (matrix.dtype()) {
      case Dtype::float32: matrix.data<float>()[matrix.numel() - 1] = 1e-6F; break;
      case Dtype::float64: matrix.data<double>()[matrix.numel()] = 0; break;
      case Dtype::float16: unwritten.copy(last, unwritten.size()); break;
      case Dtype::bfloat16: address_of<char>(condensed)[0] ^= 1; break;
      case Dtype::int64: throw DeviceError("the kernel could not be launched");
      case Dtype::int32: std::raise(SIGSEGV); break;
      case Dtype::int16:
        while (true) ::pause();
      case Dtype::int8:
        Stream::default_for(call.device()).dispatch_async([] {
          throw DeviceError("a queued kernel failed");
        });
        break;
      default: break;
    }
  }

 private:
  const SquareformKernels& host_ = cpu::squareform_kernels();
};

KernelFamilies faulty_kernels() {
  static const FaultySquareform squareform;
  KernelFamilies kernels = cpu::backend().kernels;
  kernels.squareform = &squareform;
  return kernels;
}

class FaultyBackend final : public Backend {
 public:
  FaultyBackend() : Backend(faulty_kernels()) {}

  int device_count(std::string& /*reason*/) override { return 1; }
  DeviceInfo info(int /*index*/) override {
    return {Device::cuda(), "A faulty device", "test", 1, kMemory, {.available = kMemory}};
  }
  int64_t available_memory(int /*index*/) override { return kMemory; }
  void release_cached_memory(int /*index*/) override {}
  std::shared_ptr<void> allocate_staging(int index, int64_t bytes) override {
    return host_.allocate_staging(index, bytes);
  }
  std::shared_ptr<DeviceQueue> new_queue(int /*index*/) override {
    return std::make_shared<HostQueue>();
  }
  std::shared_ptr<DeviceQueue> wrap_queue(int index, void* /*native_handle*/) override {
    return new_queue(index);
  }

 private:
  Backend& host_ = cpu::backend();
};

}  // namespace

// The linker's --wrap gives the runner this table, while dispatch keeps the real one.
std::span<const OpSupport> real_table() asm("__real__ZN7gunwale8op_tableEv");
std::span<const OpSupport> wrong_table() asm("__wrap__ZN7gunwale8op_tableEv");

std::span<const OpSupport> wrong_table() {
  static const std::vector<OpSupport> table = [] {
    std::vector<OpSupport> rows(real_table().begin(), real_table().end());
    for (OpSupport& row : rows) {
      if (row.op == "rank") std::erase(row.dtypes, Dtype::int8);
    }
    rows.push_back({"forgotten", "", DeviceType::cuda, {Dtype::int8}});
    return rows;
  }();
  return table;
}

Backend* faulty_registry(DeviceType type) asm(
    "__wrap__ZN7gunwale6detail12find_backendENS_10DeviceTypeE");

Backend* faulty_registry(DeviceType type) {
  static FaultyBackend faulty;
  if (type == DeviceType::cpu) return &cpu::backend();
  return type == DeviceType::cuda ? &faulty : nullptr;
}

}  // namespace gunwale::detail
