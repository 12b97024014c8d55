// Which columns are features, and which one holds the labels.
#include <set>

#include "io/csv/table.hpp"
#include "io/names.hpp"

namespace gunwale::io::csv {
namespace {

/// In rising order of their claim to be the labels. An index is pandas' or R's row numbers.
enum class Role : std::uint8_t { feature, maybe_id, text, index, labels };

Role role_of(Records rows, const Layout& layout, std::size_t column) {
  if (layout.width == 1) return Role::feature;
  const bool named = !layout.names.empty();
  const std::string name = named ? lowercase(layout.names[column]) : "?";
  const auto are_different = [&](auto holds) {
    std::set<std::string_view> seen;
    return std::ranges::all_of(rows, [&](const Record& row) {
      return holds(row[column]) && seen.insert(row[column].text).second;
    });
  };
  const bool is_id = named && is_id_name(layout.names[column]);
  if (is_text_column(rows, column)) {
    const auto is_text = [](const Cell& cell) { return cell.kind == Kind::text; };
    const bool names_rows = named && rows.size() > 2 && are_different(is_text);
    return column == 0 || is_id || names_rows ? Role::labels : Role::text;
  }
  if (name == "unnamed: 0" || (column == 0 && name.empty())) return Role::index;
  const auto has_decimals = [&](const Record& row) { return std::fmod(row[column].value, 1) > 0; };
  if (is_id) return std::ranges::any_of(rows, has_decimals) ? Role::maybe_id : Role::labels;
  const bool is_suspect = is_among(name, {"", "no", "key", "row", "code"}) || name.ends_with("id");
  const bool counts = (named && rows.size() > 4 && counts_up(rows, column)) ||
                      (rows[0][column].quoted && !rows[0].cells.back().quoted);
  if (!is_suspect && (column > 0 || !(counts || has_fractions(rows)))) return Role::feature;
  const auto is_count = [](const Cell& cell) { return cell.whole && is_digit(cell.text[0]); };
  return rows.size() > (named ? 1 : 2) && are_different(is_count) ? Role::maybe_id : Role::feature;
}

/// A name wins over a number or a range.
std::vector<std::size_t> select(const std::vector<std::string>& wanted, const Layout& layout) {
  NameIndex names(layout.text.name(), layout.names);
  std::vector<std::size_t> columns;
  std::set<std::size_t> seen;
  for (const std::string& item : wanted) {
    const std::optional<std::size_t> named = names.find(item);
    std::string range = named ? std::to_string(*named + 1) : item;
    if (range.ends_with('-')) range += std::to_string(layout.width);
    const Cell from(range.substr(0, range.find('-'))), to(range.substr(range.find('-') + 1));
    const bool is_range = from.whole && to.whole && 1 <= from.value && from.value <= to.value;
    if (!is_range || to.value > layout.width) names.refuse(item, layout.width);
    for (auto n = static_cast<std::size_t>(from.value); n <= to.value; ++n) {
      if (!seen.insert(n).second) fail(layout.text.name(), message("column {} is picked twice", n));
      columns.push_back(n - 1);
    }
  }
  return columns;
}

}  // namespace

bool is_id_name(const std::string& name) {
  std::string words = " ";
  for (const char byte : name) {
    if (byte == 'I' && words.back() >= 'a') words += ' ';
    words += byte == '_' || byte == '-' || byte == '.' ? ' ' : byte;
  }
  return lowercase(words + ' ').find(" id ") != kNowhere ||
         is_among(name, {"#", "guid", "idx", "index", "no.", "nr", "nr.", "uuid"});
}

bool is_text_column(Records rows, std::size_t column) {
  const auto kind = [&](const Record& row) { return row[column].kind; };
  return std::ranges::count(rows, Kind::text, kind) > std::ranges::count(rows, Kind::number, kind);
}

bool counts_up(Records rows, std::size_t column) {
  const auto skips = [&](auto& a, auto& b) { return b[column].value != a[column].value + 1; };
  return rows.size() > 1 && std::ranges::adjacent_find(rows, skips) == rows.end();
}

bool has_fractions(Records rows) {
  return std::ranges::any_of(rows, [](const Record& row) { return row.has(&Cell::is_fraction); });
}

void choose_columns(Records rows, Layout& layout) {
  std::vector<Role> roles(layout.width);
  for (std::size_t c = 0; c < roles.size(); ++c) roles[c] = role_of(rows, layout, c);
  layout.features = select(layout.options.columns, layout);
  for (const std::size_t column : layout.features) roles[column] = Role::feature;
  if (layout.options.id_column) {
    const std::vector<std::size_t> picked = select({*layout.options.id_column}, layout);
    if (picked.size() > 1 || std::ranges::count(layout.features, picked[0]) > 0) {
      fail(layout.text.name(), "--id-column takes one column, which --columns must leave out");
    }
    layout.labels = picked[0];
  } else if (const auto best = std::ranges::max_element(roles); *best >= Role::index) {
    layout.labels = best - roles.begin();
  }
  for (std::size_t column = 0; column < layout.width && layout.options.columns.empty(); ++column) {
    if (column == layout.labels || roles[column] == Role::index) continue;
    layout.features.push_back(column);
    if (roles[column] == Role::feature) continue;
    const char* cause = roles[column] == Role::maybe_id ? "may be an id" : "is text or a second id";
    layout.refuse(rows[0], column, message("{}; pass --id-column or --columns", cause));
  }
  if (layout.features.empty()) fail(layout.text.name(), "it has no column but the labels");
}

}  // namespace gunwale::io::csv
