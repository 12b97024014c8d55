// The output layers' passes over a tile of logits in memory. An item is a line of it, which a team
// shares. T is float or double.
#pragma once

#include "backends/shared/loss/head_math.hpp"
#include "core/half.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace gunwale::detail::loss {

/// Neighbours that a GPU moves together. The pitch of a tile leaves room for a whole last one.
template <class T>
struct alignas(sizeof(T) == 2 ? 8 : 16) Quad {
  T at[4];
};

/// A tile's rows, or its columns.
template <class T>
struct Lines {
  /// So many loads are on their way before a member uses the first.
  static constexpr int kPack = 64 / sizeof(T);

  const T* data;
  int64_t pitch;
  int64_t step;
  int64_t length;

  static Lines of(const Tensor& matrix) {
    return {address_of<T>(matrix), matrix.stride(0), matrix.stride(1), matrix.size(1)};
  }

  /// Places `first`, `first + gap` and so on. Those past the end repeat the first.
  GUNWALE_HOST_DEVICE void load(T (&pack)[kPack], int64_t line, int64_t first, int gap) const {
    const T* from = data + line * pitch + first * step;
    const int64_t stride = gap * step;
    const int left = remaining(first);
    for (int i = 0; i < kPack; ++i) pack[i] = from[i * gap < left ? i * stride : 0];
  }

  /// The places from `first` on, as far as any pack reaches.
  [[nodiscard]] GUNWALE_HOST_DEVICE int remaining(int64_t first) const {
    return static_cast<int>(length - first < (1 << 20) ? length - first : 1 << 20);
  }
};

/// The gradients by a tile of logits, in the inputs' dtype and the totals' scale.
struct SlopeTile {
  void* data = nullptr;
  Dtype dtype = Dtype::float32;
  int64_t pitch = 0;
  const LossTotals* totals = nullptr;

  static SlopeTile of(const Tensor& matrix, const LossTotals* totals) {
    return {matrix.raw_data(), matrix.dtype(), matrix.stride(0), totals};
  }

  template <class T>
  GUNWALE_HOST_DEVICE void store(int64_t row, int64_t column, T value) const {
    const int64_t at = row * pitch + column;
    if (sizeof(T) == 8 && dtype == Dtype::float64) {
      static_cast<double*>(data)[at] = value;
    } else if (dtype == Dtype::float32) {
      static_cast<float*>(data)[at] = static_cast<float>(value);
    } else {
      static_cast<std::uint16_t*>(data)[at] = narrowed(static_cast<float>(value));
    }
  }

  /// Four columns from a multiple of four on.
  template <class T>
  GUNWALE_HOST_DEVICE void store(int64_t row, int64_t column, const Quad<T>& values) const {
    const int64_t at = (row * pitch + column) / 4;
    if (dtype == Dtype::float32 || dtype == Dtype::float64) {
      static_cast<Quad<T>*>(data)[at] = values;
      return;
    }
    Quad<std::uint16_t> halves{};
    for (int i = 0; i < 4; ++i) halves.at[i] = narrowed(static_cast<float>(values.at[i]));
    static_cast<Quad<std::uint16_t>*>(data)[at] = halves;
  }

 private:
  [[nodiscard]] GUNWALE_HOST_DEVICE std::uint16_t narrowed(float value) const {
#ifdef __CUDA_ARCH__
    return dtype == Dtype::float16 ? __half_as_ushort(__float2half(value))
                                   : __bfloat16_as_ushort(__float2bfloat16(value));
#else
    return dtype == Dtype::float16 ? float_to_float16(value) : float_to_bfloat16(value);
#endif
  }
};

template <class Team>
GUNWALE_HOST_DEVICE double team_total(const Team& team, double value) {
  return team.reduce(value, [](double a, double b) { return a + b; });
}

template <class Team, class T>
GUNWALE_HOST_DEVICE T team_largest(const Team& team, T value) {
  return team.reduce(value, [](T a, T b) { return a > b ? a : b; });
}

/// Adds the line to its summary, which starts anew at class 0.
template <class T>
struct Summarise {
  LossRule rule;
  Lines<T> logits;
  Aims aims;
  int64_t first_class;
  TokenSummary* summaries;

