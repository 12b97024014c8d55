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

// Both rules are fitted to uniform rows, which a tree prunes worst.

/// For AVX2. Costs are in pairs of a scan.
bool is_faster_on_cpu(const Job& job) {
  if (job.features > 16 || job.columns() < 512) return false;
  const auto rows = static_cast<double>(job.columns());
  const auto queries = static_cast<double>(job.rows());
  // The rows that a walk meets double with each feature, until it meets them all.
  const double walk = 1 / (1 / std::ldexp(50, static_cast<int>(job.features)) + 1 / (5 * rows));
  // A scan finds many neighbours that it later drops.
  const double dropping = job.op == &kKnn || job.op == &kHdbscan ? 5400 : 0;
  return 250 * rows + queries * walk < queries * (rows + dropping);
}

/// For an H200. Costs are in nanoseconds. A scan takes the elements of a batch one by one.
bool is_faster_on_gpu(const Job& job) {
  if (job.features > 128) return false;
  const auto batch = static_cast<double>(job.problem.whole.batch);
  const auto rows = static_cast<double>(job.columns());
  const auto queries = static_cast<double>(job.rows());
  const auto features = static_cast<double>(job.features);
  const bool keeps = job.op == &kKnn || job.op == &kHdbscan;
  const double whole = (0.015 * rows + 100) * std::max(1.0, features / 24);
  const double pruned = (4 + 1.3 * std::pow(1.68, features)) * std::pow(rows / 1e5, 0.25);
  // The rules that join rows contend for the same few roots.
  const double walk =
      1 / (1 / pruned + 1 / whole) + (keeps || job.op == &kRadiusNeighbors ? 0 : 150);
  const double start = (rows > 1024 ? 270e3 : 150e3) + 30e3 * std::clamp(features - 3, 0.0, 10.0);
  const Formula formula = job.metric.recipe.formula;
  const bool is_heavy =
      formula != Formula::squares && formula != Formula::absolute && formula != Formula::largest;
  // Above eight features, squares are screened on tensor cores.
  const double pair = formula == Formula::squares && features > 8
                          ? 4.1e-4
                          : 3.2e-3 * (1 + features / 32) * (is_heavy ? 3 : 1);
  return start + batch * (1.1 * rows + queries * walk) <
         batch * (190e3 + queries * (rows * pair + (keeps ? 25 : 0)));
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
  if (asked == Algorithm::automatic)
    return reason == nullptr &&
           (job.device.is_cpu() ? is_faster_on_cpu(job) : is_faster_on_gpu(job));
  if (reason != nullptr) fail<Unsupported>(job.name(), "the tree {}", reason);
  return true;
}

}  // namespace gunwale::detail
