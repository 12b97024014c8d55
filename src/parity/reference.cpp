#include "parity/reference.hpp"

#include <algorithm>
#include <cmath>
#include <type_traits>

namespace gunwale::parity {
namespace {

using Complex = std::complex<Real>;

constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

/// The real part of u times the conjugate of v.
Real product(Real u, Real v) { return u * v; }
Real product(Complex u, Complex v) { return u.real() * v.real() + u.imag() * v.imag(); }
Real modulus(Real value) { return std::abs(value); }
Real modulus(Complex value) { return std::sqrt(product(value, value)); }
Real power(Real base, Real exponent) {
  if (exponent == 1 || exponent == 2) return exponent == 1 ? base : base * base;
  return std::exp2(exponent * std::log2(base));
}

template <class Term>
Real sum(std::size_t count, Term term) {
  Real total = 0;
  for (std::size_t k = 0; k < count; ++k) total += term(k);
  return total;
}

template <class Wide, class Stored>
void append(std::vector<Wide>& values, const Tensor& tensor) {
  for (const Stored value : tensor.to_vector<Stored>()) values.emplace_back(value);
}

template <class T>
Real chebyshev(std::span<const T> u, std::span<const T> v, std::span<const Real> w) {
  Real largest = 0;
  for (std::size_t k = 0; k < u.size(); ++k) {
    const Real difference = modulus(u[k] - v[k]);
    if (std::isnan(difference)) return kNaN;
    if (w[k] > 0) largest = std::max(largest, difference);
  }
  return largest;
}

template <class T>
Real minkowski(std::span<const T> u, std::span<const T> v, std::span<const Real> w, Real p) {
  if (p == 0) return sum(u.size(), [&](auto k) { return u[k] != v[k] ? w[k] : 0; });
  const Real largest = chebyshev(u, v, w);
  if (std::isinf(p) || largest == 0 || !std::isfinite(largest)) return largest;
  const Real total = sum(u.size(), [&](auto k) {
    return w[k] > 0 ? w[k] * power(modulus(u[k] - v[k]) / largest, p) : 0;
  });
  return largest * power(total, 1 / p);
}

/// p log(p / m) with m = (p + q) / 2. As log1p it stays accurate when p is close to q.
Real relative_entropy(Real p, Real q) {
  if (p == 0) return 0;
  return p * (p < q / 2 ? std::log(2 * p / (p + q)) : std::log1p((p - q) / (p + q)));
}

/// The haversine formula and its complement, so that neither end loses digits.
Real great_circle(Real latitude, Real longitude, Real other_latitude, Real other_longitude) {
  const auto square = [](Real value) { return value * value; };
  const Real both = std::cos(latitude) * std::cos(other_latitude);
  const Real across = (longitude - other_longitude) / 2;
  const Real near =
      square(std::sin((latitude - other_latitude) / 2)) + both * square(std::sin(across));
  const Real far =
      square(std::sin((latitude + other_latitude) / 2)) + both * square(std::cos(across));
  return 2 * std::atan2(std::sqrt(std::max<Real>(near, 0)), std::sqrt(std::max<Real>(far, 0)));
}

/// (u - v)' matrix (u - v).
template <class T>
Real quadratic_form(std::span<const T> u, std::span<const T> v, std::span<const Real> matrix) {
  const std::size_t size = u.size();
  return sum(size, [&](auto i) {
    return sum(size,
               [&](auto j) { return matrix[i * size + j] * product(u[i] - v[i], u[j] - v[j]); });
  });
}

/// Gauss-Jordan elimination in place; a positive definite matrix needs no pivoting.
void invert(std::vector<Real>& matrix, std::size_t size) {
  for (std::size_t pivot = 0; pivot < size; ++pivot) {
    Real* pivot_row = &matrix[pivot * size];
    const Real scale = pivot_row[pivot];
    pivot_row[pivot] = 1;
    for (std::size_t j = 0; j < size; ++j) pivot_row[j] /= scale;
    for (std::size_t i = 0; i < size; ++i) {
      if (i == pivot) continue;
      const Real factor = matrix[i * size + pivot];
      matrix[i * size + pivot] = 0;
      for (std::size_t j = 0; j < size; ++j) matrix[i * size + j] -= factor * pivot_row[j];
    }
  }
}

/// The statistics of the columns of a row-major matrix.
template <class T>
class Columns {
 public:
  Columns(std::span<const T> values, std::size_t features)
      : values_(values), rows_(features == 0 ? 0 : values.size() / features), mean_(features) {
    for (std::size_t i = 0; i < values.size(); ++i) mean_[i % features] += values[i];
    for (T& total : mean_) total /= static_cast<Real>(rows_);
  }

  [[nodiscard]] std::span<const T> mean() const { return mean_; }

