// Cases for duplicates, the clusterings and silhouette.
#include "gunwale/cluster.hpp"

#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "parity/cases/pairs.hpp"

namespace gunwale::parity {
namespace {

constexpr int64_t kRows = 22;

Array integers(const Shape& values) {
  return {Dtype::int64, {std::ssize(values)}, std::vector<Number>(values.begin(), values.end())};
}

/// The pairs of some rows that are within a radius which takes in a few of them.
struct Closeness {
  Closeness(const Cell& cell, const Array& x)
      : all(all_pairs(cell, x, nullptr)),
        sign(is(cell, Metric::inner_product) ? -1 : 1),
        radius(clear_radius(condensed(all), sign > 0 ? 0.06 : 0.9)) {}

  bool operator()(int64_t a, int64_t b) const {
    return a != b && sign * all.values.real(a * kRows + b) <= sign * radius;
  }

  /// Each row's lowest linked row, by links among the chosen ones.
  [[nodiscard]] Shape groups(const std::vector<bool>& chosen) const {
    Shape lowest(kRows);
    std::iota(lowest.begin(), lowest.end(), 0);
    for (int64_t at = 0; at < kRows * kRows * kRows; ++at) {
      const int64_t a = at / kRows % kRows;
      const int64_t b = at % kRows;
      if (chosen[a] && chosen[b] && (*this)(a, b)) lowest[a] = std::min(lowest[a], lowest[b]);
    }
    return lowest;
  }

