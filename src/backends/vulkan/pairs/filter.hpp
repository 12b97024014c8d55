// A search's cheap first pass. A product lets through the pairs that may be within a query's limit,
// into a few slots for each query, and only those are measured.
#pragma once

#include "backends/vulkan/pairs/main_loop.hpp"
#include "backends/vulkan/pairs/matrix_form.hpp"

namespace gunwale::detail::vulkan {

class Filter {
 public:
  /// The most neighbours for which it is used.
  static constexpr int64_t kMostKept = 128;

  /// `k` is 0 for a list. `loop` must outlive it.
  Filter(const WorkerRequest& request, const MainLoop& loop, int64_t k);

  /// Screens the whole tile. `direct(pairs, first, count, seen)` must do that for some of its base
  /// in the main loop, after so many rows have been seen.
  using Direct = std::function<void(const PairArguments&, int64_t, int64_t, int64_t)>;
  void run(Call& call, const PairTile& tile, const PairArguments& pairs, const Direct& direct);

 private:
  /// Gives the bands of these queries that had too few slots.
  std::vector<RowBand> run_round(Call& call, PairArguments pairs, RowBand queries,
                                 RowBand base) const;

  const MainLoop& loop_;
  MatrixForm form_;
  int64_t slots_;
  /// The queries of a round, whose slots the main loop's list and keys have room for.
  int64_t rows_;
  Tensor counts_;
  Tensor columns_;
};

}  // namespace gunwale::detail::vulkan
