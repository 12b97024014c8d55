#include "backends/cuda/runtime/runtime.hpp"

#include <cuda.h>

#include <map>
#include <mutex>

#include "backends/cuda/runtime/library.hpp"
#include "core/fail.hpp"
#include "core/platform.hpp"

namespace gunwale::detail::cuda {
namespace {

struct Startup {
  int64_t process = process_id();
  int devices = 0;
  cudaError_t status = cudaGetDeviceCount(&devices);
};

/// True as well if the driver cannot say.
bool has_context(int index) noexcept {
  try {
    static const Library driver("cuda", 1);
    static const auto device_at = GUNWALE_FIND(driver, cuDeviceGet);
    static const auto state_of = GUNWALE_FIND(driver, cuDevicePrimaryCtxGetState);
    CUdevice device{};
    unsigned flags = 0;
    int is_active = 1;
    if (device_at(&device, index) == CUDA_SUCCESS) state_of(device, &flags, &is_active);
    return is_active != 0;
  } catch (const std::exception&) {
    return true;
  }
}

Gpu open_gpu(int index) {
  const OutsideCapture outside;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading the device's properties");
  Gpu opened{properties.name, properties.major * 10 + properties.minor,
             properties.multiProcessorCount, static_cast<int64_t>(properties.totalGlobalMem),
             properties.maxGridSize[0]};
  const DeviceGuard guard(index);
  if (const cudaError_t status = try_loading_kernels(); status != cudaSuccess) {
    // A full device may work later, and this verdict is kept.
    if (status == cudaErrorMemoryAllocation) check(status, "loading the kernels");
    cudaGetLastError();
    opened.defect = message(
        "this build of Gunwale cannot run on the {0} (sm_{1}): {2}; build it with CUDAARCHS={1}",
        opened.name, opened.architecture, cudaGetErrorString(status));
    return opened;
  }
  if (properties.memoryPoolsSupported == 0) return opened;
  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location.type = cudaMemLocationTypeDevice;
  pool.location.id = index;
  check(cudaMemPoolCreate(&opened.pool, &pool), "creating a memory pool");
  // Mapping a large result again would take longer than computing it.
  uint64_t keep_all = ~uint64_t{0};
  check(cudaMemPoolSetAttribute(opened.pool, cudaMemPoolAttrReleaseThreshold, &keep_all),
        "configuring a memory pool");
  return opened;
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the caller's next check would find it.
  fail<DeviceError>("cuda", "{} while {}", cudaGetErrorString(status), doing);
}

int device_count(std::string& reason) {
  static const Startup startup;
  if (startup.status == cudaErrorInitializationError ||
      (startup.status == cudaSuccess && startup.process != process_id())) {
    reason = "CUDA cannot start, as in a process forked after its first use; spawn workers instead";
    return 0;
  }
  if (startup.status != cudaSuccess) {
    reason =
        startup.status == cudaErrorInsufficientDriver
            ? message("no NVIDIA driver for CUDA {} or later is installed", CUDART_VERSION / 1000)
            : cudaGetErrorString(startup.status);
    return 0;
  }
  return startup.devices;
}

const Gpu& gpu(int index) {
  static std::mutex mutex;
  // Never destroyed, since tensors with static lifetime may be freed after it would be.
  static auto* const opened = new std::map<int, Gpu>;
  const std::lock_guard lock(mutex);
  const auto found = opened->find(index);
  return found != opened->end() ? found->second
                                : opened->emplace(index, open_gpu(index)).first->second;
}

DeviceGuard::DeviceGuard(int index) : current_(index) {
  check(cudaGetDevice(&previous_), "reading the current device");
  if (previous_ != current_) check(cudaSetDevice(current_), "selecting the device");
}

DeviceGuard::~DeviceGuard() {
  // A thread that has chosen no device is said to be on the first, and selecting that one would
  // make a context there, of hundreds of megabytes.
  if (previous_ != current_ && has_context(previous_)) cudaSetDevice(previous_);
}

}  // namespace gunwale::detail::cuda