  template <class Team>
  GUNWALE_HOST_DEVICE void operator()(const Team& team, int64_t line) const {
    constexpr int kPack = Lines<T>::kPack;
    if (aims.ignores(line)) return;
    const int64_t own = aims.column(line, first_class, logits.length);
    const int gap = team.size();
    T max = kNoMax<T>;
    T before = kNoMax<T>;
    Falls<T> falls(rule, max);
    TokenSummary found{max, 0, 0, kUndefined, 0};
    const auto raise = [&](T largest) {
      if (!(largest > max)) return;
      falls.move_to(largest);
      rebase(found, largest, falls.of(max));
      max = largest;
    };
    for (int64_t first = team.lane(); first < logits.length; first += kPack * gap) {
      T pack[kPack];
      logits.load(pack, line, first, gap);
      const int left = logits.remaining(first);
      const int place =
          own < first ? -1 : static_cast<int>(own - first < left ? own - first : left);
      const auto counts = [&](int i) { return i * gap < left && i * gap != place; };
      T largest = max;
      for (int i = 0; i < kPack; ++i) {
        largest = counts(i) && pack[i] > largest ? pack[i] : largest;
        before = i * gap < place && pack[i] > before ? pack[i] : before;
      }
      raise(largest);
      T sum = 0;
      T moment = 0;
      for (int i = 0; i < kPack; ++i) {
        const T fall = falls.of(pack[i]);
        const T share = counts(i) ? exponential(fall) : 0;
        sum += share;
        moment += weighted(share, fall);
      }
      found.sum += sum;
      found.moment += moment;
    }
    raise(team_largest(team, max));
    found.sum = team_total(team, found.sum);
    found.moment = team_total(team, found.moment);
    found.before = team_largest(team, before);
    if (team.lane() > 0) return;
    if (first_class > 0) {
      merge(summaries[line], found, rule);
    } else {
      summaries[line] = found;
    }
    if (own >= 0 && own < logits.length)
      summaries[line].target = logits.data[line * logits.pitch + own * logits.step];
  }
};

/// Writes the gradient by each logit; a target's is yet to be put right. `out` may be the logits.
template <class T>
struct Slopes {
  LossRule rule;
  Lines<T> logits;
  const RowPull* of_rows;
  /// Null, or what the columns add under a rule with no cap.
  const RowPull* of_columns;
  SlopeTile out;

  template <class Team>
  GUNWALE_HOST_DEVICE void operator()(const Team& team, int64_t row) const {
    constexpr int kPack = Lines<T>::kPack;
    const RowPull pull = of_rows[row];
    const double scale = out.totals->gradient_scale;
    const Falls<T> falls(rule, static_cast<T>(pull.max));
    const auto lift = static_cast<T>(pull.lift * scale);
    const auto tilt = static_cast<T>(pull.tilt * scale);
    const bool is_idle = lift == 0 && tilt == 0;
    const int gap = team.size();
    for (int64_t first = team.lane(); first < logits.length; first += kPack * gap) {
      T pack[kPack];
      logits.load(pack, row, first, gap);
      const int left = logits.remaining(first);
      for (int i = 0; i < kPack; ++i) {
        if (i * gap >= left) continue;
        const int64_t column = first + i * gap;
        const T fall = falls.of(pack[i]);
        T slope = weighted(exponential(fall), lift + tilt * fall) * falls.cap_slope(pack[i]);
        if (is_idle) slope = 0;
        if (of_columns != nullptr) {
          const T down = (pack[i] - static_cast<T>(of_columns[column].max)) * T(rule.scale);
          slope += weighted(static_cast<T>(of_columns[column].lift * scale), exponential(down));
        }
        out.store(row, column, slope);
      }
    }
  }
};

/// One item, whose line is the pulls. It scales gradients to fill float16's range.
struct FitScale {
  const RowPull* of_rows;
  int64_t rows;
  const RowPull* of_columns;
  int64_t columns;
  LossTotals* totals;

  template <class Team>
  GUNWALE_HOST_DEVICE void operator()(const Team& team, int64_t /*item*/) const {
    double largest = 0;
    for (int64_t i = team.lane(); i < rows + columns; i += team.size()) {
      const double bound = i < rows ? of_rows[i].bound : of_columns[i - rows].bound;
      if (bound > largest && std::isfinite(bound)) largest = bound;
    }
    largest = team_largest(team, largest);
    if (team.lane() == 0) fit_gradient_scale(*totals, largest);
  }
};

/// Zeroes an array, a piece to an item, if a number on the device is 0.
struct ClearUnless {
  static constexpr int64_t kPiece = 1 << 20;

  WideArray number;
  std::uint16_t* data;
  int64_t count;

  template <class Team>
  GUNWALE_HOST_DEVICE void operator()(const Team& team, int64_t piece) const {
    if (number[0] != 0) return;
    const int64_t end = (piece + 1) * kPiece < count ? (piece + 1) * kPiece : count;
    for (int64_t at = piece * kPiece + team.lane(); at < end; at += team.size()) data[at] = 0;
  }
};

}  // namespace gunwale::detail::loss
