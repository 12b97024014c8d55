#include "backends/cpu/pairs/kernels.hpp"

#include "backends/cpu/pairs/exact_path.hpp"
#include "backends/cpu/pairs/pack_loops.hpp"
#include "backends/cpu/pairs/rounded_rows.hpp"
#include "backends/cpu/pairs/workers.hpp"
#include "backends/cpu/tree/worker.hpp"
#include "backends/shared/pairs/row_summary.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

/// With fewer features the formula itself is as fast as the matrix form, and needs no repairs.
constexpr int64_t kLeastMatrixWidth = 9;
/// Batch elements with less work than this share tiles, and so cannot have a centre each.
constexpr int64_t kSmallElement = int64_t{1} << 22;

/// The matrix form's error in P, as a share of the two squared lengths
/// (docs/internals/accuracy.md).
template <class P>
double matrix_error(int64_t width) {
  const double lengths_and_exact_path = 4 * static_cast<double>(width + 4) * kRoundoff<double>;
  const double blocked_lengths = sizeof(P) == 8 ? summation_steps(width) + 8 : 0;
  return (summation_steps(width) + blocked_lengths + 12) * kRoundoff<P> +
         (sizeof(P) == 4 ? lengths_and_exact_path : 0);
}

/// Rounding the base must be repaid by enough queries.
bool may_round(const PairProblem& problem) {
  return problem.search && problem.width >= kLeastRoundedWidth &&
         problem.width <= kMostRoundedWidth && problem.whole.rows >= 2 * kBlockRows &&
         (problem.whole.columns >= 4 * kBlockColumns || problem.assigns) && has_rounded_products();
}

struct Choice {
  BlockSpec spec;
  Dtype working_dtype;
  Dtype sum_dtype;
};

Choice choose_kernel(const PairProblem& problem) {
  const MetricRecipe& recipe = problem.recipe;
  const TileShape element{1, problem.whole.rows, problem.whole.columns};
  const bool small_elements =
      problem.whole.batch > 1 && multiply_sizes(element.pairs(), problem.width) < kSmallElement;
  Choice choice{{recipe, problem.width}, problem.working_dtype(), problem.working_dtype()};
  if (problem.by_tree) return choice;
  BlockSpec& spec = choice.spec;
  spec.matrix_form = recipe.is_euclidean() && problem.width >= kLeastMatrixWidth && !small_elements;
  // No float32 sum is sure to keep cosine's absolute bound.
  if (recipe.is_angular() && !spec.matrix_form) {
    choice.working_dtype = choice.sum_dtype = Dtype::float64;
  }
  // A search ranks rows as they are before any rounding.
  if (recipe.normalises() && problem.search) choice.working_dtype = Dtype::float64;
  if (!spec.matrix_form) return choice;
  const bool single = problem.precision == Dtype::float32;
  spec.matrix_tolerance = single && recipe.is_angular() ? 1e-8 : squared_tolerance(recipe, single);
  // A search only proposes, so float32 serves any rows. For distances it must leave most pairs,
  // whose squared distance is near the sum of their squared lengths, without need of repair.
  const bool in_float =
      problem.search || matrix_error<float>(problem.width) < 0.6 * spec.matrix_tolerance;
  choice.sum_dtype = in_float ? Dtype::float32 : Dtype::float64;
  spec.matrix_error =
      in_float ? matrix_error<float>(problem.width) : matrix_error<double>(problem.width);
  return choice;
}

