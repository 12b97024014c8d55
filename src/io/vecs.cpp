// The formats of the nearest-neighbour benchmarks: each row is its length, then its elements.
#include "io/formats.hpp"

namespace gunwale::io {

StoredArray read_vecs(const std::shared_ptr<Bytes>& bytes, Dtype dtype) {
  constexpr std::int64_t kCountBytes = sizeof(std::int32_t);
  constexpr std::int64_t kMaxFeatures = std::int64_t{1} << 20;
  const std::int64_t features = load<std::int32_t>(bytes->read(0, kCountBytes), 0);
  if (features < 1 || features > kMaxFeatures) {
    fail(bytes->name(),
         message("row 0 claims {} features; 1 to {} are supported", features, kMaxFeatures));
  }
  const std::int64_t stride = kCountBytes + features * item_size(dtype);
  if (bytes->size() % stride != 0) {
    fail(bytes->name(),
         message("cut short or damaged: {} bytes are no whole number of rows of {} x {}",
                 bytes->size(), features, to_string(dtype)));
  }
  return {.bytes = bytes,
          .shape = {bytes->size() / stride, features},
          .element = {dtype},
          .counted_rows = true};
}

}  // namespace gunwale::io
