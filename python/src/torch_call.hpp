// One call of a native kernel of gunwale.torch, from tensors and a tuple of `_settings.py`.
#pragma once

#include "gunwale/loss.hpp"
#include "gunwale/options.hpp"
#include "signals.hpp"
#include "torch.hpp"
#include "wanted.hpp"

namespace gunwale::python::kernels {

using Value = nb::handle;
/// nanobind lets None through only as an optional.
using Maybe = std::optional<nb::handle>;

/// The fields of a tuple, in order. Python has given each its type.
class Fields {
 public:
  explicit Fields(nb::tuple tuple) : tuple_(std::move(tuple)) {}

  Value next() { return tuple_[at_++]; }

  template <class T>
  T next() {
    return nb::cast<T>(next());
  }

 private:
  nb::tuple tuple_;
  std::size_t at_ = 0;
};

/// Runs on the device of its first tensor, with PyTorch's threads, or its stream and allocator.
class Call {
 public:
  Call(Torch& torch, const char* op, const char* name, Value first)
      : torch_(torch), op_(op), first_(torch.read_any(op, name, first)) {}

  [[nodiscard]] const Tensor& first() const { return first_; }

  /// Undefined for None.
  [[nodiscard]] Tensor read(const char* name, Maybe value) const {
    return value ? torch_.read_any(op_, name, *value) : Tensor();
  }

  [[nodiscard]] Context context(Value limits) const {
    Context context;
    if (!limits.is_none()) {
      using Count = std::int64_t;
      const auto [memory, available, buffer, elements, grid] =
          nb::cast<std::tuple<Count, Count, Count, Count, Count>>(limits);
      context.limits = {memory, available, buffer, elements, grid};
    }
    watch_signals(context);
    if (first_.device().is_cpu()) {
      context.threads = torch_.threads();
    } else if (first_.device().type == DeviceType::cuda) {
      torch_.join(context, first_.device());
    }
    return context;
  }

  /// From a `Settings`.
  [[nodiscard]] DistanceOptions distance_options(const nb::tuple& settings) const {
    Fields fields(settings);
    DistanceOptions options;
    options.metric = parse_metric(fields.next<std::string_view>());
    options.p = fields.next<double>();
    options.context = context(fields.next());
    return options;
  }

  /// From a `LossSettings`.
  [[nodiscard]] LossOptions loss_options(Maybe weight, const nb::tuple& settings) const {
    Fields fields(settings);
    LossOptions options{.weight = read("the class weights", weight)};
    options.ignore_index = fields.next<std::int64_t>();
    options.reduction = choice_of(op_, parse_reduction, fields.next<std::string_view>());
    options.label_smoothing = fields.next<double>();
    options.softcap = fields.next<std::optional<double>>();
    options.logit_scale = fields.next<double>();
    options.z_loss = fields.next<double>();
    options.check = choice_of(op_, parse_target_check, fields.next<std::string_view>());
    options.overwrite = fields.next<bool>() && std::string_view(op_) == "cross_entropy_backward";
    options.dtype = torch_.dtype_of(fields.next());
    options.context = context(fields.next());
    // The forward pass has read the targets, so a backward pass need not wait for them. A linear
    // layer's does, to leave out the ignored rows.
    const std::string_view op(op_);
    if (op.ends_with("_backward") && !op.starts_with("linear"))
      options.check = TargetCheck::deferred;
    return options;
  }

  [[nodiscard]] LinearLogits layer(Value weight, Maybe bias) const {
    return {first_, read("the linear weight", weight), read("the bias", bias)};
  }

 private:
  Torch& torch_;
  const char* op_;
  Tensor first_;
};

/// None stands for an undefined array.
template <class... Arrays>
nb::tuple give_all(Torch& torch, const Arrays&... arrays) {
  return nb::make_tuple(torch.give(arrays)...);
}

void bind_heads(nb::class_<Torch>& type);

}  // namespace gunwale::python::kernels
