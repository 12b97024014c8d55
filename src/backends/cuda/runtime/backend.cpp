#include "backends/cuda/runtime/backend.hpp"

#include "backends/cuda/loss/loss.hpp"
#include "backends/cuda/runtime/runtime.hpp"
#include "core/fail.hpp"

namespace gunwale::detail::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  CudaEvent() {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "making an event");
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  void synchronize() override { check(cudaEventSynchronize(event_), "waiting for the device"); }
  [[nodiscard]] cudaEvent_t handle() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

void trim_pool(int index) {
  const DeviceGuard guard(index);
  // Blocks freed in stream order return to the pool only once their streams have passed that point.
  check(cudaDeviceSynchronize(), "waiting for the device");
  if (gpu(index).pool != nullptr) check(cudaMemPoolTrimTo(gpu(index).pool, 0), "freeing memory");
}

class CudaQueue final : public DeviceQueue, public std::enable_shared_from_this<CudaQueue> {
 public:
  CudaQueue(int index, cudaStream_t stream) : index_(index), stream_(stream) {}

  explicit CudaQueue(int index) : index_(index), owned_(true) {
    const DeviceGuard guard(index_);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
  }

  ~CudaQueue() override {
    if (owned_) cudaStreamDestroy(stream_);
  }
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;

  [[nodiscard]] Device device() const override { return Device::cuda(index_); }
  [[nodiscard]] void* native_handle() const override { return stream_; }
  [[nodiscard]] bool is_capturing() const override { return Launcher(*this).is_recorded(); }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    if (bytes > gpu(index_).total_memory) return nullptr;
    const DeviceGuard guard(index_);
    void* block = try_allocate(bytes);
    if (block == nullptr) {
      trim_pool(index_);
      block = try_allocate(bytes);
    }
    if (block == nullptr) return nullptr;
    return {block, [queue = shared_from_this()](void* held) { queue->release(held); }};
  }

  void transfer(const Tensor& to, const Tensor& from) override {
    const DeviceGuard guard(index_);
    check(cudaMemcpyAsync(to.raw_data(), from.raw_data(), to.nbytes(), cudaMemcpyDefault, stream_),
          "copying");
  }

  void convert(const Tensor& to, const Tensor& from) override {
    const bool same_bytes = to.dtype() == from.dtype() && to.is_conj() == from.is_conj() &&
                            to.is_neg() == from.is_neg();
    if (same_bytes && to.is_contiguous() && from.is_contiguous()) return transfer(to, from);
    cuda::convert(Launcher(*this), to, from);
  }

  void gather(const Tensor& to, const Tensor& from, const Tensor& rows) override {
    cuda::gather(Launcher(*this), to, from, rows);
  }

  void clear(const Tensor& tensor) override {
    const DeviceGuard guard(index_);
    check(cudaMemsetAsync(tensor.raw_data(), 0, tensor.nbytes(), stream_), "clearing");
  }

  std::shared_ptr<Event> record() override {
    const DeviceGuard guard(index_);
    auto event = std::make_shared<CudaEvent>();
    check(cudaEventRecord(event->handle(), stream_), "recording an event");
    return event;
  }

  void wait(const Event& event) override {
    const DeviceGuard guard(index_);
    check(cudaStreamWaitEvent(stream_, static_cast<const CudaEvent&>(event).handle()),
          "ordering two streams");
  }

  void synchronize() override {
    const DeviceGuard guard(index_);
    check(cudaStreamSynchronize(stream_), "waiting for the device");
  }

  void throw_deferred() override { throw_deferred_target(*this); }

 private:
  void* try_allocate(int64_t bytes) {
    void* block = nullptr;
    cudaMemPool_t pool = gpu(index_).pool;
    const cudaError_t status = pool != nullptr
                                   ? cudaMallocFromPoolAsync(&block, bytes, pool, stream_)
                                   : cudaMalloc(&block, bytes);
    if (status != cudaErrorMemoryAllocation) check(status, "allocating");
    if (status != cudaSuccess) cudaGetLastError();
    return status == cudaSuccess ? block : nullptr;
  }

  void release(void* block) noexcept {
    try {
      const DeviceGuard guard(index_);
      check(gpu(index_).pool != nullptr ? cudaFreeAsync(block, stream_) : cudaFree(block),
            "freeing");
    } catch (const std::exception&) {
      // At exit, or in a forked child, the driver is gone and so is the block.
    }
  }

  int index_;
  cudaStream_t stream_ = nullptr;
  bool owned_ = false;
};

class CudaBackend final : public Backend {
 public:
  using Backend::Backend;

  int device_count(std::string& reason) override { return cuda::device_count(reason); }

  std::string_view defect(int index) override { return gpu(index).defect; }
  bool is_accelerator() override { return true; }
  [[nodiscard]] bool may_overcommit() const override { return false; }

  DeviceInfo info(int index) override {
    const Gpu& found = gpu(index);
    return {Device::cuda(index),
            found.name,
            message("sm_{}", found.architecture),
            found.multiprocessors,
            found.total_memory,
            {.available = available_memory(index), .max_grid = found.max_grid}};
  }

  int64_t available_memory(int index) override {
    const OutsideCapture outside;
    const DeviceGuard guard(index);
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "reading the free memory");
    uint64_t reserved = 0;
    uint64_t used = 0;
    if (cudaMemPool_t pool = gpu(index).pool) {
      check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved), "asking");
      check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used), "asking");
    }
    // Kernels are loaded on first use, and pools grow in steps.
    constexpr int64_t kDriverRoom = 128 * kMiB;
    return std::max<int64_t>(0, static_cast<int64_t>(free + reserved - used) - kDriverRoom);
  }

  void release_cached_memory(int index) override { trim_pool(index); }

  std::shared_ptr<void> allocate_staging(int index, int64_t bytes) override {
    const OutsideCapture outside;
    const DeviceGuard guard(index);
    void* block = nullptr;
    if (cudaMallocHost(&block, bytes) == cudaSuccess) return {block, cudaFreeHost};
    cudaGetLastError();
    return nullptr;
  }

  std::shared_ptr<DeviceQueue> new_queue(int index) override {
    return std::make_shared<CudaQueue>(index);
  }

  std::shared_ptr<DeviceQueue> wrap_queue(int index, void* native_handle) override {
    return std::make_shared<CudaQueue>(index, static_cast<cudaStream_t>(native_handle));
  }
};

}  // namespace

Backend& backend() {
  static CudaBackend instance({make_kernels, &step_kernels(), &code_kernels(), &gradient_kernels(),
                               &squareform_kernels(), &loss_kernels(), &matrix_kernels(),
                               &array_kernels(), &linalg_kernels()});
  return instance;
}

}  // namespace gunwale::detail::cuda
