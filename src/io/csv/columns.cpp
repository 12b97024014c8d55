// The syntax of --columns.
#include <algorithm>
#include <charconv>

#include "io/csv/layout.hpp"
#include "io/text.hpp"

namespace gunwale::io::csv {
namespace {

std::optional<std::size_t> parse_count(std::string_view text) {
  std::size_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc{} && stop == end ? std::optional(value) : std::nullopt;
}

/// An exact match wins over one that differs in letter case.
std::optional<std::size_t> find_name(const std::string& name, const Layout& layout,
                                     const std::string& file) {
  for (const bool exact : {true, false}) {
    const auto matches = [&](const std::string& other) {
      return exact ? other == name : lowercase(other) == lowercase(name);
    };
    const auto found = std::find_if(layout.names.begin(), layout.names.end(), matches);
    if (found == layout.names.end()) continue;
    if (std::any_of(found + 1, layout.names.end(), matches)) {
      fail(file, message("several columns are named {}; pick one by number", excerpt(name)));
    }
    return found - layout.names.begin();
  }
  return std::nullopt;
}

[[noreturn]] void refuse_name(const std::string& name, const Layout& layout,
                              const std::string& file) {
  constexpr std::size_t kListedNames = 20;
  std::string known = layout.names.empty() ? "the table has no header" : "the header has";
  for (std::size_t i = 0; i < std::min(layout.names.size(), kListedNames); ++i) {
    known += message("{} {}", i == 0 ? "" : ",", excerpt(layout.names[i]));
  }
  if (layout.names.size() > kListedNames) known += ", ...";
  fail(file, message("no column is named {}; {}", excerpt(name), known));
}

}  // namespace

std::string Layout::describe(std::size_t column) const {
  if (column >= names.size() || names[column].empty()) return message("column {}", column + 1);
  return message("column {} ({})", column + 1, excerpt(names[column]));
}

std::vector<std::size_t> select_columns(const std::vector<std::string>& wanted,
                                        const Layout& layout, const std::string& file) {
  std::vector<std::size_t> columns;
  for (const std::string& item : wanted) {
    if (const auto named = find_name(item, layout, file)) {
      columns.push_back(*named);
      continue;
    }
    const std::size_t dash = item.find('-');
    const std::optional<std::size_t> first = parse_count(item.substr(0, dash));
    std::optional<std::size_t> last = first;
    if (dash != std::string::npos) {
      last = dash + 1 == item.size() ? layout.width : parse_count(item.substr(dash + 1));
    }
    if (!first || !last) refuse_name(item, layout, file);
    if (*first < 1 || *first > *last || *last > layout.width) {
      fail(file, message("cannot select {}: the columns are numbered 1 to {}", excerpt(item),
                         layout.width));
    }
    for (std::size_t column = *first; column <= *last; ++column) columns.push_back(column - 1);
  }
  std::vector<bool> seen(layout.width);
  for (const std::size_t column : columns) {
    if (seen[column]) fail(file, message("{} is selected twice", layout.describe(column)));
    seen[column] = true;
  }
  return columns;
}

std::string format_columns(const std::vector<std::size_t>& columns) {
  std::string text;
  for (std::size_t begin = 0, end = 0; begin < columns.size(); begin = ++end) {
    while (end + 1 < columns.size() && columns[end + 1] == columns[end] + 1) ++end;
    text += message("{}{}", text.empty() ? "" : ",", columns[begin] + 1);
    if (end > begin) text += message("-{}", columns[end] + 1);
  }
  return text;
}

}  // namespace gunwale::io::csv
