#include "index/scanner.hpp"

#include "backends/shared/index/codes.hpp"
#include "pairs/reducers/reducers.hpp"
#include "plan/tiling.hpp"

namespace gunwale::detail {

struct Scanner::Scratch {
  Scratch(const Scanner& plan, Workspace& workspace)
      : scan(plan.schema().kernels().make_scan(workspace, plan.metric_, plan.shape_)) {
    const Job& job = plan.job_;
    const int64_t count = plan.shape_.queries;
    if (!plan.reads_queries_in_place()) {
      const auto take =
          plan.schema().coding_device().is_cpu() ? &Workspace::take_host : &Workspace::take;
      queries = (workspace.*take)(job.x.dtype, {count, job.features});
    }
    if (plan.measures_ && !job.writes_in_place()) {
      distances = workspace.take(job.result_dtype, {count, plan.shape_.k});
      indices = workspace.take(Dtype::int64, {count, plan.shape_.k});
    }
    for (int plane = 0; plane < kPlanes && plan.streamed_rows_ > 0; ++plane) {
      planes[plane] =
          workspace.take(Dtype::uint8, {plan.streamed_rows_, plan.schema().plane_bytes()[plane]});
    }
  }

  std::unique_ptr<CodeScan> scan;
  Tensor queries;
  Tensor distances;
  Tensor indices;
  Planes planes;
};

Scanner::Scanner(const Subset& rows, Rows queries, Job job)
    : rows_(&rows), queries_(std::move(queries)), job_(std::move(job)), metric_(*schema().coded()) {
  metric_.problem.precision = precision_of(job_.x.dtype, schema().kind().precision);
}

std::optional<Scanner> Scanner::plan(const Subset& rows, const Rows& queries, int64_t k,
                                     const DistanceOptions& options) {
  const Snapshot& snapshot = rows.snapshot();
  const Schema& schema = *snapshot.schema;
  const int64_t size = rows.size();
  // So few rows are gathered sooner than the bits of the others are passed over.
  if (schema.coded() == nullptr || size <= snapshot.size / 256 || !queries.defined() ||
      is_complex(queries.dtype()) || queries.dtype() == Dtype::int64) {
    return {};
  }
  const PlanRequest request{Operand::of(queries),
                            Operand{{size, schema.kind().features}, schema.kind().dtype}};
  Scanner scanner(rows, queries, describe(k > 0 ? kKnn : kRadiusNeighbors, request, options));
  const int64_t count = scanner.job_.rows();
  if (count == 0) return {};

  bool rows_are_on_device = true;
  for (std::size_t number = 0; number < snapshot.segments.size(); ++number) {
    if (rows.shares()[number].count == 0) continue;
    const Storage& storage = *snapshot.segments[number].storage;
    rows_are_on_device = rows_are_on_device && lies_on(storage.rows, schema.device());
    if (lies_on(storage.codes[0], schema.device())) continue;
    const int64_t most = (schema.device().is_cpu() ? 8 : 64) * kMiB / scanner.metric_.depth();
    scanner.streamed_rows_ =
        std::max(scanner.streamed_rows_, round_up(std::min(storage.capacity, most), 32));
  }
  scanner.measures_ = k > 0 && schema.kernels().measures(scanner.metric_, rows_are_on_device);
  // Otherwise each query meets the candidates of all, which must be few for that to gain anything.
  if (!scanner.measures_ && rows_are_on_device &&
      multiply_sizes(count, 16 * std::max<int64_t>(k, 16)) > size)
    return {};
  const auto shape = schema.kernels().prefer({count, k, size, 0}, rows_are_on_device);
  if (!shape) return {};
  scanner.shape_ = *shape;
  if (!scanner.fit_to_limits()) return {};
  return scanner;
}

bool Scanner::fit_to_limits() {
  Limits limits = within_device(job_.context.limits, job_.device);
  const int64_t results = multiply_sizes(job_.rows(), shape_.k);
  // The engine says why a result cannot fit.
  if (results > std::min({limits.max_elements, limits.max_buffer / 8, limits.available / 16}))
    return false;
  if (limits.available != kUnlimited) limits.available -= 16 * results;
  while (true) {
    Workspace workspace(job_.device, threads_for(job_.context));
    const Scratch measured(*this, workspace);
    if (limit_passed(workspace.footprint(), limits) == Limit::none) return true;
    if (streamed_rows_ * metric_.depth() > workspace.footprint().device_bytes / 2 &&
        streamed_rows_ > 32) {
      streamed_rows_ = round_up(streamed_rows_ / 2, 32);
    } else if (shape_.queries > 1) {
      shape_.queries /= 2;
    } else if (shape_.capacity >= 4 * shape_.k + 512) {
      shape_.capacity /= 2;
    } else {
      return false;
    }
  }
}

bool Scanner::reads_queries_in_place() const {
  const Tensor& given = queries_.tensor();
  return lies_on(queries_, schema().coding_device()) && given.is_contiguous() && !given.is_neg();
}

void Scanner::scan(Call& call, Scratch& scratch, Band band, float limit) const {
  const bool in_place = reads_queries_in_place();
  const Tensor queries = in_place ? band.of(queries_.tensor())
                                  : front_of(scratch.queries, {band.count, job_.features});
  if (!in_place) RowRun{queries_}.copy_to(queries, band.first, call.context());
  scratch.scan->begin(call, queries, limit);

  // Frame by frame, since the queries are coded anew for each.
  const std::vector<Segment>& segments = rows_->snapshot().segments;
  std::vector<int64_t> order;
  for (int64_t number = 0; number < std::ssize(segments); ++number) {
    if (rows_->shares()[number].count > 0) order.push_back(number);
  }
  const auto frame_of = [&](int64_t number) { return segments[number].storage->frame.get(); };
  std::ranges::sort(order, {}, frame_of);
  const Tensor all_rows;
  std::vector<CodedRun> runs;
  for (std::size_t at = 0; at < order.size(); ++at) {
    const Segment& segment = segments[order[at]];
    const auto& [high, low, marks] = segment.storage->codes;
    const Mask* mask = rows_->shares()[order[at]].mask.get();
    if (lies_on(high, call.device())) {
      runs.push_back({{&high.tensor(), &low.tensor(), &marks.tensor()},
                      mask != nullptr ? &mask->copy : &all_rows,
                      segment.written,
                      slot_of(order[at], 0)});
    } else {
      stream(call, scratch, order[at]);
    }
    if (runs.empty() || (at + 1 < order.size() && frame_of(order[at + 1]) == frame_of(order[at])))
      continue;
    scratch.scan->scan(call, *frame_of(order[at]), runs);
    runs.clear();
  }
}

void Scanner::stream(Call& call, Scratch& scratch, int64_t number) const {
  const Segment& segment = rows_->snapshot().segments[number];
  const Mask* mask = rows_->shares()[number].mask.get();
  for (int64_t first = 0; first < segment.written; first += streamed_rows_) {
    const int64_t count = std::min(streamed_rows_, segment.written - first);
    for (int plane = 0; plane < kPlanes; ++plane) {
      const Tensor to = front_of(scratch.planes[plane], {count, schema().plane_bytes()[plane]});
      RowRun{segment.storage->codes[plane]}.copy_to(to, first, call.context());
    }
    const Tensor allowed =
        mask != nullptr ? mask->copy.slice(0, first / 32, mask->copy.size(0)) : Tensor();
    const auto& [high, low, marks] = scratch.planes;
    const CodedRun run{{&high, &low, &marks}, &allowed, count, slot_of(number, first)};
    scratch.scan->scan(call, *segment.storage->frame, {&run, 1});
  }
}

std::vector<int64_t> Scanner::keep(Call& call, Band band, const Neighbors& result) const {
  Workspace workspace(call);
  Scratch scratch(*this, workspace);
  scan(call, scratch, band, scalar::kOpenLimit);
  std::vector<HeldRows> held;
  for (const Segment& segment : rows_->snapshot().segments) {
    const Storage* storage = segment.storage.get();
    held.push_back(storage == nullptr ? HeldRows{}
                                      : HeldRows{&storage->rows.tensor(), storage->rows.source(),
                                                 address_of<int64_t>(call.device().is_cpu()
                                                                         ? storage->ids
                                                                         : storage->device_ids)});
  }
  if (job_.writes_in_place()) {
    return scratch.scan->keep(call, held,
                              {shape_.k, band.of(result.distances), band.of(result.indices)});
  }
  const epilogue::Keep staged{shape_.k, front_of(scratch.distances, {band.count, shape_.k}),
                              front_of(scratch.indices, {band.count, shape_.k})};
  std::vector<int64_t> failed = scratch.scan->keep(call, held, staged);
  band.of(result.distances).copy_from(staged.distances, call.context());
  band.of(result.indices).copy_from(staged.indices, call.context());
  return failed;
}

std::vector<int64_t> Scanner::list(Call& call, Band band, double radius,
                                   SubsetBuilder& candidates) const {
  const MetricRecipe& recipe = metric_.problem.recipe;
  Workspace workspace(call);
  Scratch scratch(*this, workspace);
  scan(call, scratch, band,
       shape_.k > 0 ? scalar::kOpenLimit : scalar::limit_for(radius * recipe.sign(), recipe));
  return scratch.scan->list(call, [&](Slot slot) { candidates.add(slot); });
}

}  // namespace gunwale::detail
