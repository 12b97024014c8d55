// The cells, records and layout of a text table. docs/reference/files.md states the rules.
#pragma once

#include "gunwale/io.hpp"
#include "io/text.hpp"

namespace gunwale::io::csv {

/// As a delimiter, any run of spaces and tabs.
inline constexpr char kSpaces = ' ';
inline constexpr std::size_t kMaxColumns = std::size_t{1} << 18;

struct Number {
  double value = 0;
  bool whole = false;  ///< Written with no decimals and no exponent.
  bool held = true;    ///< False if it overflows float64, or is whole and would be rounded.
};

/// `mark` is the decimal mark, or 0 if none is allowed. The other mark, a space or an apostrophe
/// may part groups of three digits. Also reads a plus, a typographic minus, nan, inf and true.
std::optional<Number> parse_number(std::string_view cell, char mark);

/// "NA" and its like are missing. A number is meant as one, even if it cannot be read, as "$5".
enum class Kind : std::uint8_t { empty, missing, number, text };

struct Cell : Number {
  explicit Cell(std::string content = "", bool in_quotes = false);
  [[nodiscard]] bool is_fraction() const { return kind == Kind::number && !whole; }

  Kind kind;
  bool quoted;
  std::string text;
};

/// Moves through text from `Text::lines`, whose only NUL is at its end.
struct Cursor {
  [[nodiscard]] bool ends_cell(const char* place) const {
    return *place == delimiter || ends_line(*place) || (*place == '\t' && delimiter == kSpaces);
  }
  void skip_blanks() {
    while (*at == ' ' || (*at == '\t' && delimiter != '\t')) ++at;
  }
  /// From the end of a cell to the start of the next; false if that is on the next line.
  bool advance() {
    if (delimiter == kSpaces) skip_blanks();
    const bool goes_on = !ends_line(*at);
    if (goes_on ? delimiter != kSpaces : *at != '\0') at += *at == '\r' && at[1] == '\n' ? 2 : 1;
    return goes_on;
  }
  /// Trimmed and unquoted. A quote that is not closed at the end of a cell is a plain character.
  std::string take_cell(bool may_span_lines = true);

  const char* at;
  char delimiter;
  /// Whether the last cell was in quotes, and whether any quote was open at the end of the text.
  bool quoted = false, ran_out = false;
};

struct Record {
  explicit Record(Cursor& cursor);
  /// The record that starts at `offset`, however many lines it spans.
  static Record read(Text& text, std::int64_t offset, char delimiter);

  const Cell& operator[](std::size_t column) const {
    static const Cell kPastTheLast;
    return column < cells.size() ? cells[column] : kPastTheLast;
  }
  [[nodiscard]] std::size_t count(Kind kind, std::size_t first = 0) const {
    return std::ranges::count(std::span(cells).subspan(first), kind, &Cell::kind);
  }
  [[nodiscard]] bool has(auto trait) const { return std::ranges::any_of(cells, trait); }
  /// It has `width` cells, not counting empty ones after those.
  [[nodiscard]] bool fits(std::size_t width) const { return filled <= width && width <= length; }
  [[nodiscard]] bool is_hashed() const { return !cells[0].quoted && cells[0].text[0] == '#'; }

  std::vector<Cell> cells;
  /// How many cells there are, and how many up to the last that is not empty.
  std::size_t length = 0, filled = 0;
  std::int64_t start = 0, end = 0;
  bool follows_gap = false;
};

using Records = std::span<const Record>;

struct Layout {
  /// Decides from the first rows. What they leave open to two readings is refused.
  Layout(Text& source, const ReadOptions& given);

  /// The rows from `offset` on that are not empty: as many as take 256 KiB, and three more.
  [[nodiscard]] std::vector<Record> sample(std::int64_t offset) const;
  /// A code fence, or a line that starts with '#' and could not be a row of the table.
  [[nodiscard]] bool is_comment(const Record& row) const;
  void note_skipped(std::int64_t offset, std::string_view what) const;
  /// Throws as: line 14, column 3 ("weight"): "the cell" cause.
  [[noreturn]] void refuse(const Record& row, std::size_t column, std::string_view cause) const;

  Text& text;
  const ReadOptions& options;
  char delimiter = '\t';
  /// The offset of what follows the titles and the header.
  std::int64_t start;
  /// The cells in each row, labels included. There is a name for each, or for none.
  std::size_t width = 0;
  std::vector<std::string> names;
  std::optional<std::size_t> labels;
  std::vector<std::size_t> features;
};

/// Sets the labels and the features, given the rest of the layout and the first rows of data.
void choose_columns(Records rows, Layout& layout);
/// "id", "user_id", "Sample ID", "userId" and their kin, but not "acid".
bool is_id_name(const std::string& name);
/// More of the column's cells are text than numbers.
bool is_text_column(Records rows, std::size_t column);
/// The column holds n, n + 1, n + 2 and so on, in two rows or more.
bool counts_up(Records rows, std::size_t column);
bool has_fractions(Records rows);

}  // namespace gunwale::io::csv
