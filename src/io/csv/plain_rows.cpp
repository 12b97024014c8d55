#include "io/csv/plain_rows.hpp"

#include <algorithm>

#include "io/csv/numbers.hpp"

namespace gunwale::io::csv {
namespace {

constexpr std::int64_t kFirstCredit = 32;

/// Every cell but the label is a feature, in order, and no number can hold the separator.
bool has_plain_rows(const Layout& layout) {
  return layout.columns.size() + (layout.labelled ? 1 : 0) == layout.width &&
         std::is_sorted(layout.columns.begin(), layout.columns.end()) &&
         std::string_view(",;\t| ").find(layout.separator) != std::string_view::npos;
}

/// It needs no trimming, and can be neither quoted nor a comment.
bool is_simple(std::string_view label) {
  const auto is_control = [](char byte) { return static_cast<unsigned char>(byte) < ' '; };
  return !label.empty() && label.front() != ' ' && label.front() != '"' && label.front() != '#' &&
         label.back() != ' ' && std::none_of(label.begin(), label.end(), is_control);
}

}  // namespace

PlainRows::PlainRows(const Layout& layout)
    : separator_(layout.separator),
      labelled_(layout.labelled),
      credit_(has_plain_rows(layout) ? kFirstCredit : 0) {}

bool PlainRows::read(RecordReader& reader, std::optional<char> mark, Record& record,
                     std::span<double> row) {
  if (credit_ == 0) return false;
  const std::string_view line = reader.peek_line();
  if (line.empty() || !parse(line, mark, record, row)) {
    --credit_;
    return false;
  }
  ++credit_;
  record.line = reader.skip_line(line);
  return true;
}

bool PlainRows::parse(std::string_view line, std::optional<char> mark, Record& record,
                      std::span<double> row) {
  if (labelled_) {
    const std::size_t length = line.find(separator_);
    if (length == std::string_view::npos || !is_simple(line.substr(0, length))) return false;
    record.cells.assign(1, line.substr(0, length));
    line.remove_prefix(length + 1);
  }
  if (mark != '.' && line.find('.') != std::string_view::npos) return false;
  if (mark == ',' && separator_ != ',') {
    with_points_ = line;
    for (char& byte : with_points_) byte = byte == ',' ? '.' : byte;
    line = with_points_;
  }
  return parse_plain_numbers(line, separator_, row);
}

}  // namespace gunwale::io::csv
