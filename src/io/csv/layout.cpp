// A table is titles, a header, units, then data; all but the data are optional. No line that could
// be a damaged row of data is skipped without a note.
#include "io/csv/layout.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/csv/doubts.hpp"
#include "io/csv/sample.hpp"

namespace gunwale::io::csv {
namespace {

bool is_digits(std::string_view cell) {
  return !cell.empty() && cell.find_first_not_of("0123456789") == std::string_view::npos;
}

/// If the cells from `first` on are n, n + 1, ..., returns n.
std::optional<int> counts_from(const SampleRow& row, std::size_t first) {
  if (first >= row.filled || !is_digits(row.cells[first]) || row.cells[first].size() > 4) return {};
  const int start = std::stoi(row.cells[first]);
  for (std::size_t i = first; i < row.filled; ++i) {
    if (row.cells[i] != std::to_string(start + i - first)) return {};
  }
  return start;
}

/// Words alone, as opposed to numbers or a row of "NA".
bool is_wording(const SampleRow& row) {
  return !row.has_number() &&
         (row.count(CellKind::missing) == 0 || row.count(CellKind::text, 1) > 0);
}

class LayoutDetector {
 public:
  LayoutDetector(Bytes& bytes, const ReadOptions& options)
      : file_(bytes.name()), options_(options), sample_(take_sample(bytes)), rows_(sample_.rows) {}

  Layout detect() {
    layout_.separator = sample_.separator;
    measure_width();
    leading_text_ = layout_.width > 1 && is_text_column(0);
    if (!leading_text_) drop_hashed_rows();
    if (options_.header != false) find_text_header();
    while (first_ < rows_.size() && is_title(rows_[first_])) ++first_;
    if (first_ < rows_.size() && !header_ && options_.header != false) find_unusual_header();
    if (first_ == rows_.size()) fail(file_, "it has no rows of numbers");
    layout_.first_line = rows_[first_].line;
    for (std::string& name : layout_.names) name = to_utf8(name);
    choose_columns();
    note_skipped_lines();
    note_doubts();
    return std::move(layout_);
  }

 private:
  /// The commonest length among rows with numbers, less the columns at the end that are empty.
  void measure_width() {
    std::map<std::size_t, std::size_t> votes;
    for (const SampleRow& row : rows_) votes[row.cells.size()] += row.has_number() ? 1 : 0;
    for (const SampleRow& row : rows_) {
      if (votes[row.cells.size()] > votes[padded_width_]) padded_width_ = row.cells.size();
    }
    if (padded_width_ == 0) fail(file_, "it has no rows of numbers");
    for (const SampleRow& row : rows_) {
      if (row.has_number() && row.cells.size() == padded_width_) {
        layout_.width = std::max(layout_.width, row.filled);
      }
    }
  }

  [[nodiscard]] bool is_text_column(std::size_t column) const {
    int lead = 0;
    for (const SampleRow& row : std::span(rows_).subspan(first_)) {
      if (!row.has_number() || !row.fits(layout_.width)) continue;
      // "#1,2,3" is more likely a row that was commented out than a label.
      if (row.hashed && classify(row.cells[0].substr(1)) != CellKind::text) continue;
      if (row.kinds[column] == CellKind::text) ++lead;
      if (row.kinds[column] == CellKind::number) --lead;
    }
    return lead > 0;
  }

  void drop_hashed_rows() {
    std::erase_if(rows_, [](const SampleRow& row) {
      return row.hashed && row.kinds[0] != CellKind::missing;
    });
  }

  /// Of the lines of words above the first complete row, the one with the most different names.
  void find_text_header() {
    std::size_t most_names = 0;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const SampleRow& row = rows_[i];
      if (row.cells.size() < layout_.width || row.filled > padded_width_) continue;
      if (row.has_number() && row.filled == layout_.width) break;
      if (!is_wording(row) || (row.filled == 1 && layout_.width > 1)) continue;
      std::set<std::string_view> names(row.cells.begin(), row.cells.end());
      names.erase("");
      if (names.size() > most_names || (names.size() == most_names && row.after_gap)) {
        most_names = names.size();
        header_ = i;
      }
    }
    if (!header_) return;
    layout_.width = std::max(layout_.width, rows_[*header_].filled);
    take_header(*header_);
  }

