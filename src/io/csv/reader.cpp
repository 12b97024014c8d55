// Parses a text table once, into float64 rows and labels that can be read in any order.
#include <algorithm>
#include <cmath>
#include <utility>

#include "io/csv/layout.hpp"
#include "io/csv/plain_rows.hpp"
#include "io/csv/sample.hpp"
#include "io/formats.hpp"

namespace gunwale::io {
namespace csv {
namespace {

/// Label i is the text from `ends[i - 1]` to `ends[i]`.
class Labels {
 public:
  explicit Labels(const std::string& file) : text_(file), ends_(file) { close_label(); }

  void append(std::string_view label) {
    text_.append(to_utf8(label));
    close_label();
  }

  std::string at(std::int64_t row) {
    constexpr std::int64_t kEndBytes = sizeof(std::int64_t);
    const std::string range = ends_.read(row * kEndBytes, 2 * kEndBytes);
    const auto begin = load<std::int64_t>(range, 0);
    return text_.read(begin, load<std::int64_t>(range, kEndBytes) - begin);
  }

 private:
  void close_label() {
    const std::int64_t end = text_.size();
    ends_.append(bytes_of(&end));
  }

  Spool text_;
  Spool ends_;
};

class TableInput final : public ArrayInput {
 public:
  TableInput(const std::string& path, StoredArray values, std::vector<std::string> names,
             std::unique_ptr<Labels> labels)
      : ArrayInput(path, std::move(values)), names_(std::move(names)), labels_(std::move(labels)) {}

  [[nodiscard]] bool is_text() const override { return true; }
  [[nodiscard]] std::vector<std::string> feature_names() const override { return names_; }
  [[nodiscard]] bool has_labels() const override { return labels_ != nullptr; }

  std::string label(std::int64_t row) override {
    if (row < 0 || row >= rows()) {
      throw OutOfRange(message("{}: row {} is outside [0, {})", path(), row, rows()));
    }
    return labels_ ? labels_->at(row) : ArrayInput::label(row);
  }

 private:
  std::vector<std::string> names_;
  std::unique_ptr<Labels> labels_;
};

class TableParser {
 public:
  TableParser(Bytes& bytes, const ReadOptions& options)
      : bytes_(bytes),
        options_(options),
        layout_(detect_layout(bytes, options)),
        plain_(layout_, options.threads),
        row_(layout_.columns.size()),
        sums_(row_.size()) {}

  std::shared_ptr<InputFile> parse(const std::string& path) {
    auto values = std::make_shared<Spool>(bytes_.name());
    auto labels = layout_.labelled ? std::make_unique<Labels>(bytes_.name()) : nullptr;
    std::int64_t empty_line = 0;
    bool noted_empty_line = false;
    RecordReader reader(bytes_, layout_.separator);
    for (Record record;;) {
      const bool is_plain = rows_ > 0 && plain_.read(reader, mark_, record, row_);
      if (!is_plain && !reader.next(record)) break;
      if (!is_plain && !is_data(record)) {
        // pandas writes a row of NaN like this, and skipping it renumbers the rows below.
        const bool has_cells = record.cells.size() > 1 || record.starts_with_quote;
        if (record.filled == 0 && has_cells && rows_ > 0) empty_line = record.line;
        continue;
      }
      if (empty_line != 0 && !std::exchange(noted_empty_line, true)) {
        note(message("skipped line {}, whose cells are all empty", empty_line));
      }
      if (!is_plain) parse_row(record);
      if (labels && skips_total(record)) continue;
      values->append(bytes_of(row_.data(), row_.size()));
      if (labels) labels->append(record.cells[0]);
      ++rows_;
    }
    if (rows_ == 0) fail(bytes_.name(), "it has no rows of numbers");
    std::vector<std::string> names;
    if (!layout_.names.empty()) {
      for (const std::size_t column : layout_.columns) names.push_back(layout_.names[column]);
    }
    StoredArray array{values, 0, {rows_, std::ssize(row_)}, {Dtype::float64}};
    return std::make_shared<TableInput>(path, std::move(array), std::move(names),
                                        std::move(labels));
  }

 private:
  [[nodiscard]] bool is_data(const Record& record) const {
    return record.line >= layout_.first_line && record.filled > 0 &&
           !is_comment(record, layout_.labelled ? layout_.width : 0);
  }

