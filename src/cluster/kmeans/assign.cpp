// kmeans on one machine. Each band of rows is labelled and then summed, so a round reads the rows
// once. If one band holds them all, they are prepared once for all rounds.
//
// The screen bounds the distances to the centres rounded to the rows' precision, and proves most
// labels. An inner search in float64 settles the others.
#include "cluster/kmeans/seeding.hpp"
#include "core/allocation.hpp"
#include "pairs/engine/run.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

/// The scratch to set aside for inner calls.
int64_t spare_bytes(const Job& job, const KmeansTask& task) {
  int64_t least = 0;
  int64_t wanted = 0;
  for (const auto& [dtype, device] :
       {std::pair{task.precision, job.device}, std::pair{Dtype::float64, home_of(job.device)}}) {
    const PlanRequest request{job.x, Operand{{task.k + 16, task.features}, dtype}, 1,
                              Delivery::sink};
    const DistanceOptions options{.metric = task.metric, .device = device};
    const Schedule schedule = make_schedule(
        *kKnn.for_plan(describe(kKnn, request, options), 1, options), FreeMemory::ignored);
    least = std::max(least, schedule.least_scratch);
    wanted = std::max({wanted, schedule.scratch.device_bytes, schedule.scratch.host_bytes});
  }
  const Limits& limits = job.context.limits;
  const int64_t usual = job.device.is_cpu() ? 64 * kMiB : kGiB;
  // Other shapes take other kernels, whose least scratch differs a little.
  return std::max(add_sizes(multiply_sizes(least, 2), 32 * kKiB),
                  std::min({wanted, usual, limits.memory / 4, limits.available / 8}));
}

class Assignment final : public Reducer, private KmeansRows {
 public:
  Assignment(Job described, int64_t k, const DistanceOptions& options,
             const KmeansOptions& settings = {})
      : Reducer(std::move(described)),
        task_(job, k, settings, options.dtype),
        home_(home_of(job.device)) {
    task_.spare_bytes = spare_bytes(job, task_);
    job.self = false;
    job.self_rule = SelfRule::none;
    job.y = {{k, job.features}, task_.precision, job.device};
    job.problem.precision = task_.precision;
    job.problem.whole.columns = k;
    job.problem.assigns = true;
    const int64_t centres = multiply_sizes(k, job.features);
    outline = {{job.rows()},
               {[centres](int64_t rows) { return add_sizes(rows, centres); }, 8, 8},
               epilogue::Assign{},
               multiply_sizes(job.problem.whole.pairs(), add_sizes(settings.max_iter, 1))};
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    const int64_t features = job.features;
    centres_ = Centres(workspace, task_);
    rounded_ = take_at_home(workspace, task_.precision, {task_.k, features});
    base_ = home_ == job.device ? rounded_ : workspace.take(task_.precision, {task_.k, features});
    if (job.result_device != home_) labels_ = take_at_home(workspace, Dtype::int64, {job.rows()});
    if (task_.weights != nullptr && !home_.is_cpu())
      weights_ = workspace.take(Dtype::float64, {job.rows()});
    if (home_ != job.device && !is_resident(job.x, home_))
      band_ = workspace.take_host(job.x.dtype, {tile.rows, features});
    if (!home_.is_cpu()) members_ = SortBuffers(workspace, tile.rows);
    undecided_ = Mirror::at_home(workspace, Dtype::int64, {tile.rows});
    undecided_count_ = Mirror::at_home(workspace, Dtype::int64, {1});
    most_doubts_ = std::min(tile.rows, tile.rows / 8 + 64);
    doubts_ = take_at_home(workspace, job.x.dtype, {most_doubts_, features});

    // Inner calls and their results, copies of the centres, and seeding.
    const int64_t inner = add_sizes(task_.spare_bytes, 16 * most_doubts_);
    const int64_t centres = multiply_sizes(16 * task_.k, features + 2);
    const SeedingBytes seeding =
        task_.settings.init.defined() ? SeedingBytes{centres, centres} : seeding_bytes(task_);
    const int64_t on_host = add_sizes(std::max(seeding.on_host, centres),
                                      task_.weights != nullptr ? 8 * job.rows() : 0);
    workspace.reserve(job.device.is_cpu() ? 0 : add_sizes(inner, seeding.at_home),
                      add_sizes(inner, on_host));
  }

  void allocate_result(const Call& call) override {
    result.labels = call.allocate(outline.shape, Dtype::int64, job.result_device);
    result.centers = call.allocate({task_.k, job.features}, task_.centre_dtype, job.result_device);
  }

  void reduce(PairRun& run) override {
    run_ = &run;
    if (job.result_device == home_) labels_ = result.labels;
    if (weights_.defined()) weights_.copy_from(task_.settings.weights, job.context);
    if (home_.is_cpu()) weights_ = task_.settings.weights;
    run.fit(RowStack(job.inputs.x));
    const Kmeans found = run_lloyd(run.call(), task_, *this, centres_);
    result.centers.copy_from(found.centers, job.context);
    if (job.result_device != home_) result.labels.copy_from(labels_, job.context);
    result.inertia = found.inertia;
    result.iterations = found.iterations;
  }