TilePreference preference_for(const PairProblem& problem, const Epilogue& like, int threads) {
  const TileShape& whole = problem.whole;
  TilePreference preference{
      .row_step = kBlockRows, .column_step = kBlockColumns, .scratch = kGiB, .visit_cost = 4};
  if (problem.by_tree) {
    preference.rows_between_checkpoints = int64_t{65536} * threads;
    return preference;
  }
  if (problem.search) {
    // A fraction of a second's work, or else the fewest queries that keep the threads efficient.
    constexpr int64_t kWorkOfAThread = int64_t{1} << 32;
    const int64_t brief = kWorkOfAThread / multiply_sizes(whole.columns, problem.width + 32);
    preference.rows_between_checkpoints =
        std::max<int64_t>(16, brief / kBlockRows) * kBlockRows * threads;
  }
  // With few queries the time goes to preparing the base, which is then best done in tiles that
  // stay in the cache. The other screens are swept twice, and would prepare it twice.
  const auto* keep = visitor_of<epilogue::Keep>(like);
  if (whole.batch == 1 && whole.rows <= kBlockRows && (keep != nullptr || !problem.search)) {
    constexpr int64_t kValuesOfAThread = int64_t{1} << 18;
    // Each tile costs a query up to k measurements.
    const int64_t each = std::max(kValuesOfAThread / (problem.width + 8),
                                  keep != nullptr ? multiply_sizes(keep->k, 64) : 0);
    preference.max_columns = multiply_sizes(each / kBlockColumns + 1, threads * kBlockColumns);
  }
  return preference;
}

/// T is the type of working rows, and P that of packed rows and sums.
template <class T, class P>
class Kernels final : public PairKernels {
 public:
  Kernels(const PairProblem& problem, const BlockSpec& spec, Workspace& workspace)
      : width_(problem.width), pitch_(problem.pitch()) {
    fitted_.problem = problem;
    fitted_.spec = spec;
    fitted_.working_dtype = dtype_of<T>;
    fitted_.kernel = make_block_kernel<P>(spec);
    fitted_.weights = workspace.take(dtype_of<P>, {pitch_});
    if (spec.matrix_form || problem.by_tree || problem.recipe.norm() == Formula::powers) {
      sample_rows_ = std::min(problem.fitted_rows(), std::clamp<int64_t>(16384 / pitch_, 14, 63));
      sample_ = workspace.take(dtype_of<T>, {sample_rows_, pitch_});
      centre_ = workspace.take(dtype_of<T>, {pitch_});
    }
  }

  [[nodiscard]] TilePreference preference(const Epilogue& like, int threads) const override {
    return preference_for(fitted_.problem, like, threads);
  }
  [[nodiscard]] bool takes_batches() const override { return !fitted_.spec.matrix_form; }
  [[nodiscard]] int64_t sample_rows() const override { return sample_rows_; }

  void fit(Call& /*call*/, const MetricConstants& constants, const Tensor& sample) override {
    fitted_.constants = scalar::RowConstants::of(constants, width_);
    for (int64_t k = 0; k < width_; ++k) {
      address_of<P>(fitted_.weights)[k] = fast_weight<P>(weight(k));
    }
    if (sample_rows_ == 0) return;
    T* rows = address_of<T>(sample_);
    read_rows(sample, 0, 0, sample_rows_, rows);
    double spread = 0;
    std::array<scalar::FeatureSummary, 64> features{};
    for (int64_t first = 0; first < width_; first += std::ssize(features)) {
      const int64_t count = std::min<int64_t>(std::ssize(features), width_ - first);
      summarise_features(rows + first, sample_rows_, pitch_, count, features.data());
      for (int64_t k = first; k < first + count; ++k) {
        const auto [centre, own] = features[k - first];
        address_of<T>(centre_)[k] = static_cast<T>(centre);
        spread = scalar::larger(spread, own * (fitted_.spec.matrix_form ? weight(k) : 1));
      }
    }
    fitted_.scale = scalar::call_scale(spread, sizeof(P) == 4 && !scales_only_in_double());
    if (fitted_.spec.matrix_form && may_round(fitted_.problem) && rounding_parts_the_sample()) {
      fitted_.spec.rounded = true;
      fitted_.spec.matrix_error = matrix_error<P>(width_) + rounding_error(width_);
      fitted_.kernel = make_block_kernel<P>(fitted_.spec);
    }
  }

