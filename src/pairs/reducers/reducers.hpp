// The ops over pairs. Each is defined beside its reducer, and listed here for `plan` and the op
// table.
#pragma once

#include <array>

#include "gunwale/neighbors.hpp"
#include "pairs/engine/job.hpp"

namespace gunwale::detail {

extern const PairOp kCdist, kPdist, kKnn, kRadiusNeighbors, kRank, kBallQuery;
extern const PairOp kSilhouette, kKmeans, kDuplicates, kDbscan, kHdbscan;
inline constexpr std::array kPairOps = {&kCdist,  &kPdist,      &kKnn,      &kRadiusNeighbors,
                                        &kRank,   &kSilhouette, &kKmeans,   &kDuplicates,
                                        &kDbscan, &kHdbscan,    &kBallQuery};

/// Of a cdist or, for a job of one input, a pdist.
Shape matrix_shape(const Job& job);

/// Throws unless every query has k rows, or the job is one whose lists are padded.
void require_k_rows(const Job& job, int64_t k);

// The searches that an Index shares. With a sink, the returned tensors are undefined.
Neighbors find_nearest(const PairInputs& inputs, int64_t k, const DistanceOptions& options,
                       NeighborSink* sink = nullptr);
RadiusNeighbors find_within(const PairInputs& inputs, double radius, const DistanceOptions& options,
                            PairSink* sink = nullptr);
Ranks find_ranks(const PairInputs& inputs, const Tensor& targets, const DistanceOptions& options);

}  // namespace gunwale::detail
