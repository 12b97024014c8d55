#include "core/fail.hpp"

#include <fmt/format.h>

#include <array>

namespace gunwale {

std::string detail::format_message(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string to_string(Limit limit) {
  static constexpr std::array kNames = {"none",       "memory",       "available",
                                        "max_buffer", "max_elements", "max_pairs"};
  return kNames.at(static_cast<std::size_t>(limit));
}

}  // namespace gunwale
