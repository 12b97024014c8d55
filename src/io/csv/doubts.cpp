#include "io/csv/doubts.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

namespace gunwale::io::csv {
namespace {

using Numbers = std::vector<double>;

/// NaN where the row has no such number.
double value_at(const SampleRow& row, std::size_t column) {
  double value = 0;
  const bool found = column < row.cells.size() && (parse_number(row.cells[column], '.', value) ||
                                                   parse_number(row.cells[column], ',', value));
  return found ? value : NAN;
}

Numbers across(const SampleRow& row, const Layout& layout) {
  Numbers values;
  for (const std::size_t column : layout.columns) values.push_back(value_at(row, column));
  return values;
}

Numbers down(std::span<const SampleRow> rows, std::size_t column) {
  Numbers values;
  for (const SampleRow& row : rows) values.push_back(value_at(row, column));
  return values;
}

bool are_whole(const Numbers& values) {
  return std::all_of(values.begin(), values.end(), [](double v) { return v == std::floor(v); });
}

/// Whether `holds(a, b)` for each value and the next.
template <class Predicate>
bool each_step(const Numbers& values, Predicate holds) {
  return std::adjacent_find(values.begin(), values.end(), std::not_fn(holds)) == values.end();
}

bool rise(const Numbers& values) { return each_step(values, std::less{}); }

/// Further from all of `others` than they are from each other.
bool lies_apart(double value, const Numbers& others) {
  const auto [low, high] = std::minmax_element(others.begin(), others.end());
  return std::max(*low - value, value - *high) > *high - *low;
}

/// "id", "user_id", "Sample ID", "userId" and their kin, but not "acid".
bool is_id_name(const std::string& name) {
  constexpr std::array<std::string_view, 8> kNames{"index", "idx", "key", "no",
                                                   "no.",   "nr",  "row", "#"};
  const std::string lower = lowercase(name);
  if (std::find(kNames.begin(), kNames.end(), lower) != kNames.end()) return true;
  if (lower == "id" || lower.starts_with("id_")) return true;
  if (!lower.ends_with("id")) return false;
  const char before = name[name.size() - 3];
  return before < 'A' || before == '_' || (before >= 'a' && name[name.size() - 2] == 'I');
}

/// pandas' index, moved from the front.
bool is_unnamed_index(std::span<const SampleRow> rows, const Layout& layout, std::size_t column) {
  return layout.names[column].empty() && are_whole(down(rows, column)) && rise(down(rows, column));
}

/// Whole numbers that rise: by one, or else beside columns that are never whole.
bool numbers_the_rows(std::span<const SampleRow> rows, const Layout& layout) {
  const Numbers first = down(rows, layout.columns[0]);
  if (rows.size() < 3 || !are_whole(first) || !rise(first)) return false;
  const Numbers second = down(rows, layout.columns[1]);
  if (each_step(first, [](double a, double b) { return b == a + 1; })) {
    return !are_whole(second) || (rows.size() > 4 && !rise(second));
  }
  return rows.size() > 4 && !are_whole(second);
}

}  // namespace

std::optional<std::string> doubt_first_row(std::span<const SampleRow> rows, const Layout& layout) {
  if (rows.size() < 3 || layout.columns.empty()) return std::nullopt;
  const auto below = rows.subspan(1);
  const auto none_below = [&](const auto& holds) {
    return std::none_of(below.begin(), below.end(), holds);
  };
  const Numbers first = across(rows[0], layout);
  const auto whole_row = [&](const SampleRow& row) { return are_whole(across(row, layout)); };
  const auto rising_row = [&](const SampleRow& row) { return rise(across(row, layout)); };
  const bool quoted_alone = rows[0].starts_with_quote && !layout.labelled &&
                            none_below([](const SampleRow& row) { return row.starts_with_quote; });
  const bool counted =
      first.size() > 1 && rise(first) &&
      ((are_whole(first) && none_below(whole_row)) || (first.size() > 4 && none_below(rising_row)));
  const bool apart = below.size() > 3 &&
                     std::all_of(layout.columns.begin(), layout.columns.end(), [&](std::size_t c) {
                       return lies_apart(value_at(rows[0], c), down(below, c));
                     });
  if (!quoted_alone && !counted && !apart) return std::nullopt;
  return message(
      "line {} is read as data, but is unlike the rows below; if it names the "
      "columns, pass --header, or else --no-header",
      rows[0].line);
}

std::optional<std::string> doubt_id_columns(std::span<const SampleRow> rows, const Layout& layout) {
  if (layout.columns.size() < 2) return std::nullopt;
  std::vector<std::size_t> ids;
  std::vector<std::size_t> rest;
  for (const std::size_t column : layout.columns) {
    const bool is_id = (!layout.names.empty() && (is_id_name(layout.names[column]) ||
                                                  is_unnamed_index(rows, layout, column))) ||
                       (column == layout.columns[0] && numbers_the_rows(rows, layout));
    (is_id ? ids : rest).push_back(column);
  }
  if (ids.empty() || rest.empty()) return std::nullopt;
  const bool several = ids.size() > 1;
  return message("{}{} is read as a feature, but looks like an ID; --columns {} leaves {} out",
                 layout.describe(ids[0]), several ? ", among others," : "", format_columns(rest),
                 several ? "them" : "it");
}

std::optional<std::string> doubt_labels(std::span<const SampleRow> rows, const Layout& layout) {
  const bool are_truths = std::all_of(rows.begin(), rows.end(), [](const SampleRow& row) {
    return lowercase(row.cells[0]) == "true" || lowercase(row.cells[0]) == "false";
  });
  if (!layout.labelled || !are_truths) return std::nullopt;
  return message("{} is read as labels; to make it a feature, write 1 and 0", layout.describe(0));
}

}  // namespace gunwale::io::csv
