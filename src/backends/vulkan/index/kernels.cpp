// Vulkan's scan of codes. The shader lists the pairs within the limits, and the host does the rest:
// it codes rows and queries, and tightens the limits between dispatches.
#include "backends/cpu/index/coding.hpp"
#include "backends/vulkan/runtime/backend.hpp"
#include "backends/vulkan/runtime/launcher.hpp"
#include "core/fail.hpp"
#include "pairs/engine/mirror.hpp"

namespace gunwale::detail::vulkan {
namespace {

constexpr int64_t kMostQueries = 64;

class Scan final : public CodeScan {
 public:
  Scan(Workspace& workspace, const CodedMetric& metric, ScanShape shape)
      : metric_(metric),
        candidates_(workspace, shape),
        // Every pair of a dispatch has room, and a dispatch stays near 10^9 products.
        most_rows_(std::min(16 * shape.capacity, (int64_t{1} << 20) / shape.queries)),
        bytes_(workspace, Dtype::int8, {shape.queries, metric.depth()}),
        marks_(workspace, Dtype::uint8, {shape.queries, sizeof(scalar::QueryMarks)}),
        limits_(workspace, Dtype::float32, {shape.queries}),
        count_(workspace, Dtype::int32, {1}),
        survivors_(workspace, Dtype::uint8, {shape.queries, most_rows_, sizeof(Survivor)}) {}

  void begin(Call& /*call*/, const Tensor& queries, float limit) override {
    queries_ = queries;
    frame_ = nullptr;
    seen_ = 0;
    candidates_.clear(queries.size(0), limit);
  }

  void scan(Call& call, const Frame& frame, std::span<const CodedRun> runs) override {
    const Launcher launch(call);
    if (std::exchange(frame_, &frame) != &frame) {
      cpu::code_queries(call, metric_, frame, queries_, address_of<std::int8_t>(bytes_.host()),
                        address_of<scalar::QueryMarks>(marks_.host()), candidates_);
      bytes_.upload(call, {bytes_.host().numel()});
      marks_.upload(call, {marks_.host().numel()});
    }
    for (const CodedRun& run : runs) {
      for (int64_t first = 0; first < run.count && !candidates_.all_have_failed();) {
        const int64_t rows = std::min({run.count - first, most_rows_, 1024 + 16 * seen_});
        scan_rows(call, launch, run, first, rows);
        first += rows;
        seen_ += rows;
        call.poll();
      }
    }
  }

  std::vector<int64_t> list(Call& /*call*/, const std::function<void(Slot)>& take) override {
    return candidates_.list(take);
  }

  std::vector<int64_t> keep(Call& call, std::span<const HeldRows> /*segments*/,
                            const epilogue::Keep& /*nearest*/) override {
    fail<Unsupported>(call.op(), "Vulkan's scan only lists its candidates");
  }

 private:
  void scan_rows(Call& call, const Launcher& launch, const CodedRun& run, int64_t first,
                 int64_t rows) {
    const int64_t queries = queries_.size(0);
    for (int64_t i = 0; i < queries; ++i) limits_.host().data<float>()[i] = candidates_.limit(i);
    call.queue().clear(count_.device());
    const auto [high, low, marks] = run.planes;
    const ScanArguments arguments{launch.address(*high),
                                  launch.address(*low),
                                  launch.address(*marks),
                                  launch.address(*run.allowed),
                                  launch.address(bytes_.device()),
                                  launch.address(marks_.device()),
                                  launch.address(limits_.upload(call, {queries})),
                                  launch.address(count_.device()),
                                  launch.address(survivors_.device()),
                                  static_cast<int32_t>(first),
                                  static_cast<int32_t>(rows),
                                  static_cast<int32_t>(queries),
                                  static_cast<int32_t>(metric_.depth())};
    launch.run_items({&shaders::scan_codes}, arguments, rows * queries);
    const int64_t count = *count_.download(call, {1}).data<int32_t>();
    survivors_.download(call, {count, sizeof(Survivor)});
    for (const Survivor& pair : std::span(address_of<Survivor>(survivors_.host()), count)) {
      candidates_.offer(pair.query, {pair.lower, pair.upper, run.first + pair.row});
    }
  }

  const CodedMetric& metric_;
  Candidates candidates_;
  int64_t most_rows_;
  Mirror bytes_;
  Mirror marks_;
  Mirror limits_;
  Mirror count_;
  Mirror survivors_;
  Tensor queries_;
  const Frame* frame_ = nullptr;
  int64_t seen_ = 0;
};

class Kernels final : public CodeKernels {
 public:
  [[nodiscard]] bool codes_on_device() const override { return false; }
  void encode(Call& call, const CodedMetric& metric, const Frame& frame, const Tensor& rows,
              const Planes& codes) const override {
    cpu::code_rows(call, metric, frame, rows, codes);
  }

  [[nodiscard]] bool measures(const CodedMetric& /*metric*/,
                              bool /*rows_are_on_device*/) const override {
    return false;
  }

  /// The shader shares nothing between queries, so many of them are faster in tiles of whole rows.
  [[nodiscard]] std::optional<ScanShape> prefer(ScanShape whole,
                                                bool rows_are_on_device) const override {
    const int64_t k = std::max<int64_t>(whole.k, 1);
    if (rows_are_on_device && (whole.queries > kMostQueries || whole.rows < 16 * k * whole.queries))
      return {};
    whole.queries = std::min(whole.queries, kMostQueries);
    whole.capacity = std::max(8 * k + 512, std::min<int64_t>(whole.rows / 32, 65536));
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

}  // namespace gunwale::detail::vulkan
