#include "support/checks.hpp"

#include <cmath>
#include <complex>
#include <iomanip>
#include <limits>

namespace gunwale::test {
namespace {

using parity::Real;

/// Infinite where `value` is beyond the type's range.
template <class Float>
Real saturated(Real value) {
  const bool overflows = std::abs(value) > std::numeric_limits<Float>::max();
  return overflows ? std::copysign(static_cast<Real>(kInf), value) : value;
}

/// What an end of the allowed interval becomes in the result's type. A half result is the float32
/// result rounded once, and rounding is monotonic, so it lies between the rounded ends.
Real as_result(Real value, Dtype dtype) {
  if (dtype == Dtype::float64) return saturated<double>(value);
  value = saturated<float>(value);
  if (dtype == Dtype::float16) return static_cast<double>(Float16(static_cast<double>(value)));
  if (dtype == Dtype::bfloat16) return static_cast<double>(BFloat16(static_cast<double>(value)));
  return value;
}

/// Judges the pairs (row, column) in order, from `first_column(row)` on.
template <class FirstColumn>
Verdict check_pairs(const Tensor& result, const Problem& problem, FirstColumn first_column) {
  const parity::Reference& reference = *problem.reference;
  const std::vector<double> values = result.to_vector<double>();
  Verdict verdict(true);
  std::int64_t wrong = 0;
  auto got = values.begin();
  for (std::int64_t row = 0; row < reference.rows(); ++row) {
    for (std::int64_t column = first_column(row); column < reference.columns(); ++column, ++got) {
      if (within_bound(*got, reference.distance(row, column), problem, row, column)) continue;
      if (wrong++ == 0) verdict = wrong_distance(*got, problem, row, column);
    }
  }
  return verdict << "; " << wrong << " of " << values.size() << " are wrong";
}

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }
bool identical(double a, double b) {
  return same(a, b) && (a != 0 || std::signbit(a) == std::signbit(b));
}

}  // namespace

bool within_bound(double got, Real expected, const Problem& problem, std::int64_t row,
                  std::int64_t column) {
  const parity::Reference& reference = *problem.reference;
  if (std::isnan(expected)) return std::isnan(got);
  if (std::isinf(expected)) return got == expected;
  if (reference.metric() != Metric::inner_product) {
    if (got < 0) return false;
    if (expected == 0 && reference.identical(row, column)) return got == 0;
  }
  const Dtype precision = problem.precision();
  Real bound = reference.error_bound(row, column, expected, precision);
  // The bounds hold for normal numbers; anything smaller need only come out as small.
  const Real smallest_normal = precision == Dtype::float64 ? std::numeric_limits<double>::min()
                                                           : std::numeric_limits<float>::min();
  if (bound > 0 && std::abs(expected) < smallest_normal) bound += smallest_normal;
  const Dtype dtype = problem.result_dtype();
  return got >= as_result(expected - bound, dtype) && got <= as_result(expected + bound, dtype);
}

Verdict wrong_distance(double got, const Problem& problem, std::int64_t row, std::int64_t column) {
  const Real expected = problem.reference->distance(row, column);
  const Real bound = problem.reference->error_bound(row, column, expected, problem.precision());
  std::ostringstream text;
  text << "pair (" << row << ", " << column << ") is " << std::setprecision(17) << got << ", not "
       << expected << std::setprecision(3) << ": off by " << std::abs(got - expected) << " with "
       << bound << " allowed";
  return Verdict(false) << text.str();
}

Verdict has_form(const Tensor& result, const Shape& shape, Dtype dtype) {
  if (!result.defined()) return Verdict(false) << "the tensor is undefined";
  if (result.shape() == shape && result.dtype() == dtype) return Verdict(true);
  return Verdict(false) << "got " << to_string(result.shape()) << ' ' << to_string(result.dtype())
                        << ", not " << to_string(shape) << ' ' << to_string(dtype);
}

Verdict is_cdist(const Tensor& result, const Problem& problem) {
  const Shape shape = {problem.reference->rows(), problem.reference->columns()};
  if (Verdict form = has_form(result, shape, problem.result_dtype()); !form) return form;
  return check_pairs(result, problem, [](std::int64_t) { return 0; });
}

Verdict is_pdist(const Tensor& result, const Problem& problem) {
  const std::int64_t rows = problem.reference->rows();
  if (Verdict form = has_form(result, {rows * (rows - 1) / 2}, problem.result_dtype()); !form) {
    return form;
  }
  return check_pairs(result, problem, [](std::int64_t row) { return row + 1; });
}

Verdict cdist_is_right(const Problem& problem) {
  const Tensor& y = problem.is_self() ? problem.x : problem.y;
  if (!problem.is_supported)
    return throws<Unsupported>([&] { cdist(problem.x, y, problem.options); }, "cdist");
  const Tensor result = cdist(problem.x, y, problem.options);
  if (result.device() != problem.x.device()) {
    return Verdict(false) << "the result is on " << to_string(result.device());
  }
  return is_cdist(result, problem);
}

Verdict same_bits(const Tensor& got, const Tensor& expected) {
  if (Verdict form = has_form(got, expected.shape(), expected.dtype()); !form) return form;
  const auto got_values = got.to_vector<std::complex<double>>();
  const auto expected_values = expected.to_vector<std::complex<double>>();
  for (std::size_t i = 0; i < got_values.size(); ++i) {
    const std::complex<double> a = got_values[i];
    const std::complex<double> b = expected_values[i];
    if (!identical(a.real(), b.real()) || !identical(a.imag(), b.imag())) {
      return Verdict(false) << "element " << i << " of " << to_string(got.shape()) << ' '
                            << to_string(got.dtype()) << " is " << a << ", not " << b;
    }
  }
  return Verdict(true);
}

Verdict same_bits(const Neighbors& got, const Neighbors& expected) {
  const Verdict verdict = same_bits(got.indices, expected.indices);
  return verdict ? same_bits(got.distances, expected.distances) : verdict;
}

Verdict same_bits(const RadiusNeighbors& got, const RadiusNeighbors& expected) {
  const Verdict verdict = same_bits(got.offsets, expected.offsets);
  return verdict ? same_bits(Neighbors{got.distances, got.indices},
                             Neighbors{expected.distances, expected.indices})
                 : verdict;
}

Verdict same_bits(const Ranks& got, const Ranks& expected) {
  const Verdict verdict = same_bits(got.closer, expected.closer);
  return verdict ? same_bits(got.ties, expected.ties) : verdict;
}

Verdict holds(const Tensor& got, const std::vector<double>& expected) {
  const std::vector<double> values = got.to_vector<double>();
  if (std::equal(values.begin(), values.end(), expected.begin(), expected.end(), same)) {
    return Verdict(true);
  }
  return Verdict(false) << "got " << testing::PrintToString(values) << ", not "
                        << testing::PrintToString(expected);
}

std::optional<OutOfMemory> out_of_memory(const std::function<void()>& call) {
  try {
    call();
  } catch (const OutOfMemory& error) {
    return error;
  }
  return std::nullopt;
}

}  // namespace gunwale::test
