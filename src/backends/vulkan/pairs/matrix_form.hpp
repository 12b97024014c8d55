// Squared distances and inner products as a matrix product of packed rows. It settles what it can
// prove, and names the bands of rows that it leaves to the main loop.
#pragma once

#include "backends/vulkan/pairs/kernels.hpp"
#include "backends/vulkan/products/product.hpp"
#include "pairs/engine/mirror.hpp"

namespace gunwale::detail::vulkan {

struct RowBand {
  int64_t first;
  int64_t count;
};

class MatrixForm {
 public:
  /// Whether the problem has this form, and is large enough to gain from it.
  static bool suits(const PairProblem& problem);
  /// Fills the metric's `fit` from some of its base.
  static void fit(const Launcher& launch, const VulkanMetric& metric, const VulkanRows& sample);

  MatrixForm(const WorkerRequest& request, int64_t band_rows);

  /// Packs both sides. The base's whole blocks are taken `block_step` apart.
  void pack(const Launcher& launch, const PairTile& tile, int64_t block_step = 1);
  /// For the steps of a search, on some of the queries.
  [[nodiscard]] FormArguments arguments(const Launcher& launch, RowBand queries) const;
  /// Some of the queries, from the start of a band, against some of the packed base.
  [[nodiscard]] ProductArguments product(const Launcher& launch, RowBand queries,
                                         RowBand base) const;
  /// Waits for the device, and gives the bands among these rows that are not settled.
  std::vector<RowBand> unsettled(Call& call, RowBand queries) const;

 private:
  const VulkanMetric& metric_;
  int64_t band_rows_;
  /// Room for either tier's packing, of the queries and of the base.
  Tensor packed_[2];
  Tensor lengths_;
  Tensor terms_[2];
  Mirror unsettled_;
  // Of the last packing.
  bool is_cooperative_ = false;
  int64_t block_step_ = 1;
  int64_t blocks_ = 0;
};

}  // namespace gunwale::detail::vulkan
