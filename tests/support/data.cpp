#include "support/data.hpp"

#include <algorithm>
#include <cmath>

#include "support/rerun.hpp"

namespace gunwale::test {
namespace {

double epsilon(Dtype dtype) {
  switch (real_dtype(dtype)) {
    case Dtype::float16: return 0x1p-10;
    case Dtype::bfloat16: return 0x1p-7;
    case Dtype::float64: return 0x1p-52;
    default: return 0x1p-23;
  }
}

std::vector<double> draw(std::int64_t rows, std::int64_t width, Dtype dtype, Data data) {
  const std::int64_t prototype_count = data == Data::clusters ? 10 : 7;
  std::vector<double> prototypes(prototype_count * width);
  std::generate(prototypes.begin(), prototypes.end(), uniform);
  const double unit = epsilon(dtype);

  std::vector<double> values;
  values.reserve(rows * width);
  for (std::int64_t i = 0; i < rows; ++i) {
    const double* prototype = prototypes.data() + below(prototype_count) * width;
    const double magnitude = std::pow(10.0, 60 * uniform() - 30);
    const bool is_outlier = below(40) == 0;
    const auto value = [&](std::int64_t k) -> double {
      switch (data) {
        case Data::typical: return below(2) == 0 ? std::round(normal()) : normal();
        case Data::uniform: return uniform();
        case Data::grid: return static_cast<double>(below(4));
        case Data::offset: return 1e-3 / unit + uniform();
        case Data::clusters: return 100 * prototype[k] + 0.01 * normal();
        case Data::duplicates: return prototype[k];
        case Data::near_ties: return prototype[k] * (1 + unit * static_cast<double>(below(3)));
        case Data::outliers:
          return normal() * (is_outlier ? 1e6 : 1) * (below(2000) == 0 ? 1e8 : 1);
        case Data::sorted:
          // The first 17 rows lie at one end of the line; the others approach them from the far
          // end.
          return prototypes[k] * static_cast<double>((rows + 16 - i) % rows) + 0.01 * uniform();
        case Data::magnitudes: return magnitude * normal();
      }
      return kNaN;
    };
    for (std::int64_t k = 0; k < width; ++k) values.push_back(value(k));
  }
  return values;
}

/// Spreads a value of about 1 over an integer type's range.
double as_integer(double value, Dtype dtype) {
  if (dtype == Dtype::boolean) return value > 0 ? 1 : 0;
  if (dtype == Dtype::uint8) return std::round(std::abs(60 * value));
  return std::round(value * (dtype == Dtype::int8 ? 30 : dtype == Dtype::int16 ? 8e3 : 5e8));
}

}  // namespace

std::string to_string(Data data) {
  constexpr const char* kNames[] = {"typical",    "uniform",   "grid",     "offset", "clusters",
                                    "duplicates", "near_ties", "outliers", "sorted", "magnitudes"};
  return kNames[static_cast<int>(data)];
}

Tensor random_rows(std::int64_t rows, std::int64_t features, Dtype dtype, Data data, double scale,
                   bool non_negative) {
  const bool complex = is_complex(dtype);
  const bool integer = !complex && !is_floating(dtype);
  const std::int64_t width = complex ? 2 * features : features;
  std::vector<double> values = draw(rows, width, dtype, data);
  for (double& value : values) {
    if (non_negative) value = std::abs(value);
    value = integer ? as_integer(value, dtype) : value * scale;
  }
  for (auto row = values.begin(); row != values.end(); row += width) {
    if (std::all_of(row, row + width, [](double value) { return value == 0; })) *row = scale;
  }
  const Dtype drawn = complex ? Dtype::complex128 : Dtype::float64;
  const Tensor result = Tensor::empty({rows, features}, drawn);
  std::copy(values.begin(), values.end(), static_cast<double*>(result.raw_data()));
  return result.to(dtype);
}

Tensor tensor(const std::vector<double>& values, Shape shape, Dtype dtype) {
  return Tensor::from_values(values, std::move(shape)).to(dtype);
}

Tensor filled(double value, Shape shape, Dtype dtype) {
  const Tensor result = Tensor::empty(std::move(shape), Dtype::float64);
  std::fill_n(result.data<double>(), result.numel(), value);
  return result.to(dtype);
}

Tensor indices(const std::vector<std::int64_t>& values) {
  return Tensor::from_values(values, {static_cast<std::int64_t>(values.size())});
}

Tensor copy_of(const Tensor& source, Device device) {
  Tensor result = Tensor::empty(source.shape(), source.dtype(), device);
  result.copy_from(source);
  return result;
}

std::string to_string(Layout layout) {
  constexpr const char* kNames[] = {"transposed",  "reversed_rows", "reversed_columns",
                                    "padded_rows", "stepped",       "negated",
                                    "conjugated"};
  return kNames[static_cast<int>(layout)];
}

Tensor reversed(const Tensor& source, int axis) {
  if (source.numel() == 0) return source;
  Shape strides = source.strides();
  strides[axis < 0 ? axis + source.rank() : axis] *= -1;
  return Tensor::wrap(source.select(axis, source.size(axis) - 1).raw_data(), source.shape(),
                      source.dtype(), source.device(), strides, std::make_shared<Tensor>(source));
}

Tensor with_layout(const Tensor& source, Layout layout) {
  const Device device = source.device();
  const auto spaced = [&](std::int64_t step, std::int64_t margin) {
    Shape shape = source.shape();
    shape.back() = step * shape.back() + margin;
    Tensor view = filled(kNaN, shape, source.dtype())
                      .to(device)
                      .slice(-1, 1, 1 + step * source.size(-1), step);
    view.copy_from(source);
    return view;
  };
  const int row_axis = source.rank() > 1 ? -2 : -1;
  switch (layout) {
    case Layout::transposed: return copy_of(source.transpose(0, -1), device).transpose(0, -1);
    case Layout::reversed_rows:
      return reversed(copy_of(reversed(source, row_axis), device), row_axis);
    case Layout::reversed_columns: return reversed(copy_of(reversed(source, -1), device), -1);
    case Layout::padded_rows: return spaced(1, 3);
    case Layout::stepped: return spaced(3, 1);
    case Layout::negated: return copy_of(source.neg_view(), device).neg_view();
    case Layout::conjugated: return copy_of(source.conj(), device).conj();
  }
  return source;
}

}  // namespace gunwale::test
