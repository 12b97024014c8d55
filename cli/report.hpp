// Prints reports on standard output, and messages on standard error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace gunwale::cli {

/// The fields of a JSON object, in order. `monostate` is null.
using JsonValue = std::variant<std::monostate, bool, std::int64_t, std::string>;
using JsonObject = std::vector<std::pair<std::string, JsonValue>>;

/// Null for kUnlimited.
JsonValue limit_value(std::int64_t value);
/// "21,474".
std::string with_separators(std::int64_t value);

/// Throws IoError if the text cannot be written.
void print(std::string_view text);
void print_json(const JsonObject& object);
void print_json(const std::vector<JsonObject>& objects);
void print_message(std::string_view text);

/// As "1 row" or "2,000 rows".
std::string counted(std::int64_t count, std::string_view noun);

}  // namespace gunwale::cli
