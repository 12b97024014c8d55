#include "pairs/steps.hpp"

#include "core/allocation.hpp"

namespace gunwale::detail {

SortBuffers::SortBuffers(Workspace& workspace, int64_t capacity, bool on_host) {
  on_host = on_host || home_of(workspace.device()).is_cpu();
  for (auto* column : {&keys, &values}) {
    for (Tensor& twin : *column) {
      twin = on_host ? workspace.take_host(Dtype::int64, {capacity})
                     : workspace.take(Dtype::int64, {capacity});
    }
  }
  if (!on_host) room = workspace.take(Dtype::uint8, {add_sizes(capacity, 32 * kKiB)});
}

Device home_of(Device device) {
  return built_backend(device.type).kernels.steps != nullptr ? device : Device::cpu();
}

const StepKernels& steps_on(Device home) { return *built_backend(home.type).kernels.steps; }

Tensor take_at_home(Workspace& workspace, Dtype dtype, std::initializer_list<int64_t> extents) {
  return home_of(workspace.device()).is_cpu() ? workspace.take_host(dtype, extents)
                                              : workspace.take(dtype, extents);
}

void clear(const Call& call, const Tensor& tensor) {
  stream_on(tensor.device(), call.context()).device_queue()->clear(tensor);
}

}  // namespace gunwale::detail
