// The launches for a scan of codes. Rounds of growing length alternate with a kernel that tightens
// the limits, and the host waits only at the end.
#include "backends/cuda/index/launches.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::cuda {
namespace {

/// From this many queries on, joining the planes into bytes is repaid.
constexpr int64_t kLeastByteQueries = 129;
constexpr int64_t kMostQueries = 48 * kTileRows;
/// The runs whose addresses are on the device at once.
constexpr int64_t kMostRuns = 256;

bool takes_bytes(int64_t queries) {
  return queries >= kLeastByteQueries || kernel_override() != KernelOverride::none;
}

class Scan final : public CodeScan {
 public:
  Scan(Workspace& workspace, const CodedMetric& metric, ScanShape shape)
      : metric_(metric),
        shape_(shape),
        depth_(static_cast<int>(metric.depth())),
        entries_(workspace.take(Dtype::int64, {shape.queries, shape.capacity, 2})) {
    // One buffer for all that is small, since each allocation is a part of one query's time.
    const auto reserve = [&](int64_t bytes) {
      return std::exchange(small_bytes_, small_bytes_ + round_up(bytes, 256));
    };
    reserve(round_up(shape.queries, kTileRows) * depth_);
    marks_at_ = reserve(shape.queries * int64_t{sizeof(scalar::QueryMarks)});
    counts_at_ = reserve(shape.queries * 16);
    limits_at_ = reserve(shape.queries * 4);
    runs_at_ = reserve(kMostRuns * sizeof(RunView));
    small_ = workspace.take(Dtype::uint8, {small_bytes_});
    if (!takes_bytes(shape.queries)) return;
    longest_ = std::min(
        {ceil_div(shape.rows, kPanel), 256 * kMiB / joined_panel_bytes(depth_), shape.capacity});
    joined_ = workspace.take(Dtype::uint8, {longest_, joined_panel_bytes(depth_)});
  }

  void begin(Call& /*call*/, const Tensor& queries, float limit) override {
    queries_ = queries;
    first_limit_ = limit;
    frame_ = nullptr;
  }

  void scan(Call& call, const Frame& frame, std::span<const CodedRun> runs) override {
    const Launcher launch(call);
    if (std::exchange(frame_, &frame) != &frame) {
      code_queries(launch, scalar::Coding::of(metric_, frame), queries_, coded(), lists(),
                   std::exchange(first_limit_, std::nullopt));
    }
    for (std::size_t first = 0; first < runs.size(); first += kMostRuns) {
      scan_runs(call, launch,
                runs.subspan(first, std::min<std::size_t>(kMostRuns, runs.size() - first)));
    }
  }

  std::vector<int64_t> list(Call& call, const std::function<void(Slot)>& take) override {
    const std::vector<int64_t> counts = read_counts(call);
    std::vector<scalar::Bounded> found;
    for (std::size_t query = 0; query < counts.size(); ++query) {
      if (counts[query] > shape_.capacity) continue;
      found.resize(counts[query]);
      download(call, std::span(found), lists().entries + query * shape_.capacity);
      for (const scalar::Bounded& entry : found) take(entry.slot);
    }
    return failed(counts);
  }

  std::vector<int64_t> keep(Call& call, std::span<const HeldRows> segments,
                            const epilogue::Keep& nearest) override {
    const Launcher launch(call);
    std::vector<SegmentView> views;
    Dtype dtype = Dtype::float32;
    for (const HeldRows& held : segments) {
      views.push_back({held.rows != nullptr ? held.rows->raw_data() : nullptr, held.ids});
      if (held.rows != nullptr) dtype = held.rows->dtype();
    }
    const auto bytes = static_cast<int64_t>(views.size() * sizeof(SegmentView));
    const Tensor more = bytes > small_bytes_ - runs_at_
                            ? call.allocate({bytes}, Dtype::uint8, call.device())
                            : Tensor();
    auto* table = more.defined() ? address_of<SegmentView>(more) : at<SegmentView>(runs_at_);
    upload(call, table, std::span(views));
    const Lists all = lists();
    measure_lists(launch, metric_.problem, queries_, table, dtype, all);
    sort_pools(launch,
               {all.k, all.capacity, reinterpret_cast<scalar::Candidate*>(all.entries), all.settled,
                nullptr},
               metric_.problem.recipe, nearest.distances, nearest.indices);
    return failed(read_counts(call));
  }

 private:
  void scan_runs(Call& call, const Launcher& launch, std::span<const CodedRun> runs) const {
    std::vector<RunView> views;
    ScanView scan{depth_, coded(), lists(), at<RunView>(runs_at_), static_cast<int>(runs.size()), 0,
                  0,      1,       0};
    for (const CodedRun& run : runs) {
      const auto [high, low, marks] = run.planes;
      views.push_back({address_of<std::uint8_t>(*high), address_of<std::uint8_t>(*low),
                       address_of<scalar::CodeMarks>(*marks),
                       address_of<std::uint32_t>(*run.allowed), scan.panels, run.count, run.first});
      scan.panels += ceil_div(run.count, kPanel);
    }
    upload(call, at<RunView>(runs_at_), std::span(views));
    scan.step = scalar::scattering_step(scan.panels);

    // The first round may pass whole, and so must fit. Each later one leaves some times k for each
    // time that it is longer than all before: cheaply if one query's candidates cost a warp
    // nothing.
    const int64_t growth = joined_.defined() ? 3 : (queries_.size(0) <= 8 ? 31 : 7);
    const int64_t least =
        std::max<int64_t>(1, shape_.capacity / (joined_.defined() ? 16 : 8) / kPanel);
    for (; scan.first_visit < scan.panels; scan.first_visit += scan.visits) {
      const int64_t left = scan.panels - scan.first_visit;
      const int64_t wanted = shape_.k > 0 ? std::max(least, growth * scan.first_visit) : left;
      scan.visits = std::min(longest_, left - wanted <= wanted / 2 ? left : wanted);
      joined_.defined() ? scan_bytes(launch, scan, address_of<std::byte>(joined_))
                        : scan_nibbles(launch, scan);
      tighten(launch, scan);
      call.poll();
    }
  }

