// The modules. Python sees one class for them all, and keeps two threads from using one at once.
#include "gunwale/nn.hpp"

#include <algorithm>

#include "bindings.hpp"
#include "gil.hpp"
#include "gunwale/options.hpp"

namespace gunwale::python {
namespace {

using Maybe = std::optional<Tensor>;
using Named = std::vector<std::pair<std::string, Tensor>>;

struct Handle {
  std::shared_ptr<nn::Module> module;
};

template <class Kind, class... Arguments>
Handle make(const Arguments&... arguments) {
  const GilReleased released;
  return {std::shared_ptr<nn::Module>(std::make_unique<Kind>(arguments...))};
}

Context context_of(const DistanceOptions& options) {
  Context context = options.context;
  context.limits.memory = std::min(context.limits.memory, options.memory.value_or(kUnlimited));
  return context;
}

template <class Entries>
Named named(const Entries& entries) {
  Named list;
  for (const auto& entry : entries) list.emplace_back(entry.name, entry.value);
  return list;
}

void bind_constructors(nb::module_& module) {
  module.def("new_linear", [](std::int64_t in, std::int64_t out, bool bias, Device device,
                              std::string_view dtype, ops::Seed seed) {
    return make<nn::Linear>(in, out, nn::LinearOptions{bias, device, parse_dtype(dtype), seed});
  });
  module.def("new_batch_norm", [](std::int64_t features, double eps, std::optional<double> momentum,
                                  bool affine, bool tracks, Device device, std::string_view dtype,
                                  bool bias) {
    return make<nn::BatchNorm1d>(features, nn::BatchNormOptions{eps, momentum, affine, tracks,
                                                                device, parse_dtype(dtype), bias});
  });
  module.def("new_layer_norm", [](const Shape& shape, double eps, bool affine, bool bias,
                                  Device device, std::string_view dtype) {
    return make<nn::LayerNorm>(shape,
                               nn::LayerNormOptions{eps, affine, bias, device, parse_dtype(dtype)});
  });
  module.def("new_dropout", [](bool by_feature, double p, bool inplace, ops::Seed seed) {
    const nn::DropoutOptions options{inplace, seed};
    return by_feature ? make<nn::FeatureAlphaDropout>(p, options) : make<nn::Dropout>(p, options);
  });
  module.def("new_log_softmax", [](std::optional<int> dim) { return make<nn::LogSoftmax>(dim); });
  module.def("new_criterion", [](bool takes_logits, const LossOptions& rule) {
    const nn::CriterionOptions options{rule.weight, rule.ignore_index, rule.reduction,
                                       rule.label_smoothing};
    return takes_logits ? make<nn::CrossEntropyLoss>(options) : make<nn::NLLLoss>(options);
  });
}

}  // namespace

void bind_nn(nb::module_& module) {
  nb::class_<Handle>(module, "Module")
      .def_prop_rw(
          "training", [](const Handle& self) { return self.module->training(); },
          [](Handle& self, bool mode) { self.module->train(mode); })
      .def_prop_rw(
          "steps_trained", [](const Handle& self) { return self.module->steps_trained(); },
          [](Handle& self, std::uint64_t steps) { self.module->set_steps_trained(steps); })
      .def(
          "forward",
          [](Handle& self, const Tensor& input, const Maybe& target, const DistanceOptions& run) {
            nn::Module& own = *self.module;
            return target
                       ? dynamic_cast<nn::Criterion&>(own).forward(input, *target, context_of(run))
                       : dynamic_cast<nn::Layer&>(own).forward(input, context_of(run));
          },
          WithoutGil())
      .def(
          "backward",
          [](Handle& self, const Maybe& upstream, const DistanceOptions& run) {
            return self.module->backward(upstream.value_or(Tensor()), context_of(run));
          },
          WithoutGil())
      .def(
          "load",
          [](Handle& self, const Named& state, bool strict) {
            self.module->load_state_dict({state.begin(), state.end()}, strict);
          },
          WithoutGil())
      .def(
          "zero_grad", [](Handle& self) { self.module->zero_grad(); }, WithoutGil())
      .def("parameters", [](const Handle& self) { return named(self.module->parameters()); })
      .def("buffers", [](const Handle& self) { return named(self.module->buffers()); })
      .def("gradient", [](const Handle& self, std::size_t index) {
        const Tensor& grad = self.module->parameters().at(index).grad;
        return grad.defined() ? Maybe(grad) : std::nullopt;
      });
  bind_constructors(module);
}

}  // namespace gunwale::python
