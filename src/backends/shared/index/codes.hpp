// Rows as a byte for each feature, and the bounds that those put on a pair's key.
//
// A row is measured from a centre, rotated so that no feature stands out, and rounded. With u and v
// such a row and query, every coded metric orders rows by base + slope * term - u.v, and rounding
// moves u.v by at most |v'| |u - u'| + |v - v'| |u|. docs/internals/accuracy.md has the derivation.
#pragma once

#include "backends/shared/pairs/row_change.hpp"
#include "backends/shared/pairs/search_order.hpp"
#include "index/kernels.hpp"

namespace gunwale::detail::scalar {

/// A limit that every bound passes, and one that none of a coded row does.
inline constexpr float kOpenLimit = std::numeric_limits<float>::max();
inline constexpr float kClosedLimit = -std::numeric_limits<float>::infinity();
/// The loss of a row that no code can stand for, which is always a candidate.
inline constexpr float kUnbounded = 0x1p127F;

/// The key that stands for a NaN distance, which comes after all others.
inline constexpr float kNaNKey = 0x1p100F;

/// Feature k is about step * (byte - 128), or with the high four bits alone step * (16 high - 120).
struct alignas(16) CodeMarks {
  float step;
  float term;
  float length;
  /// The lengths of the two residuals, as bfloat16s: that of the high bits in the low half.
  std::uint32_t losses;

  [[nodiscard]] GUNWALE_FORMULA float coarse_loss() const { return from_bits(losses << 16); }
  [[nodiscard]] GUNWALE_FORMULA float fine_loss() const { return from_bits(losses & 0xffff0000U); }

  GUNWALE_FORMULA static float from_bits(std::uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof(bits));
    return value;
  }
  /// Rounds up.
  GUNWALE_FORMULA static std::uint32_t shortened(float loss) {
    std::uint32_t bits = 0;
    memcpy(&bits, &loss, sizeof(bits));
    return (bits + 0xffff) >> 16;
  }
};

/// Feature k is about step * byte, with a signed byte.
struct alignas(16) QueryMarks {
  float step;
  /// Lowered by its own error, of which `slack` is twice. NaN if the query cannot be coded.
  float base;
  float slope;
  /// The rounded query's length, and that of its residual.
  float reach;
  float loss;
  float slack;
  /// Of the bytes.
  std::int32_t sum;

  /// From the products of the query's bytes with the high four bits, and with the low.
  [[nodiscard]] GUNWALE_FORMULA int coarse_product(int high) const { return 16 * high - 120 * sum; }
  [[nodiscard]] GUNWALE_FORMULA int fine_product(int high, int low) const {
    return 16 * high + low - 128 * sum;
  }

  [[nodiscard]] GUNWALE_FORMULA float estimate(const CodeMarks& row, int product) const {
    return base + slope * row.term - step * (row.step * static_cast<float>(product));
  }
  [[nodiscard]] GUNWALE_FORMULA float lower(const CodeMarks& row, int product,
                                            float row_loss) const {
    return estimate(row, product) - (reach * row_loss + loss * row.length);
  }
  [[nodiscard]] GUNWALE_FORMULA float upper(const CodeMarks& row, int product) const {
    if (row.fine_loss() >= kUnbounded) return kOpenLimit;
    return estimate(row, product) + (reach * row.fine_loss() + loss * row.length) +
           (slack + 0x1p-18F * magnitude(slope * row.term));
  }
};

/// A candidate of a scan.
struct alignas(16) Bounded {
  float lower;
  float upper;
  Slot slot;
};

/// A key of search_order.hpp in the units of the bounds.
GUNWALE_FORMULA double in_bound_units(double key, const MetricRecipe& recipe) {
  return recipe.is_euclidean() ? scaled_square(key, 1, recipe) / 2 : key;
}

/// A limit that lets through every row with this key or a lower one.
GUNWALE_FORMULA float limit_for(double key, const MetricRecipe& recipe) {
  const double bound = in_bound_units(key, recipe);
  // Coded rows have keys within 2^±83, and any other's lower bound is below this.
  const auto limit = at_least<float>(bound < -0x1p85 ? -0x1p85 : bound);
  return limit < kOpenLimit ? limit : kOpenLimit;
}

/// A CodedMetric and a Frame, as addresses.
struct Coding {
  MetricRecipe recipe;
  RowConstants row;
  int depth;
  const double* centre;
  double inverse_length;

  static Coding of(const CodedMetric& metric, const Frame& frame) {
    return {metric.problem.recipe, RowConstants::of(metric.constants, metric.problem.width),
            static_cast<int>(metric.depth()), address_of<double>(frame.copy),
            frame.length > 0x1p-200 ? 1 / frame.length : 0};
  }
};

