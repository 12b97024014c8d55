// The distance kernels, by the file that holds them.
#pragma once

#include "backends/cuda/pairs/views.hpp"
#include "backends/cuda/runtime/runtime.hpp"

namespace gunwale::detail::cuda {

// load.cu
/// Fills the working rows, floors and lengths from batch x count x features.
void load_rows(const Launcher& launch, const MetricView& metric, const RowsView& rows,
               const Tensor& source);

// fit.cu
/// In doubles.
int64_t fit_scratch(const MetricView& metric, Form form, int64_t sample_rows);
void fit_sample(const Launcher& launch, const MetricView& metric, Form form, const RowsView& sample,
                double* scratch);

// pack.cu
void pack_split(const Launcher& launch, const MetricView& metric, const RowsView& rows);
void pack_filter(const Launcher& launch, const MetricView& metric, const RowsView& rows);

// direct_float.cu and direct_double.cu, for working rows of T
template <class T>
struct Direct {
  static void distances(const Launcher& launch, const MetricView& metric, const RowsView& x,
                        const RowsView& y, const OutputView& out);
  /// Recomputes the NaNs that the tensor cores left in the blocks that it flagged.
  static void repair(const Launcher& launch, const MetricView& metric, const RowsView& x,
                     const RowsView& y, const OutputView& out, const std::uint32_t* flags);
  static void propose(const Launcher& launch, const SearchView& search);
};
extern template struct Direct<float>;
extern template struct Direct<double>;

// flat.cu, whose distances have the bits of Direct<float>'s
/// A problem with at most this many rows on one side is thin.
inline constexpr int64_t kMostFlatRows = 64;
bool has_flat_kernel(const MetricRecipe& recipe, Dtype working, int64_t width);
/// From batch x count x features, for a metric that changes no row.
void flat_distances(const Launcher& launch, const MetricView& metric, const Tensor& x,
                    const Tensor& y, const OutputView& out);
/// As filter_propose and filter_scores. They count no rows as closer.
void flat_propose(const Launcher& launch, const SearchView& search);
void flat_scores(const Launcher& launch, const SearchView& search);

// product_distances.cu
/// `flags` has a word for each 32 rows of each panel of y, with a bit for each row that has a NaN.
void split_distances(const Launcher& launch, const MetricView& metric, const RowsView& x,
                     const RowsView& y, const OutputView& out, std::uint32_t* flags);

// matrix_form.cu
void pack_matrix(const Launcher& launch, const MetricView& metric, const RowsView& rows);
/// As split_distances.
void matrix_distances(const Launcher& launch, const MetricView& metric, const RowsView& x,
                      const RowsView& y, const OutputView& out, std::uint32_t* flags);

// product_filter.cu
void filter_propose(const Launcher& launch, const SearchView& search);
/// Fills each word of the proposals with the best product of its pairs.
void filter_scores(const Launcher& launch, const SearchView& search);

// seeds.cu
/// Turns scores into proposals of about k of the nearest pairs, at most one in a word.
void propose_seeds(const Launcher& launch, const SearchView& search, int64_t k);

// keep.cu
void clear_pools(const Launcher& launch, const Pools& pools, int64_t queries);
/// Seeds only set the limits: they leave the pools empty, and will be proposed again.
void keep_proposed(const Launcher& launch, const SearchView& search, const Pools& pools,
                   bool seeds);
void sort_pools(const Launcher& launch, const Pools& pools, const MetricRecipe& recipe,
                const Tensor& distances, const Tensor& indices);

// tally.cu
/// Sets the proposals' bounds from each query's limit or, if `limits` is null, from `key`.
void set_bounds(const Launcher& launch, const SearchView& search, Form form,
                const scalar::Candidate* limits, double key);
void list_proposed(const Launcher& launch, const SearchView& search, double key, int64_t* cursors,
                   const Tensor& indices, const Tensor& distances);
void measure_limits(const Launcher& launch, const SearchView& search, const int64_t* targets,
                    scalar::Candidate* limits);
/// With `take_off_skipped`, also undoes the counts of the whole tile's skipped pairs.
void count_proposed(const Launcher& launch, const SearchView& search,
                    const scalar::Candidate* limits, int64_t* ties, bool take_off_skipped);

// apply.cu
/// Sets the proposals' bounds from each query's reach.
void set_reaches(const Launcher& launch, const SearchView& search, Form form, const PairRule& rule);
void apply_to_proposed(const Launcher& launch, const SearchView& search, const PairRule& rule);

// fold.cu
void add_by_group(Call& call, const Tensor& values, const Tensor& groups, const Tensor& sums);

// kernels.cpp
/// GUNWALE_CUDA_KERNELS in the environment, which lets tests reach every kernel on one GPU.
enum class KernelOverride : std::uint8_t { none, tensor, portable };
KernelOverride kernel_override();

}  // namespace gunwale::detail::cuda
