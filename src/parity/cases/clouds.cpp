// Cases for ball_query and farthest_points.
#include "gunwale/clouds.hpp"

#include "parity/cases/pairs.hpp"

namespace gunwale::parity {
namespace {

void ball_query_cases(Cell& cell) {
  constexpr int64_t kKept = 12;
  const Array x = rows(cell, {5, 3});
  const Array y = rows(cell, {70, 3});
  const Expected all = all_pairs(cell, x, &y);
  const double radius = clear_radius(all, 0.15);
  Expected distances(Array(all.values.dtype, {5, kKept}));
  Array indices(Dtype::int64, {5, kKept}, std::vector<Number>(5 * kKept, -1));
  for (int64_t query = 0; query < 5; ++query) {
    for (int64_t row = 0, at = query * kKept; row < 70 && at < (query + 1) * kKept; ++row) {
      if (!(all.values.real(query * 70 + row) < radius)) continue;
      distances.values.values[at] = all.values.values[query * 70 + row];
      distances.error[at] = all.error[query * 70 + row];
      indices.values[at++] = static_cast<Real>(row);
    }
  }
  cell.add_in_every_layout("sample",
                           {{"x", x}, {"y", y}, {"radius", radius}, {"k", kKept}, {"p", kUsualP}},
                           {distances, indices});
  cell.add_error("radius-negative", {{"x", x}, {"y", y}, {"radius", -1.0}, {"k", 1}}, kInvalid,
                 "radius");
}

/// Whole numbers, whose squared distances are exact and often tie.
void farthest_points_cases(Cell& cell) {
  constexpr int64_t kPoints = 40;
  const Array x = cell.random({2, kPoints, 3}, Dtype::int8).to(cell.dtype);
  const Shape lengths{kPoints, 6};
  Array indices(Dtype::int64, {2, 9}, std::vector<Number>(18, -1));
  for (int64_t cloud = 0; cloud < 2; ++cloud) {
    std::vector<Real> nearest(lengths[cloud], kInfinity);
    for (int64_t pick = 0; pick < std::min<int64_t>(9, lengths[cloud]); ++pick) {
      const int64_t chosen = std::ranges::max_element(nearest) - nearest.begin();
      indices.values[9 * cloud + pick] = static_cast<Real>(chosen);
      for (int64_t point = 0; point < lengths[cloud]; ++point) {
        Real squares = 0;
        for (int64_t k = 3 * kPoints * cloud; k < 3 * kPoints * cloud + 3; ++k)
          squares += std::norm(x.values[k + 3 * point] - x.values[k + 3 * chosen]);
        nearest[point] = point == chosen ? -1 : std::min(nearest[point], squares);
      }
    }
  }
  cell.add_in_every_layout(
      "sample", {{"x", x}, {"k", 9}, {"lengths", Array(Dtype::int64, {2}, {kPoints, 6})}},
      {indices});
  cell.add_error("too-long", {{"x", x}, {"k", 9}, {"lengths", Array(Dtype::int64, {2}, {1, 41})}},
                 "OutOfRange", "got 41 for cloud 1");
}

std::vector<Tensor> invoke(const Invocation& call) {
  const Tensor x = call.tensor("x");
  if (call.op == "farthest_points")
    return {farthest_points(x, call.integer("k"),
                            {.lengths = call.tensor("lengths"), .context = call.context})};
  const Neighbors found =
      ball_query(x, call.tensor("y"), call.real("radius"), call.integer("k"), options_of(call));
  return {found.distances, found.indices};
}

}  // namespace

void declare_cloud_cases(Catalog& catalog) {
  catalog["ball_query"] = {ball_query_cases, invoke};
  catalog["farthest_points"] = {farthest_points_cases, invoke};
}

}  // namespace gunwale::parity
