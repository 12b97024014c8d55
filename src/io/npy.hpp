// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "io/stored_array.hpp"

namespace gunwale::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

StoredArray read_npy(std::shared_ptr<Bytes> bytes);

/// All that comes before the elements of a row-major array of float16, float32, float64 or int64.
std::string npy_header(const Shape& shape, Dtype dtype);
/// The same for any of NumPy's types, such as "<U12".
std::string npy_header(const Shape& shape, std::string_view type);

}  // namespace gunwale::io
