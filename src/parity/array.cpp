#include "parity/array.hpp"

#include <cmath>
#include <cstring>
#include <limits>

namespace gunwale::parity {
namespace {

/// Calls `visit` with a value of the C++ type that stores a real dtype.
template <class Visit>
auto with_stored_type(Dtype dtype, Visit visit) {
  switch (dtype) {
    case Dtype::boolean:
    case Dtype::uint8: return visit(std::uint8_t{});
    case Dtype::int8: return visit(std::int8_t{});
    case Dtype::int16: return visit(std::int16_t{});
    case Dtype::int32: return visit(std::int32_t{});
    case Dtype::int64: return visit(std::int64_t{});
    case Dtype::float16: return visit(Float16{});
    case Dtype::bfloat16: return visit(BFloat16{});
    case Dtype::float32: return visit(float{});
    default: return visit(double{});
  }
}

template <class T>
T narrow(Real value) {
  if constexpr (std::is_class_v<T>) {
    return T(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<T>) {
    if (!(std::abs(value) < 0x1p64L)) return 0;
    const auto magnitude = static_cast<std::uint64_t>(std::abs(value));
    return static_cast<T>(value < 0 ? 0 - magnitude : magnitude);
  } else {
    return static_cast<T>(value);
  }
}

template <class T>
Real widen(T value) {
  if constexpr (std::is_class_v<T>) {
    return static_cast<double>(value);
  } else {
    return static_cast<Real>(value);
  }
}

Real read_part(const char* bytes, Dtype dtype) {
  return with_stored_type(dtype, [&](auto value) {
    std::memcpy(static_cast<void*>(&value), bytes, sizeof value);
    return widen(value);
  });
}

void write_part(char* bytes, Dtype dtype, Real value) {
  with_stored_type(dtype, [&]<class T>(T) {
    const T stored = narrow<T>(value);
    std::memcpy(bytes, &stored, sizeof stored);
  });
}

/// Applying the lazy flags twice undoes them, so this serves both reading and writing.
Number flagged(Number value, const Placement& placement) {
  if (placement.conj) value = std::conj(value);
  return placement.neg ? -value : value;
}

}  // namespace

Array::Array() = default;
Array::Array(const Array&) = default;
Array::Array(Array&&) noexcept = default;
Array& Array::operator=(const Array&) = default;
Array& Array::operator=(Array&&) noexcept = default;
Array::~Array() = default;

Array::Array(Dtype dtype, Shape shape, std::vector<Number> values)
    : dtype(dtype), shape(std::move(shape)), values(std::move(values)) {
  this->values.resize(count_of(this->shape));
}

Array Array::to(Dtype type) const {
  Array result = mapped([&](Number value) -> Number {
    if (type == Dtype::boolean) return value != Number{} ? 1 : 0;
    return {rounded(value.real(), type), is_complex(type) ? rounded(value.imag(), type) : 0};
  });
  result.dtype = type;
  return result;
}

Array Array::reshaped(Shape new_shape) const { return {dtype, std::move(new_shape), values}; }

Array Array::gathered(Shape new_shape, const std::function<Shape(Shape)>& source) const {
  Array result(dtype, std::move(new_shape));
  for (int64_t i = 0; i < result.size(); ++i) {
    const Shape index = source(index_of(i, result.shape));
    int64_t position = 0;
    for (int axis = 0; axis < rank(); ++axis) position = position * shape[axis] + index[axis];
    result.values[i] = values.at(position);
  }
  return result;
}

Array Array::broadcast(const Shape& new_shape) const {
  if (new_shape == shape) return reshaped(shape);
  return gathered(new_shape, [&](Shape index) {
    index.erase(index.begin(), index.end() - rank());
    for (int axis = 0; axis < rank(); ++axis) index[axis] %= shape[axis];
    return index;
  });
}

Array Array::mapped(const std::function<Number(Number)>& function) const {
  Array result = reshaped(shape);
  for (Number& value : result.values) value = function(value);
  return result;
}

Array Array::in(Layout layout) const {
  Array result = *this;
  Placement& place = result.placement = {strides_of(shape)};
  if (layout == Layout::conjugated) place.conj = is_complex(dtype);
  if (layout == Layout::negated) place.neg = !is_exact(dtype);
  if (size() == 0) return result;
  if (layout == Layout::strided) {
    // Every other element, rows that do not follow on from each other, and an odd start.
    int64_t step = 2;
    for (int axis = rank(); axis-- > 0; step = step * shape[axis] + 1) place.strides[axis] = step;
    place.offset = 3;
  } else if (layout == Layout::transposed) {
    int64_t step = 1;
    for (int axis = 0; axis < rank(); step *= shape[axis++]) place.strides[axis] = step;
  } else if (layout == Layout::reversed) {
    for (int64_t& stride : place.strides) stride = -stride;
    place.offset = size() - 1;
  }
  return result;
}

Array Array::expanded(const Shape& new_shape) const {
  Array result = broadcast(new_shape);
  Shape strides = strides_of(shape);
  for (int axis = 0; axis < rank(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), new_shape.size() - shape.size(), 0);
  result.placement.strides = std::move(strides);
  return result;
}

Array Array::stretched(int64_t rows) const {
  Array result = reshaped(shape);
  result.stretched_rows = rows;
  return result;
}

Array Array::writable() const {
  Array result = *this;
  result.is_writable = true;
  return result;
}

int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Shape index_of(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  int64_t step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; step *= std::max<int64_t>(shape[axis], 1)) {
    strides[axis] = step;
  }
  return strides;
}

bool is_exact(Dtype dtype) { return !is_floating(real_dtype(dtype)); }

Real rounded(Real value, Dtype dtype) {
  return with_stored_type(real_dtype(dtype), [&]<class T>(T) { return widen(narrow<T>(value)); });
}

Real roundoff(Dtype dtype) {
  const Dtype part = real_dtype(dtype);
  if (part == Dtype::float16) return 0x1p-11L;
  return part == Dtype::bfloat16 ? 0x1p-8L : working_roundoff(dtype);
}

Real working_roundoff(Dtype dtype) {
  if (is_exact(dtype)) return 0;
  return real_dtype(dtype) == Dtype::float64 ? 0x1p-53L : 0x1p-24L;
}

Real largest_value(Dtype dtype) {
  if (dtype == Dtype::boolean) return 1;
  if (real_dtype(dtype) == Dtype::float16) return 65504;
  if (dtype == Dtype::bfloat16) return 0x1.fep127L;
  return with_stored_type(real_dtype(dtype),
                          []<class T>(T) { return widen(std::numeric_limits<T>::max()); });
}

Real smallest_normal(Dtype dtype) {
  if (is_exact(dtype)) return 1;
  if (real_dtype(dtype) == Dtype::float16) return 0x1p-14L;
  return real_dtype(dtype) == Dtype::float64 ? 0x1p-1022L : 0x1p-126L;
}

std::vector<int64_t> storage_positions(const Array& array) {
  const Placement& place = array.placement;
  const Shape strides = place.strides.empty() ? strides_of(array.shape) : place.strides;
  std::vector<int64_t> positions{place.offset};
  for (int axis = 0; axis < array.rank(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t start : positions) {
      for (int64_t i = 0; i < array.shape[axis]; ++i) longer.push_back(start + i * strides[axis]);
    }
    positions = std::move(longer);
  }
  return positions;
}

std::string storage_of(const Array& array) {
  const std::vector<int64_t> positions = storage_positions(array);
  const int64_t item = item_size(array.dtype);
  const Dtype part = real_dtype(array.dtype);
  int64_t span = 0;
  for (const int64_t position : positions) span = std::max(span, position + 1);
  std::string bytes(span * item, '\xff');
  for (int64_t i = 0; i < array.size(); ++i) {
    const Number value = flagged(array.values[i], array.placement);
    char* element = &bytes[positions[i] * item];
    write_part(element, part, value.real());
    if (part != array.dtype) write_part(element + item / 2, part, value.imag());
  }
  return bytes;
}

void read_storage(Array& array, const char* bytes) {
  const int64_t item = item_size(array.dtype);
  array.values.clear();
  for (const int64_t position : storage_positions(array)) {
    const Number stored = read_element(bytes + position * item, array.dtype);
    array.values.push_back(flagged(stored, array.placement));
  }
}

Number read_element(const char* bytes, Dtype dtype) {
  const Dtype part = real_dtype(dtype);
  return {read_part(bytes, part), part == dtype ? 0 : read_part(bytes + item_size(part), part)};
}

Tensor to_tensor(const Array& array) {
  const Dtype wide = is_complex(array.dtype) ? Dtype::complex128 : Dtype::float64;
  const auto bytes = std::make_shared<std::string>(storage_of({wide, array.shape, array.values}));
  return Tensor::wrap(bytes->data(), array.shape, wide, Device::cpu(), {}, bytes);
}

}  // namespace gunwale::parity
