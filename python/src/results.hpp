// The searches' results, as tuples in the order of their fields.
#pragma once

#include <tuple>

#include "gunwale/neighbors.hpp"

namespace gunwale::python {

inline auto fields(const Neighbors& found) { return std::tuple(found.distances, found.indices); }
inline auto fields(const Ranks& found) { return std::tuple(found.closer, found.ties); }
inline auto fields(const RadiusNeighbors& found) {
  return std::tuple(found.offsets, found.indices, found.distances);
}

}  // namespace gunwale::python
