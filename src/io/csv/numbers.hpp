// What one cell of a text table holds.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace gunwale::io::csv {

/// `mark` is the decimal mark, '.' or ','. The other one, a space or an apostrophe may part groups
/// of three digits. Also reads a plus, a typographic minus, nan and inf. False for a number that
/// float64 cannot hold.
bool parse_number(std::string_view cell, char mark, double& value);
bool is_number(std::string_view cell, char mark);

/// The quick way to read `row.size()` numbers that have a decimal point or none, and nothing but
/// one separator between them. False for any other text, which `parse_number` may still read.
bool parse_plain_numbers(std::string_view text, char separator, std::span<double> row);

enum class CellKind : std::uint8_t {
  empty,
  /// "NA", "n/a", "#DIV/0!" and the like.
  missing,
  /// Meant as a number, with either mark, even if it cannot be read: "$5", "12%", "(3)", "1e999".
  number,
  text,
};

CellKind classify(std::string_view cell);

}  // namespace gunwale::io::csv
