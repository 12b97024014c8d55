#include "tree/choice.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale::detail {
namespace {

/// Why no tree can serve the job, or null.
const char* obstacle(const Job& job, int64_t neighbors) {
  if (neighbors > int64_t{1} << 30) return "keeps at most 2^30 neighbours";
  const MetricRecipe& recipe = job.metric.recipe;
  if (!supports(job.device.type, Family::clouds, Dtype::float32))
    return "runs only on the CPU and on CUDA";
  if (job.features == 0) return "needs at least one feature";
  if (recipe.complex) return "takes no complex rows, and no integers beyond 2^53";
  const bool has_weights =
      job.metric.weighting != Weighting::none && recipe.formula != Formula::periodic;
  if (recipe.suits_tree() && !has_weights) return nullptr;
  return "takes euclidean, sqeuclidean, cityblock, chebyshev, minkowski and haversine, with no "
         "weights";
}

/// Fitted to uniform rows on AVX2, which a tree prunes worst. Costs are in pairs of a scan.
bool is_faster(const Job& job, int64_t /*neighbors*/) {
  if (!job.device.is_cpu() && job.problem.whole.batch > 1)
    return job.features >= 1 && job.features <= 128;
  if (job.features < 1 || job.features > 16 || job.columns() < 512) return false;
  const auto rows = static_cast<double>(job.columns());
  const auto queries = static_cast<double>(job.rows());
  // The rows that a walk meets double with each feature, until it meets them all.
  const double walk = 1 / (1 / std::ldexp(50, static_cast<int>(job.features)) + 1 / (7 * rows));
  // A scan finds many neighbours that it later drops.
  const double dropping = job.op == &kKnn || job.op == &kHdbscan ? 5400 : 0;
  return 250 * rows + queries * walk < queries * (rows + dropping);
}

}  // namespace

bool chooses_tree(const Job& job, Algorithm asked, int64_t neighbors) {
  if (asked != Algorithm::automatic && asked != Algorithm::scan && asked != Algorithm::tree)
    fail(job.name(), "{} is not an algorithm", static_cast<int>(asked));
  if (asked != Algorithm::automatic && !job.op->takes.trees)
    fail(job.name(), "it takes no algorithm, since it always compares every pair");
  if (job.op->takes.only_trees) {
    if (asked == Algorithm::scan) fail<Unsupported>(job.name(), "it has no scan");
    asked = Algorithm::tree;
  }
  if (asked == Algorithm::scan || !job.op->takes.trees) return false;
  const char* reason = obstacle(job, neighbors);
  if (asked == Algorithm::automatic) return reason == nullptr && is_faster(job, neighbors);
  if (reason != nullptr) fail<Unsupported>(job.name(), "the tree {}", reason);
  return true;
}

}  // namespace gunwale::detail
