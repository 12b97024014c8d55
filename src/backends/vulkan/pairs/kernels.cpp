// Prepares rows for the distance shaders.
#include "backends/vulkan/pairs/kernels.hpp"

#include "backends/vulkan/runtime/backend.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::vulkan {
namespace {

class Kernels final : public PairKernels {
 public:
  explicit Kernels(const PairProblem& problem) : metric_{problem, {}} {}

  [[nodiscard]] TilePreference preference(const Epilogue& like, int /*threads*/) const override {
    const int64_t most = std::holds_alternative<epilogue::Fold>(like) ? 1 << 26 : 1 << 30;
    return {.row_step = 64,
            .column_step = 64,
            .max_pairs = std::clamp<int64_t>((int64_t{1} << 37) / (width() + 32), 1 << 16, most),
            .scratch = kGiB};
  }
  [[nodiscard]] bool takes_batches() const override { return true; }
  [[nodiscard]] int64_t sample_rows() const override { return 0; }

  void fit(Call& /*call*/, const MetricConstants& constants, const Tensor& /*sample*/) override {
    metric_.constants = constants;
  }

  [[nodiscard]] std::unique_ptr<PreparedRows> make_rows(Workspace& workspace, Side /*side*/,
                                                        int64_t batch,
                                                        int64_t count) const override {
    auto rows = std::make_unique<VulkanRows>();
    rows->working = workspace.take(Dtype::float32, {batch, count, metric_.problem.pitch()});
    rows->marks = workspace.take(Dtype::int64, {batch, count, sizeof(RowMark) / 8});
    if (recipe().change != RowChange::none) {
      rows->sums = workspace.take(Dtype::int64, {batch, count, sizeof(RowSums) / 8});
      if (metric_.problem.search) {
        rows->unrounded = workspace.take(Dtype::float64, {batch, count, metric_.problem.pitch()});
      }
    }
    return rows;
  }

  void load(Call& call, PreparedRows& prepared, const Tensor& source) const override {
    auto& rows = static_cast<VulkanRows&>(prepared);
    rows.batch = source.size(0);
    rows.count = source.size(1);
    const Launcher launch(call);
    const int64_t pitch = metric_.problem.pitch();
    const bool complex = recipe().complex;
    const Tensor padded =
        front_of(rows.working, {rows.batch, rows.count, complex ? pitch / 2 : pitch},
                 complex ? Dtype::complex64 : Dtype::float32);
    convert(launch, padded.slice(2, 0, source.size(2)), source);

    RowArguments arguments{};
    arguments.rows = launch.address(rows.working);
    arguments.marks = launch.address(rows.marks);
    arguments.sums = launch.address(rows.sums);
    arguments.unrounded = launch.address(rows.unrounded);
    arguments.factors = launch.address(metric_.constants.factors);
    arguments.count = rows.batch * rows.count;
    arguments.width = width();
    arguments.pitch = pitch;
    arguments.parts = complex ? 2 : 1;
    arguments.takes_pairs = recipe().takes_pairs() ? 1 : 0;
    arguments.change = static_cast<int32_t>(recipe().change);
    const auto sweep = [&](int32_t step) {
      for (arguments.first = 0; arguments.first < pitch; arguments.first += kPassFeatures) {
        launch.run_items({&shaders::prepare_rows, {step}}, arguments, arguments.count,
                         (int64_t{1} << 27) / std::min<int64_t>(pitch, kPassFeatures));
      }
    };
    if (recipe().change == RowChange::centred_unit_length) sweep(kFindMeans);
    if (recipe().change != RowChange::none) sweep(kFindSize);
    if (recipe().change != RowChange::none || arguments.factors != 0) sweep(kChangeRows);
    sweep(kMarkRows);
  }

  [[nodiscard]] std::unique_ptr<PairWorker> make_worker(Workspace& workspace, TileShape tile,
                                                        const Epilogue& like) const override {
    return std::visit(WorkerRequest{metric_, workspace, tile}, like);
  }

 private:
  [[nodiscard]] const MetricRecipe& recipe() const { return metric_.problem.recipe; }
  [[nodiscard]] int64_t width() const { return metric_.problem.width; }

  VulkanMetric metric_;
};

}  // namespace

std::unique_ptr<PairKernels> make_kernels(const PairProblem& problem, Workspace& /*workspace*/) {
  return std::make_unique<Kernels>(problem);
}

}  // namespace gunwale::detail::vulkan