/// Works on one row at a time. Each buffer has `depth` numbers, and `spare` may lie over `row`.
template <class Team>
class Coder {
 public:
  GUNWALE_FORMULA Coder(const Team& team, const Coding& coding, double* row, float* values,
                        float* spare)
      : team_(team), coding_(coding), row_(row), values_(values), spare_(spare) {}

  // Before either of these, the caller puts the features in `row`.

  /// Byte j of a plane holds feature j, and in its high bits feature j + depth / 2.
  GUNWALE_FORMULA CodeMarks code_row(std::uint8_t* __restrict high,
                                     std::uint8_t* __restrict low) const {
    change();
    const bool has_nan = std::isnan(sum([&](int k) { return magnitude(row_[k]); }));
    const double squared = centre(1);
    // An inner product's term is a share of `length`, which the query's loss allows for.
    const double term = is_products() ? -along_centre() : squared / 2 * (1 - 0x1p-20);
    const Rotated turned = rotate(squared);
    const float* __restrict values = turned.values;
    const int half = coding_.depth / 2;
    int coarse = 0;
    int fine = 0;
    for (int j = team_.lane(); j < half; j += team_.size()) {
      int bytes[2];
      for (int i = 0; i < 2; ++i) {
        const float steps = values[j + i * half] * turned.inverse_step;
        bytes[i] = nearest(steps) + 128;
        fine += square_above(1024 * (steps - static_cast<float>(bytes[i] - 128)));
        coarse += square_above(64 * (steps - static_cast<float>((bytes[i] & 0xf0) - 120)));
      }
      high[j] = static_cast<std::uint8_t>(bytes[0] >> 4 | (bytes[1] & 0xf0));
      low[j] = static_cast<std::uint8_t>((bytes[0] & 15) | bytes[1] << 4);
    }
    const float coarse_loss = turned.loss(total(coarse), 64);
    const float fine_loss = turned.loss(total(fine), 1024);
    if (has_nan && !is_products()) return {0, kNaNKey, 0, 0};
    if (!(squared < kMostSquare)) return {0, 0, 0, CodeMarks::shortened(kUnbounded) * 0x10001};
    return {turned.step, static_cast<float>(term), turned.length,
            CodeMarks::shortened(coarse_loss) | CodeMarks::shortened(fine_loss) << 16};
  }

  /// Calls `store(k, byte)` for each feature of the code.
  template <class Store>
  GUNWALE_FORMULA QueryMarks code_query(Store store) const {
    change();
    // An inner product keeps its order for any share of the centre, so the nearest one is taken
    // off.
    const double slope = is_products() ? along_centre() : 1;
    const double products = sum([&](int k) { return is_products() ? row_[k] * centre_at(k) : 0; });
    const double sizes =
        sum([&](int k) { return is_products() ? magnitude(row_[k] * centre_at(k)) : 0; });
    const double squared = centre(is_products() ? slope * coding_.inverse_length : 1);
    const Rotated turned = rotate(squared);
    int bytes = 0;
    int squares = 0;
    int lost = 0;
    for (int k = team_.lane(); k < coding_.depth; k += team_.size()) {
      const float steps = turned.values[k] * turned.inverse_step;
      const int byte = nearest(steps);
      store(k, static_cast<std::int8_t>(byte));
      bytes += byte;
      squares += byte * byte;
      lost += square_above(1024 * (steps - static_cast<float>(byte)));
    }
    const double base = is_products() ? -products : squared / 2;
    const double error = 0x1p-20 * magnitude(base) + 0x1p-36 * sizes +
                         (coding_.recipe.is_angular() ? 0x1p-36 : 0x1p-100);
    const bool is_coded = squared < kMostSquare && sizes < kMostSquare && magnitude(slope) < 0x1p40;
    const float reach = turned.loss(total(squares), 1);
    const double roundings = 0x1p-16 * reach + (is_products() ? 0x1p-19 * magnitude(slope) : 0);
    return {larger(turned.step, 0x1p-48F),
            static_cast<float>(is_coded ? base - error : kNaN),
            static_cast<float>(slope),
            reach,
            static_cast<float>(turned.loss(total(lost), 1024) + roundings),
            static_cast<float>(2 * error),
            total(bytes)};
  }

 private:
  /// Lengths beyond 2^40 are not coded, and those under 2^-40 are coded as zeros.
  static constexpr double kMostSquare = 0x1p80;
  static constexpr float kLeastLength = 0x1p-40F;

  struct Rotated {
    const float* values;
    float step;
    float inverse_step;
    float length;

