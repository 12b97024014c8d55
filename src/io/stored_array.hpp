// A matrix of fixed-size elements in a file, whichever format described it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "gunwale/io.hpp"
#include "io/bytes.hpp"

namespace gunwale::io {

struct Element {
  Dtype dtype = Dtype::float32;
  /// The unsigned type as wide as int16, int32 or int64. Tensors have none, so these are read as
  /// float32, int64 and int64. A value that int64 cannot hold is refused.
  bool is_unsigned = false;
  bool big_endian = false;
};

struct StoredArray {
  std::shared_ptr<Bytes> bytes{};
  std::int64_t offset = 0;
  Shape shape{};
  Element element{};
  bool column_major = false;
  /// Each row follows its length as an int32, as in .fvecs.
  bool counted_rows = false;

  /// Saturates.
  [[nodiscard]] std::int64_t stored_bytes() const;
};

class ArrayInput : public InputFile {
 public:
  /// Refuses an array that is no matrix, or that runs past the end of its bytes.
  ArrayInput(std::string path, StoredArray array);

  [[nodiscard]] const std::string& path() const override { return path_; }
  [[nodiscard]] std::int64_t rows() const override { return array_.shape[0]; }
  [[nodiscard]] std::int64_t features() const override { return array_.shape[1]; }
  [[nodiscard]] Dtype dtype() const override;
  void read(std::int64_t first, const Tensor& block) override;

 private:
  void read_columns(std::int64_t first, std::int64_t count, char* into) const;
  void read_counted_rows(std::int64_t first, std::int64_t count, char* into) const;

  std::string path_;
  StoredArray array_;
};

}  // namespace gunwale::io
