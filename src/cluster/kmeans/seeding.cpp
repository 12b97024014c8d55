// k-means|| (Bahmani et al., 2012) draws a few times k candidates in a few readings of the rows.
// Greedy k-means++ (Arthur and Vassilvitskii, 2007) then picks among those, each weighted by the
// rows that are nearest to it.
#include "cluster/kmeans/seeding.hpp"

#include <numeric>
#include <queue>
#include <random>

#include "gunwale/distance.hpp"
#include "pairs/engine/row_set.hpp"

namespace gunwale::detail {
namespace {

/// The standard fixes this engine's output, but not that of its distributions.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}
  /// Strictly between 0 and 1.
  double operator()() { return (static_cast<double>(engine_() >> 24) + 0.5) * 0x1p-40; }

 private:
  std::mt19937_64 engine_;
};

int64_t draws_in_a_round(const KmeansTask& task) { return task.k / 2 + 16; }
int64_t most_candidates(const KmeansTask& task) {
  return std::min(task.rows, 5 * draws_in_a_round(task) + 1);
}
/// The trials whose distances are computed at once.
int64_t pool_size(const KmeansTask& task) {
  return std::clamp<int64_t>(std::min(task.k, (int64_t{1} << 21) / most_candidates(task)), 16, 256);
}

/// One draw from each of `count` equal parts of the total mass. The rows rise, and may repeat.
std::vector<int64_t> draw(int64_t rows, int64_t count, Random& random,
                          const std::function<double(int64_t)>& mass) {
  double total = 0;
  for (int64_t row = 0; row < rows; ++row) total += mass(row);
  std::vector<int64_t> drawn;
  const auto next = [&] {
    return (static_cast<double>(drawn.size()) + random()) / static_cast<double>(count) * total;
  };
  double target = next();
  double reached = 0;
  for (int64_t row = 0; row < rows && std::ssize(drawn) < count; ++row) {
    reached += mass(row);
    while (reached > target && std::ssize(drawn) < count) {
      drawn.push_back(row);
      target = next();
    }
  }
  return drawn;
}

struct Candidates {
  Tensor rows;
  std::vector<double> weights;
};

Candidates draw_candidates(const KmeansTask& task, KmeansRows& rows) {
  const int64_t most = most_candidates(task);
  std::vector<int64_t> picks(most == task.rows ? most : 0);
  Candidates found{Tensor::empty({most, task.features}, Dtype::float64), std::vector<double>(most)};
  if (most == task.rows) {
    std::iota(picks.begin(), picks.end(), 0);
    found.rows.copy_from(rows.take(picks));
    for (const int64_t row : picks) found.weights[row] = task.weight(row);
    return found;
  }
  Random random(~task.settings.seed);
  std::vector<double> distances(task.rows, INFINITY);
  std::vector<int64_t> owners(task.rows);
  picks = draw(task.rows, 1, random, [&](int64_t row) { return task.weight(row); });
  // Six rounds fill the room, unless a few far rows take many of the draws.
  int64_t count = 0;
  for (int round = 0; round < 12 && !picks.empty(); ++round) {
    const Tensor points = rows.take(picks);
    double farthest = 0;
    bool is_finite = true;
    for_each_nearest(task, rows, points, task.precision,
                     [&](int64_t row, double distance, int64_t point) {
                       is_finite = is_finite && std::isfinite(distance);
                       if (distance < distances[row]) owners[row] = count + point;
                       distances[row] = std::min(distances[row], distance);
                       farthest = std::max(farthest, distances[row]);
                     });
    if (!is_finite) refuse_rows(task, rows);
    found.rows.slice(0, count, count + points.size(0)).copy_from(points);
    count += points.size(0);
    if (farthest == 0 || most - count < draws_in_a_round(task) / 4) break;
    picks =
        draw(task.rows, std::min(draws_in_a_round(task), most - count), random, [&](int64_t row) {
          return task.weight(row) * (distances[row] / farthest) * (distances[row] / farthest);
        });
    picks.erase(std::unique(picks.begin(), picks.end()), picks.end());
  }
  for (int64_t row = 0; row < task.rows; ++row) found.weights[owners[row]] += task.weight(row);
  found.rows = found.rows.slice(0, 0, count);
  found.weights.resize(count);
  return found;
}

/// Sorts them, merges equal ones and drops the weightless, so that a repeated row and a weighted
/// one give the same centres.
Candidates canonical(const Candidates& given) {
  const int64_t features = given.rows.size(1);
  const auto row = [&](int64_t at) {
    return std::span(given.rows.data<double>() + at * features, features);
  };
  std::vector<int64_t> order(given.weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::ranges::lexicographical_compare, row);
  std::vector<int64_t> kept;
  std::vector<double> weights;
  for (const int64_t at : order) {
    if (given.weights[at] == 0) continue;
    if (kept.empty() || !std::ranges::equal(row(kept.back()), row(at))) {
      kept.push_back(at);
      weights.push_back(0);
    }
    weights.back() += given.weights[at];
  }
  const Tensor rows = Tensor::empty({std::ssize(kept), features}, Dtype::float64);
  copy_picked(given.rows, kept.data(), rows, {});
  return {rows, std::move(weights)};
}

/// Each centre is the best of a few trials, which are drawn by weight times squared distance. They
/// are drawn ahead in a pool, and one is accepted with the share of its cost that is still left.
class GreedyChoice {
 public:
  GreedyChoice(Call& call, const KmeansTask& task, KmeansRows& rows, Candidates candidates)
      : task_(task),
        rows_(rows),
        candidates_(std::move(candidates)),
        count_(candidates_.rows.size(0)),
        options_(task.inner(call, home_of(call.device()))),
        at_home_(candidates_.rows.to(home_of(call.device()), options_.context)),
        random_(task.settings.seed) {}

