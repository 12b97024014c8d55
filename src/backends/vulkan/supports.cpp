// The cells of the op table that the Vulkan back end fills. Its shaders have no float64.
#include <algorithm>

#include "core/op_rows.hpp"

namespace gunwale::detail {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool has_float64(Dtype dtype) { return real_dtype(dtype) == Dtype::float64; }

}  // namespace

bool vulkan_takes(std::string_view op, std::string_view variant, Dtype dtype) {
  if (op == "squareform") return true;
  if (has_float64(dtype)) return false;
  if (is_one_of(op, {"cdist", "pdist", "knn", "radius_neighbors", "rank"})) {
    // Wide integers and whitened rows are held in float64.
    return dtype != Dtype::int32 && dtype != Dtype::int64 && variant != "mahalanobis";
  }
  if (is_one_of(op, {"cdist_backward", "pdist_backward"})) {
    // So are rows whose slope needs a modulus.
    return !is_complex(dtype) || !is_one_of(variant, {"cityblock", "chebyshev", "minkowski"});
  }
  return !op.starts_with("linalg.");
}

}  // namespace gunwale::detail