  [[nodiscard]] std::unique_ptr<PreparedRows> make_rows(Workspace& workspace, Side side,
                                                        int64_t batch,
                                                        int64_t count) const override {
    auto rows = std::make_unique<CpuRows>();
    rows->side = side;
    rows->slots = round_up(count, side == Side::base ? kColumnGroup : kRowGroup);
    rows->room = workspace.take(dtype_of<T>, {batch, rows->slots, pitch_});
    rows->floors = workspace.take(dtype_of<T>, {batch, rows->slots});
    if (fitted_.problem.by_tree) return rows;
    rows->packed = workspace.take(dtype_of<P>, {batch, rows->slots, width_});
    rows->marks = workspace.take(dtype_of<P>, {batch, rows->slots});
    if (needs_lengths()) rows->lengths = workspace.take(dtype_of<P>, {batch, rows->slots});
    return rows;
  }

  void load(Call& call, PreparedRows& prepared, const Tensor& source) const override {
    auto& rows = static_cast<CpuRows&>(prepared);
    ++rows.loads;
    rows.batch = source.size(0);
    rows.count = source.size(1);
    const bool adjoin = rows.batch == 1 && source.stride(1) == source.size(2);
    const bool stands_in =
        fitted_.problem.is_resident && adjoin &&
        is_working_row<T>(Run::along(source, 0), fitted_.problem, fitted_.constants);
    rows.working = stands_in ? source : rows.room;
    const int64_t group = rows.side == Side::base ? kColumnGroup : kRowGroup;
    const int64_t padded = round_up(rows.count, group);
    const bool whitens = fitted_.problem.recipe.change == RowChange::whiten;
    const int64_t chunk = round_up(ceil_div(65536, pitch_ * (whitens ? pitch_ : 1)), group);
    const int64_t total = rows.batch * padded;
    parallel_for(call, ceil_div(total, chunk), [&](int64_t task, int /*worker*/) {
      for (int64_t at = task * chunk, end = std::min(total, at + chunk); at < end;) {
        const int64_t first = at % padded;
        const int64_t count = std::min(end - at, padded - first);
        const int64_t element = at / padded;
        if (!stands_in) {
          read_rows(source, element, first, std::min(first + count, rows.count),
                    address_of<T>(rows.room) + (element * rows.slots + first) * pitch_);
        }
        prepare_rows(rows, element, first, first + count);
        at += count;
      }
    });
  }

  [[nodiscard]] std::unique_ptr<PairWorker> make_worker(Workspace& workspace, TileShape tile,
                                                        const Epilogue& like) const override {
    if (fitted_.problem.by_tree) return make_tree_worker(fitted_, workspace, tile, like);
    return std::visit(WorkerRequest<P>{fitted_, workspace, tile}, like);
  }

 private:
  [[nodiscard]] double weight(int64_t k) const {
    return fitted_.constants.weights != nullptr ? fitted_.constants.weights[k] : 1;
  }
  [[nodiscard]] bool needs_lengths() const {
    return fitted_.problem.search && fitted_.problem.recipe.formula == Formula::products;
  }
  /// A search in the matrix form applies the scale to rows and thresholds before it rounds them.
  [[nodiscard]] bool scales_only_in_double() const {
    return fitted_.problem.search && fitted_.spec.matrix_form;
  }

  /// False if over a hundredth of the sampled pairs are so close, as inside tight clusters, that a
  /// search over rounded rows would have to measure them all.
  [[nodiscard]] bool rounding_parts_the_sample() const {
    const T* centre = address_of<T>(centre_);
    const int64_t rows = std::min<int64_t>(sample_rows_, 32);
    int64_t close = 0;
    for (int64_t i = 0; i < rows; ++i) {
      const T* a = address_of<T>(sample_) + i * pitch_;
      for (const T* b = address_of<T>(sample_); b < a; b += pitch_) {
        double apart = 0;
        double length = 0;
        for (int64_t k = 0; k < width_; ++k) {
          const double scale = weight(k) * fitted_.scale;
          const double gap = (static_cast<double>(a[k]) - b[k]) * scale;
          const double offset = (static_cast<double>(a[k]) - centre[k]) * scale;
          apart += gap * gap;
          length += offset * offset;
        }
        close += apart < 16 * rounding_error(width_) * length ? 1 : 0;
      }
    }
    return 100 * close <= pair_count(rows);
  }

