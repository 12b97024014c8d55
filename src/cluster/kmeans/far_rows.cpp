#include "cluster/kmeans/far_rows.hpp"

#include <cmath>
#include <set>

namespace gunwale::detail {
namespace {

/// Keeps the greatest values. Rows are offered in rising order, so ties go to the lowest.
class Greatest {
 public:
  explicit Greatest(int64_t count) : count_(count) {}

  void offer(int64_t row, double value) {
    if (value <= least_) return;
    entries.emplace(-value, row);
    if (std::ssize(entries) > count_) entries.erase(std::prev(entries.end()));
    if (std::ssize(entries) == count_) least_ = -entries.rbegin()->first;
  }

  /// Negated values, with their rows.
  std::set<std::pair<double, int64_t>> entries;

 private:
  int64_t count_;
  double least_ = -1;
};

/// Rising rows among which the farthest surely are, or none if their squares cannot tell.
std::vector<int64_t> suspects(const KmeansTask& task, KmeansRows& rows, const Centres& centres,
                              int64_t count) {
  Greatest greatest(count + std::min<int64_t>(task.k, 64));
  bool is_finite = true;
  const bool is_measured =
      rows.measure(centres, [&](int64_t first, std::span<const double> squares) {
        for (int64_t at = 0; at < std::ssize(squares) && is_finite; ++at) {
          is_finite = std::isfinite(squares[at]);
          if (is_finite && task.weight(first + at) != 0) greatest.offer(first + at, squares[at]);
        }
      });
  if (!is_measured || !is_finite || std::ssize(greatest.entries) <= count) return {};
  // This covers the rounding of sums, and of unit rows that are this far apart.
  const double least = -std::next(greatest.entries.begin(), count - 1)->first * (1 - 0x1p-20);
  if (least < (task.is_spherical() ? 0x1p-40 : 0x1p-900) ||
      -greatest.entries.rbegin()->first >= least)
    return {};
  std::vector<int64_t> found;
  for (const auto& [negated, row] : greatest.entries) {
    if (-negated >= least) found.push_back(row);
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

std::vector<int64_t> farthest_rows(Call& call, const KmeansTask& task, KmeansRows& rows,
                                   const Centres& centres, Centres::Reports reports,
                                   int64_t count) {
  const Context staging{.stream = call.context().stream};
  Greatest farthest(count);
  bool takes_all = true;
  const auto offer = [&](int64_t row, double distance, int64_t centre) {
    // The mean of equal rows may miss them by its rounding.
    const bool is_apart = task.weight(row) != 0 && distance > 0x1p-46 * reports[centre].length;
    if (is_apart) farthest.offer(row, distance);
    takes_all = takes_all && is_apart;
  };

  // Either way a row is measured by the same search, so the choice changes no result.
  const std::vector<int64_t> few = suspects(task, rows, centres, count);
  if (!few.empty()) {
    DistanceOptions options = task.inner(call, centres.values().device());
    options.dtype = Dtype::float64;
    const Neighbors found = knn(rows.take(few), centres.values(), 1, options);
    const auto distances = found.distances.to_vector<double>(staging);
    const auto labels = found.indices.to_vector<int64_t>(staging);
    for (std::size_t at = 0; at < few.size(); ++at)
      offer(few[at], task.chord(distances[at]), labels[at]);
  }
  if (few.empty() || !takes_all) {
    farthest = Greatest(count);
    for_each_nearest(task, rows, centres.values().to(Device::cpu(), staging), Dtype::float64,
                     offer);
  }
  std::vector<int64_t> chosen;
  chosen.reserve(farthest.entries.size());
  for (const auto& entry : farthest.entries) chosen.push_back(entry.second);
  return chosen;
}

}  // namespace gunwale::detail
