#include "backends/cuda/pairs/kernels.hpp"

#include <cstdlib>

#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/tree/tree.hpp"

namespace gunwale::detail::cuda {
namespace {

/// With fewer features the direct kernel already runs at the speed of memory.
constexpr int64_t kLeastProductWidth = 9;
/// With more, rounding a row to whole numbers would add too much to its length.
constexpr int64_t kMostProductWidth = 65536;
/// With more, the matrix form could vouch for few pairs.
constexpr int64_t kMostMatrixWidth = 4096;
/// With fewer products the direct kernel ends before tensor cores' rows would be packed.
constexpr int64_t kLeastSplitWork = int64_t{1} << 27;
/// Packing a long side is not repaid by so few rows on the other.
constexpr int64_t kMostUnpackedRows = 32;
/// With fewer pairs the direct kernel's tiles leave most of a GPU idle.
constexpr int64_t kLeastDirectPairs = int64_t{1} << 19;
/// The flat kernel ends this many pairs, at any width, before tensor cores end one tile.
constexpr int64_t kFlatHeadStart = int64_t{1} << 17;
/// From this many queries on, the filter is faster than the flat kernel.
constexpr int64_t kLeastFilterRows = 17;

/// Where float64 is slow, the same for cosine, which the direct kernel sums in float64.
constexpr int64_t kLeastAngularWork = int64_t{1} << 23;

/// Of the GPUs that run this build, only those for data centres do float64 at half speed.
bool has_slow_doubles(Device device) {
  std::string reason;
  if (device.index >= device_count(reason)) return false;
  const int architecture = gpu(device.index).architecture;
  return architecture != 80 && architecture != 90 && architecture != 100;
}

bool repays_packing(const PairProblem& problem, bool may_be_flat) {
  const TileShape one{1, problem.whole.rows, problem.whole.columns};
  const int64_t pairs = std::max<int64_t>(0, one.pairs() - (may_be_flat ? kFlatHeadStart : 0));
  return multiply_sizes(pairs, problem.width) >= kLeastSplitWork;
}

Form choose_for_search(const PairProblem& problem, bool has_products, bool may_be_flat) {
  const TileShape& whole = problem.whole;
  const bool is_small = whole.pairs() < kLeastDirectPairs && !repays_packing(problem, true);
  const bool is_thin = has_products ? whole.rows < kLeastFilterRows : whole.rows <= kMostFlatRows;
  if (may_be_flat && (is_small || is_thin)) return Form::flat;
  return has_products ? Form::filter : Form::direct;
}

/// The form decides a result's bits, so it may not depend on where the rows are, except between the
/// flat and the direct kernel, whose bits are the same.
Form choose_for_distances(const PairProblem& problem, Device device, bool has_products,
                          bool may_be_flat) {
  const TileShape& whole = problem.whole;
  const int64_t shorter = std::min(whole.rows, whole.columns);
  const bool pays = repays_packing(problem, may_be_flat) &&
                    shorter > (may_be_flat ? kMostFlatRows : kMostUnpackedRows);
  const bool spares_doubles = problem.recipe.is_angular() && problem.precision == Dtype::float32 &&
                              shorter > 8 &&
                              multiply_sizes(TileShape{1, whole.rows, whole.columns}.pairs(),
                                             problem.width) >= kLeastAngularWork &&
                              has_slow_doubles(device);
  if (has_products && (pays || spares_doubles || kernel_override() != KernelOverride::none)) {
    if (problem.precision == Dtype::float32) return Form::split;
    const bool vouches =
        problem.recipe.formula == Formula::squares && problem.width <= kMostMatrixWidth;
    if (vouches) return Form::matrix;
  }
  const bool is_thin = shorter <= kMostFlatRows && problem.width >= kLeastProductWidth;
  const bool is_small = whole.pairs() < kLeastDirectPairs;
  return may_be_flat && problem.is_resident && (is_thin || is_small) ? Form::flat : Form::direct;
}

Form choose_form(const PairProblem& problem, Device device) {
  if (problem.by_tree) return Form::direct;
  const MetricRecipe& recipe = problem.recipe;
  const bool has_products = (recipe.is_euclidean() || recipe.formula == Formula::products) &&
                            problem.width >= kLeastProductWidth &&
                            problem.width <= kMostProductWidth;
  const bool has_flat = kernel_override() == KernelOverride::none && !problem.assigns &&
                        has_flat_kernel(recipe, problem.working_dtype(), problem.width);
  return problem.search ? choose_for_search(problem, has_products, has_flat)
                        : choose_for_distances(problem, device, has_products,
                                               has_flat && recipe.change == RowChange::none);
}

class Kernels final : public PairKernels {
 public:
  Kernels(const PairProblem& problem, Workspace& workspace)
      : problem_(problem),
        form_(choose_form(problem, workspace.device())),
        working_(problem.working_dtype()) {
    const MetricRecipe& recipe = problem.recipe;
    // No float32 sum is sure to keep cosine's absolute bound.
    if (recipe.is_angular() && !problem.search && form_ == Form::direct) working_ = Dtype::float64;
    metric_.recipe = recipe;
    metric_.wide = working_ == Dtype::float64;
    metric_.pitch = problem.pitch();
    metric_.row.width = problem.width;
    metric_.bounds_both_sides = problem.assigns;
    metric_.exact = formula_constants<double>(recipe, problem.width);
    metric_.fast = metric_.wide ? metric_.exact : formula_constants<float>(recipe, problem.width);
    metric_.direct_margin = metric_.wide ? direct_margin<double>(recipe, problem.width)
                                         : direct_margin<float>(recipe, problem.width);
    if (form_ == Form::split) metric_.depth = round_up(3 * 8 * metric_.chunks(), 16);
    if (form_ == Form::filter) metric_.depth = round_up(8 * metric_.chunks() + 2 * kMaxPivots, 16);
    if (form_ == Form::matrix) metric_.depth = 4 * 8 * metric_.chunks();

    const bool centres = form_ == Form::matrix ||
                         (form_ == Form::split && recipe.is_euclidean() && !recipe.is_angular());
    if (form_ != Form::filter && !centres && recipe.norm() != Formula::powers && !problem.by_tree)
      return;
    const bool filters = form_ == Form::filter;
    sample_.slots = std::min<int64_t>(problem.fitted_rows(), filters ? kPivotSample : 63);
    sample_.working = workspace.take(working_, {sample_.slots, metric_.pitch});
    sample_.floors = workspace.take(working_, {sample_.slots});
    // One buffer: the Fit, the pivots, then scratch.
    const int64_t pivots = filters ? kMaxPivots : 1;
    scratch_at_ = kFitDoubles + pivots * metric_.pitch;
    statistics_ =
        workspace.take(Dtype::float64, {scratch_at_ + fit_scratch(metric_, form_, sample_.slots)});
  }

