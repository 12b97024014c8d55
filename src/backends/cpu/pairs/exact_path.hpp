// A search's exact path for rows that have not been prepared, with the bits that prepared rows
// give.
#pragma once

#include "backends/cpu/pairs/kernels.hpp"
#include "backends/cpu/pairs/row_loops.hpp"

namespace gunwale::detail::cpu {

/// For a formula that takes one number at a time.
class ExactPath {
 public:
  struct Row {
    const void* values;
    double floor;
  };

  explicit ExactPath(const PairProblem& problem)
      : problem_(problem),
        is_wide_(problem.working_dtype() == Dtype::float64 || problem.recipe.normalises()),
        kernel_(make_block_kernel<float>({problem.recipe, problem.width})) {}

  void set_constants(const MetricConstants& given) {
    constants_ = scalar::RowConstants::of(given, problem_.width);
  }
  [[nodiscard]] const scalar::RowConstants& constants() const { return constants_; }

  /// The working row, in `room` unless the source will do. That has `pitch` doubles.
  [[nodiscard]] Row prepare(const Run& source, double* room) const {
    return is_wide_ ? prepare_as(source, room) : prepare_as(source, reinterpret_cast<float*>(room));
  }

  /// The distance, times the recipe's sign.
  [[nodiscard]] double key(Row a, Row b) const {
    return (is_wide_ ? distance<double>(a, b) : distance<float>(a, b)) * problem_.recipe.sign();
  }

 private:
  template <class T>
  [[nodiscard]] Row prepare_as(const Run& source, T* room) const {
    const MetricRecipe& recipe = problem_.recipe;
    const int64_t width = problem_.width;
    const bool will_do = is_working_row<T>(source, problem_, constants_);
    if (!will_do) {
      convert_run({room, feature_dtype<T>(recipe)}, source, width / (recipe.complex ? 2 : 1));
      std::fill(room + width, room + problem_.pitch(), T{0});
      scalar::change_row(scalar::Solo{}, room, recipe, constants_);
    }
    const T* values = will_do ? static_cast<const T*>(source.data) : room;
    return {values, row_floor(values, is_wide_, width, recipe)};
  }

  template <class T>
  [[nodiscard]] double distance(Row a, Row b) const {
    return kernel_->exact(scalar::RowPair<T>{static_cast<const T*>(a.values),
                                             static_cast<const T*>(b.values), constants_.weights,
                                             problem_.width, a.floor + b.floor});
  }

  PairProblem problem_;
  bool is_wide_;
  std::unique_ptr<BlockKernel<float>> kernel_;
  scalar::RowConstants constants_;
};

}  // namespace gunwale::detail::cpu
