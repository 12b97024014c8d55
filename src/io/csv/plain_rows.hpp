// Reads the rows that programs write in one pass, without splitting them into cells first.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/csv/layout.hpp"
#include "io/csv/records.hpp"

namespace gunwale::io::csv {

/// It takes only lines that the general way would read alike, and reports no faults of its own.
class PlainRows {
 public:
  PlainRows(const Layout& layout, int threads);

  /// If the reader's next line is a simple label, where the table has them, and plain numbers,
  /// takes it: `row` gets the numbers, and `record` the line's number and its label. Until `mark`
  /// is known, the numbers must have none.
  bool read(RecordReader& reader, std::optional<char> mark, Record& record, std::span<double> row);

 private:
  /// Parses the reader's next lines, and keeps those before the first that is not plain.
  void parse_ahead(const RecordReader& reader, std::optional<char> mark);
  /// The first of these lines that is not plain, or `end`.
  std::size_t parse_lines(std::size_t begin, std::size_t end, std::optional<char> mark);

  char separator_;
  bool labelled_;
  std::size_t features_;
  int threads_;
  /// Rises with each line taken and falls with each left, so that other tables soon stop trying.
  std::int64_t credit_;
  /// Lines to parse at once. It doubles while all are plain, so little work is ever thrown away.
  std::size_t reach_ = 1;
  std::vector<std::string_view> lines_;
  std::vector<double> values_;
  std::size_t taken_ = 0;
};

}  // namespace gunwale::io::csv
