// Formats and throws errors.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "gunwale/error.hpp"

namespace gunwale::detail {

/// Out of line, so that the formatting code is compiled once.
std::string format_message(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string message(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_message(pattern, fmt::make_format_args(arguments...));
}

/// Throws `Kind` with the message "op: ...".
template <class Kind = InvalidArgument, class... Args>
[[noreturn]] void fail(std::string_view op, fmt::format_string<Args...> pattern,
                       Args&&... arguments) {
  throw Kind(std::string(op) + ": " + format_message(pattern, fmt::make_format_args(arguments...)));
}

/// "a, b, c" from anything with a to_string.
template <class Values>
std::string list_names(const Values& values) {
  std::string names;
  for (const auto& value : values) names += (names.empty() ? "" : ", ") + to_string(value);
  return names;
}

}  // namespace gunwale::detail
