// What duplicates and dbscan share: sweeps over the pairs of one set within a radius.
#pragma once

#include "backends/shared/pairs/rules.hpp"
#include "pairs/engine/run.hpp"

namespace gunwale::detail {

class Linking : public Reducer {
 public:
  void take_buffers(Workspace& workspace, TileShape tile) override;

 protected:
  /// `what` is the caller's name for the radius. The result takes `row_bytes` for each row.
  Linking(Job described, const DistanceOptions& options, std::string_view what, double radius,
          int64_t row_bytes);

  /// Given the rows that are still to meet each other, says which need not meet those like them.
  using FindSettled =
      std::function<std::function<bool(int64_t row)>(std::span<const int64_t> rows)>;

  /// Applies the rule to each pair of `rows`, which rise, except for some pairs of settled rows. It
  /// reorders them.
  void sweep_pairs(PairRun& run, std::span<int64_t> rows, const PairRule& rule,
                   const FindSettled& find_settled) const;
  /// Leaves each row's lowest linked row in the host's `groups_`, by links among `rows` alone.
  void link(PairRun& run, std::span<int64_t> rows);

  /// Room for all rows, filled with them in order.
  [[nodiscard]] std::span<int64_t> all_rows() const;
  [[nodiscard]] std::span<int64_t> groups() const {
    return {address_of<int64_t>(groups_.host()), static_cast<std::size_t>(job.rows())};
  }

  rule::Radius radius_;
  Mirror groups_;

 private:
  Tensor order_;
};

/// Replaces each parent of a Forest with its root.
void flatten(std::span<int64_t> parents);

}  // namespace gunwale::detail
