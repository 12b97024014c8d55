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

constexpr std::ptrdiff_t kShortBytes = 15;

/// Most cells are a sign and up to 15 digits around the mark. Those digits and the power of ten
/// are both exact in float64, so their quotient is correctly rounded. Reads as much as has that
/// form, and returns where it stopped, or null.
const char* scan_short(const char* at, const char* end, char mark, double& value) {
  static constexpr std::array<double, 16> kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                  1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  if (at == end) return nullptr;
  const int negative = static_cast<int>(*at == '-');
  at += negative;
  end = at + std::min(end - at, kShortBytes);
  std::int64_t digits = 0;
  const auto read_digits = [&] {
    const char* first = at;
    for (; at != end && is_digit(*at); ++at) digits = digits * 10 + (*at - '0');
    return at - first;
  };
  if (read_digits() == 0) return nullptr;
  std::ptrdiff_t decimals = 0;
  if (at != end && *at == mark) {
    ++at;
    decimals = read_digits();
  }
  // A product, since a branch on the sign is mispredicted half of the time.
  value = static_cast<double>(digits) / kPowers[decimals] * (1 - 2 * negative);
  return at;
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
  // Web pages pad with no-break spaces, and files that were joined keep their byte-order marks.
  for (const std::string_view padding : {"\uFEFF", "\u00A0", "\xA0"}) {
    take_prefix(cell, padding);
    if (cell.ends_with(padding)) cell.remove_suffix(padding.size());
  }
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
  if (cell.empty()) return false;
  const char* end = cell.data() + cell.size();
  if (scan_short(cell.data(), end, mark, value) == end) return true;
  if (mark == '.' && parse_whole(cell, value) == std::errc{}) return true;
  return parse_whole(normalized(cell, mark), value) == std::errc{};
}

bool parse_plain_numbers(std::string_view text, char separator, std::span<double> row) {
  const char* at = text.data();
  const char* end = at + text.size();
  const auto ends_cell = [&](const char* stop) { return stop == end || *stop == separator; };
  // The numbers of a row tend to be alike, so long ones are not scanned twice.
  const bool are_short = std::ssize(text) <= std::ssize(row) * (kShortBytes + 1);
  for (double& value : row) {
    const char* stop = are_short ? scan_short(at, end, '.', value) : nullptr;
    if (stop == nullptr || !ends_cell(stop)) {
      const std::from_chars_result read = std::from_chars(at, end, value);
      stop = read.ptr;
      if (read.ec != std::errc{} || !ends_cell(stop) || stop[-1] == '.') return false;
    }
    if (stop == end) return &value == &row.back();
    at = stop + 1;
  }
  return false;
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
