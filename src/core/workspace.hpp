// Scratch memory, taken by the same code when a call is planned and when it runs.
#pragma once

#include <initializer_list>

#include "core/call.hpp"

namespace gunwale::detail {

/// What a set of buffers costs.
struct Footprint {
  int64_t device_bytes = 0;
  /// Beside a GPU. On a CPU everything counts as `device_bytes`.
  int64_t host_bytes = 0;
  int64_t largest_buffer = 0;
  int64_t most_elements = 0;
};

/// Constructors take all their buffers from a Workspace and do nothing else. Run against one that
/// only measures, they give the exact cost of a tile, so a plan cannot drift from the kernels.
class Workspace {
 public:
  /// Measures, and hands out undefined tensors.
  Workspace(Device device, int threads) : device_(device), threads_(threads) {}
  /// Allocates.
  explicit Workspace(const Call& call)
      : call_(&call), device_(call.device()), threads_(call.threads()) {}

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] const Footprint& footprint() const { return footprint_; }

  /// A flat, uninitialised buffer of the product of `extents` on the device.
  Tensor take(Dtype dtype, std::initializer_list<int64_t> extents);
  /// The same on the host.
  Tensor take_host(Dtype dtype, std::initializer_list<int64_t> extents);
  /// The same on the host, for transfers that overlap kernels.
  Tensor take_staging(Dtype dtype, std::initializer_list<int64_t> extents);
  /// Counts memory that is allocated elsewhere, such as by an inner call.
  void reserve(int64_t device_bytes, int64_t host_bytes);

 private:
  const Call* call_ = nullptr;
  Device device_;
  int threads_;
  Footprint footprint_;
};

}  // namespace gunwale::detail
