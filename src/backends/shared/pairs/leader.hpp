// The test of epilogue::Assign: whether bounds prove that one base row is a query's nearest.
#pragma once

#include "backends/shared/atomics.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail::scalar {

/// Of the base rows that a query has met, the one with the least lower bound. The bounds are in any
/// units that rise with the distance. An undecided query has a `rival` of minus infinity.
struct Leader {
  double lower = kInfinity;
  double upper = kInfinity;
  /// The least lower bound of the others.
  double rival = kInfinity;
  int64_t row = 0;

  GUNWALE_FORMULA void merge(const Leader& other) {
    const bool is_beaten = other.lower < lower;
    const double loser = is_beaten ? lower : other.lower;
    const double rivals = other.rival < rival ? other.rival : rival;
    if (is_beaten) *this = other;
    rival = loser < rivals ? loser : rivals;
  }
};

/// An epilogue::Assign as addresses.
struct Assignment {
  int64_t* labels;
  const double* slack;
  int64_t* undecided;
  int64_t* undecided_count;

  static Assignment of(const epilogue::Assign& assign) {
    return {address_of<int64_t>(assign.labels), address_of<double>(assign.slack),
            address_of<int64_t>(assign.undecided), address_of<int64_t>(assign.undecided_count)};
  }

  /// `squared(bound)` is the squared Euclidean distance between changed rows, times `scale`
  /// squared.
  template <class Squared>
  GUNWALE_FORMULA void decide(int64_t query, const Leader& leader, double scale,
                              Squared squared) const {
    const double near = std::sqrt(squared(leader.upper)) * (1 + 0x1p-20);
    const double far = std::sqrt(squared(leader.rival)) * (1 - 0x1p-20);
    labels[query] = leader.row;
    if (!(near + slack[leader.row] * scale < far)) undecided[fetch_add(undecided_count, 1)] = query;
  }
};

}  // namespace gunwale::detail::scalar
