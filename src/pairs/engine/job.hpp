// A distance or neighbour call, validated. `plan` and the ops share it, so they reject alike.
#pragma once

#include <optional>
#include <string_view>

#include "gunwale/plan.hpp"
#include "pairs/kernels.hpp"
#include "pairs/metric/table.hpp"

namespace gunwale::detail {

/// True if kernels on `device` can read the operand where it is.
inline bool is_resident(const Operand& operand, Device device) {
  return !operand.streamed && operand.device == device;
}

enum class Op : std::uint8_t { cdist, pdist, knn, radius_neighbors, rank };

std::string_view name_of(Op op);

struct Job {
  Op op = Op::cdist;
  Operand x;
  /// x again if `self` is set.
  Operand y;
  bool self = false;
  /// The broadcast leading axes.
  Shape batch;
  int64_t features = 0;
  /// Neighbours or targets for each query.
  int64_t k = 0;
  MetricSpec metric;
  DistanceProblem problem;

  Device device;
  Device result_device;
  Dtype result_dtype = Dtype::float32;
  Delivery delivery = Delivery::array;
  /// The result is the caller's own array.
  bool has_out = false;

  SelfRule self_rule = SelfRule::none;
  /// Entries of the exclusion lists, if there are lists.
  std::optional<int64_t> excluded;
  std::optional<int64_t> max_pairs;
  /// With `memory` folded into its limits.
  Context context;

  [[nodiscard]] std::string_view name() const { return name_of(op); }
  [[nodiscard]] Task task() const;
  [[nodiscard]] int64_t rows() const { return problem.whole.rows; }
  [[nodiscard]] int64_t columns() const { return problem.whole.columns; }
  [[nodiscard]] bool has_no_pairs() const;
  /// Kernels write the result where it stays.
  [[nodiscard]] bool writes_in_place() const {
    return delivery == Delivery::array && result_device == device;
  }
  /// Of one of the result's arrays; for radius_neighbors, of the offsets.
  [[nodiscard]] Shape result_shape() const;
};

/// An Index fixes what its searches would otherwise derive from their options.
struct PreparedBase {
  MetricSpec metric;
  DistanceProblem problem;
};

/// The type in which rows of these two types are compared: float32 or float64.
Dtype precision_of(Dtype a, Dtype b);

/// Whether rounding these rows to float64 could lose a difference that the metric must see.
bool needs_splitting(const Rows& rows, const DistanceOptions& options);

/// With `splits_integers`, int64 rows pass through the host, and reach the kernels in two parts.
Job describe(Op op, const PlanRequest& request, const DistanceOptions& options,
             bool splits_integers = false, const PreparedBase* prepared = nullptr);

/// From the inputs themselves. `y` may be undefined where the op allows that.
Job describe(Op op, const Rows& x, const Rows& y, int64_t k, Delivery delivery,
             const DistanceOptions& options);

}  // namespace gunwale::detail
