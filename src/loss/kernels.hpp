// The seam between the losses and a back end.
#pragma once

#include <functional>
#include <optional>

#include "core/call.hpp"
#include "gunwale/loss.hpp"

namespace gunwale::detail {

/// The options as plain numbers, which a GPU can take.
struct LossRule {
  int64_t classes = 0;
  int64_t ignore_index = 0;
  Reduction reduction = Reduction::none;
  /// False for nll_loss, whose input is already the logarithm of a probability.
  bool normalises = true;
  double smoothing = 0;
  double scale = 1;
  /// 0 for none.
  double cap = 0;
  double z_loss = 0;
};

/// What a row's loss needs to know of the classes seen so far. A score is a logit after the scale
/// and the cap, and a class's drop is how far its score is below the largest. The soft mass of a
/// class is its weight times what smoothing and a probability target put on it.
struct RowSummary {
  double max;
  /// Classes at the maximum, and the sum of exp(-drop) over the others. Keeping them apart
  /// preserves a confident row's loss, which 1 + below would round away.
  double ties;
  double below;
  /// The sums of the soft masses, and of each times its drop.
  double mass;
  double gap;
  /// The logit of the target class.
  double target;
};

/// What a call adds up over all of its rows.
struct LossTotals {
  static constexpr int kPartials = 256;

  /// See MatrixProduct::late_factor: the reciprocal of `gradient_scale`, then 0 and 1.
  float late_factor[4];
  double gradient_scale;
  double denominator;
  double class_weight;
  double loss;
  /// Sums over groups of rows, added in a fixed order so that a call repeats to the bit.
  double partials[kPartials];
};

/// A run of rows. Per-row tensors here and below are flat and start at the run's first row.
struct LossRows {
  LossRule rule;
  /// float32 or float64.
  Dtype working = Dtype::float32;
  int64_t count = 0;
  /// outer x inner x classes with any floating dtype and strides, where outer * inner is `count`.
  /// They may be only some of the classes, from `first_class` on.
  Tensor logits{};
  Tensor probabilities{};
  int64_t first_class = 0;
  /// Contiguous int64; undefined if the targets are probabilities.
  Tensor indices{};
  /// Contiguous, in the working type and for all classes; undefined for ones.
  Tensor weights{};
  /// The bytes of one LossTotals.
  Tensor totals{};
};

/// What turns rows into gradients.
struct RowPulls {
  /// Any floating dtype and stride; undefined for ones.
  Tensor upstream{};
  /// Contiguous; see Loss::state.
  Tensor state{};
  /// For probability targets: RowSummaries, of which only the masses are read.
  Tensor summaries{};
};

struct BadTarget {
  int64_t row;
  int64_t value;
  int64_t classes;

  [[nodiscard]] OutOfRange error(std::string_view op) const;
};

/// What a survey finds: a bad target now, or the way to wait for the answer, or neither.
struct Verdict {
  std::optional<BadTarget> bad{};
  std::function<std::optional<BadTarget>()> wait{};
};

class HeadKernels;

class LossKernels {
 public:
  virtual ~LossKernels() = default;

  [[nodiscard]] virtual const HeadKernels& heads() const = 0;

  /// Starts the totals from the targets of all rows, and finds the first bad one. Under a deferred
  /// check a device may find nothing, and report it from DeviceQueue::throw_deferred. Kernels that
  /// run before a wait take bad targets as they do under that check.
  virtual Verdict survey(Call& call, const LossRows& all, TargetCheck check) const = 0;
  /// Adds these classes to each row's RowSummary, which starts anew at class 0.
  virtual void summarise(Call& call, const LossRows& rows, const Tensor& summaries) const = 0;
  /// Writes the state, if it is defined, and the rows' losses, or else adds them to the totals.
  virtual void finish(Call& call, const LossRows& rows, const Tensor& summaries,
                      const Tensor& state, const Tensor& losses) const = 0;
  /// Writes the sum or the mean.
  virtual void conclude(Call& call, const LossRows& all, const Tensor& loss) const = 0;

  /// Sets the totals' gradient scale so that these rows' gradients fill float16's range.
  virtual void fit_scale(Call& call, const LossRows& rows, const RowPulls& pulls) const = 0;
  /// `out` has the logits' shape, and may be the logits.
  virtual void gradient(Call& call, const LossRows& rows, const RowPulls& pulls,
                        const Tensor& out) const = 0;

  // Along the last of three axes, in float64 for a float64 `out` and else in float32.
  virtual void softmax(Call& call, const Tensor& out, const Tensor& x, bool logarithm) const = 0;
  /// A line whose upstream gradient is all 0 gets 0, even if it is NaN.
  virtual void softmax_backward(Call& call, const Tensor& out, const Tensor& upstream,
                                const Tensor& output, bool logarithm) const = 0;
};

}  // namespace gunwale::detail
