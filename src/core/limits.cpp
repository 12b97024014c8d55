#include "gunwale/limits.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"

namespace gunwale {
namespace {

/// Bytes in a lower-case unit, or 0 if it is none. A bare prefix is binary, as in `ulimit`.
double unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t prefix = std::string_view("kmgtp").find(unit.front());
  if (prefix == std::string_view::npos) return 0;
  const auto power = static_cast<double>(prefix + 1);
  unit.remove_prefix(1);
  if (unit == "b") return std::pow(1000.0, power);
  return unit.empty() || unit == "i" || unit == "ib" ? std::pow(1024.0, power) : 0;
}

}  // namespace

Limits Limits::profile(std::string_view name) {
  if (name != "mps") detail::fail("limits", "unknown profile '{}'; expected mps", name);
  return {.max_buffer = 81 * detail::kGiB / 4, .max_elements = (std::int64_t{1} << 32) - 1};
}

Limits Limits::tightened(const Limits& other) const {
  return {std::min(memory, other.memory), std::min(available, other.available),
          std::min(max_buffer, other.max_buffer), std::min(max_elements, other.max_elements),
          std::min(max_grid, other.max_grid)};
}

std::int64_t parse_bytes(std::string_view text) {
  // By hand, since strtod follows the locale's decimal mark.
  long double digits = 0;
  long double divisor = 1;
  bool has_digit = false;
  bool has_point = false;
  std::size_t at = std::min(text.find_first_not_of(' '), text.size());
  for (; at < text.size(); ++at) {
    if (text[at] == '.' && !has_point) {
      has_point = true;
    } else if (text[at] >= '0' && text[at] <= '9') {
      has_digit = true;
      digits = digits * 10 + (text[at] - '0');
      if (has_point) divisor *= 10;
    } else {
      break;
    }
  }
  std::string unit;
  for (const unsigned char letter : text.substr(at)) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(letter));
  }
  if (!has_digit || unit_bytes(unit) == 0) {
    detail::fail("size", "cannot read '{}' as a size; write it like 512MiB, 2GB or 1048576", text);
  }
  const long double bytes = digits * unit_bytes(unit) / divisor;
  if (!(bytes < 0x1p63L)) detail::fail("size", "'{}' is more than 2^63 bytes", text);
  return static_cast<std::int64_t>(bytes);
}

std::string format_bytes(std::int64_t bytes) {
  if (bytes < 1024) return detail::message("{} B", bytes);
  static constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return detail::message("{:.2f} {}", amount, kUnits[unit]);
}

}  // namespace gunwale
