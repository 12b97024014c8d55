// One thread's part of a matrix product.
#pragma once

#include "backends/cpu/runtime/convert.hpp"

namespace gunwale::detail::cpu {

/// Packed factors of these sizes share the second-level cache. Every register tile divides the
/// first two, and a packed line has kMatrixDepthBytes.
inline constexpr int64_t kMatrixRows = 192;
inline constexpr int64_t kMatrixColumns = 128;
inline constexpr int64_t kMatrixDepthBytes = 1024;

/// Rows of the left factor or columns of the right.
struct MatrixLines {
  /// The first line, along the summed axis.
  Run first;
  int64_t count;
  int64_t stride;
};

struct MatrixBlock {
  /// At most kMatrixRows.
  MatrixLines left;
  MatrixLines right;
  int64_t depth;
  /// float64 for float64 factors, else float32.
  void* result;
  int64_t pitch;
  double factor;
  bool accumulate;
  /// Room for kMatrixRows + kMatrixColumns packed lines.
  void* scratch;
};

void multiply_block(const MatrixBlock& block);

}  // namespace gunwale::detail::cpu
