// What a kind of device supplies: memory, a queue and kernels.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "core/arithmetic.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::detail {

class ArrayKernels;
class CodeKernels;
class GradientKernels;
class LinalgKernels;
class LossKernels;
class MatrixKernels;
class PairKernels;
class SquareformKernels;
class StepKernels;
class Workspace;
struct PairProblem;

/// The GPUs are in the order in which `auto` tries them.
inline constexpr std::array kDeviceTypes = {DeviceType::cpu, DeviceType::cuda, DeviceType::vulkan};

/// A point in a queue.
class Event {
 public:
  virtual ~Event() = default;
  /// Blocks until the queue has passed it.
  virtual void synchronize() = 0;
};

/// The device's side of a Stream. Work runs in the order given, at once on a CPU.
class DeviceQueue {
 public:
  virtual ~DeviceQueue() = default;

  [[nodiscard]] virtual Device device() const = 0;
  [[nodiscard]] virtual void* native_handle() const = 0;

  /// Null when there is no room. The block may be released while queued work still uses it.
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;
  /// Copies between contiguous tensors of one size, one on the host and one on the device.
  virtual void transfer(const Tensor& to, const Tensor& from) = 0;
  /// Copies between tensors of one shape on the device, with any dtypes, strides and flags.
  virtual void convert(const Tensor& to, const Tensor& from) = 0;
  /// Row i of `to` becomes row `rows[i]` of `from`. All three are on the device. `from` may have
  /// any strides, and its flags are ignored; the others are contiguous.
  virtual void gather(const Tensor& to, const Tensor& from, const Tensor& rows) = 0;

  /// Fills a contiguous tensor with zeros.
  virtual void clear(const Tensor& tensor) = 0;

  virtual std::shared_ptr<Event> record() = 0;
  /// Holds later work back until `event`, from any queue of this device, has passed.
  virtual void wait(const Event& event) = 0;
  virtual void synchronize() = 0;
  /// True while work is being recorded into a graph, so that nothing can wait for it.
  [[nodiscard]] virtual bool is_capturing() const { return false; }
  /// Throws, once, for bad input that a finished kernel found after its call had returned.
  virtual void throw_deferred() {}
};

/// A family may be null if the back end's supports.hpp refuses every op that needs it.
struct KernelFamilies {
  /// Chooses kernels and takes their call-wide memory. It does not touch the device, so that a
  /// plan can be made without one.
  std::unique_ptr<PairKernels> (*pairs)(const PairProblem& problem, Workspace& workspace);
  /// Null if the host does these for the device.
  const StepKernels* steps;
  const CodeKernels* codes;
  const GradientKernels* gradients;
  const SquareformKernels* squareform;
  const LossKernels* losses;
  const MatrixKernels* matrices;
  const ArrayKernels* arrays;
  const LinalgKernels* linalg;
};

class Backend {
 public:
  explicit Backend(const KernelFamilies& families) : kernels(families) {}
  virtual ~Backend() = default;

  /// Never throws. With no device, `reason` says why.
  virtual int device_count(std::string& reason) = 0;
  /// Why a device that is there cannot run this build's kernels; empty if it can.
  virtual std::string_view defect(int /*index*/) { return {}; }
  /// Whether `auto` should prefer this back end's first working device to the CPU.
  virtual bool is_accelerator() { return false; }
  virtual DeviceInfo info(int index) = 0;
  /// The largest buffer and grid, where they are known without opening the device.
  virtual Limits fixed_limits(int /*index*/) { return {}; }
  /// False if an allocation that succeeds is sure to have its memory.
  [[nodiscard]] virtual bool may_overcommit() const { return true; }
  /// Bytes that can be allocated now. Too slow to ask on every small call.
  virtual int64_t available_memory(int index) = 0;
  virtual void release_cached_memory(int index) = 0;
  /// Host memory that `transfer` can use without blocking; null when there is no room.
  virtual std::shared_ptr<void> allocate_staging(int index, int64_t bytes) = 0;

  virtual std::shared_ptr<DeviceQueue> new_queue(int index) = 0;
  /// A null handle is the device's default queue.
  virtual std::shared_ptr<DeviceQueue> wrap_queue(int index, void* native_handle) = 0;

  const KernelFamilies kernels;
};

/// For kernels, which see buffers as types of their own. Null for an undefined tensor.
template <class T>
T* address_of(const Tensor& tensor) {
  return static_cast<T*>(tensor.raw_data());
}

/// Null if this build lacks the back end.
Backend* find_backend(DeviceType type);
/// Throws DeviceError if this build lacks the back end.
Backend& built_backend(DeviceType type);
/// Throws DeviceError, with the reason, unless the device is there and can run kernels.
Backend& backend_of(Device device);
/// `limits`, tightened by the device's fixed ones.
Limits within_device(const Limits& limits, Device device);

}  // namespace gunwale::detail
