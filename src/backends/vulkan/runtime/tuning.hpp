// Every size that is chosen for a device. Shaders take them as specialisation constants. They were
// tuned on an H200; other GPUs get the same, as far as their limits allow.
#pragma once

#include "backends/vulkan/runtime/driver.hpp"

namespace gunwale::detail::vulkan {

/// The iterations that one invocation's loops may have. Debian's lavapipe silently ends them after
/// 65,535 in all.
inline int64_t most_loops(const Adapter& adapter) {
  return adapter.is_hardware() ? 1 << 19 : 1 << 15;
}

/// The multiply-adds of one dispatch, which a small GPU does in a twentieth of a second.
inline int64_t most_product_work(bool is_cooperative) {
  return int64_t{1} << (is_cooperative ? 37 : 35);
}

/// The pairs times features from which packing the rows for a product repays its waits.
inline int64_t least_matrix_form_work(bool is_hardware) {
  return int64_t{1} << (is_hardware ? 29 : 22);
}

/// Each of 16 x 16 invocations holds so many rows and columns of sums: 4 or 8. Shared memory holds
/// `depth` values of k, of which each invocation brings whole fours.
struct PlainTile {
  int32_t rows;
  int32_t columns;
  int32_t depth;
};

/// Totals take as many registers again as the sums.
inline PlainTile plain_tile(const Adapter& adapter, int64_t rows, int64_t columns,
                            bool has_totals) {
  // Small tiles are for small products, and for drivers that take long to compile large ones.
  if (!adapter.is_hardware() || std::min(rows, columns) <= 64 || rows * columns < 1 << 20)
    return {4, 4, 16};
  return has_totals ? PlainTile{4, 8, 16} : PlainTile{8, 8, 8};
}

/// Subgroups lie `down` x `across`, each with `tall` x `wide` matrices of sums. The large tiles
/// take 39 KiB of shared memory, and a driver may hang on one that does not fit.
struct CooperativeTile {
  int32_t down;
  int32_t across;
  int32_t tall;
  int32_t wide;
};

inline CooperativeTile cooperative_tile(const Adapter& adapter, const MatrixShape& shape,
                                        bool has_totals) {
  if (adapter.subgroup_size != 32 || shape.m * shape.n < 256 || adapter.shared_bytes < 40 * 1024)
    return {2, 2, 2, 2};
  return has_totals ? CooperativeTile{2, 4, 4, 2} : CooperativeTile{2, 2, 4, 4};
}

/// The tiles that one group of a cooperative filter takes, when the product has so many.
inline int32_t tiles_of_filter_group(const Adapter& adapter, int64_t tiles) {
  return static_cast<int32_t>(
      std::clamp<int64_t>(tiles / (adapter.is_hardware() ? 2048 : 8), 1, 8));
}

}  // namespace gunwale::detail::vulkan