  void read_rows(const Tensor& source, int64_t element, int64_t first, int64_t end,
                 T* working) const {
    const MetricRecipe& recipe = fitted_.problem.recipe;
    const Dtype dtype = feature_dtype<T>(recipe);
    const int64_t features = source.size(2);
    const auto read = [&](int64_t row, int64_t count) {
      if (count <= 0) return;
      convert_run({working + (row - first) * pitch_, dtype},
                  Run::along(source, element * source.stride(0) + row * source.stride(1)), count);
    };
    const bool adjacent = width_ == pitch_ && source.stride(1) == features * source.stride(2);
    if (adjacent) read(first, (end - first) * features);
    for (int64_t row = first; row < end; ++row) {
      T* values = working + (row - first) * pitch_;
      if (!adjacent) read(row, features);
      std::fill(values + width_, values + pitch_, T{0});
      scalar::change_row(scalar::Solo{}, values, recipe, fitted_.constants);
    }
  }

  /// Rows past the count pad the last group, and are packed as zeros.
  void prepare_rows(const CpuRows& rows, int64_t element, int64_t first, int64_t end) const {
    const RowPacking<T> packing{fitted_.problem.recipe,
                                width_,
                                pitch_,
                                fitted_.spec.matrix_form ? address_of<T>(centre_) : nullptr,
                                fitted_.constants.weights,
                                fitted_.scale,
                                fitted_.spec.rounded};
    const int64_t step =
        rows.side == Side::base ? fitted_.kernel->panel_width() : fitted_.kernel->panel_height();
    const int64_t origin = element * rows.slots;
    const T* const working = address_of<T>(rows.working) + origin * pitch_;
    T* const floors = address_of<T>(rows.floors) + origin;
    if (fitted_.problem.by_tree) {
      for (int64_t row = first; row < std::min(end, rows.count); ++row)
        floors[row] =
            scalar::row_floor(scalar::Solo{}, working + row * pitch_, width_, packing.recipe);
      return;
    }
    P* const panels = address_of<P>(rows.packed) + origin * width_;
    P* const marks = address_of<P>(rows.marks) + origin;
    for (int64_t row = first; row < end; row += step) {
      const int64_t count = std::clamp<int64_t>(rows.count - row, 0, step);
      pack_panel<T, P>(packing, {count > 0 ? working + row * pitch_ : nullptr, count, step,
                                 panels + row * width_, floors + row, marks + row});
    }
    if (!needs_lengths()) return;
    P* const lengths = address_of<P>(rows.lengths) + origin;
    for (int64_t row = first; row < end; ++row) {
      lengths[row] = static_cast<P>(
          row < rows.count ? scalar::row_length(scalar::Solo{}, working + row * pitch_, width_)
                           : 0);
    }
  }

  int64_t width_;
  int64_t pitch_;
  int64_t sample_rows_ = 0;
  FittedKernel<P> fitted_;
  Tensor sample_;
  Tensor centre_;
};

template <class T>
std::unique_ptr<PairKernels> make_kernels_over(const PairProblem& problem, const Choice& choice,
                                               Workspace& workspace) {
  if (choice.sum_dtype == Dtype::float32) {
    return std::make_unique<Kernels<T, float>>(problem, choice.spec, workspace);
  }
  return std::make_unique<Kernels<T, double>>(problem, choice.spec, workspace);
}

}  // namespace

std::unique_ptr<PairKernels> make_kernels(const PairProblem& problem, Workspace& workspace) {
  if (suits_flat_kernels(problem)) return make_flat_kernels(problem);
  const Choice choice = choose_kernel(problem);
  return choice.working_dtype == Dtype::float32
             ? make_kernels_over<float>(problem, choice, workspace)
             : make_kernels_over<double>(problem, choice, workspace);
}

}  // namespace gunwale::detail::cpu
