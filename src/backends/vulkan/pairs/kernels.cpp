// Prepares rows for the distance shaders.
#include "backends/vulkan/pairs/kernels.hpp"

#include "backends/vulkan/pairs/matrix_form.hpp"
#include "backends/vulkan/runtime/backend.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::vulkan {
namespace {

constexpr int64_t kSampleRows = 63;

class Kernels final : public PairKernels {
 public:
  Kernels(const PairProblem& problem, Workspace& workspace)
      : metric_{problem, {}, MatrixForm::suits(problem)} {
    if (!metric_.has_matrix_form) return;
    metric_.fit = workspace.take(Dtype::float32, {4 + problem.pitch()});
    sample_ = make_rows(workspace, Side::base, 1, kSampleRows);
  }

  [[nodiscard]] TilePreference preference(const Epilogue& like, int /*threads*/) const override {
    const int64_t most = std::holds_alternative<epilogue::Fold>(like) ? 1 << 26 : 1 << 30;
    if (metric_.has_matrix_form && !std::holds_alternative<epilogue::Fold>(like))
      return {.row_step = 128,
              .column_step = kBlockRows,
              .max_pairs = (int64_t{1} << 42) / (width() + 32),
              .scratch = kGiB};
    return {.row_step = 64,
            .column_step = 64,
            .max_pairs = std::clamp<int64_t>((int64_t{1} << 37) / (width() + 32), 1 << 16, most),
            .scratch = kGiB};
  }
  [[nodiscard]] bool takes_batches() const override { return true; }
  [[nodiscard]] int64_t sample_rows() const override {
    return metric_.has_matrix_form ? kSampleRows : 0;
  }

  void fit(Call& call, const MetricConstants& constants, const Tensor& sample) override {
    metric_.constants = constants;
    if (!metric_.has_matrix_form) return;
    load(call, *sample_, sample);
    MatrixForm::fit(Launcher(call), metric_, static_cast<const VulkanRows&>(*sample_));
  }

  [[nodiscard]] std::unique_ptr<PreparedRows> make_rows(Workspace& workspace, Side /*side*/,
                                                        int64_t batch,
                                                        int64_t count) const override {
    auto rows = std::make_unique<VulkanRows>();
    rows->working = workspace.take(Dtype::float32, {batch, count, metric_.problem.pitch()});
    rows->marks = workspace.take(Dtype::int64, {batch, count, sizeof(RowMark) / 8});
    if (recipe().normalises())
      rows->sums = workspace.take(Dtype::int64, {batch, count, sizeof(RowSums) / 8});
    if (whitens() || (recipe().normalises() && metric_.problem.search))
      rows->unrounded = workspace.take(Dtype::float64, {batch, count, metric_.problem.pitch()});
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
    arguments.origin = launch.address(metric_.constants.origin);
    arguments.whitening = launch.address(metric_.constants.whitening);
    arguments.count = rows.batch * rows.count;
    arguments.width = width();
    arguments.pitch = pitch;
    arguments.parts = complex ? 2 : 1;
    arguments.takes_pairs = recipe().takes_pairs() ? 1 : 0;
    arguments.change = static_cast<int32_t>(recipe().change);
    const auto sweep = [&](int32_t step, int64_t each = 1) {
      for (arguments.first = 0; arguments.first < pitch; arguments.first += kPassFeatures) {
        launch.run_items({&shaders::prepare_rows, {step}}, arguments, arguments.count * each,
                         (int64_t{1} << 27) / std::min<int64_t>(pitch, kPassFeatures));
      }
    };
    if (recipe().change == RowChange::centred_unit_length) sweep(kFindMeans);
    if (recipe().normalises()) sweep(kFindSize);
    if (whitens()) sweep(kWhiten, width());
    if (recipe().change != RowChange::none || arguments.factors != 0) sweep(kChangeRows);
    sweep(kMarkRows);
  }

  [[nodiscard]] std::unique_ptr<PairWorker> make_worker(Workspace& workspace, TileShape tile,
                                                        const Epilogue& like) const override {
    return std::visit(WorkerRequest{metric_, workspace, tile}, like);
  }

 private:
  [[nodiscard]] const MetricRecipe& recipe() const { return metric_.problem.recipe; }
  [[nodiscard]] bool whitens() const { return recipe().change == RowChange::whiten; }
  [[nodiscard]] int64_t width() const { return metric_.problem.width; }

  VulkanMetric metric_;
  std::unique_ptr<PreparedRows> sample_;
};

}  // namespace

std::unique_ptr<PairKernels> make_kernels(const PairProblem& problem, Workspace& workspace) {
  return std::make_unique<Kernels>(problem, workspace);
}

RowsView view_of(const Launcher& launch, const PreparedRows& prepared) {
  const auto& rows = static_cast<const VulkanRows&>(prepared);
  return {launch.address(rows.working),
          launch.address(rows.marks),
          launch.address(rows.unrounded),
          launch.address(rows.ids),
          rows.count,
          rows.first};
}

}  // namespace gunwale::detail::vulkan
