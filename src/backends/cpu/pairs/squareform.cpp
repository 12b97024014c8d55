#include <algorithm>
#include <atomic>

#include "backends/cpu/runtime/backend.hpp"
#include "backends/shared/array/stored_bits.hpp"
#include "core/parallel.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail::cpu {
namespace {

/// Calls `visit(i, j)` for i <= j < n, in squares, so that the mirrored element is in the cache
/// too.
template <class Visit>
void for_each_upper(Call& call, int64_t n, Visit visit) {
  constexpr int64_t kSide = 64;
  parallel_for(call, ceil_div(n, kSide), [&](int64_t task, int /*worker*/) {
    const int64_t top = task * kSide;
    for (int64_t left = top; left < n; left += kSide) {
      for (int64_t i = top; i < std::min(n, top + kSide); ++i) {
        for (int64_t j = std::max(i, left); j < std::min(n, left + kSide); ++j) visit(i, j);
      }
    }
  });
}

class Kernels final : public SquareformKernels {
 public:
  void expand(Call& call, const Tensor& matrix, const Tensor& condensed) const override {
    const int64_t n = matrix.size(0);
    visit_bits(matrix.dtype(), [&]<class Bits>(Bits) {
      auto* square = static_cast<Bits*>(matrix.raw_data());
      const auto* pairs = static_cast<const Bits*>(condensed.raw_data());
      for_each_upper(call, n, [=](int64_t i, int64_t j) {
        square[i * n + j] = square[j * n + i] = i < j ? pairs[condensed_origin(n, i) + j] : Bits{0};
      });
    });
  }

  void condense(Call& call, const Tensor& condensed, const Tensor& matrix) const override {
    const int64_t n = matrix.size(0);
    visit_bits(matrix.dtype(), [&]<class Bits>(Bits) {
      const auto* square = static_cast<const Bits*>(matrix.raw_data());
      auto* pairs = static_cast<Bits*>(condensed.raw_data());
      for_each_upper(call, n, [=](int64_t i, int64_t j) {
        if (i < j) pairs[condensed_origin(n, i) + j] = square[i * n + j];
      });
    });
  }

  int64_t find_asymmetry(Call& call, const Tensor& matrix) const override {
    const int64_t n = matrix.size(0);
    const StoredValues values(matrix.dtype());
    std::atomic<int64_t> first{kUnlimited};
    visit_bits(matrix.dtype(), [&]<class Bits>(Bits) {
      const auto* square = static_cast<const Bits*>(matrix.raw_data());
      for_each_upper(call, n, [&](int64_t i, int64_t j) {
        if (values.equal(square[i * n + j], i < j ? square[j * n + i] : 0)) return;
        int64_t seen = first;
        while (i * n + j < seen && !first.compare_exchange_weak(seen, i * n + j)) {
        }
      });
    });
    return first;
  }
};

}  // namespace

const SquareformKernels& squareform_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cpu