  [[nodiscard]] Real covariance(std::size_t a, std::size_t b) const {
    const Real total = sum(rows_, [&](auto i) {
      const T* row = &values_[i * mean_.size()];
      return product(row[a] - mean_[a], row[b] - mean_[b]);
    });
    return total / (static_cast<Real>(rows_) - 1);
  }

 private:
  std::span<const T> values_;
  std::size_t rows_;
  std::vector<T> mean_;
};

/// Subtracts the weighted mean. Going by way of the first value leaves a constant row exactly 0.
template <class T>
void centre(std::span<T> row, std::span<const Real> w) {
  if (row.empty()) return;
  const T first = row[0];
  T mean{};
  for (std::size_t k = 0; k < row.size(); ++k) mean += w[k] * (row[k] -= first);
  mean /= sum(row.size(), [&](auto k) { return w[k]; });
  for (T& value : row) value -= mean;
}

template <class T>
void divide(std::span<T> row, Real divisor) {
  for (T& value : row) value /= divisor;
}

}  // namespace

Reference::Reference(const Tensor& x, const Tensor& y, const DistanceOptions& options,
                     Sample sample)
    : rows_(x.size(0)),
      columns_(y.size(0)),
      features_(x.size(1)),
      metric_(options.metric),
      p_(options.p) {
  if (options.weights.defined()) {
    append<Real, double>(weights_, options.weights);
  } else {
    weights_.assign(features_, 1);
  }
  if (options.period.defined()) append<Real, double>(periods_, options.period.expand({features_}));
  if (is_complex(x.dtype()) || is_complex(y.dtype())) {
    for (const Tensor& input : {x, y}) append<Complex, std::complex<double>>(complex_, input);
    for (const Complex value : complex_) {
      originals_.push_back(static_cast<double>(value.real()));
      originals_.push_back(static_cast<double>(value.imag()));
    }
    prepare(complex_, options, sample);
  } else {
    for (const Tensor& input : {x, y}) append<Real, double>(real_, input);
    originals_.assign(real_.begin(), real_.end());
    prepare(real_, options, sample);
  }
}

template <class T>
void Reference::prepare(std::vector<T>& values, const DistanceOptions& options, Sample sample) {
  const std::size_t size = features_;
  const std::size_t first_sampled = sample == Sample::both_inputs ? 0 : rows_ * size;
  const Columns<T> columns(std::span<const T>(values).subspan(first_sampled), size);

  if (metric_ == Metric::seuclidean) {
    std::vector<Real> given;
    if (options.variances.defined()) append<Real, double>(given, options.variances);
    for (std::size_t k = 0; k < size; ++k) {
      weights_[k] = 1 / (given.empty() ? columns.covariance(k, k) : given[k]);
    }
  } else if (metric_ == Metric::mahalanobis && options.inverse_covariance.defined()) {
    append<Real, double>(inverse_covariance_, options.inverse_covariance);
  } else if (metric_ == Metric::mahalanobis) {
    for (std::size_t i = 0; i < size * size; ++i) {
      inverse_covariance_.push_back(columns.covariance(i / size, i % size));
    }
    invert(inverse_covariance_, size);
  }

  for (std::int64_t i = 0; i < rows_ + columns_; ++i) {
    const std::span<T> row = std::span<T>(values).subspan(i * size, size);
    if (metric_ == Metric::correlation) centre(row, weights_);
    const Real norm =
        std::sqrt(sum(size, [&](auto k) { return weights_[k] * product(row[k], row[k]); }));
    const bool is_angle = metric_ == Metric::cosine || metric_ == Metric::correlation;
    if (is_angle) divide(row, norm);
    if (metric_ == Metric::jensenshannon) {
      divide(row, sum(size, [&](auto k) { return std::real(row[k]); }));
    }
    magnitudes_.push_back(
        metric_ == Metric::mahalanobis
            ? std::sqrt(quadratic_form<T>(row, columns.mean(), inverse_covariance_))
            : norm);
    has_nan_.push_back((is_angle && norm == 0) || std::any_of(row.begin(), row.end(), [](T value) {
                         return std::isnan(modulus(value));
                       }));
  }
}

template <class T>
Real Reference::measure(std::span<const T> u, std::span<const T> v) const {
  const std::span<const Real> w = weights_;
  const auto total = [&](auto term) {
    return sum(u.size(), [&](auto k) { return w[k] * term(u[k], v[k]); });
  };
  const auto difference = [](T a, T b) { return modulus(a - b); };
  const auto squared_difference = [](T a, T b) { return product(a - b, a - b); };
  const auto count = [&](bool in_u, bool in_v) {
    return total([&](T a, T b) { return (a != T{}) == in_u && (b != T{}) == in_v; });
  };
  const auto apart = [&] { return count(true, false) + count(false, true); };

  switch (metric_) {
    case Metric::euclidean:
    case Metric::seuclidean: return std::sqrt(total(squared_difference));
    case Metric::sqeuclidean: return total(squared_difference);
    case Metric::cityblock: return total(difference);
    case Metric::chebyshev: return chebyshev(u, v, w);
    case Metric::minkowski: return minkowski(u, v, w, p_);
    case Metric::cosine:
    case Metric::correlation: return total(squared_difference) / 2;  // 1 - u.v for unit vectors
    case Metric::inner_product: return total([](T a, T b) { return product(a, b); });
    case Metric::hamming:
      return total([](T a, T b) { return a != b; }) / total([](T, T) { return 1; });
    case Metric::jaccard: {
      const Real either = total([](T a, T b) { return a != T{} || b != T{}; });
      return either == 0 ? 0 : total([](T a, T b) { return (a != T{}) != (b != T{}); }) / either;
    }
    case Metric::canberra:
      return total([](T a, T b) {
        return a == T{} && b == T{} ? 0 : modulus(a - b) / (modulus(a) + modulus(b));
      });
    case Metric::braycurtis:
      return total(difference) / total([](T a, T b) { return modulus(a + b); });
    case Metric::jensenshannon:
      return std::sqrt(total([](T a, T b) {
        const Real p = std::real(a);
        const Real q = std::real(b);
        return std::max<Real>(relative_entropy(p, q) + relative_entropy(q, p), 0) / 2;
      }));
    case Metric::mahalanobis: return std::sqrt(quadratic_form(u, v, inverse_covariance_));
    case Metric::haversine:
      return great_circle(std::real(u[0]), std::real(u[1]), std::real(v[0]), std::real(v[1]));
    case Metric::dice: return apart() / (2 * count(true, true) + apart());
    case Metric::rogerstanimoto:
      return 2 * apart() / (count(true, true) + count(false, false) + 2 * apart());
    case Metric::russellrao: return (apart() + count(false, false)) / total([](T, T) { return 1; });
    case Metric::sokalsneath: return 2 * apart() / (count(true, true) + 2 * apart());
    case Metric::yule: {
      const Real crossed = count(true, false) * count(false, true);
      return crossed == 0 ? 0 : 2 * crossed / (count(true, true) * count(false, false) + crossed);
    }
  }
  return kNaN;
}

template <class T>
std::span<const T> Reference::row_of(const std::vector<T>& values, std::int64_t row) const {
  return std::span<const T>(values).subspan(row * features_, features_);
}

Real Reference::distance(std::int64_t row, std::int64_t column) const {
  const std::int64_t other = rows_ + column;
  if (has_nan_[row] || has_nan_[other]) return kNaN;
  if (!periods_.empty()) {
    std::vector<Real> gaps(features_);
    for (std::int64_t k = 0; k < features_; ++k) {
      gaps[k] = real_[row * features_ + k] - real_[other * features_ + k];
      if (periods_[k] > 0 && std::isfinite(periods_[k]))
        gaps[k] = std::remainder(gaps[k], periods_[k]);
    }
    return measure<Real>(gaps, std::vector<Real>(features_));
  }
  return complex_.empty() ? measure(row_of(real_, row), row_of(real_, other))
                          : measure(row_of(complex_, row), row_of(complex_, other));
}

Real Reference::error_bound(std::int64_t row, std::int64_t column, Real distance,
                            Dtype precision) const {
  const bool wide = precision == Dtype::float64;
  const Real relative = wide ? 1e-12L : 1e-5L;
  switch (metric_) {
    case Metric::minkowski: return relative * distance / (p_ > 0 && p_ < 1 ? p_ : 1);
    case Metric::cosine:
    case Metric::correlation: return wide ? 1e-12L : 1e-6L;
    case Metric::inner_product: return relative * magnitudes_[row] * magnitudes_[rows_ + column];
    case Metric::jensenshannon: return relative * distance + (wide ? 1e-15L : 3e-7L);
    case Metric::haversine: return relative * distance + 2e-15L;
    case Metric::mahalanobis: {
      const Real spread = magnitudes_[row] + magnitudes_[rows_ + column];
      return relative * (distance + (wide && std::isfinite(spread) ? spread : 0));
    }
    default: return relative * distance;
  }
}

bool Reference::same_values(std::int64_t first, std::int64_t second) const {
  const std::int64_t width = complex_.empty() ? features_ : 2 * features_;
  const auto row = originals_.begin() + first * width;
  return std::equal(row, row + width, originals_.begin() + second * width);
}

bool Reference::identical(std::int64_t row, std::int64_t column) const {
  return same_values(row, rows_ + column);
}

bool Reference::identical_columns(std::int64_t first, std::int64_t second) const {
  return same_values(rows_ + first, rows_ + second);
}

}  // namespace gunwale::parity
