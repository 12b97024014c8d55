// The readers that `open_input` chooses between.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "io/stored_array.hpp"

namespace gunwale::io {

StoredArray read_npz(const std::shared_ptr<Bytes>& bytes, const std::optional<std::string>& name);
StoredArray read_safetensors(const std::shared_ptr<Bytes>& bytes,
                             const std::optional<std::string>& name);
/// .fvecs, .bvecs and .ivecs, which differ in `dtype` alone.
StoredArray read_vecs(const std::shared_ptr<Bytes>& bytes, Dtype dtype);
StoredArray read_csv(std::shared_ptr<Bytes> bytes, const ReadOptions& options);

}  // namespace gunwale::io
