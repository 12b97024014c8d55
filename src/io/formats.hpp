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
/// What precedes arrays of these real types and shapes that follow each other in a .safetensors
/// file.
struct NamedArray {
  std::string name;
  Dtype dtype;
  Shape shape;
};
std::string safetensors_header(const std::vector<NamedArray>& arrays);
/// .fvecs, .bvecs and .ivecs, which differ in `dtype` alone.
StoredArray read_vecs(const std::shared_ptr<Bytes>& bytes, Dtype dtype);
/// Parquet or HDF5, through `options.columnar_reader`.
StoredArray read_columnar(const std::string& path, const std::string& format,
                          const std::optional<std::string>& name, const ReadOptions& options);
StoredArray read_csv(std::shared_ptr<Bytes> bytes, const ReadOptions& options);

}  // namespace gunwale::io