  Expected all;
  Real sign;
  double radius;
};

void duplicates_cases(Cell& cell) {
  const auto case_of = [&](const Array& x) {
    const Closeness close(cell, x);
    return Case{"",
                {{"x", x}, {"radius", close.radius}, {"p", kUsualP}},
                {integers(close.groups(std::vector(kRows, true)))}};
  };
  const Array x = rows(cell, {kRows, 5});
  const Case sample = case_of(with_copy(x, x));
  cell.add_in_every_layout("sample", sample.arguments, sample.outputs);
  cell.add("no-rows", {{"x", rows(cell, {0, 5})}, {"radius", 1.0}}, {integers({})});
  cell.add_error("radius-nan", {{"x", x}, {"radius", std::nan("")}}, kInvalid, "radius");
  if (estimates(cell) || is_exact(cell.dtype)) return;
  const Case nan = case_of(with_nan(x));
  cell.add("nan", nan.arguments, nan.outputs);
}

void dbscan_cases(Cell& cell) {
  const Array x = rows(cell, {kRows, 5});
  const Closeness close(cell, x);
  std::vector<bool> cores(kRows);
  for (int64_t a = 0; a < kRows; ++a) {
    int count = 1;
    for (int64_t b = 0; b < kRows; ++b) count += close(a, b) ? 1 : 0;
    cores[a] = count >= 3;
  }
  const Shape groups = close.groups(cores);
  Shape labels(kRows, -1);
  for (int64_t first = 0, cluster = 0; first < kRows; ++first) {
    if (!cores[first] || groups[first] != first) continue;
    for (int64_t at = 0; at < kRows * kRows; ++at) {
      const int64_t a = at / kRows;
      const int64_t b = at % kRows;
      if (cores[a] && groups[a] == first && labels[b] < 0 && (a == b || close(a, b)))
        labels[b] = cluster;
    }
    ++cluster;
  }
  cell.add_in_every_layout(
      "sample", {{"x", x}, {"radius", close.radius}, {"k", 3}, {"p", kUsualP}},
      {integers(labels), integers(Shape(cores.begin(), cores.end())).to(Dtype::boolean)});
  cell.add_error("no-samples", {{"x", x}, {"radius", 1.0}, {"k", 0}}, kInvalid, "min_samples");
}

/// The rising lengths of a minimum spanning tree of mutual reachability, by Prim's algorithm.
std::vector<Real> spanning_lengths(const Array& distances, int64_t min_samples) {
  const auto distance = [&](int64_t a, int64_t b) {
    const Real value = a == b ? 0 : distances.real(a * kRows + b);
    return std::isnan(value) ? kInfinity : value;
  };
  std::vector<Real> cores;
  for (int64_t a = 0; a < kRows; ++a) {
    std::vector<Real> own(kRows);
    for (int64_t b = 0; b < kRows; ++b) own[b] = distance(a, b);
    std::ranges::sort(own);
    cores.push_back(own[min_samples - 1]);
  }
  std::map<int64_t, Real> outside;
  for (int64_t row = 1; row < kRows; ++row) outside[row] = kInfinity;
  std::vector<Real> lengths;
  for (int64_t newest = 0; !outside.empty(); outside.erase(newest)) {
    for (auto& [row, least] : outside)
      least = std::min(least, std::max({distance(newest, row), cores[newest], cores[row]}));
    const auto next =
        std::ranges::min_element(outside, {}, [](const auto& entry) { return entry.second; });
    newest = next->first;
    lengths.push_back(next->second);
  }
  std::ranges::sort(lengths);
  return lengths;
}

/// Equal edges may join in any order, which moves the labels. So random rows are judged by the
/// heights of their tree, and the labels on rows that leave no choice.
void hdbscan_cases(Cell& cell) {
  const Array x = rows(cell, {kRows, 5});
  const Expected all = all_pairs(cell, x, nullptr);
  Real error = 0;
  for (const Real each : all.error) error = std::isfinite(each) ? std::max(error, each) : error;
  const auto tree = Expected::satisfying(
      Dtype::float64, {kRows - 1, 4},
      [error, lengths = spanning_lengths(all.values, 3)](const Array& got) {
        for (int64_t i = 0; i < kRows - 1; ++i) {
          const Real height = got.real(4 * i + 2);
          if (height == lengths[i] || std::abs(height - lengths[i]) <= error) continue;
          return detail::message("merge {} is at {}, not {}", i, static_cast<double>(height),
                                 static_cast<double>(lengths[i]));
        }
        return std::string(got.real(got.size() - 1) == kRows ? ""
                                                             : "the last merge lacks some rows");
      });
  cell.add_in_every_layout("sample", {{"x", x}, {"k", 3}, {"p", kUsualP}, {"tree", true}}, {tree});
  cell.add_error("too-few-rows", {{"x", x}, {"k", kRows + 1}}, kInvalid, "only 22 rows");
  // Under russellrao, equal rows are apart.
  if (estimates(cell) || is(cell, Metric::russellrao)) return;
  const Array both = is(cell, Metric::haversine) ? cell.array({2, 2}, {1, 1, 0, 0})
                                                 : cell.array({2, 4}, {1, 1, 0, 0, 0, 1, 1, 1});
  cell.add("two-clusters",
           {{"x", both.gathered({8, both.shape[1]},
                                [](Shape at) {
                                  return Shape{at[0] % 2, at[1]};
                                })},
            {"k", 3},
            {"p", kUsualP}},
           {integers({0, 1, 0, 1, 0, 1, 0, 1}),
            Array(all.values.dtype, {8}, std::vector<Number>(8, 1))});
}

std::vector<Real> row_of(const Array& x, int64_t row, bool unit_length) {
  std::vector<Real> values(5);
  for (int64_t k = 0; k < 5; ++k) values[k] = x.real(5 * row + k);
  const Real length =
      std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), Real{0}));
  for (Real& value : values) value /= unit_length ? length : 1;
  return values;
}

/// One round, from centres beside the first three rows.
void kmeans_cases(Cell& cell) {
  const bool spherical = is(cell, Metric::cosine);
  Array x = cell.random({kRows, 5});
  Array init = cell.random({3, 5}, Dtype::float32, 0, 0.01L);
  for (int64_t at = 0; at < x.size(); ++at) {
    if (at < 15 || at % 5 == 4) x.values[at] = at % 5 == 4 || at % 5 == at / 5 ? 1 : 0;
    if (at < 15) init.values[at] += x.values[at];
  }
  init = init.to(Dtype::float32);
  const Array weights = cell.random({kRows}, Dtype::float32, 1, 2);
  const auto labels_for = [&](const Array& centres) {
    Shape labels;
    for (int64_t row = 0; row < kRows; ++row) {
      const std::vector<Real> own = row_of(x, row, spherical);
      labels.push_back(std::ranges::min(Shape{0, 1, 2}, {}, [&](int64_t centre) {
        return std::inner_product(own.begin(), own.end(),
                                  row_of(centres, centre, spherical).begin(), Real{0}, std::plus(),
                                  [](Real a, Real b) { return (a - b) * (a - b); });
      }));
    }
    return labels;
  };
  const Shape first = labels_for(init);
  Array sums(Dtype::float64, {3, 5});
  std::vector<Real> totals(3);
  for (int64_t row = 0; row < kRows; ++row) {
    totals[first[row]] += weights.real(row);
    for (int64_t k = 0; k < 5; ++k)
      sums.values[5 * first[row] + k] += weights.real(row) * row_of(x, row, spherical)[k];
  }
  Expected centres(sums, std::vector<Real>(15, 1e-13L));
  for (int64_t at = 0; at < 15; ++at) {
    centres.values.values[at] =
        row_of(sums, at / 5, spherical)[at % 5] / (spherical ? 1 : totals[at / 5]);
  }
  cell.add_in_every_layout("sample", {{"x", x}, {"k", 3}, {"init", init}, {"weights", weights}},
                           {centres, integers(labels_for(centres.values))});
  cell.add_error("k-too-large", {{"x", x}, {"k", kRows + 1}}, kInvalid, "only 22 rows");
  if (!is_exact(cell.dtype))
    cell.add_error("nan", {{"x", with_nan(x)}, {"k", 3}}, kInvalid, "row 1 has a NaN");
}

