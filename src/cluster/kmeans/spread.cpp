// kmeans over rows on other machines. The rounds run here, and the rows stay where they are.
#include "cluster/kmeans/task.hpp"
#include "core/fail.hpp"
#include "pairs/engine/row_filter.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

/// As a contiguous host tensor of that dtype.
Tensor checked(std::string_view op, std::string_view name, const Tensor& given, const Shape& shape,
               Dtype dtype) {
  if (!given.defined() || given.shape() != shape || is_complex(given.dtype())) {
    fail(op, "{} must be real with shape {}, got {}", name, to_string(shape),
         to_string(given.shape()));
  }
  return given.to(Device::cpu()).to(dtype).contiguous();
}

Tensor checked_labels(std::string_view op, const Tensor& given, const Shape& shape,
                      int64_t clusters) {
  require_integers(op, "the labels", given);
  Tensor labels = checked(op, "the labels", given, shape, Dtype::int64);
  for (const int64_t label : std::span(labels.data<int64_t>(), labels.numel())) {
    if (label < 0 || label >= clusters)
      fail<OutOfRange>(op, "label {} is not one of {} clusters", label, clusters);
  }
  return labels;
}

class RemoteRows final : public KmeansRows {
 public:
  RemoteRows(Call& call, const KmeansTask& task, SpreadRows& rows)
      : call_(call), task_(task), rows_(rows), labels_(Tensor::empty({task.rows}, Dtype::int64)) {}

  Tensor take(std::span<const int64_t> picks) override {
    const int64_t count = std::ssize(picks);
    const Tensor numbers = Tensor::from_values(std::vector(picks.begin(), picks.end()), {count});
    return checked(call_.op(), "the rows taken", rows_.take(numbers), {count, task_.features},
                   task_.precision);
  }

  void nearest(const Tensor& points, Dtype precision, NeighborSink& sink) override {
    const Neighbors found = search(points, precision);
    sink.write(0, found.distances, found.indices);
  }

  void sweep(const Centres& centres, Pass pass) override {
    // The other side may keep what it is given.
    const auto copy_of = [](const Tensor& tensor) {
      Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype());
      copy.copy_from(tensor);
      return copy;
    };
    if (pass.assigns) {
      labels_.copy_from(search(copy_of(centres.values()), Dtype::float64).indices.select(1, 0));
      call_.finish_tile(task_.rows * task_.k);
    }
    clear(call_, centres.sums());
    const LabelledRows labelled{copy_of(labels_), pass.weighted ? task_.settings.weights : Tensor(),
                                pass.squares ? copy_of(centres.values()) : Tensor()};
    centres.sums().copy_from(rows_.add(copy_of(centres.sums()), labelled, task_.metric));
  }

  [[nodiscard]] const Tensor& labels() const override { return labels_; }

 private:
  Neighbors search(const Tensor& points, Dtype precision) {
    const Neighbors found = rows_.nearest(points, task_.metric, precision);
    return {checked(call_.op(), "the distances", found.distances, {task_.rows, 1}, precision),
            checked_labels(call_.op(), found.indices, {task_.rows, 1}, points.size(0))};
  }

  Call& call_;
  const KmeansTask& task_;
  SpreadRows& rows_;
  Tensor labels_;
};

}  // namespace
}  // namespace detail

using namespace detail;

Tensor add_by_label(const Tensor& sums, const Tensor& x, const LabelledRows& rows, Metric metric) {
  constexpr std::string_view kOp = "add_by_label";
  if (x.rank() != 2 || sums.rank() != 2 || sums.size(0) == 0 || is_complex(x.dtype()) ||
      !kKmeans.takes.metric(metric)) {
    fail(kOp, "it needs matrices of real rows and of sums, and a metric of kmeans");
  }
  const int64_t k = sums.size(0);
  GroupSums task{
      .rows = x.to(Device::cpu()),
      .labels = checked_labels(kOp, rows.labels, {x.size(0)}, k),
      .weights = rows.weights.defined()
                     ? checked(kOp, "the weights", rows.weights, {x.size(0)}, Dtype::float64)
                     : Tensor(),
      .unit_rows = metric == Metric::cosine,
      .about = rows.about.defined()
                   ? checked(kOp, "the centres", rows.about, {k, x.size(1)}, Dtype::float64)
                   : Tensor(),
      .sums = Tensor::empty({k, x.size(1) + 1}, Dtype::float64)};
  task.sums.copy_from(sums);
  Call call(kOp, Device::cpu(), {});
  SortBuffers unused;
  if (x.size(0) > 0) call.run([&] { steps_on(Device::cpu()).add_rows(call, task, unused); });
  return task.sums;
}

Kmeans kmeans(SpreadRows& x, std::int64_t k, const KmeansOptions& settings,
              const DistanceOptions& options) {
  DistanceOptions here = options;
  here.dtype.reset();
  here.device = Device::cpu();
  const Job job = describe(kKmeans, PlanRequest{x.operand()}, here);
  const KmeansTask task(job, k, settings, options.dtype);
  Call call(job.name(), job.device, job.context);
  return call.run([&] {
    call.expect(product_of(std::array{task.rows, k, add_sizes(settings.max_iter, 1)}));
    Workspace workspace(call);
    RemoteRows rows(call, task, x);
    Kmeans found = run_lloyd(call, task, rows, Centres(workspace, task));
    call.finish();
    return found;
  });
}

}  // namespace gunwale