  /// Tiles of about a tenth of a second on an H100 keep progress smooth and cancelling prompt.
  [[nodiscard]] TilePreference preference(const Epilogue& like, int /*threads*/) const override {
    if (problem_.by_tree) {
      return {.scratch = 4 * kGiB,
              .rows_between_checkpoints = int64_t{1} << 22,
              .screens_batches = true};
    }
    const bool slow = scalar::cost_of(problem_.recipe) != Cost::plain;
    const bool on_tensor_cores = packs_rows(form_for(like)) && form_ != Form::matrix;
    const int work = on_tensor_cores ? 44 : 41 - (slow ? 3 : 0) - (metric_.wide ? 2 : 0);
    const int64_t most_staged = std::holds_alternative<epilogue::Fold>(like) ? 1 << 27 : kUnlimited;
    const int64_t brief =
        std::clamp<int64_t>((int64_t{1} << work) / (problem_.width + 32), 1 << 20, most_staged);
    // A short row is ruled out sooner, but takes a rule nearly as long.
    const int64_t for_short_rows =
        kernel_override() == KernelOverride::none ? 200'000 / (problem_.width + 50) : 0;
    return {.row_step = kTileRows,
            .column_step = kPanel,
            .max_pairs = problem_.assigns ? 16 * brief : brief,
            .scratch = 4 * kGiB,
            .visit_cost = on_tensor_cores ? 256 + for_short_rows : 32};
  }
  [[nodiscard]] bool takes_batches() const override { return !packs_rows(form_); }
  [[nodiscard]] int64_t sample_rows() const override { return sample_.slots; }

  void fit(Call& call, const MetricConstants& constants, const Tensor& sample) override {
    metric_.row = scalar::RowConstants::of(constants, problem_.width);
    if (sample_.slots == 0) return;
    auto* statistics = address_of<double>(statistics_);
    metric_.fit = address_of<Fit>(statistics_);
    metric_.pivots = statistics + kFitDoubles;
    sample_.batch = 1;
    sample_.count = sample_.slots;
    const Launcher launch(call);
    load_rows(launch, metric_, view_of(sample_), sample);
    fit_sample(launch, metric_, form_, view_of(sample_), statistics + scratch_at_);
  }

