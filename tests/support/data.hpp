// Seeded inputs, from friendly to hostile.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <vector>

#include "gunwale/gunwale.hpp"

namespace gunwale::test {

using gunwale::to_string;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

enum class Data : std::uint8_t {
  typical,     ///< normal values, some of them whole or zero, so that counting metrics vary too
  uniform,     ///< in [0, 1)
  grid,        ///< whole numbers from 0 to 3: many distances tie exactly
  offset,      ///< a unit cube far from the origin
  clusters,    ///< ten of spread 0.01, with centres in [0, 100)
  duplicates,  ///< copies of seven rows
  near_ties,   ///< seven rows, each copy moved by a few units in the last place
  outliers,    ///< a few rows and single values that are millions of times larger
  sorted,      ///< along a line, each row closer to the first ones than all before it
  magnitudes,  ///< each row has its own scale, from 1e-30 to 1e30
};

inline constexpr Data kHardData[] = {Data::grid,       Data::offset,    Data::clusters,
                                     Data::duplicates, Data::near_ties, Data::outliers,
                                     Data::sorted,     Data::magnitudes};

std::string to_string(Data data);

/// A host matrix. No row is all zero.
Tensor random_rows(std::int64_t rows, std::int64_t features, Dtype dtype = Dtype::float32,
                   Data data = Data::typical, double scale = 1, bool non_negative = false);

/// A host tensor of the given values.
Tensor tensor(const std::vector<double>& values, Shape shape, Dtype dtype = Dtype::float32);
Tensor filled(double value, Shape shape, Dtype dtype = Dtype::float32);
Tensor indices(const std::vector<std::int64_t>& values);

/// A contiguous copy that shares nothing with `source`.
Tensor copy_of(const Tensor& source, Device device = Device::cpu());

enum class Layout : std::uint8_t {
  transposed,
  reversed_rows,
  reversed_columns,
  padded_rows,  ///< an odd offset and an odd gap, so that no row is aligned
  stepped,
  negated,
  conjugated,
};

inline constexpr Layout kStridedLayouts[] = {Layout::transposed, Layout::reversed_rows,
                                             Layout::reversed_columns, Layout::padded_rows,
                                             Layout::stepped};

std::string to_string(Layout layout);

/// The same values on the same device, stored another way. Gaps hold NaN.
Tensor with_layout(const Tensor& source, Layout layout);
/// A view that runs backwards along `axis`.
Tensor reversed(const Tensor& source, int axis);

}  // namespace gunwale::test
