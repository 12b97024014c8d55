// Parses a text table once, on several threads, into rows that can be read in any order.
#include <fast_float/fast_float.h>

#include <future>

#include "gunwale/context.hpp"
#include "io/csv/table.hpp"
#include "io/formats.hpp"

namespace gunwale::io {
namespace csv {
namespace {

/// The text that a thread takes at once, and the least that repays starting it.
constexpr std::int64_t kPieceBytes = 512 << 10, kLeastPieceBytes = 96 << 10;

/// The rows between two offsets. They end early at a record that cannot be read.
struct alignas(64) Piece {
  std::int64_t begin = 0, end = 0, empty_row = -1;
  std::size_t rows = 0, bad_column = 0;
  std::vector<double> values;
  std::vector<std::pair<std::int64_t, std::string>> starts_and_labels;
};

class RowParser : Layout {
 public:
  using Layout::Layout;

  StoredArray parse() {
    for (std::size_t i = 0; i < features.size(); ++i) places_[features[i]] = i;
    const int threads = options.threads > 0 ? options.threads : default_threads();
    std::vector<Piece> pieces(std::min(threads, 16));
    for (std::int64_t least = 0; start < text.size();) {
      lines_ = text.lines(start, std::max(least, std::ssize(pieces) * kPieceBytes));
      are_short_ = past_line_end(lines_, 0) <= 16 * width;
      const std::int64_t end = parse_lines(pieces);
      least = std::exchange(start, end) == end ? get_past(pieces[0].bad_column) : 0;
    }
    if (empty_row_ >= 0) note_skipped(empty_row_, "and any other row of empty cells");
    StoredArray array{values_, 0, {rows_, std::ssize(features)}, {Dtype::float64}};
    array.table = {{}, labels_};
    if (names.empty()) return array;
    for (const std::size_t column : features) array.table->names.push_back(names[column]);
    return array;
  }

 private:
  /// A line break may lie inside quotes, so a piece counts only if the last ended where it begins.
  std::int64_t parse_lines(std::vector<Piece>& pieces) {
    const auto count = std::min<std::size_t>(pieces.size(), lines_.size() / kLeastPieceBytes + 1);
    std::vector<std::future<void>> parsed(count);
    for (std::size_t i = 0, stop = 0; i < count; ++i) {
      pieces[i].begin = start + stop;
      stop = past_line_end(lines_, lines_.size() * (i + 1) / count);
      const auto how = std::launch::deferred | (i == 0 ? std::launch{} : std::launch::async);
      parsed[i] = std::async(how, [&, i, stop] { parse_piece(pieces[i], start + stop); });
    }
    std::int64_t end = start;
    for (std::size_t i = 0; i < count && pieces[i].begin == end; end = pieces[i++].end) {
      parsed[i].get();
      keep(pieces[i]);
    }
    return end;
  }

  void parse_piece(Piece& piece, std::int64_t stop) const {
    Cursor cursor{lines_.data() + (piece.begin - start), delimiter};
    for (piece.rows = 0; (piece.end = start + (cursor.at - lines_.data())) < stop;) {
      const Cursor before = cursor;
      piece.starts_and_labels.resize(labels ? piece.rows : 0);
      piece.values.resize(std::max(piece.values.size(), (piece.rows + 1) * features.size()));
      piece.bad_column = parse_row(cursor, piece);
      piece.rows += piece.bad_column == kNowhere ? 1 : 0;
      if (piece.bad_column == kNowhere) continue;
      // pandas writes a lone missing value as "", which is no empty row.
      const Record record(cursor = before);
      if (!is_comment(record) && (record.filled > 0 || record[0].quoted)) return;
      if (record.filled == 0 && record.fits(width)) piece.empty_row = piece.end;
    }
  }

  /// Returns the first column that is wrong or missing, if any.
  std::size_t parse_row(Cursor& cursor, Piece& piece) const {
    double* row = &piece.values[piece.rows * features.size()];
    for (std::size_t column = 0;; ++column) {
      if (are_short_) cursor.at = take_short_numbers(cursor.at, column, row);
      if (column >= width || places_[column] == kNowhere) {
        std::string cell = cursor.take_cell();
        if (cursor.ran_out || (column >= width && !cell.empty())) return column;
        if (column == labels && cursor.quoted && may_hold_rows(cell)) return column;
        if (column == labels) piece.starts_and_labels.emplace_back(piece.end, std::move(cell));
      } else if (!take_plain_number(cursor, row[places_[column]])) {
        const std::optional<Number> number = parse_number(cursor.take_cell(), mark_);
        if (!number || !number->held) return column;
        row[places_[column]] = number->value;
      }
      if (!cursor.advance()) return column + 1 < width ? column + 1 : kNowhere;
    }
  }