  void parse_row(const Record& record) {
    if (record.filled > layout_.width || record.cells.size() < layout_.width) {
      const std::size_t count = record.filled > layout_.width ? record.filled : record.cells.size();
      refuse(record, std::min(count, layout_.width),
             message("the row has {} cell(s), but the table has {} columns", count, layout_.width));
    }
    for (std::size_t i = 0; i < row_.size(); ++i) {
      const std::size_t column = layout_.columns[i];
      const std::string_view cell = record.cells[column];
      if (!mark_ && has_mark(cell)) settle_decimal_mark(record, column);
      if (!parse_number(cell, mark_.value_or('.'), row_[i])) refuse_cell(record, column);
    }
  }

  static bool has_mark(std::string_view cell) {
    return std::any_of(cell.begin(), cell.end(), [](char c) { return c == '.' || c == ','; });
  }

  /// The first number in the file that reads one way only decides for all: "1,234" does not, and
  /// "1,25" does. Failing that, the mark must be the one that goes with the separator.
  void settle_decimal_mark(const Record& marked, std::size_t marked_column) {
    RecordReader reader(bytes_, layout_.separator);
    for (Record record; reader.next(record);) {
      if (!is_data(record) || record.cells.size() < layout_.width) continue;
      for (const std::size_t column : layout_.columns) {
        const bool with_point = is_number(record.cells[column], '.');
        if (with_point == is_number(record.cells[column], ',')) continue;
        mark_ = with_point ? '.' : ',';
        mark_line_ = record.line;
        return;
      }
    }
    mark_ = layout_.separator == ';' ? ',' : '.';
    const std::string_view cell = marked.cells[marked_column];
    if (cell.find(*mark_) == std::string_view::npos && is_number(cell, *mark_)) {
      refuse(marked, marked_column,
             message("{} may have a decimal mark or a thousands separator; remove thousands "
                     "separators, or add a 0 after the decimals of any one number",
                     excerpt(cell)));
    }
  }

  /// A spreadsheet's totals: labelled as such, and equal to the sums of the rows above.
  bool skips_total(const Record& record) {
    constexpr double kRounding = 1e-3;
    const std::string label = lowercase(record.cells[0]);
    const bool is_total =
        rows_ > 1 &&
        (label == "total" || label == "totals" || label == "grand total" || label == "sum") &&
        std::equal(row_.begin(), row_.end(), sums_.begin(), [](double value, double sum) {
          return std::abs(value - sum) <= kRounding * std::abs(sum);
        });
    if (is_total) {
      note(message("skipped line {}, which holds the totals of the rows above", record.line));
    } else {
      std::transform(row_.begin(), row_.end(), sums_.begin(), sums_.begin(), std::plus{});
    }
    return is_total;
  }

  [[noreturn]] void refuse_cell(const Record& record, std::size_t column) const {
    const std::string_view cell = record.cells[column];
    const CellKind kind = classify(cell);
    std::string cause = message("{} is not a number", excerpt(cell));
    if (kind == CellKind::empty) {
      cause = "the cell is empty; fill it in, or write nan";
    } else if (kind == CellKind::missing) {
      cause += "; fill it in, or write nan";
    } else if (mark_line_ != 0 && is_number(cell, mark_ == '.' ? ',' : '.')) {
      cause = message("{} does not go with the decimal {} on line {}", excerpt(cell),
                      mark_ == '.' ? "point" : "comma", mark_line_);
    } else if (kind == CellKind::number) {
      cause = message("{} is not a plain number within float64's range", excerpt(cell));
    }
    if (rows_ == 0 && layout_.names.empty() && kind != CellKind::number && !options_.header) {
      cause += "; if this line names the columns, pass --header";
    } else if (!layout_.names.empty() && cell == layout_.names[column]) {
      cause += "; the header is repeated here, so remove this line";
    } else if (column == 0 && kind == CellKind::text && layout_.width > 1) {
      cause += "; if the column holds labels, pass --columns 2-";
    }
    refuse(record, column, cause);
  }

  [[noreturn]] void refuse(const Record& record, std::size_t column, std::string_view cause) const {
    fail(bytes_.name(), message("line {}, {}: {}", record.line, layout_.describe(column), cause));
  }

  void note(std::string_view text) const {
    if (options_.note) options_.note(message("{}: {}", bytes_.name(), text));
  }

  Bytes& bytes_;
  const ReadOptions& options_;
  Layout layout_;
  PlainRows plain_;
  std::vector<double> row_;
  std::vector<double> sums_;
  std::int64_t rows_ = 0;
  /// The decimal mark, once a cell has needed it, and the line that showed it (0 if none did).
  std::optional<char> mark_;
  std::int64_t mark_line_ = 0;
};

}  // namespace
}  // namespace csv

std::shared_ptr<InputFile> read_csv(const std::string& path, Bytes& bytes,
                                    const ReadOptions& options) {
  return csv::TableParser(bytes, options).parse(path);
}

}  // namespace gunwale::io
