// The native kernels of gunwale.torch: tensors and a tuple of `_settings.py` in, tensors out.
#include "gil.hpp"
#include "gunwale/clouds.hpp"
#include "gunwale/distance.hpp"
#include "gunwale/gradient.hpp"
#include "gunwale/loss.hpp"
#include "gunwale/neighbors.hpp"
#include "torch_call.hpp"
#include "wanted.hpp"

namespace gunwale::python {
namespace {

using namespace kernels;

void bind_distances(nb::class_<Torch>& type) {
  type.def("cdist", [](Torch& torch, Value x, Value y, const nb::tuple& settings) {
    const Call call(torch, "cdist", "x", x);
    const auto run = [](const auto&... all) { return cdist(all...); };
    return torch.give(
        without_gil(run, call.first(), call.read("y", y), call.distance_options(settings)));
  });
  type.def("pdist", [](Torch& torch, Value x, const nb::tuple& settings) {
    const Call call(torch, "pdist", "x", x);
    const auto run = [](const auto&... all) { return pdist(all...); };
    return torch.give(without_gil(run, call.first(), call.distance_options(settings)));
  });
  type.def("knn",
           [](Torch& torch, Value queries, Maybe base, std::int64_t k, const nb::tuple& settings) {
             const Call call(torch, "knn", "queries", queries);
             const auto run = [](const auto&... all) { return knn(all...); };
             const Neighbors found = without_gil(run, call.first(), call.read("base", base), k,
                                                 call.distance_options(settings));
             return give_all(torch, found.distances, found.indices);
           });
  type.def("cdist_backward", [](Torch& torch, Value upstream, Value x, Value y, Value distances,
                                bool needs_x, bool needs_y, const nb::tuple& settings) {
    const Call call(torch, "cdist_backward", "x", x);
    const CdistGradients found =
        without_gil(cdist_backward, call.read("upstream", upstream), call.first(),
                    call.read("y", y), call.read("distances", distances), Needs{needs_x, needs_y},
                    call.distance_options(settings));
    return give_all(torch, found.x, found.y);
  });
  type.def("pdist_backward",
           [](Torch& torch, Value upstream, Value x, Value distances, const nb::tuple& settings) {
             const Call call(torch, "pdist_backward", "x", x);
             return torch.give(without_gil(pdist_backward, call.read("upstream", upstream),
                                           call.first(), call.read("distances", distances),
                                           call.distance_options(settings)));
           });
}

void bind_clouds(nb::class_<Torch>& type) {
  type.def("cloud_neighbors",
           [](Torch& torch, Value queries, Maybe base, std::int64_t k, Maybe query_lengths,
              Maybe base_lengths, std::optional<double> radius, const nb::tuple& settings) {
             const Call call(torch, radius ? "ball_query" : "knn", "queries", queries);
             DistanceOptions options = call.distance_options(settings);
             options.lengths = {call.read("query_lengths", query_lengths),
                                call.read("base_lengths", base_lengths)};
             const Tensor rows = call.read("base", base);
             const Neighbors found = without_gil([&] {
               return radius ? ball_query(call.first(), rows, *radius, k, options)
                             : knn(call.first(), rows, k, options);
             });
             return give_all(torch, found.distances, found.indices);
           });
  type.def("knn_backward",
           [](Torch& torch, Value upstream, Value queries, Maybe base, Value indices,
              bool needs_queries, bool needs_base, const nb::tuple& settings) {
             const Call call(torch, "knn_backward", "queries", queries);
             const CdistGradients found =
                 without_gil(knn_backward, call.read("upstream", upstream), call.first(),
                             call.read("base", base), call.read("indices", indices),
                             Needs{needs_queries, needs_base}, call.distance_options(settings));
             return give_all(torch, found.x, found.y);
           });
  type.def("farthest_points", [](Torch& torch, Value clouds, std::int64_t k, Maybe lengths,
                                 Maybe starts, const nb::tuple& settings) {
    const Call call(torch, "farthest_points", "x", clouds);
    const SamplingOptions options{call.read("lengths", lengths), call.read("the starts", starts),
                                  call.distance_options(settings).context};
    return torch.give(without_gil(farthest_points, call.first(), k, options));
  });
}

void bind_losses(nb::class_<Torch>& type) {
  type.def("cross_entropy", [](Torch& torch, Value logits, Value target, Maybe weight,
                               const nb::tuple& settings) {
    const Call call(torch, "cross_entropy", "the input", logits);
    const Loss loss = without_gil(cross_entropy, call.first(), call.read("the target", target),
                                  call.loss_options(weight, settings));
    return give_all(torch, loss.value, loss.state);
  });
  type.def("cross_entropy_backward", [](Torch& torch, Value upstream, Value logits, Value target,
                                        Maybe weight, Value state, const nb::tuple& settings) {
    const Call call(torch, "cross_entropy_backward", "the input", logits);
    const LossOptions options = call.loss_options(weight, settings);
    const Tensor gradient =
        without_gil(cross_entropy_backward, call.read("upstream", upstream), call.first(),
                    call.read("the target", target), call.read("state", state), options);
    // Unaligned logits were copied, and it is the copy that has been overwritten.
    const bool in_place =
        options.overwrite && nb::cast<std::uintptr_t>(logits.attr("data_ptr")()) ==
                                 reinterpret_cast<std::uintptr_t>(gradient.raw_data());
    return in_place ? logits.attr("detach")() : torch.give(gradient);
  });
  type.def("nll_loss",
           [](Torch& torch, Value input, Value target, Maybe weight, const nb::tuple& settings) {
             const Call call(torch, "nll_loss", "the input", input);
             return torch.give(without_gil(nll_loss, call.first(), call.read("the target", target),
                                           call.loss_options(weight, settings)));
           });
  type.def("nll_loss_backward", [](Torch& torch, Value upstream, Value input, Value target,
                                   Maybe weight, const nb::tuple& settings) {
    const Call call(torch, "nll_loss_backward", "the input", input);
    return torch.give(without_gil(nll_loss_backward, call.read("upstream", upstream), call.first(),
                                  call.read("the target", target),
                                  call.loss_options(weight, settings)));
  });
}

void bind_softmaxes(nb::class_<Torch>& type) {
  using Settings = std::tuple<int, bool, nb::object, bool>;
  type.def("softmax", [](Torch& torch, Value x, const Settings& settings) {
    const auto& [axis, logarithm, limits, native] = settings;
    const Call call(torch, "softmax", "the input", x);
    return torch.give(
        without_gil(logarithm ? log_softmax : softmax, call.first(), axis, call.context(limits)));
  });
  type.def("softmax_backward",
           [](Torch& torch, Value upstream, Value output, const Settings& settings) {
             const auto& [axis, logarithm, limits, native] = settings;
             const Call call(torch, "softmax_backward", "the output", output);
             return torch.give(without_gil(logarithm ? log_softmax_backward : softmax_backward,
                                           call.read("upstream", upstream), call.first(), axis,
                                           call.context(limits)));
           });
}

void bind_linear_losses(nb::class_<Torch>& type) {
  type.def("linear_cross_entropy", [](Torch& torch, Value hidden, Value linear_weight, Maybe bias,
                                      Value target, Maybe weight, const nb::tuple& settings) {
    const Call call(torch, "linear_cross_entropy", "the input", hidden);
    const Loss loss =
        without_gil(linear_cross_entropy, call.layer(linear_weight, bias),
                    call.read("the target", target), call.loss_options(weight, settings));
    return give_all(torch, loss.value, loss.state);
  });
  type.def("linear_cross_entropy_backward",
           [](Torch& torch, Value upstream, Value hidden, Value linear_weight, Maybe bias,
              Value target, Maybe weight, Value state, Wanted wanted, const nb::tuple& settings) {
             const Call call(torch, "linear_cross_entropy_backward", "the input", hidden);
             const LinearGradients found = without_gil(
                 linear_cross_entropy_backward, call.read("upstream", upstream),
                 call.layer(linear_weight, bias), call.read("the target", target),
                 call.read("state", state), needs_of(wanted), call.loss_options(weight, settings));
             return give_all(torch, found.hidden, found.weight, found.bias);
           });
  type.def("linear_cross_entropy_with_gradients",
           [](Torch& torch, Value hidden, Value linear_weight, Maybe bias, Value target,
              Maybe weight, Wanted wanted, const nb::tuple& settings) {
             const Call call(torch, "linear_cross_entropy", "the input", hidden);
             const auto [loss, found] =
                 without_gil(linear_cross_entropy_with_gradients, call.layer(linear_weight, bias),
                             call.read("the target", target), needs_of(wanted),
                             call.loss_options(weight, settings));
             return give_all(torch, loss, found.hidden, found.weight, found.bias);
           });
  type.def("scale_gradient", [](Torch& torch, Value gradient, Value upstream, Value dtype) {
    const Call call(torch, "scale_gradient", "the gradient", gradient);
    return torch.give(without_gil(scale_gradient, call.first(), call.read("upstream", upstream),
                                  torch.dtype_of(dtype), call.context(nb::none())));
  });
}

}  // namespace

void bind_torch_kernels(nb::class_<Torch>& type) {
  bind_distances(type);
  bind_clouds(type);
  bind_losses(type);
  bind_softmaxes(type);
  bind_linear_losses(type);
  bind_heads(type);
}

}  // namespace gunwale::python
