// What the CPU and CUDA take. They are compiled from the same formulas, slopes and element-wise
// ops, for every dtype, so one that has no code fails their build.
#pragma once

#include "op_table/need.hpp"

namespace gunwale::detail::shared {

inline bool supports(Family family, Dtype /*dtype*/) {
  switch (family) {
    case Family::store:
    case Family::screen:
    case Family::fold:
    case Family::clouds:
    case Family::squareform:
    case Family::losses:
    case Family::copies:
    case Family::sequences:
    case Family::reductions:
    case Family::selection:
    case Family::products:
    case Family::linalg: return true;
  }
  return false;
}

inline bool supports(MapOp /*op*/, Dtype /*dtype*/) { return true; }
inline bool supports(const MetricRecipe& /*recipe*/, Dtype /*dtype*/) { return true; }
inline bool supports(Slope /*slope*/, Dtype /*dtype*/) { return true; }

}  // namespace gunwale::detail::shared
