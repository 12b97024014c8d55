// What the gradients of all distances start from.
#pragma once

#include "core/layout.hpp"
#include "pairs/engine/job.hpp"
#include "pairs/gradient/kernels.hpp"

namespace gunwale::detail {

/// Cosine is half the squared distance of unit rows.
inline GradientPass pass_for(const MetricSpec& metric) {
  const MetricRecipe& recipe = metric.recipe;
  GradientPass pass;
  pass.slope = metric.slope.value_or(Slope::squares);
  pass.p = recipe.p;
  pass.pairs = recipe.takes_pairs();
  if (pass.slope == Slope::squares) pass.factor = 2 / recipe.divisor;
  return pass;
}

/// One input in the working type, with its padded rows and the sums of its gradient. Rows that need
/// no change are read where they are, and their sums are the result.
class GradientInput {
 public:
  GradientInput(Workspace& workspace, const Job& job, const GradientKernels& kernels,
                const Tensor& given, bool needed)
      : given_(given),
        complex_(job.metric.recipe.complex),
        count_(product_of(Shape(given.shape().begin(), given.shape().end() - 1))),
        pitch_(round_up(job.problem.pitch(), kernels.pack())) {
    const Dtype working = job.problem.working_dtype();
    const bool angular = job.metric.recipe.is_angular();
    const auto address = reinterpret_cast<std::uintptr_t>(given.raw_data());
    as_given_ = given.dtype() == working && !complex_ && !angular && given.size(-1) == pitch_ &&
                given.is_contiguous() && !given.is_neg() &&
                address % (kernels.pack() * item_size(working)) == 0;
    rows_ = as_given_ ? given : workspace.take(working, {count_, pitch_});
    if (needed && !as_given_) sums_ = workspace.take(working, {count_, pitch_});
    if (needed) flags_ = workspace.take(Dtype::boolean, {count_});
    if (angular) lengths_ = workspace.take(Dtype::float64, {count_});
  }

  [[nodiscard]] int64_t scratch_elements(const GradientKernels& kernels) const {
    return kernels.scratch_elements(count_, pitch_);
  }
  [[nodiscard]] Tensor rows() const { return padded(rows_); }
  [[nodiscard]] Tensor sums() const { return padded(sums_); }
  [[nodiscard]] SpoiledRows spoiled() const { return {sums_.view({count_, pitch_}), flags_}; }

  void load(Call& call, const GradientKernels& kernels) const {
    if (as_given_) return;
    call.queue().clear(rows_);
    features_of(rows_).copy_from(given_, call.context());
    if (lengths_.defined()) kernels.normalize(call, rows_.view({count_, pitch_}), lengths_);
  }

  void start_sums(Call& call) {
    if (as_given_) sums_ = call.allocate(given_.shape(), given_.dtype(), call.device());
    if (sums_.numel() > 0) call.queue().clear(sums_);
  }

  Tensor gradient(Call& call, const GradientKernels& kernels) const {
    if (as_given_) return sums_;
    if (lengths_.defined()) kernels.project(call, sums_, rows_.view({count_, pitch_}), lengths_);
    Tensor result = call.allocate(given_.shape(), given_.dtype(), call.device());
    result.copy_from(features_of(sums_), call.context());
    return result;
  }

 private:
  [[nodiscard]] Tensor padded(const Tensor& buffer, bool as_complex = false) const {
    Shape shape = given_.shape();
    shape.back() = as_complex ? pitch_ / 2 : pitch_;
    if (!as_complex) return buffer.view(shape);
    return front_of(buffer, shape,
                    buffer.dtype() == Dtype::float32 ? Dtype::complex64 : Dtype::complex128);
  }
  [[nodiscard]] Tensor features_of(const Tensor& buffer) const {
    return padded(buffer, complex_).slice(-1, 0, given_.size(-1));
  }

  Tensor given_;
  bool complex_;
  bool as_given_;
  int64_t count_;
  int64_t pitch_;
  Tensor rows_;
  Tensor sums_;
  Tensor flags_;
  Tensor lengths_;
};

}  // namespace gunwale::detail
