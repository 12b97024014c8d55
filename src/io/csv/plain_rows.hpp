// Reads the rows that programs write in one pass, without splitting them into cells first.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "io/csv/layout.hpp"
#include "io/csv/records.hpp"

namespace gunwale::io::csv {

/// It takes only lines that the general way would read alike, and reports no faults of its own.
class PlainRows {
 public:
  explicit PlainRows(const Layout& layout);

  /// If the reader's next line is a simple label, where the table has them, and plain numbers,
  /// takes it: `row` gets the numbers, and `record` the line's number and its label. Until `mark`
  /// is known, the numbers must have none.
  bool read(RecordReader& reader, std::optional<char> mark, Record& record, std::span<double> row);

 private:
  bool parse(std::string_view line, std::optional<char> mark, Record& record,
             std::span<double> row);

  char separator_;
  bool labelled_;
  /// Rises with each line taken and falls with each left, so that other tables soon stop trying.
  std::int64_t credit_;
  std::string with_points_;
};

}  // namespace gunwale::io::csv