  Kmeans result;

 private:
  Tensor take(std::span<const int64_t> picks) override {
    Tensor rows = Tensor::empty({std::ssize(picks), job.features}, job.x.dtype);
    copy_picked(job.inputs.x, picks.data(), rows, job.context);
    return rows;
  }

  void nearest(const Tensor& points, Dtype precision, NeighborSink& sink) override {
    DistanceOptions options =
        task_.inner(run_->call(), precision == Dtype::float64 ? home_ : job.device);
    options.dtype = precision;
    knn(job.inputs.x, points, 1, sink, options);
  }

  [[nodiscard]] const Tensor& labels() const override { return labels_; }

  void sweep(const Centres& centres, Pass pass) override {
    Call& call = run_->call();
    const Tensor base = front_of(base_, job.y.shape);
    if (pass.assigns) {
      front_of(rounded_, job.y.shape).copy_from(centres.values(), job.context);
      if (home_ != job.device) base_.copy_from(rounded_, job.context);
      run_->forget_base();
    }
    clear(call, centres.sums());
    run_->for_each_band([&](Band band) {
      const Tensor rows = rows_at_home(band);
      const Tensor labels = band.of(labels_);
      if (pass.assigns) {
        clear(call, undecided_count_.device());
        run_->sweep({RowStack(job.inputs.x), RowStack(base)}, band,
                    epilogue::Assign{labels, centres.slack(), undecided_.device(),
                                     undecided_count_.device()});
        settle_doubts(rows, labels);
      }
      const GroupSums sums{rows,
                           labels,
                           pass.weighted && weights_.defined() ? band.of(weights_) : Tensor(),
                           task_.is_spherical(),
                           pass.squares ? centres.values() : Tensor(),
                           centres.sums()};
      steps_on(home_).add_rows(call, sums, members_);
      // The next band is uploaded into the same buffer.
      if (!is_resident(job.x, job.device)) call.queue().synchronize();
    });
  }

  bool measure(const Centres& centres,
               const std::function<void(int64_t, std::span<const double>)>& visit) override {
    run_->for_each_band([&](Band band) {
      const GroupSums task{rows_at_home(band),   band.of(labels_), {},
                           task_.is_spherical(), centres.values(), {}};
      steps_on(home_).measure_rows(run_->call(), task, address_of<double>(undecided_.device()));
      const Tensor squares = undecided_.download(run_->call(), {band.count});
      visit(band.first, std::span(address_of<double>(squares), band.count));
    });
    return true;
  }

  Tensor rows_at_home(Band band) {
    if (is_resident(job.x, home_)) return band.of(job.inputs.x.tensor());
    if (home_ == job.device) return run_->queries(band);
    Tensor rows = front_of(band_, {band.count, job.features});
    RowStack(job.inputs.x).read(run_->call(), 0, band.first, rows.unsqueeze(0));
    return rows;
  }

  void settle_doubts(const Tensor& rows, const Tensor& labels) {
    Call& call = run_->call();
    const int64_t count = *address_of<int64_t>(undecided_count_.download(call, {1}));
    for (int64_t first = 0; first < count; first += most_doubts_) {
      const Tensor places =
          undecided_.device().slice(0, first, std::min(count, first + most_doubts_));
      const Tensor stored = front_of(doubts_, {places.numel(), job.features});
      stream_on(home_, job.context).device_queue()->gather(stored, rows, places);
      const Neighbors found = knn(rows.is_neg() ? stored.neg_view() : stored, centres_.values(), 1,
                                  task_.inner(call, home_));
      steps_on(home_).run(call,
                          {step::Scatter{address_of<int64_t>(labels), address_of<int64_t>(places),
                                         address_of<int64_t>(found.indices)}},
                          places.numel());
    }
  }

  KmeansTask task_;
  Device home_;
  PairRun* run_ = nullptr;
  Centres centres_;
  /// The centres in the rows' precision, at home and on the device.
  Tensor rounded_;
  Tensor base_;
  Tensor labels_;
  Tensor weights_;
  /// Rows on their way to a home on the host.
  Tensor band_;
  SortBuffers members_;
  /// Or a band's squares, while it is measured.
  Mirror undecided_;
  Mirror undecided_count_;
  int64_t most_doubts_ = 0;
  Tensor doubts_;
};

}  // namespace

constinit const PairOp kKmeans{
    "kmeans", Family::screen, {.only_means = true}, "", make_reducer<Assignment>};

}  // namespace detail

Kmeans kmeans(const Rows& x, std::int64_t k, const KmeansOptions& settings,
              const DistanceOptions& options) {
  using namespace detail;
  // The dtype is that of the centres, and says nothing of the distances.
  DistanceOptions plain = options;
  plain.dtype.reset();
  Assignment reducer(describe(kKmeans, {x}, Delivery::array, plain), k, options, settings);
  reduce_pairs(reducer);
  return reducer.result;
}

}  // namespace gunwale
