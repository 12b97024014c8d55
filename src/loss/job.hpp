// A loss call, checked once for every device.
#pragma once

#include "core/workspace.hpp"
#include "loss/kernels.hpp"

namespace gunwale::detail {

struct LossJob {
  /// A string literal.
  std::string_view op;
  LossRule rule;
  TargetCheck check = TargetCheck::now;
  Device device;
  Context context;
  Dtype working = Dtype::float32;
  Dtype state_dtype = Dtype::float32;
  Dtype loss_dtype = Dtype::float32;
  Shape row_shape;
  int64_t rows = 0;
  /// One of the two is defined. Probabilities have their classes last.
  Tensor indices;
  Tensor probabilities;
  Tensor class_weight;
  /// For a backward pass.
  Tensor upstream;
  Tensor state;
  /// Of each row: its unreduced values, which get an axis if they are several, and its state.
  int64_t values = 1;
  int64_t state_width = 2;
  /// Whether the kernels read the upstream gradient only in the state's dtype.
  bool widens_upstream = false;

  [[nodiscard]] bool is_reduced() const { return rule.reduction != Reduction::none; }
  [[nodiscard]] Shape loss_shape() const;
};

/// Logits, which need not exist.
struct LogitsShape {
  Shape shape;
  int class_axis;
  Dtype dtype;
  Device device;
};

/// All but the target and the class weights.
LossJob describe_rows(std::string_view op, const LogitsShape& logits, const LossOptions& options);
LossJob describe_loss(std::string_view op, const LogitsShape& logits, const Tensor& target,
                      const LossOptions& options);
/// Checks and adds the inputs of a backward pass. nll_loss has no state.
void add_backward_inputs(LossJob& job, const Tensor& upstream, const Tensor& state);

void require_defined(std::string_view op, std::string_view name, const Tensor& tensor);
void require_on(std::string_view op, Device device, std::string_view name, const Tensor& tensor);

/// What every loss holds while it runs: the totals, and copies of those small inputs that kernels
/// cannot read as they are.
class LossBuffers {
 public:
  LossBuffers(Workspace& workspace, const LossJob& job);

  /// Makes the copies and checks the targets.
  void start(Call& call, const LossKernels& kernels);
  /// The same in two steps, between which a GPU can be given work that overwrites no input.
  void start_unchecked(Call& call, const LossKernels& kernels);
  void finish_check();

  /// Rows [first, first + count), for the caller to give logits.
  [[nodiscard]] LossRows rows(int64_t first, int64_t count) const;
  /// The same rows of the upstream gradient, and of `state` if it is defined.
  [[nodiscard]] RowPulls pulls(int64_t first, int64_t count, const Tensor& state) const;
  /// See MatrixProduct::late_factor.
  [[nodiscard]] Tensor late_factor() const;
  [[nodiscard]] LossTotals* totals() const { return address_of<LossTotals>(totals_); }
  /// The job's state, contiguous.
  [[nodiscard]] const Tensor& state() const { return state_; }

 private:
  const LossJob& job_;
  Tensor totals_;
  Tensor indices_;
  Tensor weights_;
  Tensor upstream_;
  Tensor state_;
  std::function<std::optional<BadTarget>()> wait_for_check_;
};

/// Room for `count` of a struct of doubles.
template <class T>
Tensor take_structs(Workspace& workspace, int64_t count) {
  return workspace.take(Dtype::float64, {count, sizeof(T) / sizeof(double)});
}

inline constexpr int64_t kSummaryDoubles = sizeof(RowSummary) / sizeof(double);

/// `count` runs of `width` elements of a contiguous tensor, flat; undefined for an undefined one.
Tensor flat_part(const Tensor& tensor, int64_t first, int64_t count, int64_t width = 1);

}  // namespace gunwale::detail
