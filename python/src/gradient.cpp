// The backward kernels of cdist and pdist.
#include "gunwale/gradient.hpp"

#include "bindings.hpp"
#include "gil.hpp"

namespace gunwale::python {
namespace {

std::optional<Tensor> if_defined(const Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace

void bind_gradient(nb::module_& module) {
  module.def(
      "cdist_backward",
      [](const Tensor& upstream, const Tensor& x, const Tensor& y, const Tensor& distances,
         bool needs_x, bool needs_y, const DistanceOptions& options) {
        const CdistGradients gradients =
            cdist_backward(upstream, x, y, distances, {needs_x, needs_y}, options);
        return std::pair(if_defined(gradients.x), if_defined(gradients.y));
      },
      WithoutGil());
  module.def("pdist_backward", &pdist_backward, WithoutGil());
}

}  // namespace gunwale::python