  void take_header(std::size_t index) {
    header_ = index;
    first_ = index + 1;
    layout_.names = rows_[index].cells;
    layout_.names.resize(layout_.width);
  }

  /// Below a header, this finds rows of units.
  [[nodiscard]] bool is_title(const SampleRow& row) const {
    if (header_) return is_wording(row) && (!leading_text_ || row.cells[0].empty());
    if (is_wording(row)) return row.filled != layout_.width;
    if (row.fits(layout_.width)) return false;
    const bool is_word2vec_size = sample_.separator == kSpaces && row.filled == 2 &&
                                  is_digits(row.cells[0]) &&
                                  row.cells[1] == std::to_string(layout_.width - 1);
    return leading_text_ ? is_word2vec_size : row.kinds[0] == CellKind::text;
  }

  /// A header in a comment, one that is a cell short, or one made of numbers.
  void find_unusual_header() {
    const SampleRow& row = rows_[first_];
    if (first_ > 0 && !row.after_gap && is_wording(rows_[first_ - 1]) && take_short_header())
      return;
    if (first_ == 0 && sample_.comment_above.size() == layout_.width) {
      if (!sample_.comment_above[0].empty()) layout_.names = sample_.comment_above;
      if (!layout_.names.empty()) return;
    }
    if (!row.fits(layout_.width)) return;
    const bool under_empty_corner =
        row.cells[0].empty() && row.count(CellKind::empty, 1) == 0 &&
        (leading_text_ || counts_from(row, 1) == 0 || is_index_column(first_ + 1));
    if (options_.header == true || under_empty_corner) {
      take_header(first_);
    } else if (may_be_numbered_header(row)) {
      fail(file_, message("line {} may be a header of numbers or a row of data; pass --header "
                          "or --no-header",
                          row.line));
    }
  }

  /// R and pandas' `to_string` give the labels no header cell. Any other mismatch may mean that
  /// decimal commas were taken for separators.
  bool take_short_header() {
    const SampleRow& above = rows_[first_ - 1];
    const SampleRow& row = rows_[first_];
    const bool quoted_names = above.starts_with_quote && row.starts_with_quote;
    if (above.cells.size() + 1 == layout_.width && (above.filled > 1 || quoted_names) &&
        (leading_text_ || quoted_names || is_index_column(first_))) {
      layout_.names = above.cells;
      layout_.names.insert(layout_.names.begin(), "");
      header_ = first_ - 1;
      return true;
    }
    const bool may_be_decimal = sample_.separator == ',' && above.cells.size() == 1 &&
                                row.cells.size() == 2 && is_digits(row.cells[1]) &&
                                !leading_text_ && above.cells[0].find(' ') == std::string::npos;
    if (may_be_decimal || (above.filled > 1 && sample_.separator != kSpaces)) {
      fail(file_, message("line {} names {} column(s), but line {} has {} cells; if it is only "
                          "a title, pass --no-header",
                          above.line, above.filled, row.line, layout_.width));
    }
    return false;
  }

  /// Whether the first column reads 0, 1, ... from row `first` on.
  [[nodiscard]] bool is_index_column(std::size_t first) const {
    for (std::size_t i = first; i < rows_.size(); ++i) {
      if (rows_[i].cells[0] != std::to_string(i - first)) return false;
    }
    return rows_.size() > first + 1;
  }

