#include "gunwale/ops/create.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "array/array_call.hpp"
#include "gunwale/op_table.hpp"
#include "gunwale/ops/elementwise.hpp"

namespace gunwale::ops {
namespace {

using namespace detail;

/// A call that makes a tensor from nothing.
class Maker : public ArrayCall {
 public:
  Maker(std::string_view op, const CreateOptions& options, Dtype fallback = Dtype::float32)
      : ArrayCall(op, checked_device(op, options, fallback), options.context),
        dtype(options.dtype.value_or(fallback)) {}

  Tensor filled(const Shape& size, const Scalar& value) {
    require_fits(call().op(), value, dtype);
    Tensor made = result(size, dtype);
    fill(made, value);
    return made;
  }

  Tensor generated(const Shape& size, const Sequence& sequence) {
    Tensor made = result(size, dtype);
    generate(made, sequence);
    return made;
  }

  const Dtype dtype;

 private:
  static Device checked_device(std::string_view op, const CreateOptions& options, Dtype fallback) {
    require_support(op, "", options.dtype.value_or(fallback), options.device);
    return options.device;
  }
};

uint64_t settled(const Seed& seed) {
  if (seed) return *seed;
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

void require_probability(std::string_view op, double p) {
  if (!(p >= 0 && p <= 1)) fail(op, "p must be between 0 and 1, got {}", p);
}

Tensor spaced(std::string_view op, Sequence sequence, const Scalar& start, const Scalar& end,
              const CreateOptions& options) {
  const bool complex = is_complex(start.dtype()) || is_complex(end.dtype());
  Maker maker(op, options, complex ? Dtype::complex64 : Dtype::float32);
  if (sequence.steps < 0) fail(op, "steps cannot be negative, got {}", sequence.steps);
  if (complex && !is_complex(maker.dtype)) {
    fail(op, "complex ends need a complex dtype, got {}", to_string(maker.dtype));
  }
  sequence.start = number_of(start);
  sequence.end = number_of(end);
  if (maker.dtype <= Dtype::int64) {
    // As in PyTorch, the ends are truncated first.
    sequence.start.real = std::trunc(sequence.start.real);
    sequence.end.real = std::trunc(sequence.end.real);
  }
  return maker.generated({sequence.steps}, sequence);
}

}  // namespace

Tensor empty(const Shape& size, const CreateOptions& options) {
  Maker maker("empty", options);
  return maker.result(size, maker.dtype);
}

Tensor empty_permuted(const Shape& size, const Shape& physical_layout,
                      const CreateOptions& options) {
  Maker maker("empty_permuted", options);
  bool valid = physical_layout.size() == size.size();
  for (int64_t axis = 0; valid && axis < std::ssize(size); ++axis) {
    valid = std::ranges::count(physical_layout, axis) == 1;
  }
  if (!valid) {
    fail("empty_permuted", "physical_layout {} must list each of {} axes once",
         list_text(physical_layout), size.size());
  }
  return maker.result(size, maker.dtype, physical_layout);
}

Tensor empty_strided(const Shape& size, const Shape& stride, const CreateOptions& options) {
  constexpr std::string_view kOp = "empty_strided";
  Maker maker(kOp, options);
  require_valid_shape(kOp, size);
  if (stride.size() != size.size()) {
    fail(kOp, "{} strides were given for {} axes", stride.size(), size.size());
  }
  int64_t span = 1;
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    if (stride[axis] < 0) fail(kOp, "strides cannot be negative, got {}", list_text(stride));
    span = add_sizes(span, multiply_sizes(std::max<int64_t>(size[axis] - 1, 0), stride[axis]));
  }
  return restrided(maker.result({product_of(size) == 0 ? 0 : span}, maker.dtype), size, stride);
}

Tensor zeros(const Shape& size, const CreateOptions& options) {
  return Maker("zeros", options).filled(size, 0);
}

Tensor ones(const Shape& size, const CreateOptions& options) {
  return Maker("ones", options).filled(size, 1);
}

Tensor full(const Shape& size, const Scalar& fill_value, const CreateOptions& options) {
  return Maker("full", options, result_type(fill_value, fill_value)).filled(size, fill_value);
}

Tensor scalar_tensor(const Scalar& s, const CreateOptions& options) {
  return Maker("scalar_tensor", options).filled({}, s);
}

Tensor eye(int64_t n, std::optional<int64_t> m, const CreateOptions& options) {
  Maker maker("eye", options);
  Tensor result = maker.filled({n, m.value_or(n)}, 0);
  maker.fill(diagonal_of(result), 1);
  return result;
}

Tensor linspace(const Scalar& start, const Scalar& end, int64_t steps,
                const CreateOptions& options) {
  return spaced("linspace", {.kind = Sequence::Kind::linear, .steps = steps}, start, end, options);
}

Tensor logspace(const Scalar& start, const Scalar& end, int64_t steps, double base,
                const CreateOptions& options) {
  return spaced("logspace", {.kind = Sequence::Kind::power, .steps = steps, .base = base}, start,
                end, options);
}

Tensor randn(const Shape& size, Seed seed, const CreateOptions& options) {
  Maker maker("randn", options);
  const double spread = is_complex(maker.dtype) ? std::sqrt(0.5) : 1;
  return maker.generated(size,
                         {.kind = Sequence::Kind::normal, .seed = settled(seed), .spread = spread});
}

Tensor rand(const Shape& size, Seed seed, const CreateOptions& options) {
  Maker maker("rand", options);
  const Dtype part = real_dtype(maker.dtype);
  int digits = part == Dtype::float64 ? 52 : 24;
  if (item_size(part) == 2) digits = part == Dtype::float16 ? 11 : 8;
  return maker.generated(
      size, {.kind = Sequence::Kind::uniform, .seed = settled(seed), .digits = digits});
}

Tensor bernoulli_mask(const Shape& size, double p, Seed seed, const CreateOptions& options) {
  require_probability("bernoulli_mask", p);
  ArrayCall call("bernoulli_mask", options.device, options.context);
  Tensor mask = call.result(size, options.dtype.value_or(Dtype::boolean));
  call.generate(mask, {.kind = Sequence::Kind::bernoulli, .seed = settled(seed), .chance = p});
  return mask;
}

Tensor feature_alpha_dropout(const Tensor& input, double p, bool training, Seed seed,
                             const Context& context) {
  constexpr std::string_view kOp = "feature_alpha_dropout";
  require_input(kOp, input, training ? "train" : "eval");
  require_probability(kOp, p);
  if (!training || p == 0 || input.numel() == 0) return input;
  if (input.rank() < 2) {
    fail(kOp, "it needs at least 2 axes, batch and channels; got shape {}",
         to_string(input.shape()));
  }
  ArrayCall call(kOp, input.device(), context);
  Tensor result = call.result(input.shape(), input.dtype(), memory_order(input));
  const Dtype work = work_dtype(input.dtype());
  Shape channels(input.rank(), 1);
  std::copy_n(input.shape().begin(), 2, channels.begin());
  const Tensor mask = call.scratch(channels, work);
  call.generate(mask, {.kind = Sequence::Kind::bernoulli, .seed = settled(seed), .chance = 1 - p});
  call.map({MapOp::mul, work, result, {input}, {mask}});
  if (p == 1) return result;
  // A dropped value is -kFloor. Scaling by `gain` and adding gain * kFloor * p restores a mean of 0
  // and a variance of 1. The mask becomes the part of that which does not depend on the input.
  constexpr double kFloor = 1.7580993408473766;
  const double gain = 1 / std::sqrt((kFloor * kFloor * p + 1) * (1 - p));
  call.map({MapOp::add, work, mask, {.number = number_of(-1)}, {mask}, number_of(1)});
  call.map({MapOp::add, work, mask, {.number = number_of(p)}, {mask}, number_of(1)});
  call.map({MapOp::mul, work, mask, {mask}, {.number = number_of(gain * kFloor)}});
  call.map({MapOp::add, work, result, {mask}, {result}, number_of(gain)});
  return result;
}

}  // namespace gunwale::ops
