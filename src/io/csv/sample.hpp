// The first rows of a text table, from which its layout is decided.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/csv/numbers.hpp"
#include "io/csv/records.hpp"

namespace gunwale::io::csv {

struct SampleRow {
  std::int64_t line = 0;
  std::vector<std::string> cells;
  std::vector<CellKind> kinds;
  std::size_t filled = 0;
  bool starts_with_quote = false;
  bool hashed = false;
  /// A blank line comes just before it.
  bool after_gap = false;

  /// Among the filled cells from column `first` on.
  [[nodiscard]] std::size_t count(CellKind kind, std::size_t first = 0) const;
  [[nodiscard]] bool has_number() const { return count(CellKind::number) > 0; }
  /// It has `width` cells, not counting empty ones after those.
  [[nodiscard]] bool fits(std::size_t width) const {
    return filled <= width && cells.size() >= width;
  }
};

struct Sample {
  char separator = ',';
  /// Without blank lines and comments.
  std::vector<SampleRow> rows;
  /// The comment just above the first row, less its '#': NumPy writes the header there.
  std::vector<std::string> comment_above;
};

/// Splits the first rows by the separator that makes the most of them rows of numbers.
Sample take_sample(Bytes& bytes);

/// A code fence, or a line that starts with '#' and is no row. `labelled_width` is the width of a
/// table with labels, which may start with '#' too, and 0 for a table without.
bool is_comment(const Record& record, std::size_t labelled_width);

}  // namespace gunwale::io::csv
