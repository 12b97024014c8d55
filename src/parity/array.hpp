// The plain arrays that cases and references are written in. They use none of the library's
// kernels.
#pragma once

#include <complex>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "gunwale/tensor.hpp"

namespace gunwale::parity {

using std::int64_t;
using Real = long double;
/// Holds a value of any dtype.
using Number = std::complex<Real>;

enum class Layout : std::uint8_t { strided, transposed, reversed, conjugated, negated };

/// Where an input's elements lie in its storage, as in Tensor. No strides means row-major.
struct Placement {
  Shape strides{};
  int64_t offset = 0;
  bool conj = false;
  bool neg = false;
};

struct Array {
  Array();
  /// Zeros if no values are given. They are taken as they are; see `to`.
  Array(Dtype dtype, Shape shape, std::vector<Number> values = {});
  // Out of line, since every case copies arrays and inline copies dominate the compile time.
  Array(const Array&);
  Array(Array&&) noexcept;
  Array& operator=(const Array&);
  Array& operator=(Array&&) noexcept;
  ~Array();

  [[nodiscard]] int64_t size() const { return std::ssize(values); }
  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] Real real(int64_t position) const { return values[position].real(); }

  // These give row-major arrays.
  /// Floats round to nearest, integers wrap, and a real type drops the imaginary part.
  [[nodiscard]] Array to(Dtype type) const;
  [[nodiscard]] Array reshaped(Shape new_shape) const;
  /// Element `index` of the result is element `source(index)` of this.
  [[nodiscard]] Array gathered(Shape new_shape, const std::function<Shape(Shape)>& source) const;
  [[nodiscard]] Array broadcast(const Shape& new_shape) const;
  [[nodiscard]] Array mapped(const std::function<Number(Number)>& function) const;

  // These give inputs.
  /// The same values, stored another way.
  [[nodiscard]] Array in(Layout layout) const;
  /// A broadcast with strides of 0.
  [[nodiscard]] Array expanded(const Shape& new_shape) const;
  /// The worker repeats the rows until there are `rows`, so a huge input is never sent.
  [[nodiscard]] Array stretched(int64_t rows) const;
  /// An input that the op may write to.
  [[nodiscard]] Array writable() const;

  Dtype dtype = Dtype::float64;
  Shape shape;
  /// In row-major order, whatever the placement.
  std::vector<Number> values;
  Placement placement;
  int64_t stretched_rows = 0;
  bool is_writable = false;
};

int64_t count_of(const Shape& shape);
Shape index_of(int64_t position, const Shape& shape);
Shape strides_of(const Shape& shape);

/// Integers and bool.
bool is_exact(Dtype dtype);
Real rounded(Real value, Dtype dtype);
/// The unit roundoff of a type's parts; 0 for an exact type.
Real roundoff(Dtype dtype);
/// The same for the type that it is computed in, which for half types is float32.
Real working_roundoff(Dtype dtype);
Real largest_value(Dtype dtype);
Real smallest_normal(Dtype dtype);

/// Each element's position in the storage.
std::vector<int64_t> storage_positions(const Array& array);
/// Gaps hold bytes of 0xff, which are NaN in every floating type.
std::string storage_of(const Array& array);
/// Fills the values from the storage that starts at `bytes`.
void read_storage(Array& array, const char* bytes);
Number read_element(const char* bytes, Dtype dtype);

/// A host tensor of float64 or complex128.
Tensor to_tensor(const Array& array);

}  // namespace gunwale::parity
