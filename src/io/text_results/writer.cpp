#include "io/text_results/writer.hpp"

#include <fast_float/fast_float.h>
#include <fmt/compile.h>

#include <array>
#include <cmath>

#include "io/csv/table.hpp"

namespace gunwale::io {
namespace {

/// Holds any int64, and any double in its shortest form.
using Digits = std::array<char, 32>;

template <class Number>
std::string_view shortest(Number value, Digits& digits) {
  if (std::isnan(value)) return "nan";  // never "-nan"
  return {digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), value)};
}

/// The double with the fewest decimal digits that rounds to `value`; five always suffice.
template <class Half>
double simplest(Half value) {
  const auto exact = static_cast<double>(value);
  for (int precision = 1; precision <= 5 && std::isfinite(exact); ++precision) {
    Digits digits;
    const char* end = fmt::format_to(digits.data(), FMT_COMPILE("{:.{}g}"), exact, precision);
    double rounded = 0;
    fast_float::from_chars(digits.data(), end, rounded);
    if (Half(rounded).bits == value.bits) return rounded;
  }
  return exact;
}

/// A spreadsheet may pass over white space before the sign, and may read full-width signs too.
bool looks_like_formula(std::string_view cell) {
  if (cell.starts_with('\t') || cell.starts_with('\r')) return true;
  std::string_view rest = trim(cell, {" ", "\t", "\n", "\v", "\f", "\r", "\u0085", "\u00A0",
                                      "\u2009", "\u200B", "\u2028", "\u202F", "\u3000", "\uFEFF"});
  if (!take_prefix(rest, {"=", "+", "-", "@", "＝", "＋", "－", "＠"})) return false;
  const std::optional<csv::Number> number = csv::parse_number(cell, '.');
  return !number || !std::isfinite(number->value);
}

}  // namespace

void CellWriter::text(std::string_view cell) {
  // Quoting every separator keeps a label whole in a reader that guesses another one.
  const bool quoted = cell.find_first_of(",;\t\"\r\n") != std::string_view::npos;
  std::string escaped = quoted ? "\"" : "";
  if (looks_like_formula(cell)) escaped += '\'';
  for (const char byte : cell) escaped.append(byte == '"' ? 2 : 1, byte);
  plain(quoted ? escaped + '"' : escaped);
}

void CellWriter::integer(std::int64_t value) {
  Digits digits;
  plain(shortest(value, digits));
}

void CellWriter::number(const Floats& values, std::int64_t index) {
  Digits digits;
  switch (values.dtype) {
    case Dtype::float16:
      return plain(shortest(simplest(static_cast<const Float16*>(values.data)[index]), digits));
    case Dtype::bfloat16:
      return plain(shortest(simplest(static_cast<const BFloat16*>(values.data)[index]), digits));
    case Dtype::float32:
      return plain(shortest(static_cast<const float*>(values.data)[index], digits));
    case Dtype::float64:
      return plain(shortest(static_cast<const double*>(values.data)[index], digits));
    default:
      throw InvalidArgument(output_.name() + ": distances need a floating type, not " +
                            to_string(values.dtype));
  }
}

void CellWriter::row_name(InputFile* file, std::int64_t row) {
  if (file != nullptr && file->has_labels()) {
    text(file->label(row));
  } else {
    integer(row);
  }
}

void CellWriter::end_line() {
  output_.append("\n");
  inside_line_ = false;
}

void CellWriter::header(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) plain(name);
  end_line();
}

void CellWriter::plain(std::string_view cell) {
  if (inside_line_) output_.append({&separator_, 1});
  output_.append(cell);
  inside_line_ = true;
}

}  // namespace gunwale::io