  [[nodiscard]] std::unique_ptr<PreparedRows> make_rows(Workspace& workspace, Side side,
                                                        int64_t batch,
                                                        int64_t count) const override {
    auto rows = std::make_unique<CudaRows>();
    rows->side = side;
    rows->slots = count;
    if (reads_inputs()) return rows;
    rows->room = workspace.take(working_, {batch, count, metric_.pitch});
    rows->floors = workspace.take(working_, {batch, count});
    if (problem_.search && problem_.recipe.formula == Formula::products) {
      rows->lengths = workspace.take(working_, {batch, count});
    }
    if (problem_.search && problem_.recipe.normalises() && !metric_.wide && !problem_.assigns) {
      rows->given = workspace.take(working_, {batch, count, metric_.pitch});
      rows->normalisers =
          workspace.take(Dtype::float64, {batch, count, sizeof(scalar::Normaliser) / 8});
    }
    if (!packs_rows(form_)) return rows;
    const int64_t padded = round_up(count, side == Side::queries ? kTileRows : kPanel);
    rows->packed = workspace.take(Dtype::float16, {padded, metric_.depth});
    if (form_ != Form::filter || side == Side::queries || problem_.assigns) {
      rows->marks = workspace.take(Dtype::float64,
                                   {padded, form_ == Form::split || problem_.assigns ? 2 : 1});
    }
    return rows;
  }

  void load(Call& call, PreparedRows& rows, const Tensor& source) const override {
    rows.batch = source.size(0);
    rows.count = source.size(1);
    auto& own = static_cast<CudaRows&>(rows);
    const bool stands_in = own.given.defined() && own.side == Side::base && lies_as_given(source);
    ++own.loads;
    own.source = reads_inputs() || stands_in ? source : Tensor();
    if (reads_inputs()) return;
    const bool is_unchanged = !metric_.wide && problem_.recipe.change == RowChange::none &&
                              metric_.row.factors == nullptr;
    own.working = is_unchanged && rows.batch == 1 && lies_as_given(source) ? source : own.room;
    const Launcher launch(call);
    load_rows(launch, metric_, view_of(rows), source);
    if (form_ == Form::split) pack_split(launch, metric_, view_of(rows));
    if (form_ == Form::matrix) pack_matrix(launch, metric_, view_of(rows));
    if (form_ == Form::filter) pack_filter(launch, metric_, view_of(rows));
  }

  [[nodiscard]] std::unique_ptr<PairWorker> make_worker(Workspace& workspace, TileShape tile,
                                                        const Epilogue& like) const override {
    if (problem_.by_tree)
      return make_tree_worker(metric_, workspace, tile, like,
                              tile.columns < problem_.whole.columns);
    return std::visit(WorkerRequest{metric_, form_for(like), problem_.precision, workspace, tile,
                                    problem_.visits},
                      like);
  }

 private:
  static constexpr int64_t kFitDoubles = sizeof(Fit) / sizeof(double);

  /// A count also needs the pairs that are surely closer, and the filter bounds only one side.
  [[nodiscard]] Form form_for(const Epilogue& like) const {
    return visitor_of<epilogue::Count>(like) != nullptr ? Form::direct : form_;
  }

  [[nodiscard]] bool reads_inputs() const { return form_ == Form::flat && !problem_.search; }

  [[nodiscard]] bool lies_as_given(const Tensor& source) const {
    return problem_.is_resident && source.dtype() == Dtype::float32 && source.is_contiguous() &&
           !source.is_neg() && !problem_.recipe.complex && problem_.width == metric_.pitch &&
           reinterpret_cast<std::uintptr_t>(source.raw_data()) % 16 == 0;
  }

  PairProblem problem_;
  Form form_;
  Dtype working_;
  MetricView metric_{};
  CudaRows sample_;
  Tensor statistics_;
  int64_t scratch_at_ = 0;
};

}  // namespace

KernelOverride kernel_override() {
  static const KernelOverride chosen = [] {
    const char* text = std::getenv("GUNWALE_CUDA_KERNELS");  // NOLINT(concurrency-mt-unsafe)
    const std::string_view name = text != nullptr ? text : "";
    if (name == "portable") return KernelOverride::portable;
    return name == "tensor" ? KernelOverride::tensor : KernelOverride::none;
  }();
  return chosen;
}

std::unique_ptr<PairKernels> make_kernels(const PairProblem& problem, Workspace& workspace) {
  return std::make_unique<Kernels>(problem, workspace);
}

}  // namespace gunwale::detail::cuda
