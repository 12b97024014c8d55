// Where a text table starts, and what its columns are.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gunwale/io.hpp"
#include "io/bytes.hpp"

namespace gunwale::io::csv {

struct Layout {
  char separator = ',';
  /// The first line of data.
  std::int64_t first_line = 1;
  /// The cells in each row, labels included.
  std::size_t width = 0;
  /// One per cell, or none.
  std::vector<std::string> names;
  /// The first cell of each row is its label.
  bool labelled = false;
  /// The cells that are features, in order.
  std::vector<std::size_t> columns;

  /// `column 3 ("height")` for index 2.
  [[nodiscard]] std::string describe(std::size_t column) const;
};

/// Decides from the first rows. What is unclear there is an IoError, or else is left to be read as
/// data, where a cell that is no number gets its own message.
Layout detect_layout(Bytes& bytes, const ReadOptions& options);

/// Resolves `ReadOptions::columns` against the layout's width and names.
std::vector<std::size_t> select_columns(const std::vector<std::string>& wanted,
                                        const Layout& layout, const std::string& file);

/// Rising indices as --columns takes them, such as "2-4,7".
std::string format_columns(const std::vector<std::size_t>& columns);

}  // namespace gunwale::io::csv
