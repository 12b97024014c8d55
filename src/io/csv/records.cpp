// Splits text into cells, and says what each one holds.
#include <fast_float/fast_float.h>

#include "io/csv/table.hpp"

namespace gunwale::io::csv {

std::optional<Number> parse_number(std::string_view cell, char mark) {
  // Web pages pad with no-break spaces, and files that were joined keep their byte-order marks.
  cell = trim(cell, {"\u00A0", "\uFEFF"});
  if (const std::string word = lowercase(cell.substr(0, 6)); word == "true" || word == "false") {
    return Number{word == "true" ? 1.0 : 0.0, true};
  }
  std::string plain = take_prefix(cell, {"-", "−"}) ? "-" : "";
  if (plain.empty() && !cell.starts_with("+-")) take_prefix(cell, {"+"});
  const std::string_view lead = take_digits(cell);
  const std::string_view other_mark = mark == '.' ? "," : mark == ',' ? "." : " ";
  plain += lead;
  while (!lead.empty() && lead.size() <= 3 && lead[0] != '0' &&
         take_prefix(cell, {other_mark, " ", "'", "’", "\u00A0", "\u2009", "\u202F"})) {
    const std::string_view group = take_digits(cell);
    if (group.size() != 3) return std::nullopt;
    plain += group;
  }
  plain += cell;
  Number number{.whole = cell.empty()};
  const char* end = plain.data() + plain.size();
  const fast_float::parse_options format(fast_float::chars_format::general, mark);
  const auto [stop, error] = from_chars_advanced(plain.data(), end, number.value, format);
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  if (std::abs(number.value) < 0x1p53) return number;
  number.held = number.whole ? message("{:.0f}", number.value) == plain
                             : std::isfinite(number.value) || std::ranges::none_of(plain, is_digit);
  return number;
}

Cell::Cell(std::string content, bool in_quotes) : quoted(in_quotes), text(std::move(content)) {
  std::optional<Number> number = parse_number(text, '.');
  if (!number) {
    // "$5", "12%", "(3)", "<0.1" and "70 kg" are no labels.
    std::string_view bare = text;
    const std::size_t unit = bare.find_last_not_of("abcdefghijklmnopqrstuvwxyz") + 1;
    if (bare.size() - unit <= 3 && bare.find_first_of(" .,") < unit) bare = bare.substr(0, unit);
    bare = trim(bare, {"$", "€", "£", "¥", "%", "(", ")", "<", ">", "~", " ", "\u00A0"});
    number = parse_number(bare, '.') ? parse_number(bare, '.') : parse_number(bare, ',');
  }
  static_cast<Number&>(*this) = number.value_or(Number{NAN});
  kind = number ? Kind::number : text.empty() ? Kind::empty : Kind::text;
  const bool is_sheet_error = text[0] == '#' && text.find_first_of(" !?") == text.size() - 1;
  const Words markers{"na", "n/a", "null", "none", "?", "-", ".", "<na>", "\\n", "#n/a", "#nv"};
  if (kind == Kind::text && (is_sheet_error || is_among(text, markers))) kind = Kind::missing;
}

std::string Cursor::take_cell(bool may_span_lines) {
  skip_blanks();
  const char* start = at;
  quoted = false;
  // Between spaces, a quote alone is a word, as in a table of word vectors.
  if (*at == '"' && !(delimiter == kSpaces && ends_cell(at + 1))) {
    std::string inside;
    for (++at; *at != '\0' && (*at != '"' || at[1] == '"'); at += *at == '"' ? 2 : 1) {
      if (ends_line(*at) && !may_span_lines) break;
      inside += *at;
    }
    ran_out |= *at == '\0' && may_span_lines;
    const bool closed = *at++ == '"';
    if (closed && delimiter != kSpaces) skip_blanks();
    quoted = closed && ends_cell(at);
    if (quoted) return std::string(trim(inside, {" ", "\t"}));
  }
  for (at = start; !ends_cell(at);) ++at;
  return std::string(trim({start, at}, {" ", "\t"}));
}

Record::Record(Cursor& cursor) {
  do {
    // A quote in a comment must not take in the rows below.
    std::string text = cursor.take_cell(cells.empty() || !is_hashed());
    if (!text.empty()) filled = length + 1;
    if (++length <= kMaxColumns) cells.emplace_back(std::move(text), cursor.quoted);
  } while (cursor.advance());
}

Record Record::read(Text& text, std::int64_t offset, char delimiter) {
  for (std::int64_t least = 1;; least = Text::kMaxLineBytes) {
    const char* start = text.lines(offset, least).data();
    Cursor cursor{start, delimiter};
    Record record(cursor);
    record.start = offset;
    record.end = offset + (cursor.at - start);
    if (!cursor.ran_out || least > 1) return record;
  }
}

}  // namespace gunwale::io::csv
