// What the Vulkan back end takes. Its shaders have no float64.
#pragma once

#include "backends/vulkan/runtime/implemented.inc"
#include "op_table/need.hpp"

namespace gunwale::detail::vulkan {

#define GUNWALE_CASE(name) case Listed::name:

inline bool is_narrow(Dtype dtype) { return real_dtype(dtype) != Dtype::float64; }

inline bool supports(Family family, Dtype dtype) {
  switch (family) {
    case Family::store:
    case Family::screen:
    case Family::fold:
    case Family::losses:
    case Family::copies:
    case Family::sequences:
    case Family::reductions:
    case Family::selection:
    case Family::products: return is_narrow(dtype);
    case Family::squareform: return true;
    case Family::clouds:
    case Family::linalg: return false;
  }
  return false;
}

inline bool supports(MapOp op, Dtype dtype) {
  using Listed = MapOp;
  switch (op) { GUNWALE_VULKAN_MAP_OPS(GUNWALE_CASE) return is_narrow(dtype); }
  return false;
}

inline bool has_shader(Formula formula) {
  using Listed = Formula;
  switch (formula) {
    GUNWALE_VULKAN_FORMULAS(GUNWALE_CASE) return true;
    case Formula::arc:
    case Formula::periodic: return false;
  }
  return false;
}

/// Wide integers, and rows on a sphere or in a box, are held in float64.
inline bool supports(const MetricRecipe& recipe, Dtype dtype) {
  if (!is_narrow(dtype) || dtype == Dtype::int32 || dtype == Dtype::int64) return false;
  switch (recipe.change) {
    case RowChange::none:
    case RowChange::unit_length:
    case RowChange::centred_unit_length:
    case RowChange::whiten:
    case RowChange::unit_sum: return has_shader(recipe.formula);
    case RowChange::onto_sphere:
    case RowChange::into_box: return false;
  }
  return false;
}

/// So are complex rows whose slope needs a modulus.
inline bool supports(Slope slope, Dtype dtype) {
  using Listed = Slope;
  if (is_complex(dtype) && slope >= Slope::absolute) return false;
  switch (slope) { GUNWALE_VULKAN_SLOPES(GUNWALE_CASE) return is_narrow(dtype); }
  return false;
}

#undef GUNWALE_CASE

}  // namespace gunwale::detail::vulkan