  /// Years, or pandas' default names 0, 1, ... above rows that have no plain integer.
  [[nodiscard]] bool may_be_numbered_header(const SampleRow& row) const {
    const std::size_t skip = leading_text_ ? 1 : 0;
    const std::optional<int> start = counts_from(row, skip);
    const auto below = std::span(rows_).subspan(first_ + 1);
    if (!start || layout_.width < skip + 2 || below.empty()) return false;
    if (*start >= 1800 && *start <= 2200) return !counts_from(below[0], skip);
    return *start == 0 && std::none_of(below.begin(), below.end(), [](const SampleRow& other) {
      return std::any_of(other.cells.begin(), other.cells.end(), is_digits);
    });
  }

  [[nodiscard]] bool any_row_starts_with(CellKind kind) const {
    const auto data = std::span(rows_).subspan(first_);
    return std::any_of(data.begin(), data.end(),
                       [&](const SampleRow& row) { return row.kinds[0] == kind; });
  }

  void choose_columns() {
    const std::string first_name = layout_.names.empty() ? "?" : lowercase(layout_.names[0]);
    const bool unnamed = layout_.width > 1 && (first_name.empty() || first_name == "unnamed: 0");
    const bool some_text = any_row_starts_with(CellKind::text);
    // An unnamed column with nothing in it is the margin of a table that starts at column B.
    layout_.labelled =
        leading_text_ || (unnamed && (some_text || any_row_starts_with(CellKind::number)));
    if (!options_.columns.empty()) {
      layout_.columns = select_columns(options_.columns, layout_, file_);
      layout_.labelled = (layout_.labelled || some_text) &&
                         std::count(layout_.columns.begin(), layout_.columns.end(), 0) == 0;
      return;
    }
    std::optional<std::size_t> text_column;
    for (std::size_t column = leading_text_ || unnamed ? 1 : 0; column < layout_.width; ++column) {
      if (!is_text_column(column)) {
        layout_.columns.push_back(column);
      } else if (!text_column) {
        text_column = column;
      }
    }
    if (!text_column) return;
    note_doubts();
    refuse_text_column(*text_column);
  }

  [[noreturn]] void refuse_text_column(std::size_t column) const {
    const SampleRow& row = *std::find_if(
        rows_.begin() + static_cast<std::ptrdiff_t>(first_), rows_.end(), [&](const SampleRow& r) {
          return r.fits(layout_.width) && r.kinds[column] == CellKind::text;
        });
    if (layout_.columns.empty()) fail(file_, "it has no column of numbers");
    fail(file_, message("line {}, {}: {} is text; --columns {} reads the numbers alone", row.line,
                        layout_.describe(column), excerpt(row.cells[column]),
                        format_columns(layout_.columns)));
  }

  void note_skipped_lines() const {
    for (std::size_t i = 0; i < first_; ++i) {
      if (i == header_) continue;
      const std::size_t others = first_ - (header_ ? 2 : 1);
      note(message("skipped line {}{} above the data", rows_[i].line,
                   others > 0 ? message(" and {} more", others) : ""));
      return;
    }
  }

  /// An option that settles a doubt silences it.
  void note_doubts() const {
    const auto data = std::span(rows_).subspan(first_);
    if (layout_.names.empty() && !options_.header) {
      if (const auto doubt = doubt_first_row(data, layout_)) note(*doubt);
    }
    if (options_.columns.empty()) {
      if (const auto doubt = doubt_id_columns(data, layout_)) note(*doubt);
      if (const auto doubt = doubt_labels(data, layout_)) note(*doubt);
    }
  }

  void note(std::string_view text) const {
    if (options_.note) options_.note(message("{}: {}", file_, text));
  }

  std::string file_;
  const ReadOptions& options_;
  Sample sample_;
  std::vector<SampleRow>& rows_;
  Layout layout_;
  /// The width with the empty cells that trailing separators add.
  std::size_t padded_width_ = 0;
  bool leading_text_ = false;
  /// Indices into `rows_`: the header, and the first row of data.
  std::optional<std::size_t> header_;
  std::size_t first_ = 0;
};

}  // namespace

Layout detect_layout(Bytes& bytes, const ReadOptions& options) {
  return LayoutDetector(bytes, options).detect();
}

}  // namespace gunwale::io::csv
