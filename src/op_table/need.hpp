// What an op asks of a back end. Each answers in a supports.hpp, with switches that have no
// default, so a new enumerator stops the build until every back end has decided on it.
#pragma once

#include <variant>

#include "array/terms.hpp"
#include "gunwale/device.hpp"
#include "pairs/metric/recipe.hpp"

namespace gunwale::detail {

/// Kernels that a back end has or lacks together.
enum class Family : std::uint8_t {
  // The epilogues of pairs/epilogue.hpp.
  store,
  screen,
  fold,
  /// Trees, and steps on the device itself.
  clouds,
  squareform,
  losses,
  /// Allocating, viewing, filling and converting.
  copies,
  sequences,
  reductions,
  selection,
  products,
  linalg,
};

using Need = std::variant<Family, MapOp, MetricRecipe, Slope>;

/// Answers whether or not this build has the back end.
bool supports(DeviceType device, const Need& need, Dtype dtype);

}  // namespace gunwale::detail
