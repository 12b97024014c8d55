#include "io/csv/sample.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "gunwale/error.hpp"

namespace gunwale::io::csv {
namespace {

constexpr std::size_t kMaxRows = 200;
/// Wide tables stop at this many bytes, once they have the fewest rows.
constexpr std::size_t kMaxBytes = std::size_t{256} << 10;
constexpr std::size_t kMinRows = 3;
/// In the order that settles ties: "1;2,5" is two numbers, not a label and a number.
constexpr std::string_view kSeparators = "\t;,| ";

SampleRow keep(const Record& record, bool after_gap) {
  SampleRow row{record.line,
                {record.cells.begin(), record.cells.end()},
                {},
                record.filled,
                record.starts_with_quote,
                record.is_hashed(),
                after_gap};
  for (const std::string_view cell : record.cells) row.kinds.push_back(classify(cell));
  return row;
}

std::vector<std::string> without_hash(const Record& record, char separator) {
  std::vector<std::string> cells(record.cells.begin(), record.cells.end());
  cells[0].erase(0, cells[0].find_first_not_of("# "));
  if (cells[0].empty() && separator == kSpaces) cells.erase(cells.begin());
  return cells;
}

/// Fills `sample` up to the first fault, which it throws.
void read_rows(Bytes& bytes, std::int64_t first_line, Sample& sample) {
  RecordReader reader(bytes, sample.separator);
  std::size_t held = 0;
  bool after_gap = false;
  for (Record record; reader.next(record);) {
    if (record.line < first_line) continue;
    if (record.filled == 0) {
      after_gap = true;
    } else if (!is_comment(record, record.filled)) {
      sample.rows.push_back(keep(record, std::exchange(after_gap, false)));
      for (const std::string_view cell : record.cells) held += cell.size() + 1;
      const std::size_t count = sample.rows.size();
      if (count == kMaxRows || (held > kMaxBytes && count >= kMinRows)) return;
    } else if (sample.rows.empty() && record.is_hashed()) {
      sample.comment_above = without_hash(record, sample.separator);
    }
  }
}

/// Two points for a row that splits into a label or number and then numbers only, and one for any
/// other that splits and has a number.
std::size_t score(const Sample& sample) {
  const std::string_view stronger = kSeparators.substr(0, kSeparators.find(sample.separator));
  std::size_t points = 0;
  for (const SampleRow& row : sample.rows) {
    if (row.cells.size() < 2 || !row.has_number()) continue;
    // In "1,2,Room 5", the space parts no label from a number.
    const bool swallows_cells = sample.separator == kSpaces && row.kinds[0] == CellKind::text &&
                                row.cells[0].find_first_of(stronger) != std::string::npos;
    points += row.count(CellKind::text, 1) == 0 && !swallows_cells ? 2 : 1;
  }
  return points;
}

/// The separator that a first line such as "sep=;" gives Excel.
std::optional<char> declared_separator(Bytes& bytes) {
  std::string start;
  TextReader(bytes).append_to(start, 16);
  const bool declared = start.size() > 5 && lowercase(start).starts_with("sep=") &&
                        start[4] != '\0' && start.find_first_of("\"\r\n") == 5;
  return declared ? std::optional(start[4]) : std::nullopt;
}

char best_separator(Bytes& bytes) {
  char best = ',';
  std::size_t best_score = 0;
  for (const char separator : kSeparators) {
    Sample sample{separator, {}, {}};
    try {
      read_rows(bytes, 1, sample);
    } catch (const IoError&) {
      // A wrong separator may break quotes. The right one is read again, and its fault reported.
    }
    if (const std::size_t points = score(sample); points > best_score) {
      best = separator;
      best_score = points;
    }
  }
  return best;
}

}  // namespace

std::size_t SampleRow::count(CellKind kind, std::size_t first) const {
  const auto filled_kinds = std::span(kinds).first(filled).subspan(std::min(first, filled));
  return std::count(filled_kinds.begin(), filled_kinds.end(), kind);
}

Sample take_sample(Bytes& bytes) {
  const std::optional<char> declared = declared_separator(bytes);
  Sample sample{declared ? *declared : best_separator(bytes), {}, {}};
  read_rows(bytes, declared ? 2 : 1, sample);
  return sample;
}

bool is_comment(const Record& record, std::size_t labelled_width) {
  if (record.filled == 1 && record.cells[0].starts_with("```")) return true;
  if (!record.is_hashed() || classify(record.cells[0]) == CellKind::missing) return false;
  const bool is_row = record.filled == labelled_width &&
                      record.cells[0].find(' ') == std::string_view::npos && record.filled > 1 &&
                      classify(record.cells[1]) == CellKind::number;
  return !is_row;
}

}  // namespace gunwale::io::csv