    /// A length from its square in 1 / `parts` of a step.
    [[nodiscard]] GUNWALE_FORMULA float loss(int squares, float parts) const {
      return larger(step * std::sqrt(static_cast<float>(squares)) / parts * 1.0001F, kLeastLength);
    }
  };

  [[nodiscard]] GUNWALE_FORMULA bool is_products() const {
    return coding_.recipe.formula == Formula::products;
  }
  /// The centre is padded with zeros, as `row` is.
  [[nodiscard]] GUNWALE_FORMULA double centre_at(int k) const { return coding_.centre[k]; }

  GUNWALE_FORMULA void change() const {
    for (int64_t k = coding_.row.width + team_.lane(); k < coding_.depth; k += team_.size())
      row_[k] = 0;
    team_.sync();
    change_row(team_, row_, coding_.recipe, coding_.row);
  }

  /// Takes off a share of the centre, applies the weights, and returns the squared length.
  GUNWALE_FORMULA double centre(double share) const {
    team_.sync();
    for (int k = team_.lane(); k < coding_.depth; k += team_.size())
      row_[k] -= share * centre_at(k);
    for (int k = team_.lane(); coding_.row.weights != nullptr && k < coding_.row.width;
         k += team_.size()) {
      row_[k] *= coding_.row.weights[k];
    }
    team_.sync();
    return sum([&](int k) { return row_[k] * row_[k]; });
  }

  [[nodiscard]] GUNWALE_FORMULA double along_centre() const {
    return sum([&](int k) { return row_[k] * centre_at(k); }) * coding_.inverse_length;
  }

  /// Fixed signs, then stages that each take features j and j + depth / 2 to their sum and their
  /// difference. Two stages double every length, and after log2(depth) each feature has met all.
  GUNWALE_FORMULA Rotated rotate(double squared) const {
    const int half = coding_.depth / 2;
    int doublings = 0;
    while (1 << 2 * doublings <= half) ++doublings;
    const bool is_coded = squared >= 1 / kMostSquare && squared < kMostSquare;
    const float scale = 1.0F / static_cast<float>(1 << doublings);
    for (int k = team_.lane(); k < coding_.depth; k += team_.size()) {
      unsigned hash = static_cast<unsigned>(k + 1) * 0x9e3779b1U;
      hash = (hash ^ hash >> 15) * 0x85ebca6bU;
      const float value = static_cast<float>(row_[k]) * (hash >> 31 != 0 ? -scale : scale);
      values_[k] = is_coded ? value : 0;
    }
    for (int i = 0; i < doublings; ++i) {
      stage(values_, spare_, half);
      stage(spare_, values_, half);
    }
    team_.sync();
    // Magnitudes order like their bits.
    int top = 0;
    for (int k = team_.lane(); k < coding_.depth; k += team_.size()) {
      int bits = 0;
      memcpy(&bits, values_ + k, sizeof(bits));
      top = (bits & 0x7fffffff) > top ? bits & 0x7fffffff : top;
    }
    const float step =
        CodeMarks::from_bits(team_.reduce(top, [](int a, int b) { return a > b ? a : b; })) / 127;
    return {values_, step, is_coded ? 1 / step : 0,
            larger(static_cast<float>(std::sqrt(squared)) * 1.0001F, kLeastLength)};
  }

  GUNWALE_FORMULA void stage(const float* from, float* to, int half) const {
    team_.sync();
    for (int j = team_.lane(); j < half; j += team_.size()) {
      const float a = from[j];
      const float b = from[j + half];
      to[2 * j] = a + b;
      to[2 * j + 1] = a - b;
    }
  }

  /// Over the whole depth, in four sums that a processor can add at once.
  template <class Term>
  [[nodiscard]] GUNWALE_FORMULA double sum(Term term) const {
    double sums[4] = {};
    for (int k = team_.lane(); k < coding_.depth; k += 4 * team_.size()) {
      for (int i = 0; i < 4; ++i) {
        const int at = k + i * team_.size();
        if (team_.size() <= 8 || at < coding_.depth) sums[i] += term(at);
      }
    }
    return team_.reduce((sums[0] + sums[1]) + (sums[2] + sums[3]),
                        [](double a, double b) { return a + b; });
  }

  [[nodiscard]] GUNWALE_FORMULA int total(int own) const {
    return team_.reduce(own, [](int a, int b) { return a + b; });
  }
  GUNWALE_FORMULA static int nearest(float value) { return static_cast<int>(value + 128.5F) - 128; }
  GUNWALE_FORMULA static int square_above(float value) {
    const int above = static_cast<int>(magnitude(value)) + 1;
    return above * above;
  }

  const Team& team_;
  const Coding& coding_;
  double* row_;
  float* values_;
  float* spare_;
};

}  // namespace gunwale::detail::scalar
