// The SIMD kernels for one row of logits, behind an interface for every instruction set.
#pragma once

#include "backends/cpu/runtime/convert.hpp"
#include "backends/shared/loss/loss_math.hpp"

namespace gunwale::detail::cpu {

/// Consecutive classes of one row.
struct LossRow {
  const LossRule& rule;
  int64_t count;
  Run logits;
  /// Whether any class has soft mass, which is weight * ((1 - smoothing) * probability + floor).
  bool soft = false;
  double floor = 0;
  /// Null data stands for zeros.
  Run probabilities{};
  /// In the working type, from the first of these classes; null for ones.
  const void* weights = nullptr;
  /// Its index counts from the first of these classes.
  loss::RowTarget target{-1, 0, 0, false};
};

class LossRowKernels {
 public:
  virtual ~LossRowKernels() = default;

  virtual void summarise(const LossRow& row, RowSummary& summary) const = 0;
  virtual void gradient(const LossRow& row, const loss::RowSlopes& slopes,
                        const Run& out) const = 0;
  virtual void log_softmax(const LossRow& row, double max, double rest, const Run& out) const = 0;
  virtual void softmax_backward(const Run& upstream, const Run& output, int64_t count,
                                bool logarithm, const Run& out) const = 0;
};

/// For float32 or float64 arithmetic, on the best instruction set that this processor has.
const LossRowKernels& loss_row_kernels(Dtype working);

}  // namespace gunwale::detail::cpu
