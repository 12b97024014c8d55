// docs/internals/vulkan.md derives the margins.
#include "backends/vulkan/pairs/matrix_form.hpp"

#include "backends/vulkan/runtime/tuning.hpp"

namespace gunwale::detail::vulkan {
namespace {

constexpr double kRoundoff = 0x1p-24;

/// The values in a packed row.
int64_t depth_of(const PairProblem& problem, bool in_halves) {
  if (!in_halves) return problem.pitch();
  return problem.search ? round_up(problem.pitch(), 8) : 2 * round_up(problem.pitch(), 16);
}

/// See FormArguments::margin.
double margin_of(const PairProblem& problem, bool in_halves) {
  const auto depth = static_cast<double>(depth_of(problem, in_halves));
  if (problem.search) {
    const double of_sums =
        in_halves ? 0x1.01p-10 + (depth / 64 + 1) * 2 * kCooperativeError : 2 * depth * kRoundoff;
    return of_sums + (in_halves ? 0x1p-12 : 0x1p-20) + 64 * kRoundoff;
  }
  const double of_blocks = in_halves ? kCooperativeError + 16 * kRoundoff : 64 * kRoundoff;
  return of_blocks + (depth / 64 + 16) * kRoundoff;
}

/// What flushing the small values of packed rows may cost, beyond a share that the margin has.
double least_of(const PairProblem& problem, bool in_halves) {
  if (!in_halves) return 0x1p-30;
  return static_cast<double>(problem.pitch()) * (problem.search ? 0x1p-14 : 0x1p-4);
}

FormArguments arguments_for(const Launcher& launch, const VulkanMetric& metric) {
  const PairProblem& problem = metric.problem;
  FormArguments args{};
  args.fit = launch.address(metric.fit);
  args.pitch = static_cast<int32_t>(problem.pitch());
  args.by_products = problem.recipe.formula == Formula::products ? 1 : 0;
  args.root = problem.recipe.root ? 1 : 0;
  args.has_unit_rows = problem.recipe.is_angular() ? 1 : 0;
  // Low parts need the range below, and a search has more use for the room above.
  args.largest = problem.search ? 0x1p8F : 0x1p12F;
  return args;
}

}  // namespace

bool MatrixForm::suits(const PairProblem& problem) {
  const MetricRecipe& recipe = problem.recipe;
  const TileShape whole = problem.whole;
  const bool is_plain = recipe.formula == Formula::squares && recipe.change == RowChange::none;
  const bool has_form = problem.search
                            ? is_plain || recipe.formula == Formula::products ||
                                  (recipe.formula == Formula::squares && recipe.is_angular())
                            : is_plain;
  if (!has_form || whole.batch > 1 || problem.visits || problem.assigns || whole.rows < 64 ||
      whole.columns < (problem.search ? 2 * kBlockRows : 64) ||
      problem.pitch() < (problem.search ? 8 : 32) || problem.pitch() > kPassFeatures) {
    return false;
  }
  std::string reason;
  const std::vector<Adapter>& all = adapters(reason);
  return multiply_sizes(whole.pairs(), problem.pitch()) >=
         least_matrix_form_work(all.empty() || all.front().is_hardware());
}

void MatrixForm::fit(const Launcher& launch, const VulkanMetric& metric, const VulkanRows& sample) {
  FormArguments args = arguments_for(launch, metric);
  args.rows = view_of(launch, sample);
  launch.run({&shaders::matrix_form, {kFitSample}}, args, 1);
}

MatrixForm::MatrixForm(const WorkerRequest& request, int64_t band_rows)
    : metric_(request.metric), band_rows_(band_rows) {
  Workspace& workspace = request.workspace;
  const int64_t halves = std::max(depth_of(metric_.problem, true), 2 * metric_.problem.pitch());
  for (const int side : {0, 1}) {
    const int64_t count = side == 0 ? request.tile.rows : request.tile.columns;
    packed_[side] = workspace.take(Dtype::float16, {count, halves});
    terms_[side] = workspace.take(Dtype::float32, {count});
  }
  if (metric_.problem.search) lengths_ = workspace.take(Dtype::float32, {request.tile.rows});
  unsettled_ = Mirror(workspace, Dtype::int32, {ceil_div(request.tile.rows, band_rows)});
}

void MatrixForm::pack(const Launcher& launch, const PairTile& tile, int64_t block_step) {
  const bool searches = metric_.problem.search;
  is_cooperative_ = is_cooperative(launch);
  block_step_ = block_step;
  blocks_ = tile.base.count / kBlockRows;
  for (const int side : {0, 1}) {
    FormArguments args = arguments(launch, {0, 0});
    args.rows = view_of(launch, side == 0 ? tile.queries : tile.base);
    args.packed = launch.address(packed_[side]);
    args.terms = searches && side == 1 ? launch.address(terms_[1]) : 0;
    args.lengths = args.terms != 0 ? 0 : launch.address(searches ? lengths_ : terms_[side]);
    args.blocks = side == 0 ? 0 : blocks_;
    const int32_t halves = searches ? kInFloat16 : kInTwoHalves;
    launch.run_items({&shaders::matrix_form, {kPackRows, is_cooperative_ ? halves : kInFloat32}},
                     args, 8 * args.rows.count, (int64_t{1} << 31) / args.pitch);
  }
  launch.gpu().clear(unsettled_.device().raw_data(), unsettled_.device().nbytes());
}

FormArguments MatrixForm::arguments(const Launcher& launch, RowBand queries) const {
  FormArguments args = arguments_for(launch, metric_);
  args.rows.count = queries.count;
  args.lengths = launch.address(lengths_) + 4 * queries.first;
  args.terms = launch.address(terms_[0]) + 4 * queries.first;
  args.unsettled = launch.address(unsettled_.device());
  args.block_step = block_step_;
  args.blocks = blocks_;
  args.band_rows = static_cast<int32_t>(band_rows_);
  args.margin = static_cast<float>(margin_of(metric_.problem, is_cooperative_));
  args.least = static_cast<float>(least_of(metric_.problem, is_cooperative_));
  return args;
}

ProductArguments MatrixForm::product(const Launcher& launch, RowBand queries, RowBand base) const {
  const PairProblem& problem = metric_.problem;
  const int64_t depth = depth_of(problem, is_cooperative_);
  const auto factor = [&](int side, RowBand band) {
    const Tensor rows = front_of(packed_[side], {band.first + band.count, depth},
                                 is_cooperative_ ? Dtype::float16 : Dtype::float32);
    return launch.view(rows.slice(0, band.first, band.first + band.count));
  };
  ProductArguments args{};
  args.left = factor(0, queries);
  args.right = factor(1, base);
  args.row_terms = launch.address(terms_[0]) + 4 * queries.first;
  args.column_terms = launch.address(terms_[1]) + 4 * base.first;
  args.scale = launch.address(metric_.fit);
  args.unsettled = launch.address(unsettled_.device());
  args.m = queries.count;
  args.n = base.count;
  args.k = static_cast<int32_t>(depth);
  args.band_rows = static_cast<int32_t>(band_rows_);
  args.root = problem.recipe.root ? 1 : 0;
  // Of the bound of 1e-5, a tenth is left for the root and the last roundings.
  const double allowed = problem.recipe.root ? 1.8e-5 : 0.9e-5;
  args.least_share = static_cast<float>(margin_of(problem, is_cooperative_) / allowed);
  args.least_square = static_cast<float>(least_of(problem, is_cooperative_) / allowed);
  return args;
}

std::vector<RowBand> MatrixForm::unsettled(Call& call, RowBand queries) const {
  const Tensor flags = unsettled_.download(call, {ceil_div(queries.count, band_rows_)});
  std::vector<RowBand> bands;
  for (int64_t first = 0; first < queries.count; first += band_rows_) {
    if (flags.data<std::int32_t>()[first / band_rows_] != 0)
      bands.push_back({queries.first + first, std::min(band_rows_, queries.count - first)});
  }
  if (!bands.empty()) call.queue().clear(unsettled_.device());
  return bands;
}

}  // namespace gunwale::detail::vulkan
