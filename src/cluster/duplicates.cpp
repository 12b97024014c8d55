// duplicates: one sweep joins the groups of close rows as it finds them.
#include <numeric>

#include "cluster/linking.hpp"
#include "core/fail.hpp"
#include "gunwale/cluster.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

class Duplicates final : public Linking {
 public:
  Duplicates(Job described, int64_t /*k*/, const DistanceOptions& options, double radius = 0)
      : Linking(std::move(described), options, "the radius", radius, 8) {}

  void allocate_result(const Call& call) override {
    result = call.allocate(outline.shape, Dtype::int64, job.result_device);
  }

  void reduce(PairRun& run) override {
    if (has_no_pairs()) return;
    run.fit(RowStack(job.inputs.x));
    link(run, all_rows());
    result.copy_from(groups_.host(), job.context);
  }

  Tensor result;
};

}  // namespace

constinit const PairOp kDuplicates{"duplicates",
                                   Family::screen,
                                   {.similarities = true, .trees = true},
                                   "",
                                   make_reducer<Duplicates>};

}  // namespace detail

Tensor duplicates(const Rows& x, double radius, const DistanceOptions& options) {
  using namespace detail;
  Duplicates reducer(describe(kDuplicates, {x}, Delivery::array, options), 0, options, radius);
  reduce_pairs(reducer);
  return reducer.result;
}

Tensor join_groups(std::int64_t rows, const Tensor& links) {
  using namespace detail;
  constexpr std::string_view kOp = "join_groups";
  if (links.rank() != 2 || links.size(1) != 2)
    fail(kOp, "the links must be n x 2, got {}", to_string(links.shape()));
  require_integers(kOp, "the links", links);
  Tensor groups = Tensor::empty({rows}, Dtype::int64);
  const std::span parents(groups.data<int64_t>(), rows);
  std::iota(parents.begin(), parents.end(), 0);
  const auto ends = links.to_vector<int64_t>();
  for (const int64_t end : ends) {
    if (end < 0 || end >= rows) fail<OutOfRange>(kOp, "a link names row {} of {}", end, rows);
  }
  for (std::size_t at = 0; at < ends.size(); at += 2)
    scalar::Forest{parents.data()}.join(ends[at], ends[at + 1]);
  flatten(parents);
  return groups;
}

}  // namespace gunwale
