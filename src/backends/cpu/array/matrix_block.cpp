// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/array/matrix_block.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/simd/simd_targets.hpp"
#include "core/half.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/array/matrix_block.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// clang-format off
#include "backends/cpu/simd/short_floats.inc"
#include "backends/cpu/simd/run_lanes.inc"
// clang-format on

template <class T>
class BlockProduct {
  using D = hn::ScalableTag<T>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  /// The register tile.
  static constexpr int64_t kRows = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX3 ? 12 : 6;
  static constexpr int64_t kColumns = 2 * kLanes;
  static constexpr int64_t kDepth = kMatrixDepthBytes / sizeof(T);

 public:
  static void run(const MatrixBlock& block) {
    T* left = static_cast<T*>(block.scratch);
    T* right = left + kMatrixRows * kDepth;
    for (int64_t k = 0; k < block.depth; k += kDepth) {
      const int64_t depth = std::min(kDepth, block.depth - k);
      const bool adds = block.accumulate || k > 0;
      pack<kRows>(left, block.left, 0, block.left.count, k, depth);
      for (int64_t first = 0; first < block.right.count; first += kMatrixColumns) {
        const int64_t columns = std::min(kMatrixColumns, block.right.count - first);
        pack<kColumns>(right, block.right, first, columns, k, depth);
        for (int64_t j = 0; j < columns; j += kColumns) {
          for (int64_t i = 0; i < block.left.count; i += kRows) {
            T* result = static_cast<T*>(block.result) + i * block.pitch + first + j;
            const Tile tile{left + i * depth, right + j * depth, depth, T(block.factor)};
            if (i + kRows <= block.left.count && j + kColumns <= columns) {
              whole_tile(tile, result, block.pitch, adds);
            } else {
              edge_tile(tile, result, block.pitch, adds, std::min(kRows, block.left.count - i),
                        std::min(kColumns, columns - j));
            }
          }
        }
      }
    }
  }

 private:
  struct Tile {
    const T* left;
    const T* right;
    int64_t depth;
    T factor;
  };

  /// Stores panels of kWidth lines, each step by step along the summed axis and padded with zeros.
  template <int64_t kWidth>
  static void pack(T* HWY_RESTRICT panels, const MatrixLines& lines, int64_t first, int64_t count,
                   int64_t k, int64_t depth) {
    Run across = advanced(lines.first, k);
    across.stride = lines.stride;
    across = advanced(across, first);
    const auto along = [&](int64_t line) HWY_ATTR {
      Run run = advanced(across, line);
      run.stride = lines.first.stride;
      return run;
    };
    if (lines.first.stride != 1) {
      std::array<T, kMatrixRows> step{};
      for (int64_t at = 0; at < depth; ++at) {
        Run run = advanced(along(0), at);
        run.stride = lines.stride;
        load_run(step.data(), run, count);
        for (int64_t line = 0; line < count; line += kWidth) {
          std::copy_n(&step[line], kWidth, panels + line * depth + at * kWidth);
        }
      }
      return;
    }
    // Two lines at once, since a pair moves with one store.
    alignas(64) std::array<T, 2 * kDepth> pair;
    for (int64_t line = 0; line < round_up(count, kWidth); line += 2) {
      for (int64_t side = 0; side < 2; ++side) {
        if (line + side < count) {
          load_run(&pair[side * kDepth], along(line + side), depth);
        } else {
          std::fill_n(&pair[side * kDepth], depth, T(0));
        }
      }
      T* to = panels + (line - line % kWidth) * depth + line % kWidth;
      for (int64_t at = 0; at < depth; ++at) {
        to[at * kWidth] = pair[at];
        to[at * kWidth + 1] = pair[kDepth + at];
      }
    }
  }

  HWY_NOINLINE static void whole_tile(const Tile& tile, T* result, int64_t pitch, bool adds) {
    hn::Vec<D> sums[kRows][2];
    HWY_UNROLL(12)
    for (int r = 0; r < kRows; ++r) {
      sums[r][0] = sums[r][1] = hn::Zero(D());
      __builtin_prefetch(result + r * pitch, 1);
      __builtin_prefetch(result + r * pitch + kColumns - 1, 1);
    }
    const T* left = tile.left;
    const T* right = tile.right;
    HWY_UNROLL(4)
    for (int64_t k = tile.depth; k > 0; --k, left += kRows, right += kColumns) {
      const auto low = hn::LoadU(D(), right);
      const auto high = hn::LoadU(D(), right + kLanes);
      HWY_UNROLL(12)
      for (int r = 0; r < kRows; ++r) {
        const auto value = hn::Set(D(), left[r]);
        sums[r][0] = hn::MulAdd(value, low, sums[r][0]);
        sums[r][1] = hn::MulAdd(value, high, sums[r][1]);
      }
    }
    const auto factor = hn::Set(D(), tile.factor);
    HWY_UNROLL(12)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(2)
      for (int c = 0; c < 2; ++c) {
        T* to = result + r * pitch + c * kLanes;
        const auto before = adds ? hn::LoadU(D(), to) : hn::Zero(D());
        hn::StoreU(hn::MulAdd(sums[r][c], factor, before), D(), to);
      }
    }
  }

  /// The same arithmetic on a copy, so that an element's bits do not depend on where it lies.
  static void edge_tile(const Tile& tile, T* result, int64_t pitch, bool adds, int64_t rows,
                        int64_t columns) {
    std::array<T, kRows * kColumns> copy{};
    for (int64_t r = 0; adds && r < rows; ++r) {
      std::copy_n(result + r * pitch, columns, &copy[r * kColumns]);
    }
    whole_tile(tile, copy.data(), kColumns, adds);
    for (int64_t r = 0; r < rows; ++r)
      std::copy_n(&copy[r * kColumns], columns, result + r * pitch);
  }
};

void run_block(const MatrixBlock& block) {
  if (block.left.first.dtype == Dtype::float64) return BlockProduct<double>::run(block);
  BlockProduct<float>::run(block);
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(run_block);

void multiply_block(const MatrixBlock& block) { HWY_DYNAMIC_DISPATCH(run_block)(block); }

}  // namespace gunwale::detail::cpu
#endif
