// A table is titles, a header and data, in that order; only the data must be there.
#include <map>
#include <set>

#include "io/csv/table.hpp"

namespace gunwale::io::csv {
namespace {

/// A row's say in the table's shape. Lines that may be comments decide only where all are such.
std::size_t votes_of(const Record& row) {
  return row.count(Kind::number) == 0 ? 0 : row.is_hashed() ? 1 : 10000;
}

/// The one that best splits the later rows, which are no titles, into numbers after any label.
char best_delimiter(Layout trial, std::optional<char> decimal) {
  std::pair<std::size_t, char> best{0, trial.delimiter};
  for (std::string tried; const char delimiter : {'\t', ';', ',', '|', kSpaces}) {
    tried += trial.delimiter = delimiter;
    std::vector<Record> rows = trial.sample(trial.start);
    while (!rows.empty() && votes_of(rows.back()) == 0) rows.pop_back();
    std::size_t score = 0;
    for (const Record& row : Records(rows).subspan(rows.size() * 2 / 5)) {
      if (row.length < 2 || (delimiter == decimal && !row.has(&Cell::quoted))) continue;
      // In "1,2,Room 5", the space parts no label from a number.
      const bool is_label = row[0].quoted || row[0].text.find_first_of(tried) == kNowhere;
      const bool is_clean = row.count(Kind::text, is_label ? 1 : 0) == 0;
      score += votes_of(row) * (!is_clean ? 1 : row[0].kind == Kind::text ? 2 : 3);
    }
    if (score > best.first) best = {score, delimiter};
  }
  return best.second;
}

/// Sets the width to the commonest, and returns the rows from the first that has it.
Records measure_width(Records rows, Layout& layout) {
  std::map<std::size_t, std::size_t, std::greater<>> votes{{0, 0}};
  for (const Record& row : rows) votes[row.filled] += votes_of(row);
  layout.width = std::ranges::max_element(votes, {}, [](auto& vote) { return vote.second; })->first;
  const auto full = std::ranges::find_if(rows, [&](const Record& row) {
    return votes_of(row) > 0 && row.filled == layout.width && !layout.is_comment(row);
  });
  if (full == rows.end()) fail(layout.text.name(), "it has no rows of numbers");
  return {full, rows.end()};
}

/// Words alone, as opposed to numbers or a label beside "NA".
bool is_wording(const Record& row) {
  return row.count(Kind::number) == 0 && row.count(Kind::text, row.filled > 1 ? 1 : 0) > 0;
}

/// The first of the lines with the most names, so that no damaged row below it can pass for it. A
/// title with as many cells is known by the gap below it, or is prose above spaced numbers.
const Record* header_of_words(Records rows, Records body, const Layout& layout) {
  const auto names = [&](const Record& row) { return row.count(Kind::text, layout.width > 1); };
  const bool is_prose = layout.delimiter == kSpaces && !is_text_column(body, 0);
  const Record* best = nullptr;
  for (const Record& row : rows.first(rows.size() - body.size())) {
    if (!is_wording(row) || row.is_hashed() || layout.is_comment(row)) continue;
    if (row.length < layout.width || row.filled > body[0].length || names(row) == 0) continue;
    if (!best || names(row) + (row.follows_gap || is_prose ? 1 : 0) > names(*best)) best = &row;
  }
  return best;
}

/// `body` starts at the first full row. A line that could be a damaged row of it is no title.
bool is_title(const Record& row, Records body, bool above_header, const Layout& layout) {
  const bool labelled = is_text_column(body, 0);
  const bool is_word2vec_size = layout.delimiter == kSpaces && labelled && row.filled == 2 &&
                                row[0].whole && row[1].text == std::to_string(layout.width - 1);
  if (layout.is_comment(row) || is_word2vec_size) return true;
  if (above_header) return row.filled == 1 || row.count(Kind::text) > 0;
  if (row[0].text.find_first_not_of("0123456789+-.,;| \t") == kNowhere) return false;
  if (is_wording(row) && (row.is_hashed() || !row.fits(layout.width))) return true;
  const bool is_row = row.filled == layout.width || row.count(Kind::number) >= layout.width;
  return row[0].kind == Kind::text && !is_row && (!labelled || body[0].follows_gap);
}

void take_names(const Record& header, Layout& layout) {
  layout.width = std::max(layout.width, layout.names.size() + header.filled);
  for (const Cell& cell : header.cells) layout.names.push_back(cell.text);
  layout.names.resize(layout.width);
}

/// NumPy writes its header in a comment, and R and pandas give the labels no name. Any other
/// mismatch may come of decimal commas that were taken for delimiters.
void take_odd_header(const Record& row, Records data, bool may_be_decimals, Layout& layout) {
  const bool is_short = row.length + 1 == layout.width, counts = counts_up(data, 0);
  const bool labelled = counts || (is_text_column(data, 0) && !may_be_decimals);
  const bool are_stated = layout.options.header && (row.filled > 1 || (counts && !may_be_decimals));
  const bool are_quoted = row[0].quoted && data[0][0].quoted;
  if (row.is_hashed()) {
    const Record inside = Record::read(layout.text, row.start + 1, layout.delimiter);
    if (inside.filled == layout.width) take_names(inside, layout);
  } else if (is_short && (are_stated || are_quoted || (row.filled > 1 && labelled))) {
    layout.names.emplace_back();
    take_names(row, layout);
  } else if (row.filled > 1 ? is_short || layout.delimiter != kSpaces
                            : is_short && (counts || may_be_decimals)) {
    layout.refuse(row, 0, "may start a title or names; pass --skip-rows, --header or --decimal");
  }
}

/// The row's numbers are evenly spaced, or many and in order.
bool is_regular(const Record& row) {
  std::vector<double> steps;
  for (std::size_t i = 1; i < row.filled; ++i) steps.push_back(row[i].value - row[i - 1].value);
  std::erase_if(steps, [](double step) { return std::isnan(step); });
  if (steps.size() < 2) return false;
  const auto [least, most] = std::ranges::minmax(steps);
  return least * most > 0 && (steps.size() > 5 || most - least <= 1e-9 * std::abs(most));
}

/// Different numbers that are years, count from 0, lie far from the rest or are unlike them.
bool may_be_names(const Record& row, Records below) {
  const std::size_t count = row.count(Kind::number);
  if (below.empty() || count == 0) return false;
  std::set<double> seen;
  bool counts = true, years = true, apart = count > 1 && below.size() > 2;
  for (std::size_t column = 0; column < row.filled; ++column) {
    const Cell& cell = row[column];
    if (cell.kind != Kind::number) continue;
    const auto value = [&](const Record& other) { return other[column].value; };
    const double low = value(*std::ranges::min_element(below, {}, value));
    const double high = value(*std::ranges::max_element(below, {}, value));
    // A lone 0 above rising whole numbers is where they start.
    counts &= cell.text == std::to_string(seen.size()) &&
              (count > 1 || has_fractions(below) || !std::ranges::is_sorted(below, {}, value));
    years &= cell.whole && cell.value >= 1800 && cell.value <= 2200;
    apart &= std::max(low - cell.value, cell.value - high) > 3 * (high - low) ||
             10 * std::abs(cell.value) < low;
    if (!seen.insert(cell.value).second) return false;
  }
  const auto is_rare = [&](auto trait) {
    return trait(row) && below.size() > 1 &&
           10 * std::ranges::count_if(below, trait) <= std::ssize(below);
  };
  return counts || years || apart || is_rare(is_regular) ||
         is_rare([](const Record& other) { return other.cells.back().quoted; }) ||
         (count > 1 && is_rare([](const Record& other) { return !other.has(&Cell::is_fraction); }));
}

/// Numbers are a header where the corner says so, and are refused where they only may be one.
bool starts_with_header(Records data, const Layout& layout) {
  const Records below = data.subspan(1);
  const bool has_corner = data[0][0].kind == Kind::empty || is_id_name(data[0][0].text);
  const bool doubtful = may_be_names(data[0], below);
  const bool above_index = counts_up(below, 0) && below[0][0].value == 0;
  if (layout.options.header || (has_corner && (doubtful || above_index))) return true;
  if (!doubtful && (!has_corner || below.empty())) return false;
  layout.refuse(data[0], layout.width - 1, "may be a name or data; pass --header or --no-header");
}

/// No whole number is written "05", but decimals and groups of thousands are.
void refuse_split_numbers(Records rows, bool may_be_decimals, const Layout& layout) {
  for (const Record& row : rows) {
    for (std::size_t column = 1; column < row.filled; ++column) {
      std::string_view cell = row[column].text;
      const std::size_t digits = cell.starts_with('0') ? take_digits(cell).size() : 0;
      if (digits != 3 && !(digits > 1 && may_be_decimals)) continue;
      if (row[column].quoted || !row[column - 1].whole) continue;
      layout.refuse(row, column, "may end the number before it; pass --decimal or --delimiter");
    }
  }
}

}  // namespace

Layout::Layout(Text& source, const ReadOptions& given)
    : text(source), options(given), start(text.skip_lines(options.skip_rows.value_or(0))) {
  std::optional<char> stated = options.delimiter;
  // Excel's way to state the delimiter.
  const std::string opening = lowercase(text.lines(start, 1).substr(0, 6));
  if (opening.size() == 6 && opening.starts_with("sep=") && ends_line(opening[5])) {
    stated = stated.value_or(opening[4]);
    start += 5;
  }
  delimiter = stated ? *stated : best_delimiter(*this, options.decimal);
  std::vector<Record> rows = sample(start);
  const Records body = measure_width(rows, *this);
  const bool may_split = !stated && !options.decimal && (delimiter == ',' || delimiter == kSpaces);
  const bool may_be_decimals = may_split && delimiter == ',' && !has_fractions(body);
  const Record* header = options.header == false ? nullptr : header_of_words(rows, body, *this);
  const Record* first = rows.data();
  while (first != header && first != body.data() && is_title(*first, body, header, *this)) ++first;
  const Records data(first, rows.data() + rows.size());
  if (header && first != header) refuse(*first, 0, "stands above the header; pass --skip-rows");
  const bool is_open = !header && options.header != false;
  if (is_open && first != rows.data() && is_wording(first[-1]) && !first->follows_gap) {
    take_odd_header(first[-1], data, may_be_decimals, *this);
  }
  if (is_open && names.empty() && starts_with_header(data, *this)) header = first;
  if (header) take_names(*first++, *this);
  if (first != rows.data()) start = first[-1].end;
  for (const Record* row = rows.data(); row != first - (names.empty() ? 0 : 1); ++row) {
    if (!is_comment(*row)) note_skipped(row->start, "above the table");
  }

  std::erase_if(rows, [&](const Record& row) { return row.start < start || is_comment(row); });
  if (rows.empty()) fail(text.name(), "it has no rows of numbers");
  if (width > kMaxColumns) fail(text.name(), message("the limit is {} columns", kMaxColumns));
  if (may_split && (!header || width == 2)) refuse_split_numbers(rows, may_be_decimals, *this);
  choose_columns(rows, *this);
}

std::vector<Record> Layout::sample(std::int64_t offset) const {
  std::vector<Record> rows;
  std::size_t held = 0, more = 3;
  for (bool gap = false; offset < text.size() && more > 0;) {
    Record row = Record::read(text, offset, delimiter);
    offset = row.end;
    row.follows_gap = std::exchange(gap, row.filled == 0);
    if (gap) continue;
    if (held > std::size_t{256} << 10) --more;
    held += (row.end - row.start) + row.cells.size() * sizeof(Cell);
    rows.push_back(std::move(row));
  }
  return rows;
}

bool Layout::is_comment(const Record& row) const {
  if (!row.is_hashed()) return row.filled == 1 && row[0].text.starts_with("```");
  const bool has_values = row.length > 1 && (row.count(Kind::text, 1) == 0 ||
                                             (delimiter != kSpaces && row.count(Kind::number) > 0));
  // "# " starts most comments and few labels, so it takes more to make such a line a row.
  const bool spaced = row[0].text == "#" || row[0].text[1] == ' ';
  return spaced ? !(row.fits(width) && has_values) : !(row.fits(width) || has_values);
}

void Layout::note_skipped(std::int64_t offset, std::string_view what) const {
  if (!options.note) return;
  options.note(message("{}: skipped line {} {}", text.name(), text.line_at(offset), what));
}

void Layout::refuse(const Record& row, std::size_t column, std::string_view cause) const {
  const std::string name = column < names.size() ? " (" + excerpt(names[column]) + ")" : "";
  fail(text.name(), message("line {}, column {}{}: {} {}", text.line_at(row.start), column + 1,
                            name, excerpt(row[column].text), cause));
}

}  // namespace gunwale::io::csv
