// Modules with PyTorch's arguments and meanings, and an explicit backward pass.
// docs/reference/modules.md has an example.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gunwale/loss.hpp"
#include "gunwale/ops/create.hpp"

namespace gunwale::nn {

/// `value` keeps its storage for the module's life, so an optimiser changes it in place.
struct Parameter {
  std::string name;
  Tensor value;
  /// Undefined until `backward`, and after `zero_grad`. Each `backward` makes a new tensor.
  Tensor grad{};
};

struct Buffer {
  std::string name;
  Tensor value;
};

using StateDict = std::map<std::string, Tensor>;

/// A call that throws leaves a module as it was. One thread at a time may use it.
class Module {
 public:
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module();

  /// As in the op table: "nn.Linear".
  [[nodiscard]] std::string_view name() const { return name_; }
  /// A new module is in train mode.
  [[nodiscard]] bool training() const { return training_; }
  void train(bool mode = true) { training_ = mode; }
  void eval() { training_ = false; }
  /// How many forward passes in train mode have returned. With a seed, it picks the next mask.
  [[nodiscard]] std::uint64_t steps_trained() const { return steps_trained_; }
  void set_steps_trained(std::uint64_t steps) { steps_trained_ = steps; }

  /// The gradient by the input of the last `forward`, in the mode of that call. It also adds to the
  /// parameters' gradients. `upstream` has the output's shape; for a scalar it is 1 by default.
  ///
  /// Only that call is remembered. After two forward passes in a row, as when a network uses one
  /// module twice, a second backward pass throws.
  Tensor backward(const Tensor& upstream = {}, const Context& context = {});
  void zero_grad();

  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }
  /// Views of the parameters and the buffers.
  [[nodiscard]] StateDict state_dict() const;
  /// Copies values in, from any dtype and device. With `strict`, the names must be the module's.
  void load_state_dict(const StateDict& state, bool strict = true, const Context& context = {});

 protected:
  /// Not yet rounded to their tensors' dtypes.
  struct Gradients {
    Tensor input;
    /// In the order of `parameters()`.
    std::vector<Tensor> parameters{};
  };

  /// All that a forward pass makes, while the module is still unchanged.
  struct Step {
    Tensor output;
    /// Takes an upstream gradient that has been checked, in any dtype of the output's kind.
    std::function<Gradients(const Tensor& upstream, const Context& context)> backward;
    /// New values for all of `buffers()`, or for none.
    std::vector<Tensor> buffers{};
  };

  /// `name` is a string literal.
  explicit Module(std::string_view name) : name_(name) {}
  Module(Module&&) noexcept;
  Module& operator=(Module&&) noexcept;

  void add_parameter(std::string name, Tensor value);
  void add_buffer(std::string name, Tensor value);
  /// The parameter or buffer; undefined if there is none.
  [[nodiscard]] Tensor find(std::string_view name) const;

  void require_input(const Tensor& input) const;
  Tensor commit(const Tensor& input, Step step, const Context& context);

 private:
  struct Saved {
    Dtype dtype;
    Device device;
    Shape output_shape;
    decltype(Step::backward) backward;
    /// The forward pass before this one had no backward pass.
    bool displaced_another;
    bool was_used = false;
  };

  std::string_view name_;
  bool training_ = true;
  std::uint64_t steps_trained_ = 0;
  std::vector<Parameter> parameters_;
  std::vector<Buffer> buffers_;
  std::optional<Saved> saved_;
};

/// A module of one input.
class Layer : public Module {
 public:
  Tensor forward(const Tensor& input, const Context& context = {});

 protected:
  using Module::Module;

 private:
  [[nodiscard]] virtual Step compute(const Tensor& input, const Context& context) const = 0;
};

/// A module of an input and a target.
class Criterion : public Module {
 public:
  Tensor forward(const Tensor& input, const Tensor& target, const Context& context = {});

 protected:
  using Module::Module;

 private:
  [[nodiscard]] virtual Step compute(const Tensor& input, const Tensor& target,
                                     const Context& context) const = 0;
};

struct LinearOptions {
  bool bias = true;
  Device device{};
  Dtype dtype = Dtype::float32;
  ops::Seed seed{};
};

/// input * weight^T + bias, along the last axis. Each part of a parameter starts uniform within
/// 1 / sqrt(in_features).
class Linear final : public Layer {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});

 private:
  [[nodiscard]] Step compute(const Tensor& input, const Context& context) const override;
};

struct BatchNormOptions {
  double eps = 1e-5;
  /// Nothing keeps the plain average over all batches, and waits for the device.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  /// Without them, eval mode also uses the batch's own statistics.
  bool track_running_stats = true;
  Device device{};
  Dtype dtype = Dtype::float32;
  bool bias = true;
};

/// Normalises each channel of batch x channels [x length]. The running variance is unbiased.
class BatchNorm1d final : public Layer {
 public:
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {});

 private:
  [[nodiscard]] Step compute(const Tensor& input, const Context& context) const override;

  std::int64_t num_features_;
  BatchNormOptions options_;
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  Device device{};
  Dtype dtype = Dtype::float32;
};

/// Normalises over the last axes, which must be `normalized_shape`.
class LayerNorm final : public Layer {
 public:
  explicit LayerNorm(Shape normalized_shape, const LayerNormOptions& options = {});

 private:
  [[nodiscard]] Step compute(const Tensor& input, const Context& context) const override;

  Shape normalized_shape_;
  double eps_;
};

struct DropoutOptions {
  /// Writes the output over the input. FeatureAlphaDropout ignores it, as PyTorch's does.
  bool inplace = false;
  /// Each pass in train mode draws a new mask, and one seed gives the same masks on every device.
  ops::Seed seed{};
};

/// Zeroes elements with probability `p`, and divides the rest by 1 - p. Eval mode returns the
/// input.
class Dropout final : public Layer {
 public:
  explicit Dropout(double p = 0.5, const DropoutOptions& options = {});

 private:
  [[nodiscard]] Step compute(const Tensor& input, const Context& context) const override;

  double p_;
  DropoutOptions options_;
};

/// ops::feature_alpha_dropout.
class FeatureAlphaDropout final : public Layer {
 public:
  explicit FeatureAlphaDropout(double p = 0.5, const DropoutOptions& options = {});

 private:
  [[nodiscard]] Step compute(const Tensor& input, const Context& context) const override;

  double p_;
  ops::Seed seed_;
};

class LogSoftmax final : public Layer {
 public:
  /// By default axis 0 of an input with 0, 1 or 3 axes, and otherwise axis 1.
  explicit LogSoftmax(std::optional<int> dim = {});

 private:
  [[nodiscard]] Step compute(const Tensor& input, const Context& context) const override;

  std::optional<int> dim_;
};

/// As in LossOptions. A copy of `weight` becomes the buffer of that name.
struct CriterionOptions {
  Tensor weight{};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// For CrossEntropyLoss alone.
  double label_smoothing = 0;
};

class NLLLoss final : public Criterion {
 public:
  explicit NLLLoss(const CriterionOptions& options = {});

 private:
  [[nodiscard]] Step compute(const Tensor& input, const Tensor& target,
                             const Context& context) const override;

  LossOptions options_;
};

class CrossEntropyLoss final : public Criterion {
 public:
  explicit CrossEntropyLoss(const CriterionOptions& options = {});

 private:
  [[nodiscard]] Step compute(const Tensor& input, const Tensor& target,
                             const Context& context) const override;

  LossOptions options_;
};

}  // namespace gunwale::nn
