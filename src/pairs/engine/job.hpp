// A call over pairs of rows, validated. `plan` and the ops share it, so they reject alike.
#pragma once

#include <optional>
#include <string_view>

#include "gunwale/plan.hpp"
#include "op_table/need.hpp"
#include "pairs/kernels.hpp"
#include "pairs/metric/table.hpp"

namespace gunwale::detail {

class Reducer;
class RowSet;
struct Job;

/// True if kernels on `device` can read the operand where it is.
inline bool is_resident(const Operand& operand, Device device) {
  return !operand.streamed && operand.device == device;
}

/// The arguments that an op has a use for. The others are refused.
struct Takes {
  /// Metrics under which larger means closer.
  bool similarities = false;
  /// Only real rows, under a metric for which a mean is the best centre.
  bool only_means = false;
  bool exclusions = false;
  bool batches = false;
  bool out = false;
  /// max_pairs and each_pair_once.
  bool pair_options = false;
  bool sinks = false;
  bool tiles = false;
  /// A choice of algorithm.
  bool trees = false;
  /// No scan can do the op.
  bool only_trees = false;
  bool lengths = false;

  [[nodiscard]] bool metric(Metric metric) const {
    if (only_trees) return metric != Metric::seuclidean && row_of(metric).recipe.suits_tree();
    if (only_means)
      return metric == Metric::euclidean || metric == Metric::sqeuclidean ||
             metric == Metric::cosine;
    return similarities || row_of(metric).recipe.sign() > 0;
  }
};

/// All that the engine knows of an op, besides its Reducer.
struct PairOp {
  std::string_view name;
  /// If an op screens one input, no row meets itself.
  Family epilogue;
  Takes takes;
  /// What to do about a result that cannot fit.
  std::string_view advice;
  /// A reducer to be planned and not run.
  std::unique_ptr<Reducer> (*for_plan)(Job job, int64_t k, const DistanceOptions& options);
};

struct PairInputs {
  Rows x{};
  /// Undefined if x meets itself, or the rows of `held`.
  Rows y{};
  /// An index's rows.
  std::shared_ptr<RowSet> held{};
};

struct Job {
  const PairOp* op = nullptr;
  /// Undefined in a plan.
  PairInputs inputs;
  Exclusions exclude;
  Lengths lengths;

  Operand x;
  /// x again if `self` is set.
  Operand y;
  bool self = false;
  SelfRule self_rule = SelfRule::none;
  /// The broadcast leading axes.
  Shape batch;
  int64_t features = 0;
  MetricSpec metric;
  PairProblem problem;

  Device device;
  Device result_device;
  Dtype result_dtype = Dtype::float32;
  Delivery delivery = Delivery::array;
  /// The result is the caller's own array.
  bool has_out = false;
  /// The reducer sweeps chosen rows of x against each other.
  bool picks_rows = false;
  /// With `memory` folded into its limits.
  Context context;

  [[nodiscard]] std::string_view name() const { return op->name; }
  [[nodiscard]] int64_t rows() const { return problem.whole.rows; }
  [[nodiscard]] int64_t columns() const { return problem.whole.columns; }
  [[nodiscard]] bool allocates_result() const { return delivery == Delivery::array && !has_out; }
  /// Kernels write the result where it stays.
  [[nodiscard]] bool writes_in_place() const {
    return delivery == Delivery::array && result_device == device;
  }
};

/// The type in which rows of these two types are compared: float32 or float64.
Dtype precision_of(Dtype a, Dtype b);

/// From shapes and types alone.
Job describe(const PairOp& op, const PlanRequest& request, const DistanceOptions& options);
/// `neighbors` is the k of a search for the nearest.
Job describe(const PairOp& op, const PairInputs& inputs, Delivery delivery,
             const DistanceOptions& options, int64_t neighbors = 0);

}  // namespace gunwale::detail
