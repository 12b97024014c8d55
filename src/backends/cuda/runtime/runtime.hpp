// The CUDA runtime, started on first use and with its errors turned into exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <string>

#include "core/call.hpp"

namespace gunwale::detail::cuda {

/// Throws DeviceError with the driver's own message.
void check(cudaError_t status, const char* doing);

/// See Backend::device_count.
int device_count(std::string& reason);

struct Gpu {
  std::string name;
  /// 90 for compute capability 9.0.
  int architecture = 0;
  int multiprocessors = 0;
  int64_t total_memory = 0;
  int64_t max_grid = 0;
  /// Keeps freed blocks for the next call. Null where the driver has no pools.
  cudaMemPool_t pool = nullptr;
  /// See Backend::defect.
  std::string defect{};
};

/// Loads one kernel on the current device. Defined in convert.cu.
cudaError_t try_loading_kernels();

/// Lets this thread start a library or make a pool while a CUDA graph records. Such work is no
/// part of the graph, and would otherwise end the capture with an error.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

const Gpu& gpu(int index);

/// Makes a device current, and puts the caller's back afterwards.
class DeviceGuard {
 public:
  explicit DeviceGuard(int index);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int previous_ = 0;
  int current_;
};

/// Where kernels are launched. Every kernel loops over its work, so any grid will do.
class Launcher {
 public:
  explicit Launcher(const DeviceQueue& queue, int64_t max_grid = kUnlimited)
      : guard_(queue.device().index),
        gpu_(cuda::gpu(queue.device().index)),
        stream_(static_cast<cudaStream_t>(queue.native_handle())),
        max_grid_(std::min(max_grid, gpu_.max_grid)) {}
  explicit Launcher(const Call& call) : Launcher(call.queue(), call.context().limits.max_grid) {}

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] int64_t max_grid() const { return max_grid_; }
  /// Whether a CUDA graph records the stream's work, which then does not run.
  [[nodiscard]] bool is_recorded() const {
    cudaStreamCaptureStatus status{};
    check(cudaStreamIsCapturing(stream_, &status), "asking about the stream");
    return status != cudaStreamCaptureStatusNone;
  }

  struct Grid {
    int64_t blocks;
    int threads;
    int shared_bytes = 0;
  };

  template <class... Parameters>
  void operator()(void (*kernel)(Parameters...), Grid grid,
                  std::type_identity_t<Parameters>... arguments) const {
    if (grid.blocks == 0) return;
    void* addresses[] = {&arguments...};
    check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel),
                           dim3(static_cast<unsigned>(std::min(grid.blocks, max_grid_))),
                           dim3(grid.threads), addresses, grid.shared_bytes, stream_),
          "launching a kernel");
  }

 private:
  DeviceGuard guard_;
  const Gpu& gpu_;
  cudaStream_t stream_;
  int64_t max_grid_;
};

/// Copies between tensors of one shape, with any dtypes, strides and flags.
void convert(const Launcher& launch, const Tensor& to, const Tensor& from);
/// See DeviceQueue::gather.
void gather(const Launcher& launch, const Tensor& to, const Tensor& from, const Tensor& rows);

}  // namespace gunwale::detail::cuda
