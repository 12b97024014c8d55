// What the modules share: their state, and their rows of the op table. Whatever can fail is done on
// new tensors, before any state changes.
#include <algorithm>
#include <map>

#include "core/backend.hpp"
#include "core/fail.hpp"
#include "gunwale/nn.hpp"
#include "gunwale/op_table.hpp"
#include "gunwale/ops/elementwise.hpp"
#include "nn/precision.hpp"
#include "op_table/rows.hpp"

namespace gunwale::nn {
namespace {

using detail::converted;
using detail::fail;

struct Write {
  Tensor to;
  /// Like `to` in shape, dtype and device, and apart from every `to`.
  Tensor from;
};

/// These copies allocate nothing and cannot be cancelled.
void write_all(const std::vector<Write>& writes, const Context& context) {
  for (const Write& write : writes) {
    write.to.copy_from(write.from, {.stream = context.stream, .threads = context.threads});
  }
}

}  // namespace

Module::~Module() = default;
Module::Module(Module&&) noexcept = default;
Module& Module::operator=(Module&&) noexcept = default;

void Module::add_parameter(std::string name, Tensor value) {
  parameters_.push_back({std::move(name), std::move(value)});
}

void Module::add_buffer(std::string name, Tensor value) {
  buffers_.push_back({std::move(name), std::move(value)});
}

Tensor Module::find(std::string_view name) const {
  for (const Parameter& parameter : parameters_) {
    if (parameter.name == name) return parameter.value;
  }
  for (const Buffer& buffer : buffers_) {
    if (buffer.name == name) return buffer.value;
  }
  return {};
}

StateDict Module::state_dict() const {
  StateDict state;
  for (const Parameter& parameter : parameters_) state[parameter.name] = parameter.value;
  for (const Buffer& buffer : buffers_) state[buffer.name] = buffer.value;
  return state;
}

void Module::load_state_dict(const StateDict& state, bool strict, const Context& context) {
  for (const auto& [name, given] : state) {
    if (strict && !find(name).defined()) fail(name_, "it has no parameter or buffer '{}'", name);
  }
  std::vector<Write> writes;
  for (const auto& [name, own] : state_dict()) {
    const auto found = state.find(name);
    if (found == state.end() && !strict) continue;
    if (found == state.end() || !found->second.defined()) fail(name_, "the state lacks '{}'", name);
    const Tensor& given = found->second;
    if (given.shape() != own.shape() || (is_complex(given.dtype()) && !is_complex(own.dtype()))) {
      fail(name_, "{} is {} of {}, and cannot be loaded from {} of {}", name,
           to_string(own.shape()), to_string(own.dtype()), to_string(given.shape()),
           to_string(given.dtype()));
    }
    writes.push_back({own, ops::to(given, own.dtype(), own.device(), true, context)});
  }
  write_all(writes, context);
}

void Module::require_input(const Tensor& input) const {
  if (!input.defined()) fail(name_, "the input is undefined");
  require_support(name_, training_ ? "train" : "eval", input.dtype(), input.device());
}

Tensor Module::commit(const Tensor& input, Step step, const Context& context) {
  Tensor output = converted(step.output, input.dtype(), context);
  std::vector<Write> writes;
  for (std::size_t i = 0; i < step.buffers.size(); ++i) {
    const Tensor& own = buffers_[i].value;
    writes.push_back({own, converted(step.buffers[i], own.dtype(), context).view(own.shape())});
  }
  Saved saved{input.dtype(), input.device(), output.shape(), std::move(step.backward),
              saved_ && !saved_->was_used};
  write_all(writes, context);
  saved_ = std::move(saved);
  if (training_) ++steps_trained_;
  return output;
}

Tensor Module::backward(const Tensor& upstream, const Context& context) {
  if (!saved_) fail(name_, "backward needs a forward pass before it");
  Saved& saved = *saved_;
  if (saved.was_used && saved.displaced_another) {
    fail(name_,
         "it remembers only its last forward pass, whose gradient has been taken; give each use "
         "in a network a module of its own");
  }
  if (!is_floating(real_dtype(saved.dtype))) {
    fail(name_, "an input of {} has no gradient", to_string(saved.dtype));
  }
  if (!upstream.defined()) {
    if (saved.output_shape.empty()) {
      return backward(ops::ones({}, {saved.dtype, saved.device, context}), context);
    }
    fail(name_, "an output of {} needs an upstream gradient", to_string(saved.output_shape));
  }
  const bool complex = is_complex(saved.dtype);
  if (upstream.shape() != saved.output_shape || upstream.device() != saved.device ||
      !(complex ? is_complex : is_floating)(upstream.dtype())) {
    fail(name_, "the upstream gradient must be {} of a {} type on {}, got {} of {} on {}",
         to_string(saved.output_shape), complex ? "complex" : "floating", to_string(saved.device),
         to_string(upstream.shape()), to_string(upstream.dtype()), to_string(upstream.device()));
  }

  Gradients gradients = saved.backward(upstream, context);
  Tensor by_input = converted(gradients.input, saved.dtype, context);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    Tensor& total = gradients.parameters[i];
    total = ops::reshape(total, parameter.value.shape(), context);
    if (parameter.grad.defined()) ops::add_(total, parameter.grad, 1, context);
    total = converted(total, parameter.value.dtype(), context);
  }
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i].grad = std::move(gradients.parameters[i]);
  }
  saved.was_used = true;
  return by_input;
}

