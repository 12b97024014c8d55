// Lloyd's rounds, with scikit-learn's rules for stopping and for empty clusters.
#include <cmath>

#include "cluster/kmeans/far_rows.hpp"
#include "cluster/kmeans/seeding.hpp"
#include "core/fail.hpp"

namespace gunwale::detail {
namespace {

using Report = step::CentreReport;

double sum_of(Centres::Reports reports, double Report::*field) {
  double sum = 0;
  for (const Report& report : reports) sum += report.*field;
  return sum;
}

class Lloyd {
 public:
  Lloyd(Call& call, const KmeansTask& task, KmeansRows& rows, const Centres& centres)
      : call_(call),
        task_(task),
        rows_(rows),
        centres_(centres),
        staging_{.stream = call.context().stream} {}

  Kmeans run() {
    const KmeansOptions& settings = task_.settings;
    const bool is_given = settings.init.defined();
    const int64_t bad = set_centres(is_given ? settings.init : choose_centres(call_, task_, rows_));
    if (bad >= 0 && !is_given) refuse_rows(task_, rows_);
    if (bad >= 0)
      fail(call_.op(), "centre {} of init has a NaN or an infinite length{}", bad,
           task_.is_spherical() ? ", or only zeros" : "");

    int64_t rounds = 0;
    bool are_labels_current = false;
    for (double least_shift = 0; rounds < settings.max_iter;) {
      rows_.sweep(centres_, {.assigns = true});
      const bool has_relabelled = fill_empty_clusters();
      const Centres::Reports reports = centres_.move(call_);
      ++rounds;
      if (sum_of(reports, &Report::largest_move) == 0) {
        are_labels_current = !has_relabelled;
        break;
      }
      const double shift = sum_of(reports, &Report::shift);
      if (rounds == 1 && settings.tol > 0) least_shift = settings.tol * mean_variance();
      if (shift < least_shift) break;
    }

    Tensor centres = centres_.values();
    if (task_.centre_dtype != Dtype::float64) {
      centres = centres.to(task_.centre_dtype, staging_);
      if (set_centres(centres) >= 0)
        fail(call_.op(), "the centres are out of the range of {}", to_string(task_.centre_dtype));
      are_labels_current = false;
    }
    rows_.sweep(centres_, {.assigns = !are_labels_current, .squares = true});
    const double squares = sum_of(centres_.review(call_), &Report::total);
    if (!std::isfinite(squares)) require_sound_rows(task_, rows_);
    // A weightless row's square may have overflowed.
    if (std::isnan(squares)) refuse_rows(task_, rows_);
    return {centres, rows_.labels(), task_.is_spherical() ? squares / 2 : squares, rounds};
  }

 private:
  /// Returns the first centre that no row can be near, or -1.
  int64_t set_centres(const Tensor& values) {
    const Centres::Reports reports = centres_.set(call_, values);
    const auto bad = std::ranges::find_if(reports, [&](const Report& report) {
      return !std::isfinite(report.length) || (task_.is_spherical() && report.length == 0);
    });
    return bad != reports.end() ? bad - reports.begin() : -1;
  }

  /// Gives the farthest row to the lowest empty cluster, and so on, while there are rows that are
  /// not on their centres. Returns whether it gave any.
  bool fill_empty_clusters() {
    const Centres::Reports reports = centres_.review(call_);
    if (!std::isfinite(sum_of(reports, &Report::total))) refuse_rows(task_, rows_);
    std::vector<int64_t> empty;
    for (int64_t cluster = 0; cluster < task_.k; ++cluster) {
      if (reports[cluster].weight == 0) empty.push_back(cluster);
    }
    if (empty.empty()) return false;
    const std::vector<int64_t> given =
        farthest_rows(call_, task_, rows_, centres_, reports, std::ssize(empty));
    if (given.empty()) return false;
    empty.resize(given.size());
    const Device home = rows_.labels().device();
    const Tensor places = Tensor::from_values(given, {std::ssize(given)}).to(home, staging_);
    const Tensor labels = Tensor::from_values(empty, places.shape()).to(home, staging_);
    steps_on(home).run(call_,
                       {step::Scatter{address_of<int64_t>(rows_.labels()),
                                      address_of<int64_t>(places), address_of<int64_t>(labels)}},
                       places.numel());
    rows_.sweep(centres_, {});
    return true;
  }

  /// Of the features, without the weights. With the rows x of a cluster measured from its centre c,
  /// and m the mean of all, they add |x - c|^2 + 2 (x - c).(c - m) + |c - m|^2.
  double mean_variance() {
    rows_.sweep(centres_, {.squares = true, .weighted = false});
    double squares = sum_of(centres_.review(call_), &Report::total);
    rows_.sweep(centres_, {.weighted = false});
    const Tensor all_sums = centres_.sums().to(Device::cpu(), staging_);
    const Tensor all_centres = centres_.values().to(Device::cpu(), staging_);
    const int64_t features = task_.features;
    const auto rows = static_cast<double>(task_.rows);
    std::vector<double> mean(features);
    for (int64_t cluster = 0; cluster < task_.k; ++cluster) {
      const double* sums = all_sums.data<double>() + cluster * (features + 1);
      for (int64_t i = 0; i < features; ++i) mean[i] += sums[i] / rows;
    }
    for (int64_t cluster = 0; cluster < task_.k; ++cluster) {
      const double* sums = all_sums.data<double>() + cluster * (features + 1);
      const double* centre = all_centres.data<double>() + cluster * features;
      for (int64_t i = 0; i < features; ++i) {
        const double offset = centre[i] - mean[i];
        squares += (2 * (sums[i] - sums[features] * centre[i]) + sums[features] * offset) * offset;
      }
    }
    // If that has overflowed, only centres that stay put end the rounds.
    return std::isfinite(squares) ? squares / rows / static_cast<double>(features) : 0;
  }

  Call& call_;
  const KmeansTask& task_;
  KmeansRows& rows_;
  const Centres& centres_;
  Context staging_;
};

}  // namespace

Kmeans run_lloyd(Call& call, const KmeansTask& task, KmeansRows& rows, const Centres& centres) {
  return Lloyd(call, task, rows, centres).run();
}

}  // namespace gunwale::detail
