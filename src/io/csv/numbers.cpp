#include "io/csv/numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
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

std::optional<double> parse_number(std::string_view cell, char mark) {
  double value = 0;
  if (mark == '.' && parse_whole(cell, value) == std::errc{}) return value;
  if (parse_whole(normalized(cell, mark), value) == std::errc{}) return value;
  return std::nullopt;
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
