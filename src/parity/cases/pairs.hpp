// What the cases of all ops over pairs of rows share.
#pragma once

#include "gunwale/options.hpp"
#include "parity/case.hpp"

namespace gunwale::parity {

inline constexpr double kUsualP = 3;
inline constexpr const char* kInvalid = "InvalidArgument";

Dtype distance_dtype(Dtype rows);
bool is(const Cell& cell, Metric metric);
/// These estimate their parameters from the rows, and so need enough of them.
bool estimates(const Cell& cell);

/// These ask only which features are not zero.
bool counts_features(const Cell& cell);

/// Random values that suit the cell's metric. Under haversine there are 2 features.
Array rows(Cell& cell, const Shape& shape);
Array with_nan(Array x);
/// The last row becomes a copy of `source`'s first.
Array with_copy(Array x, const Array& source);

/// Every pair's distance, with the documented bound as its error. No `y` measures x against itself.
Expected all_pairs(const Cell& cell, const Array& x, const Array* y, double p = kUsualP);
Expected picked(const Expected& all, const std::vector<int64_t>& positions, const Shape& shape);
Expected condensed(const Expected& square);
/// The middle of a gap between distances that is wider than their errors, with at least that share
/// of them below it.
double clear_radius(const Expected& all, double share);

DistanceOptions options_of(const Invocation& call);

}  // namespace gunwale::parity