/// Row i is in cluster i % 3, but for the last, which is alone.
void silhouette_cases(Cell& cell) {
  const Array x = rows(cell, {kRows, 5});
  const Expected all = all_pairs(cell, x, nullptr);
  Array labels(Dtype::int64, {kRows});
  Expected scores(Array(all.values.dtype, {kRows}));
  for (int64_t i = 0; i < kRows; ++i)
    labels.values[i] = static_cast<Real>(i + 1 < kRows ? i % 3 : 3);
  for (int64_t i = 0; i + 1 < kRows; ++i) {
    std::array<Real, 4> means{};
    Real error = 0;
    for (int64_t j = 0; j < kRows; ++j) {
      const auto cluster = static_cast<int64_t>(labels.real(j));
      means[cluster] += all.values.real(i * kRows + j) / (cluster == 3       ? 1
                                                          : cluster == i % 3 ? 6
                                                                             : 7);
      error = std::max(error, all.error[i * kRows + j]);
    }
    const Real within = std::exchange(means[i % 3], INFINITY);
    const Real nearest = std::ranges::min(means);
    const bool is_known = !std::isnan(within + means[0] + means[1] + means[2] + means[3]);
    if (is_known && within == 0 && nearest == 0) continue;
    scores.values.values[i] =
        is_known ? (nearest - within) / std::max(within, nearest) : kNotANumber;
    // Neither mean is further off than the worst distance, and the score is one less their ratio.
    scores.error[i] = 2 * error / std::max(within, nearest);
  }
  cell.add_in_every_layout("sample", {{"x", x}, {"labels", labels}, {"p", kUsualP}}, {scores});
  cell.add_error("one-cluster", {{"x", x}, {"labels", Array(Dtype::int64, {kRows})}}, kInvalid,
                 "at least 2 clusters");
}

std::vector<Tensor> invoke(const Invocation& call) {
  const Tensor x = call.tensor("x");
  const DistanceOptions options = options_of(call);
  if (call.op == "duplicates") return {duplicates(x, call.real("radius"), options)};
  if (call.op == "dbscan") {
    const Dbscan found = dbscan(x, call.real("radius"), {call.integer("k")}, options);
    return {found.labels, found.cores};
  }
  if (call.op == "hdbscan") {
    const Hdbscan found = hdbscan(x, {call.integer("k")}, options);
    return call.find("tree") != nullptr ? std::vector{found.tree}
                                        : std::vector{found.labels, found.probabilities};
  }
  if (call.op == "kmeans") {
    const Kmeans found = kmeans(
        x, call.integer("k"),
        {.init = call.tensor("init"), .max_iter = 1, .weights = call.tensor("weights")}, options);
    return {found.centers, found.labels};
  }
  return {silhouette(x, call.tensor("labels"), options)};
}

}  // namespace

void declare_cluster_cases(Catalog& catalog) {
  catalog["duplicates"] = {duplicates_cases, invoke};
  catalog["dbscan"] = {dbscan_cases, invoke};
  catalog["hdbscan"] = {hdbscan_cases, invoke};
  catalog["kmeans"] = {kmeans_cases, invoke};
  catalog["silhouette"] = {silhouette_cases, invoke};
}

}  // namespace gunwale::parity
