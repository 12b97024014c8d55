// A matrix of fixed-size elements in a file, whichever format described it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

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

/// A text for each row, which like the rows need not fit in memory.
class Labels {
 public:
  explicit Labels(const std::string& file) : text_(file), ends_(file) { append(""); }

  void append(std::string_view label);
  std::string at(std::int64_t row);
  [[nodiscard]] bool has_text() const { return text_.size() > 0; }

 private:
  Spool text_;
  /// Where each label ends in `text_`, after a first entry of 0.
  Spool ends_;
};

struct Headings {
  /// One for each feature, or none.
  std::vector<std::string> names;
  /// Labels that are all empty, as in the margin of a sheet, count as none.
  std::shared_ptr<Labels> labels;
};

struct StoredArray {
  std::shared_ptr<Bytes> bytes{};
  std::int64_t offset = 0;
  Shape shape{};
  Element element{};
  bool column_major = false;
  /// Each row follows its length as an int32, as in .fvecs.
  bool counted_rows = false;
  /// For an array that was parsed from text.
  std::optional<Headings> table{};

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
  [[nodiscard]] bool is_text() const override { return array_.table.has_value(); }
  [[nodiscard]] std::vector<std::string> feature_names() const override;
  [[nodiscard]] bool has_labels() const override {
    return is_text() && array_.table->labels->has_text();
  }
  std::string label(std::int64_t row) override;
  void read(std::int64_t first, const Tensor& block) override;

 private:
  void read_columns(std::int64_t first, std::int64_t count, char* into) const;
  void read_counted_rows(std::int64_t first, std::int64_t count, char* into) const;

  std::string path_;
  StoredArray array_;
};

}  // namespace gunwale::io
