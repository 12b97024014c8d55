// Cases for the distances, the searches, their gradients and squareform.
#include "gunwale/distance.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "gunwale/gradient.hpp"
#include "gunwale/neighbors.hpp"
#include "parity/cases/pairs.hpp"
#include "parity/reference.hpp"

namespace gunwale::parity {
namespace {

/// Passes 2^31 and 2^32 outputs, at the row counts where other libraries have failed.
void huge_cdist_cases(Cell& cell) {
  constexpr int64_t kColumns = 200000;
  const Array x = rows(cell, {7, 12});
  const Array y = rows(cell, {11, 12});
  const Expected block = all_pairs(cell, x, &y);
  std::vector<int64_t> positions(7 * kColumns);
  for (int64_t at = 0; at < 7 * kColumns; ++at) {
    positions[at] = at / kColumns * 11 + at % kColumns % 11;
  }
  const Expected period = picked(block, positions, {7, kColumns});
  for (const int64_t count : {10738, 21474, 21475}) {
    cell.add(detail::message("large-{}x{}", count, kColumns),
             {{"x", x.stretched(count)}, {"y", y.stretched(kColumns)}},
             {period.repeated({count, kColumns})});
  }
}

void cdist_cases(Cell& cell) {
  const auto add = [&](const std::string& label, const Array& x, const Array& y,
                       double p = kUsualP) -> Case& {
    return cell.add(label, {{"x", x}, {"y", y}, {"p", p}}, {all_pairs(cell, x, &y, p)});
  };
  const Array x = rows(cell, {9, 5});
  const Array y = rows(cell, {19, 5});
  cell.add_in_every_layout("sample", {{"x", x}, {"y", y}, {"p", kUsualP}},
                           {all_pairs(cell, x, &y)});
  add("identical-rows", with_copy(x, y), y);
  add("no-rows", rows(cell, {0, 5}), y);
  cell.add_error("features-differ", {{"x", x}, {"y", cell.random({4, 6})}}, kInvalid,
                 "features but y has 6");
  cell.add_error("one-axis", {{"x", rows(cell, {5})}, {"y", y}}, kInvalid, "2 axes");
  if (is(cell, Metric::minkowski)) {
    for (const double p : {0.0, 0.5, 1.5}) add(detail::message("p={}", p), x, y, p);
    cell.add_error("p=-1", {{"x", x}, {"y", y}, {"p", -1.0}}, kInvalid, "p must be 0 or more");
  }
  if (estimates(cell)) return;
  add("many-features", rows(cell, {3, 131}), rows(cell, {17, 131}));
  Expected twice = all_pairs(cell, x, &y);
  twice = {twice.values.broadcast({2, 9, 19}), twice.error};
  twice.error.resize(2 * twice.error.size());
  std::copy_n(twice.error.begin(), 9 * 19, twice.error.begin() + 9 * 19);
  cell.add("batch", {{"x", x.expanded({2, 9, x.shape[1]})}, {"y", y}, {"p", kUsualP}}, {twice});
  // PyTorch's largest difference drops a NaN.
  if (!is_exact(cell.dtype)) add("nan", with_nan(x), y).ours_alone = is(cell, Metric::chebyshev);
  if (is(cell, Metric::haversine)) {
    if (cell.dtype != Dtype::boolean)
      cell.add_error("degrees", {{"x", cell.array({1, 2}, {52, 13})}, {"y", y}}, kInvalid,
                     "degrees");
    const Array ends = cell.array({4, 2}, {0.9L, 0.2L, 0.9000002L, 0.2L, -0.9L, 3.3415926L, 0, 3});
    if (!is_exact(cell.dtype)) add("a-metre-and-antipodes", ends, ends);
  } else if (cell.dtype == Dtype::float32 || (cell.dtype == Dtype::float64 && kRealIsExtended)) {
    const Array far = cell.random({30, 12}, cell.dtype, 4096, 4097);
    add("far-from-origin", far, far).ours_alone = true;
    const Real top = largest_value(cell.dtype) / 1e8L;
    add("near-overflow", cell.random({3, 12}, cell.dtype, 0, top),
        cell.random({5, 12}, cell.dtype, 0, top))
        .ours_alone = true;
  }
  if (!cell.large || cell.dtype != Dtype::float32) return;
  for (const int64_t count : kLongSizes) {
    add(detail::message("large-{}x2", count), rows(cell, {count, 9}), rows(cell, {2, 9}));
    add(detail::message("large-2x{}", count), rows(cell, {2, 9}), rows(cell, {count, 9}));
  }
  if (is(cell, Metric::euclidean) || is(cell, Metric::cityblock)) huge_cdist_cases(cell);
}

void pdist_cases(Cell& cell) {
  const auto add = [&](const std::string& label, const Array& x) -> Case& {
    return cell.add(label, {{"x", x}, {"p", kUsualP}}, {condensed(all_pairs(cell, x, nullptr))});
  };
  const Array x = rows(cell, {21, 5});
  cell.add_in_every_layout("sample", {{"x", x}, {"p", kUsualP}},
                           {condensed(all_pairs(cell, x, nullptr))});
  cell.add_error("three-axes", {{"x", rows(cell, {2, 3, 5})}}, kInvalid, "2 axes");
  if (estimates(cell)) return;
  add("one-row", rows(cell, {1, 5}));
  if (!is_exact(cell.dtype)) add("nan", with_nan(x)).ours_alone = is(cell, Metric::chebyshev);
  if (!cell.large || cell.dtype != Dtype::float32) return;
  for (const int64_t count : {257, 363}) {
    add(detail::message("large-{}", count), rows(cell, {count, 9}));
  }
  if (!is(cell, Metric::minkowski)) return;
  // All rows differ in both features, so under p = 0 each of just over 2^31 pairs is 2 apart.
  constexpr int64_t kRows = 65537;
  Array distinct(cell.dtype, {kRows, 2});
  for (int64_t i = 0; i < distinct.size(); ++i) distinct.values[i] = static_cast<Real>(i);
  const Expected twos(Array(cell.dtype, {1021}, std::vector<Number>(1021, 2)));
  cell.add("large-65537", {{"x", distinct}, {"p", 0.0}},
           {twos.repeated({kRows * (kRows - 1) / 2})});
}

/// Distances in which lower is nearer, and NaN is still last.
Array sort_keys(const Cell& cell, const Array& distances) {
  return distances.mapped([&](Number d) { return is(cell, Metric::inner_product) ? -d : d; });
}

void knn_cases(Cell& cell) {
  const auto answer = [&](const Array& x, const Array& y, int64_t k) -> std::vector<Expected> {
    const Expected all = all_pairs(cell, x, &y);
    const Array keys = sort_keys(cell, all.values);
    Expected distances = best_values(keys, all.error, k, false);
    distances.values = sort_keys(cell, distances.values);
    return {distances, best_indices(keys, all.error, k, false)};
  };
  const auto add = [&](const std::string& label, const Array& x, const Array& y,
                       int64_t k) -> Case& {
    return cell.add(label, {{"x", x}, {"y", y}, {"k", k}, {"p", kUsualP}}, answer(x, y, k));
  };
  const Array x = rows(cell, {5, 5});
  const Array y = rows(cell, {23, 5});
  cell.add_in_every_layout("sample", {{"x", x}, {"y", y}, {"k", 4}, {"p", kUsualP}},
                           answer(x, y, 4));
  add("ties-and-every-row", x, with_copy(y, y), 23);
  add("no-queries", rows(cell, {0, 5}), y, 3);
  cell.add_error("k-too-large", {{"x", x}, {"y", y}, {"k", 24}}, kInvalid, "only 23 rows");
  if (estimates(cell)) return;
  const Array clouds = rows(cell, {2 * 5, 5});
  std::vector<Expected> twice = answer(clouds, y, 4);
  twice[0].values = twice[0].values.reshaped({2, 5, 4});
  twice[1] =
      Expected::satisfying(Dtype::int64, {2, 5, 4}, [flat = twice[1].check](const Array& got) {
        return flat(got.reshaped({10, 4}));
      });
  cell.add("batch",
           {{"x", clouds.reshaped({2, 5, x.shape[1]})}, {"y", y}, {"k", 4}, {"p", kUsualP}}, twice);
  if (!is_exact(cell.dtype)) {
    add("nan", x, with_nan(y), 23).ours_alone = is(cell, Metric::chebyshev);
  }
  if (!cell.large || cell.dtype != Dtype::float32) return;
  for (const int64_t count : kLongSizes) {
    add(detail::message("large-{}", count), rows(cell, {2, 9}), rows(cell, {count, 9}), 10);
  }
}

void radius_cases(Cell& cell) {
  const Array x = rows(cell, {5, 5});
  const Array y = rows(cell, {23, 5});
  const Expected all = all_pairs(cell, x, &y);
  const double radius = clear_radius(all, 1.0 / 3);
  const Real sign = is(cell, Metric::inner_product) ? -1 : 1;
  std::vector<int64_t> positions;
  std::vector<Number> indices;
  Array offsets(Dtype::int64, {6});
  for (int64_t at = 0; at < all.values.size(); ++at) {
    if (sign * all.values.real(at) <= sign * radius) {
      positions.push_back(at);
      indices.emplace_back(at % 23);
    }
    offsets.values[at / 23 + 1] = static_cast<Real>(positions.size());
  }
  const Shape found{std::ssize(positions)};
  cell.add_in_every_layout(
      "sample", {{"x", x}, {"y", y}, {"radius", radius}, {"p", kUsualP}},
      {offsets, Array(Dtype::int64, found, indices), picked(all, positions, found)});
  cell.add("no-queries", {{"x", rows(cell, {0, 5})}, {"y", y}, {"radius", radius}},
           {Array(Dtype::int64, {1}), Array(Dtype::int64, {0}), picked(all, {}, {0})});
  cell.add_error("radius-nan", {{"x", x}, {"y", y}, {"radius", std::nan("")}}, kInvalid, "radius");
}

void rank_cases(Cell& cell) {
  const Array x = rows(cell, {5, 5});
  Array y = rows(cell, {23, 5});
  y = with_copy(y, y);
  const Array targets(Dtype::int64, {5}, {0, 22, 7, 13, 1});
  const Expected all = all_pairs(cell, x, &y);
  const Array keys = sort_keys(cell, all.values);
  // Rows within their errors of the target may count as closer, as tied or as neither.
  Shape closer(5), near(5);
  for (int64_t at = 0; at < keys.size(); ++at) {
    const int64_t target = at / 23 * 23 + static_cast<int64_t>(targets.real(at / 23));
    const Real lead = keys.real(target) - keys.real(at);
    const bool is_nan = std::isnan(keys.real(at));
    const bool target_is_nan = std::isnan(keys.real(target));
    if (at == target) continue;
    if (std::abs(lead) <= all.error[at] + all.error[target] || (is_nan && target_is_nan)) {
      ++near[at / 23];
    } else if (lead > 0 || target_is_nan) {
      ++closer[at / 23];
    }
  }
  const auto between = [&](const Shape& least, const Shape& spare) {
    return Expected::satisfying(Dtype::int64, {5}, [=](const Array& got) {
      for (int i = 0; i < 5; ++i) {
        const auto count = static_cast<int64_t>(got.real(i));
        if (count >= least[i] && count <= least[i] + spare[i]) continue;
        return detail::message("query {} counts {} rows, not {} to {}", i, count, least[i],
                               least[i] + spare[i]);
      }
      return std::string();
    });
  };
  // The first two targets are copies of each other, so each has a tie for certain.
  const Shape sure_ties{1, 1, 0, 0, 0};
  for (int i = 0; i < 5; ++i) near[i] -= sure_ties[i];
  cell.add_in_every_layout("sample", {{"x", x}, {"y", y}, {"targets", targets}, {"p", kUsualP}},
                           {between(closer, near), between(sure_ties, near)});
  cell.add_error("target-outside",
                 {{"x", x}, {"y", y}, {"targets", Array(Dtype::int64, {5}, {0, 1, 23, 2, 3})}},
                 "OutOfRange", "target 23 of query 2");
}

/// Multiples of 1/64, which every floating type holds and finite differences move exactly. Each
/// feature steps through seven levels, so that no two rows come close in any.
Array smooth_rows(Cell& cell, int64_t count, int64_t first_row) {
  Array x = cell.random({count, 3}, cell.dtype, -8, 8);
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t row = first_row + i / 3;
    const Number noise(std::round(x.real(i)), std::round(x.values[i].imag()));
    x.values[i] = noise / 64.0L + Number(static_cast<Real>(row * (i % 3 + 1) % 7) - 2.5L) / 2.0L;
  }
  return x.to(cell.dtype);
}

/// True if a step of the finite differences could cross a kink of a gap or of the largest gap.
bool has_kink(const Array& x, const Array& y) {
  for (int64_t at = 0; at < x.shape[0] * y.shape[0]; ++at) {
    Real gaps[3];
    for (int64_t k = 0; k < 3; ++k) {
      gaps[k] = std::abs(x.values[at / y.shape[0] * 3 + k] - y.values[at % y.shape[0] * 3 + k]);
    }
    std::sort(gaps, gaps + 3);
    if (gaps[2] > 0 && (gaps[0] < 0.125L || gaps[2] - gaps[1] < 0.01L)) return true;
  }
  return false;
}

/// The documented bound of the distances, which the slopes are computed from, a few times over.
Real gradient_share(Dtype dtype) { return real_dtype(dtype) == Dtype::float64 ? 4e-12L : 4e-5L; }

void gradient_cases(Cell& cell) {
  const bool two = cell.op == "cdist_backward";
  Array x, y;
  do {
    x = smooth_rows(cell, two ? 3 : 4, 0);
    y = two ? smooth_rows(cell, 2, 3) : x;
  } while (!is_exact(cell.dtype) && has_kink(x, y));
  const auto forward = [&](const Array& a, const Array& b) {
    return (two ? all_pairs(cell, a, &b) : condensed(all_pairs(cell, a, nullptr))).values;
  };
  const Dtype dtype = distance_dtype(cell.dtype);
  const Array distances = forward(x, y).to(dtype);
  const Array upstream = cell.random(distances.shape, dtype);
  const Real share = gradient_share(cell.dtype);
  Arguments arguments{{"upstream", upstream}, {"x", x}, {"distances", distances}, {"p", kUsualP}};
  std::vector<Expected> gradients{finite_differences(
      x, [&](const Array& a) { return forward(a, y); }, upstream, share)};
  if (two) {
    arguments.emplace_back("y", y);
    gradients.push_back(finite_differences(
        y, [&](const Array& b) { return forward(x, b); }, upstream, share));
  }
  cell.add_in_every_layout("finite-differences", arguments, gradients);
  arguments[0] = {"upstream", cell.random({7}, dtype)};
  cell.add_error("upstream-shape", arguments, kInvalid, "the upstream gradient must be");

  if (is(cell, Metric::cosine) || is(cell, Metric::inner_product)) return;
  const Array same = cell.random({1, 3}).broadcast({2, 3});
  const Array zeros(dtype, two ? Shape{2, 2} : Shape{1});
  cell.add("zero-distance",
           {{"upstream", cell.random(zeros.shape, dtype)},
            {"x", same},
            {"y", same},
            {"distances", zeros},
            {"p", kUsualP}},
           std::vector<Expected>(two ? 2 : 1, Array(cell.dtype, {2, 3})));
}

/// The indices need not be the nearest rows'. Query 2 has padding, and base row 0 is found twice.
void knn_gradient_cases(Cell& cell) {
  Array x, y;
  do {
    x = smooth_rows(cell, 3, 0);
    y = smooth_rows(cell, 2, 3);
  } while (!is_exact(cell.dtype) && has_kink(x, y));
  const auto forward = [&](const Array& a, const Array& b) {
    Array found = picked(all_pairs(cell, a, &b), {1, 0, 2, 3, 5, 5}, {3, 2}).values;
    found.values[5] = 0;
    return found;
  };
  const Array upstream = cell.random({3, 2}, distance_dtype(cell.dtype));
  const Real share = gradient_share(cell.dtype);
  Arguments arguments{{"upstream", upstream},
                      {"x", x},
                      {"y", y},
                      {"indices", Array(Dtype::int64, {3, 2}, {1, 0, 0, 1, 1, -1})},
                      {"p", kUsualP}};
  cell.add_in_every_layout(
      "finite-differences", arguments,
      {finite_differences(
           x, [&](const Array& a) { return forward(a, y); }, upstream, share),
       finite_differences(
           y, [&](const Array& b) { return forward(x, b); }, upstream, share)});
  arguments[0] = {"upstream", cell.random({7}, upstream.dtype)};
  cell.add_error("upstream-shape", arguments, kInvalid, "the upstream gradient must be");
}

void squareform_cases(Cell& cell) {
  const auto square_of = [&](const Array& pairs, int64_t n) {
    Array square(cell.dtype, {n, n});
    for (int64_t at = 0, next = 0; at < n * n; ++at) {
      if (at % n <= at / n) continue;
      square.values[at] = square.values[at % n * n + at / n] = pairs.values[next++];
    }
    return square;
  };
  const Array pairs = cell.random({21}, cell.dtype, 1, 9);
  Array square = square_of(pairs, 7);
  cell.add_in_every_layout("to-matrix", {{"x", pairs}}, {square});
  cell.add_in_every_layout("to-vector", {{"x", square}}, {pairs});
  cell.add("no-pairs", {{"x", cell.random({0})}}, {Array(cell.dtype, {1, 1})});
  cell.add_error("bad-length", {{"x", cell.random({4})}}, kInvalid, "4 values are not the pairs");
  square.values[1] = 0;
  cell.add_error("asymmetric", {{"x", square}}, kInvalid, "(0, 1) differs from (1, 0)");
  if (!cell.large) return;
  const Array many = cell.random({363 * 362 / 2});
  cell.add("large-363", {{"x", many}}, {square_of(many, 363)});
}

std::vector<Tensor> invoke(const Invocation& call) {
  const Tensor x = call.tensor("x");
  const Tensor y = call.tensor("y");
  if (call.op == "squareform") return {squareform(x, {.context = call.context})};
  const DistanceOptions options = options_of(call);
  if (call.op == "cdist") return {cdist(x, y, options)};
  if (call.op == "pdist") return {pdist(x, options)};
  if (call.op == "knn") {
    const Neighbors found = knn(x, y, call.integer("k"), options);
    return {found.distances, found.indices};
  }
  if (call.op == "radius_neighbors") {
    const RadiusNeighbors found = radius_neighbors(x, y, call.real("radius"), options);
    return {found.offsets, found.indices, found.distances};
  }
  if (call.op == "rank") {
    const Ranks ranks = rank(x, y, call.tensor("targets"), options);
    return {ranks.closer, ranks.ties};
  }
  const Tensor upstream = call.tensor("upstream");
  if (call.op == "knn_backward") {
    const CdistGradients found = knn_backward(upstream, x, y, call.tensor("indices"), {}, options);
    return {found.x, found.y};
  }
  const Tensor distances = call.tensor("distances");
  if (call.op == "pdist_backward") return {pdist_backward(upstream, x, distances, options)};
  const CdistGradients gradients = cdist_backward(upstream, x, y, distances, {}, options);
  return {gradients.x, gradients.y};
}

}  // namespace

void declare_distance_cases(Catalog& catalog) {
  catalog["cdist"] = {cdist_cases, invoke};
  catalog["pdist"] = {pdist_cases, invoke};
  catalog["knn"] = {knn_cases, invoke};
  catalog["radius_neighbors"] = {radius_cases, invoke};
  catalog["rank"] = {rank_cases, invoke};
  catalog["cdist_backward"] = catalog["pdist_backward"] = {gradient_cases, invoke};
  catalog["knn_backward"] = {knn_gradient_cases, invoke};
  catalog["squareform"] = {squareform_cases, invoke};
}

}  // namespace gunwale::parity
