#pragma once

#include "core/layout.hpp"
#include "pairs/steps.hpp"

namespace gunwale::detail {

/// A buffer on the host with its twin on the device. On a CPU the two are one.
class Mirror {
 public:
  Mirror() = default;
  Mirror(Workspace& workspace, Dtype dtype, std::initializer_list<int64_t> extents)
      : host_(workspace.take_host(dtype, extents)),
        device_(workspace.device().is_cpu() ? host_ : workspace.take(dtype, extents)) {}

  /// The same with the twin at the device's home, which may be the host too.
  static Mirror at_home(Workspace& workspace, Dtype dtype, std::initializer_list<int64_t> extents) {
    if (!home_of(workspace.device()).is_cpu()) return {workspace, dtype, extents};
    Mirror one;
    one.host_ = one.device_ = workspace.take_host(dtype, extents);
    return one;
  }

  [[nodiscard]] const Tensor& host() const { return host_; }
  [[nodiscard]] const Tensor& device() const { return device_; }

  /// Both have finished on return, and give the first elements of the side that they filled.
  Tensor upload(const Call& call, const Shape& shape) const {
    return copy(call, device_, host_, shape);
  }
  Tensor download(const Call& call, const Shape& shape) const {
    return copy(call, host_, device_, shape);
  }

 private:
  static Tensor copy(const Call& call, const Tensor& to, const Tensor& from, const Shape& shape) {
    Tensor filled = front_of(to, shape);
    if (to.device() != from.device()) filled.copy_from(front_of(from, shape), call.context());
    return filled;
  }

  Tensor host_;
  Tensor device_;
};

}  // namespace gunwale::detail
