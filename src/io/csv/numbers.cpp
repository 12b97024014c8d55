#include "io/csv/numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "io/text.hpp"

namespace gunwale::io::csv {
namespace {

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

std::errc parse_whole(std::string_view text, double& value) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return stop == end ? error : std::errc::invalid_argument;
}

/// Most cells are a sign and up to 15 digits around the mark. Those digits and the power of ten
/// are both exact in float64, so their quotient is correctly rounded.
bool parse_short(std::string_view cell, char mark, double& value) {
  static constexpr std::array<double, 16> kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                  1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const bool negative = cell.starts_with('-');
  cell.remove_prefix(negative ? 1 : 0);
  if (cell.empty() || cell.size() >= kPowers.size() || !is_digit(cell[0])) return false;
  std::int64_t digits = 0;
  std::size_t at = 0;
  const auto read_digits = [&] {
    for (; at < cell.size() && is_digit(cell[at]); ++at) digits = digits * 10 + (cell[at] - '0');
  };
  read_digits();
  if (at < cell.size() && cell[at++] != mark) return false;
  const std::size_t decimals = cell.size() - at;
  read_digits();
  value = std::copysign(static_cast<double>(digits) / kPowers[decimals], negative ? -1 : 1);
  return at == cell.size();
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits =
      text.substr(0, std::find_if_not(text.begin(), text.end(), is_digit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

bool take_group_separator(std::string_view& text, char mark) {
  // The last is Windows-1252's no-break space.
  constexpr std::array<std::string_view, 7> kSeparators{" ",      "'",      "’",   "\u00A0",
                                                        "\u2009", "\u202F", "\xA0"};
  return take_prefix(text, mark == '.' ? "," : ".") ||
         std::any_of(kSeparators.begin(), kSeparators.end(),
                     [&](std::string_view separator) { return take_prefix(text, separator); });
}

/// The cell as `from_chars` reads it, or "" if its groups or marks are wrong.
std::string normalized(std::string_view cell, char mark) {
  std::string plain;
  if (take_prefix(cell, "-") || take_prefix(cell, "−")) {
    plain = "-";
  } else if (take_prefix(cell, "+") && cell.starts_with('-')) {
    return "";
  }
  const std::string_view lead = take_digits(cell);
  plain += lead;
  const bool may_group = !lead.empty() && lead.size() <= 3 && lead[0] != '0';
  while (may_group && take_group_separator(cell, mark)) {
    const std::string_view group = take_digits(cell);
    if (group.size() != 3) return "";
    plain += group;
  }
  if (cell == "," || cell.find(mark == '.' ? ',' : '.') != std::string_view::npos) return "";
  if (take_prefix(cell, ",")) plain += '.';
  return plain.append(cell);
}

std::string_view without_decoration(std::string_view cell) {
  constexpr std::array<std::string_view, 9> kDecorations{"$", "€", "£", "¥", "%",
                                                         "(", ")", "-", " "};
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view decoration : kDecorations) {
      take_prefix(cell, decoration);
      if (cell.ends_with(decoration)) cell.remove_suffix(decoration.size());
    }
  }
  return cell;
}

}  // namespace

bool parse_number(std::string_view cell, char mark, double& value) {
  if (parse_short(cell, mark, value)) return true;
  if (mark == '.' && parse_whole(cell, value) == std::errc{}) return true;
  return parse_whole(normalized(cell, mark), value) == std::errc{};
}

bool is_number(std::string_view cell, char mark) {
  double value = 0;
  return parse_number(cell, mark, value);
}

CellKind classify(std::string_view cell) {
  constexpr std::array<std::string_view, 14> kMissing{
      "na",   "n/a",     "null",    "none",  "?",      "<na>",  "\\n",
      "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"};
  if (cell.empty()) return CellKind::empty;
  const std::string_view bare = without_decoration(cell);
  for (const char mark : {'.', ','}) {
    double value = 0;
    if (parse_whole(normalized(bare, mark), value) != std::errc::invalid_argument) {
      return CellKind::number;
    }
  }
  const bool missing =
      std::find(kMissing.begin(), kMissing.end(), lowercase(cell)) != kMissing.end();
  return missing ? CellKind::missing : CellKind::text;
}

}  // namespace gunwale::io::csv
