// dbscan: one sweep finds the core rows, a second links them, and a third places the rows that
// border on them. No list of neighbours is held.
#include "cluster/linking.hpp"
#include "core/fail.hpp"
#include "gunwale/cluster.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

class DensityScan final : public Linking {
 public:
  DensityScan(Job described, int64_t /*k*/, const DistanceOptions& options, double eps = 0,
              DbscanOptions settings = {})
      : Linking(std::move(described), options, "eps", eps, 9), settings_(std::move(settings)) {
    if (settings_.min_samples < 1)
      fail(job.name(), "min_samples must be 1 or more, got {}", settings_.min_samples);
    if (settings_.cores.defined() && settings_.cores.shape() != outline.shape) {
      fail(job.name(), "there are {} rows, but the cores have shape {}", job.rows(),
           to_string(settings_.cores.shape()));
    }
    outline.pairs = multiply_sizes(outline.pairs, 2);
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    Linking::take_buffers(workspace, tile);
    cores_ = workspace.take_host(Dtype::boolean, {job.rows()});
    isolated_ = workspace.take_host(Dtype::boolean, {job.rows()});
  }

  void allocate_result(const Call& call) override {
    result = {call.allocate(outline.shape, Dtype::int64, job.result_device),
              call.allocate(outline.shape, Dtype::boolean, job.result_device)};
  }

  void reduce(PairRun& run) override {
    if (has_no_pairs()) return;
    run.fit(RowStack(job.inputs.x));
    find_cores(run);
    const bool* is_core = cores_.data<bool>();
    link(run, those(all_rows(), is_core, true));
    for (int64_t row = 0; row < job.rows(); ++row) {
      if (!is_core[row]) groups()[row] = kUnlimited;
    }
    place_borders(run);
    number_clusters();
    result.labels.copy_from(groups_.host(), job.context);
    result.cores.copy_from(cores_, job.context);
  }

  Dbscan result;

 private:
  /// Moves the rows whose flag has that value to the front, in order.
  static std::span<int64_t> those(std::span<int64_t> rows, const bool* flags, bool value) {
    std::size_t count = 0;
    for (int64_t& row : rows) {
      if (flags[row] == value) std::swap(rows[count++], row);
    }
    return rows.first(count);
  }

  void find_cores(PairRun& run) {
    clear(run.call(), isolated_);
    if (settings_.cores.defined()) return cores_.copy_from(settings_.cores, job.context);
    const int64_t enough = settings_.min_samples - 1;
    const std::span counts = groups();
    clear(run.call(), groups_.device());
    if (enough > 0) {
      const rule::Degree degree{radius_, address_of<int64_t>(groups_.device()), enough};
      sweep_pairs(run, all_rows(), {degree}, [&](std::span<const int64_t> /*rest*/) {
        groups_.download(run.call(), {job.rows()});
        return [counts, enough](int64_t row) { return counts[row] >= enough; };
      });
    }
    groups_.download(run.call(), {job.rows()});
    std::ranges::transform(counts, cores_.data<bool>(),
                           [&](int64_t count) { return count >= enough; });
    std::ranges::transform(counts, isolated_.data<bool>(),
                           [](int64_t count) { return count == 0; });
  }

  void place_borders(PairRun& run) {
    const std::span rows = all_rows();
    const std::span cores = those(rows, cores_.data<bool>(), true);
    const std::span borders = those(rows.subspan(cores.size()), isolated_.data<bool>(), false);
    if (cores.empty() || borders.empty()) return;
    std::ranges::sort(borders);
    const rule::Adopt adopt{radius_, address_of<int64_t>(groups_.upload(run.call(), {job.rows()}))};
    run.sweep_all({RowStack(job.inputs.x, borders), RowStack(job.inputs.x, cores)},
                  {0, std::ssize(borders)}, {adopt});
    groups_.download(run.call(), {job.rows()});
  }

  void number_clusters() {
    const std::span numbers = all_rows();
    int64_t clusters = 0;
    for (int64_t row = 0; row < job.rows(); ++row) {
      if (groups()[row] == row) numbers[row] = clusters++;
    }
    for (int64_t& group : groups()) group = group == kUnlimited ? -1 : numbers[group];
  }

  DbscanOptions settings_;
  Tensor cores_;
  /// Rows that are known to have no neighbour.
  Tensor isolated_;
};

}  // namespace

constinit const PairOp kDbscan{
    "dbscan", Family::screen, {.trees = true}, "", make_reducer<DensityScan>};

}  // namespace detail

Dbscan dbscan(const Rows& x, double eps, const DbscanOptions& settings,
              const DistanceOptions& options) {
  using namespace detail;
  DensityScan reducer(describe(kDbscan, {x}, Delivery::array, options), 0, options, eps, settings);
  reduce_pairs(reducer);
  return reducer.result;
}

}  // namespace gunwale
