// Writes the cells of a text result.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "gunwale/io.hpp"
#include "io/output.hpp"

namespace gunwale::io {

/// The values of a contiguous host tensor of a floating type.
struct Floats {
  explicit Floats(const Tensor& tensor) : data(tensor.raw_data()), dtype(tensor.dtype()) {}
  const void* data;
  Dtype dtype;
};

class CellWriter {
 public:
  CellWriter(Output& output, char separator) : output_(output), separator_(separator) {}

  /// Quotes where needed, and puts an apostrophe before what a spreadsheet would run.
  void text(std::string_view cell);
  void integer(std::int64_t value);
  /// The fewest digits that read back as the same value of its type.
  void number(const Floats& values, std::int64_t index);
  /// The row's label if `file` is there and has labels, or else its number.
  void row_name(InputFile* file, std::int64_t row);
  void end_line();
  /// The output ends in the middle of a line.
  void continue_line() { inside_line_ = true; }
  void header(std::initializer_list<std::string_view> names);

 private:
  void plain(std::string_view cell);

  Output& output_;
  char separator_;
  bool inside_line_ = false;
};

}  // namespace gunwale::io
