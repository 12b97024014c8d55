// A tile is cut into blocks. In each, a float32 shader settles the pairs that it can and lists the
// rest, and an exact one measures those. The list has room for every pair of a block, so it cannot
// overflow and the host never waits to learn its length.
#pragma once

#include "backends/vulkan/pairs/kernels.hpp"

namespace gunwale::detail::vulkan {

class MainLoop {
 public:
  /// A block has no more pairs and columns than these.
  MainLoop(const WorkerRequest& request, int64_t most_pairs, int64_t most_columns);

  [[nodiscard]] TileShape block() const { return block_; }
  /// The exact shader's one dispatch must cover a whole block.
  [[nodiscard]] TileShape block_within(const Launcher& launch) const;

  /// All but what belongs to the epilogue.
  [[nodiscard]] PairArguments arguments(const Launcher& launch, const PairTile& tile,
                                        int32_t epilogue) const;
  /// The rows of x from `row` to `end_row` against `count` rows of y. A screen's blocks each end in
  /// `settle`, or else in settle.comp.
  void run_columns(const Launcher& launch, PairArguments pairs, int64_t column, int64_t count,
                   const std::function<void(const PairArguments&)>& settle = {}) const;
  /// See PairArguments::list.
  [[nodiscard]] const Tensor& list() const { return list_; }
  void empty_list(const Launcher& launch) const;
  /// The exact shader alone, on the pairs of the list.
  void measure_listed(const Launcher& launch, PairArguments pairs) const;
  /// The exact shader alone, with an invocation for each row of x.
  void measure_rows(const Launcher& launch, PairArguments pairs) const;

 private:
  [[nodiscard]] Kernel exact_kernel() const;
  void for_passes(PairArguments& pairs, int64_t step, const std::function<void()>& pass) const;
  void run_block(const Launcher& launch, PairArguments& pairs, const Kernel& fast,
                 int64_t groups) const;

  const VulkanMetric& metric_;
  MetricRecipe recipe_;
  /// Exact arithmetic loops for each feature's root, quotient or logarithm.
  bool is_slow_;
  int64_t pitch_;
  int64_t exact_pass_;
  TileShape block_;
  // See PairArguments.
  Tensor list_;
  Tensor carried_;
};

}  // namespace gunwale::detail::vulkan