void Module::zero_grad() {
  for (Parameter& parameter : parameters_) parameter.grad = {};
}

Tensor Layer::forward(const Tensor& input, const Context& context) {
  require_input(input);
  return commit(input, compute(input, context), context);
}

Tensor Criterion::forward(const Tensor& input, const Tensor& target, const Context& context) {
  require_input(input);
  return commit(input, compute(input, target, context), context);
}

}  // namespace gunwale::nn

namespace gunwale::detail {
namespace {

using Names = std::vector<std::string_view>;

bool any_dtype(Dtype /*dtype*/) { return true; }
bool inexact(Dtype dtype) { return is_floating(real_dtype(dtype)); }

struct Needs {
  std::string_view module;
  bool (*trains)(Dtype);
  bool (*evaluates)(Dtype);
  Names ops;
};

/// The cells of a table, found without reading all of it.
class Cells {
 public:
  explicit Cells(const std::vector<OpSupport>& table) {
    for (const OpSupport& row : table) {
      for (const Dtype dtype : row.dtypes) bits_[row.op] |= bit(dtype, row.device);
    }
  }

  [[nodiscard]] bool has_all(const Names& ops, Dtype dtype, DeviceType device) const {
    const std::uint64_t needed = bit(dtype, device) | bit(work_dtype(dtype), device);
    return std::ranges::all_of(ops, [&](std::string_view op) {
      const auto found = bits_.find(op);
      return found != bits_.end() && (found->second & needed) == needed;
    });
  }

 private:
  static std::uint64_t bit(Dtype dtype, DeviceType device) {
    return std::uint64_t{1} << (16 * static_cast<int>(device) + static_cast<int>(dtype));
  }

  std::map<std::string, std::uint64_t, std::less<>> bits_;
};

}  // namespace

/// Modules have no kernels, so their rows follow from those of the ops that they call.
void declare_modules(std::vector<OpSupport>& table) {
  const Cells cells(table);
  const Names shared{"to", "clone", "reshape", "flatten", "ones", "zeros", "add_", "mul", "mul_"};
  const Names normalizing{"add", "sub",  "sub_", "div",  "div_",   "abs",    "sqrt",
                          "sum", "mean", "amax", "item", "matmul", "permute"};
  const Needs modules[] = {
      {"nn.Linear", inexact, inexact, {"matmul", "sum", "rand", "sub_", "conj", "t"}},
      {"nn.BatchNorm1d", is_floating, is_floating, normalizing},
      {"nn.LayerNorm", is_floating, is_floating, normalizing},
      {"nn.Dropout", is_floating, any_dtype, {}},
      {"nn.FeatureAlphaDropout", is_floating, any_dtype, {"feature_alpha_dropout", "full"}},
      {"nn.LogSoftmax", is_floating, is_floating, {"log_softmax", "log_softmax_backward"}},
      {"nn.NLLLoss", is_floating, is_floating, {"nll_loss", "nll_loss_backward"}},
      {"nn.CrossEntropyLoss",
       is_floating,
       is_floating,
       {"cross_entropy", "cross_entropy_backward"}}};
  for (const Needs& needs : modules) {
    for (const DeviceType device : kDeviceTypes) {
      OpSupport train{std::string(needs.module), "train", device, {}};
      OpSupport eval{train.op, "eval", device, {}};
      for (const Dtype dtype : all_dtypes()) {
        if (!cells.has_all(shared, dtype, device)) continue;
        if (!cells.has_all(needs.ops, dtype, device)) continue;
        if (needs.trains(dtype)) train.dtypes.push_back(dtype);
        if (needs.evaluates(dtype)) eval.dtypes.push_back(dtype);
      }
      if (!train.dtypes.empty()) table.push_back(std::move(train));
      if (!eval.dtypes.empty()) table.push_back(std::move(eval));
    }
  }
}

}  // namespace gunwale::detail