  Tensor choose() && {
    std::vector<int64_t> chosen =
        draw(count_, 1, random_, [&](int64_t at) { return candidates_.weights[at]; });
    costs_ = distances_from(chosen).to_vector<double>();
    scale_ = scalar::unit_scale(std::ranges::max(costs_));
    for (double& cost : costs_) cost = cost_of(cost);
    // Many centres get fewer trials, which are work for one thread.
    const int64_t trials = std::clamp<int64_t>((int64_t{1} << 27) / (task_.k * count_), 1,
                                               2 + static_cast<int64_t>(std::log(task_.k)));
    while (std::ssize(chosen) < task_.k && add_best(trials, chosen)) {
    }
    // With too few distinct rows, the spare centres repeat the first and lose every tie.
    chosen.resize(task_.k, chosen[0]);
    Tensor centres = Tensor::empty({task_.k, task_.features}, Dtype::float64);
    copy_picked(candidates_.rows, chosen.data(), centres, {});
    return centres;
  }

 private:
  [[nodiscard]] double cost_of(double distance) const {
    return task_.is_spherical() ? distance : (distance * scale_) * (distance * scale_);
  }

  Tensor distances_from(const std::vector<int64_t>& picks) {
    const Tensor points = Tensor::empty({std::ssize(picks), task_.features}, Dtype::float64,
                                        at_home_.device(), {.stream = options_.context.stream});
    copy_picked(at_home_, picks.data(), points, options_.context);
    Tensor distances =
        cdist(points, at_home_, options_).to(Device::cpu(), {.stream = options_.context.stream});
    const double* values = distances.data<double>();
    if (!std::all_of(values, values + distances.numel(),
                     [](double value) { return std::isfinite(value); }))
      refuse_rows(task_, rows_);
    return distances;
  }

  /// False if every candidate is a centre.
  bool refill() {
    pool_ = draw(count_, pool_size(task_), random_,
                 [&](int64_t at) { return candidates_.weights[at] * costs_[at]; });
    for (int64_t i = std::ssize(pool_); i > 1; --i)
      std::swap(pool_[i - 1], pool_[static_cast<int64_t>(random_() * static_cast<double>(i))]);
    costs_when_drawn_ = costs_;
    pool_distances_ = Tensor();
    if (!pool_.empty()) pool_distances_ = distances_from(pool_);
    return !pool_.empty();
  }

  bool add_best(int64_t trials, std::vector<int64_t>& chosen) {
    std::vector<double> best;
    std::vector<double> tried(count_);
    double least = INFINITY;
    int64_t winner = -1;
    while (trials > 0 && (!pool_.empty() || refill())) {
      const int64_t trial = pool_.back();
      pool_.pop_back();
      if (random_() * costs_when_drawn_[trial] >= costs_[trial]) continue;
      --trials;
      const double* distances = pool_distances_.data<double>() + std::ssize(pool_) * count_;
      for (int64_t at = 0; at < count_; ++at)
        tried[at] = std::min(costs_[at], cost_of(distances[at]));
      tried[trial] = 0;
      const double total =
          std::inner_product(tried.begin(), tried.end(), candidates_.weights.begin(), 0.0);
      if (winner >= 0 && total >= least) continue;
      least = total;
      winner = trial;
      best = tried;
    }
    if (winner < 0) return false;
    chosen.push_back(winner);
    costs_ = std::move(best);
    return true;
  }

  const KmeansTask& task_;
  KmeansRows& rows_;
  Candidates candidates_;
  int64_t count_;
  DistanceOptions options_;
  Tensor at_home_;
  Random random_;
  /// Each candidate's squared distance from the nearest centre, scaled to stay in range.
  std::vector<double> costs_;
  double scale_ = 1;
  std::vector<int64_t> pool_;
  Tensor pool_distances_;
  std::vector<double> costs_when_drawn_;
};

/// The k least of -log(u) / weight are a weighted sample without replacement.
std::vector<int64_t> draw_distinct(const KmeansTask& task) {
  Random random(task.settings.seed);
  std::priority_queue<std::pair<double, int64_t>> least;
  for (int64_t row = 0; row < task.rows; ++row) {
    const std::pair entry{-std::log(random()) / task.weight(row), row};
    if (row >= task.k && entry >= least.top()) continue;
    least.push(entry);
    if (row >= task.k) least.pop();
  }
  std::vector<int64_t> picks;
  for (; !least.empty(); least.pop()) picks.push_back(least.top().second);
  std::ranges::sort(picks);
  return picks;
}

}  // namespace

Tensor choose_centres(Call& call, const KmeansTask& task, KmeansRows& rows) {
  if (task.settings.random_init) return rows.take(draw_distinct(task));
  Candidates candidates = draw_candidates(task, rows);
  const double* values = candidates.rows.data<double>();
  if (std::any_of(values, values + candidates.rows.numel(),
                  [](double value) { return std::isnan(value); }))
    refuse_rows(task, rows);
  candidates = canonical(candidates);
  return GreedyChoice(call, task, rows, std::move(candidates)).choose();
}

SeedingBytes seeding_bytes(const KmeansTask& task) {
  const int64_t most = most_candidates(task);
  const int64_t candidates = product_of(std::array<int64_t, 3>{most, task.features + 8, 8});
  const int64_t pool = multiply_sizes(pool_size(task) * 8, most + task.features);
  return {add_sizes(candidates, pool),
          add_sizes(add_sizes(multiply_sizes(candidates, 2), pool), multiply_sizes(task.rows, 16))};
}

}  // namespace gunwale::detail