  /// Takes numbers of up to 15 digits that a delimiter follows. Those digits and their power of ten
  /// are exact in float64, so the quotient is correctly rounded, in half of fast_float's time.
  const char* take_short_numbers(const char* cell, std::size_t& column, double* row) const {
    for (; column + 1 < width && places_[column] != kNowhere; ++column) {
      // A product sets the sign, since a branch on it is often mispredicted.
      const int negative = *cell == '-' ? 1 : 0;
      const char *digits = cell + negative, *at = digits;
      std::uint64_t whole = 0, scale = 1;
      for (; is_digit(*at); ++at) whole = 10 * whole + (*at - '0');
      if (*at == mark_ && *at != delimiter && *at != '\0') {
        for (++at; is_digit(*at); ++at, scale *= 10) whole = 10 * whole + (*at - '0');
      }
      if (!is_digit(*digits) || at - digits > 15 || *at != delimiter) break;
      const double divisor = static_cast<std::int64_t>(scale) * (1 - 2 * negative);
      row[places_[column]] = static_cast<std::int64_t>(whole) / divisor;
      cell = at + 1;
    }
    return cell;
  }

  /// A number as programs write it, perhaps in quotes, needs no copy.
  bool take_plain_number(Cursor& cursor, double& value) const {
    cursor.skip_blanks();
    const bool quoted = *cursor.at == '"', negative = cursor.at[quoted] == '-';
    const char *digits = cursor.at + quoted + negative, *end = &lines_.back() + 1;
    const fast_float::parse_options format(fast_float::chars_format::general,
                                           quoted || mark_ != delimiter ? mark_ : '\0');
    end = from_chars_advanced(digits, end, value, format).ptr;
    const bool ends = (!quoted || *end == '"') && cursor.ends_cell(end + quoted);
    if (!ends || !is_digit(*digits) || value >= 0x1p53) return false;
    value *= 1 - 2 * negative;
    cursor.at = end + quoted;
    return true;
  }

  /// Two stray quotes make one label of all the lines between them.
  [[nodiscard]] bool may_hold_rows(const std::string& label) const {
    return std::ranges::any_of(label, ends_line) && std::ranges::any_of(label, is_digit) &&
           std::ranges::count(label, delimiter) + 1 >= std::ssize(places_) && !options.id_column;
  }

  void keep(const Piece& piece) {
    const auto is_near = [](double a, double b) { return std::abs(a - b) <= std::abs(a) / 1000; };
    const double* row = piece.values.data();
    for (std::size_t i = 0; i < piece.rows && labels; ++i) {
      const auto& [offset, label] = piece.starts_and_labels[i];
      if (std::equal(sums_.begin(), sums_.end(), row, is_near) && labels_->has_text() &&
          is_among(label, {"", "total", "totals", "grand total", "sum", "summe", "gesamt"})) {
        refuse(Record::read(text, offset, delimiter), *labels, "sums the rows above; remove it");
      }
      for (double& sum : sums_) sum += *row++;
      labels_->append(label);
    }
    values_->append(bytes_of(piece.values.data(), piece.rows * features.size()));
    rows_ += piece.rows;
    empty_row_ = std::max(empty_row_, piece.empty_row);
  }

  /// The record at `start` could not be read. Returns the bytes with which it can be, or throws.
  std::int64_t get_past(std::size_t column) {
    const Record row = Record::read(text, start, delimiter);
    const Cell& cell = row[column];
    if (row.end - start > std::ssize(lines_)) return row.end - start;
    const auto refuse_if = [&](bool holds, std::string_view cause) {
      if (holds) refuse(row, std::min(column, row.length - 1), cause);
    };
    refuse_if(!row.fits(width), "is in a row of another length; see --delimiter and --decimal");
    refuse_if(column == labels, "may be rows after a stray quote; if not, pass --id-column");
    refuse_if(!cell.held, "does not fit float64; add .0 to round a whole number, or see --columns");
    refuse_if(cell.kind < Kind::number, "is no value; fill it in, write nan, or see --columns");
    refuse_if(cell.kind == Kind::text, "is no number; see --header, --skip-rows and --id-column");
    refuse_if(mark_ != '\0', "is no plain number with the table's decimal mark; see --decimal");
    // The first number that reads one way only decides the mark: "1,25" does, and "1,234" does not.
    for (const Record& other : sample(start)) {
      for (std::size_t i = 0; i < features.size() && !is_comment(other); ++i) {
        const bool with_point = parse_number(other[features[i]].text, '.').has_value();
        if (with_point == parse_number(other[features[i]].text, ',').has_value()) continue;
        mark_ = with_point ? '.' : ',';
        return 0;
      }
    }
    mark_ = delimiter == ';' ? ',' : '.';
    refuse_if(parse_number(cell.text, mark_) && cell.text.find(mark_) == kNowhere,
              "may have decimals or thousands; pass --decimal");
    return 0;
  }

  /// The feature that each column is, if any.
  std::vector<std::size_t> places_ = std::vector(width, kNowhere);
  std::vector<double> sums_ = std::vector(features.size(), 0.0);
  /// The decimal mark, or 0 until a number needs one.
  char mark_ = options.decimal.value_or('\0');
  /// The text from `start` on that is being parsed, and whether its first numbers are short.
  std::string_view lines_;
  bool are_short_ = false;
  std::int64_t rows_ = 0, empty_row_ = -1;
  std::shared_ptr<Spool> values_ = std::make_shared<Spool>(text.name());
  std::shared_ptr<Labels> labels_ = std::make_shared<Labels>(text.name());
};

}  // namespace
}  // namespace csv

StoredArray read_csv(std::shared_ptr<Bytes> bytes, const ReadOptions& options) {
  Text text(std::move(bytes), options.encoding, options.cancelled);
  return csv::RowParser(text, options).parse();
}

}  // namespace gunwale::io