  template <class T>
  [[nodiscard]] T* at(int64_t offset) const {
    return reinterpret_cast<T*>(address_of<std::byte>(small_) + offset);
  }
  [[nodiscard]] QueriesView coded() const {
    return {queries_.size(0), at<std::int8_t>(0), at<scalar::QueryMarks>(marks_at_)};
  }
  [[nodiscard]] Lists lists() const {
    return {shape_.k,
            shape_.capacity,
            address_of<scalar::Bounded>(entries_),
            at<int64_t>(counts_at_),
            at<int64_t>(counts_at_) + shape_.queries,
            at<float>(limits_at_)};
  }

  /// The driver has read the host's side when this returns.
  template <class T>
  static void upload(const Call& call, T* to, std::span<T> from) {
    check(cudaMemcpyAsync(to, from.data(), from.size_bytes(), cudaMemcpyHostToDevice,
                          Launcher(call).stream()),
          "copying");
  }
  template <class T>
  static void download(const Call& call, std::span<T> to, const T* from) {
    const Launcher launch(call);
    check(
        cudaMemcpyAsync(to.data(), from, to.size_bytes(), cudaMemcpyDeviceToHost, launch.stream()),
        "copying");
    call.queue().synchronize();
  }

  [[nodiscard]] std::vector<int64_t> read_counts(const Call& call) const {
    std::vector<int64_t> counts(queries_.size(0));
    download(call, std::span(counts), lists().counts);
    return counts;
  }
  [[nodiscard]] std::vector<int64_t> failed(const std::vector<int64_t>& counts) const {
    std::vector<int64_t> queries;
    for (int64_t query = 0; query < std::ssize(counts); ++query) {
      if (counts[query] > shape_.capacity) queries.push_back(query);
    }
    return queries;
  }

  const CodedMetric& metric_;
  ScanShape shape_;
  int depth_;
  Tensor entries_;
  /// The queries' bytes, and then the parts at these offsets.
  Tensor small_;
  int64_t small_bytes_ = 0;
  int64_t marks_at_ = 0;
  int64_t counts_at_ = 0;
  int64_t limits_at_ = 0;
  int64_t runs_at_ = 0;
  /// The panels of a round, and for scan_bytes the room for them.
  int64_t longest_ = int64_t{1} << 20;
  Tensor joined_;
  Tensor queries_;
  std::optional<float> first_limit_;
  const Frame* frame_ = nullptr;
};

class Kernels final : public CodeKernels {
 public:
  void encode(Call& call, const CodedMetric& metric, const Frame& frame, const Tensor& rows,
              const Planes& codes) const override {
    code_rows(Launcher(call), scalar::Coding::of(metric, frame), rows, codes);
  }

  [[nodiscard]] bool measures(const CodedMetric& metric, bool rows_are_on_device) const override {
    const PairProblem& problem = metric.problem;
    const bool is_plain =
        problem.recipe.change == RowChange::none || problem.recipe.change == RowChange::unit_length;
    return rows_are_on_device && is_plain && problem.precision == Dtype::float32 &&
           !metric.constants.weights.defined() && !metric.constants.factors.defined();
  }

  /// Candidates cost more here than in the filter over float16, which many queries repay unless
  /// nearly all rows are ruled out early.
  [[nodiscard]] std::optional<ScanShape> prefer(ScanShape whole,
                                                bool rows_are_on_device) const override {
    const int64_t k = std::max<int64_t>(whole.k, 1);
    const bool is_forced = kernel_override() != KernelOverride::none;
    const int64_t least = is_forced ? 4 : std::clamp<int64_t>(8 * whole.queries, 4, 16384);
    if (k > 4096 || (rows_are_on_device && whole.rows < least * k)) return {};
    whole.capacity = round_up(
        std::max(whole.queries >= kLeastByteQueries ? 4096 : 16384, 128 * static_cast<int>(k)),
        kPanel);
    const int64_t most = std::min(kMostQueries, (int64_t{1} << 26) / whole.capacity);
    whole.queries = ceil_div(whole.queries, ceil_div(whole.queries, most));
    return whole;
  }

  [[nodiscard]] std::unique_ptr<CodeScan> make_scan(Workspace& workspace, const CodedMetric& metric,
                                                    ScanShape shape) const override {
    return std::make_unique<Scan>(workspace, metric, shape);
  }
};

}  // namespace

const CodeKernels& code_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cuda
