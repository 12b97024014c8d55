#include "report.hpp"

#include <cerrno>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <system_error>

#include "gunwale/io.hpp"

namespace gunwale::cli {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const JsonObject& object) {
  Json json = Json::object();
  for (const auto& [key, value] : object) {
    Json& field = json[key];
    if (const auto* flag = std::get_if<bool>(&value)) field = *flag;
    if (const auto* number = std::get_if<std::int64_t>(&value)) field = *number;
    if (const auto* text = std::get_if<std::string>(&value)) field = *text;
  }
  return json;
}

void dump(const Json& json) {
  print(json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace

JsonValue limit_value(std::int64_t value) {
  return value == kUnlimited ? JsonValue() : JsonValue(value);
}

std::string with_separators(std::int64_t value) {
  std::string digits = std::to_string(value);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return;
  }
  if (errno == EPIPE) throw io::ClosedPipe("standard output: the pipe was closed");
  throw IoError("standard output: cannot write: " + std::generic_category().message(errno));
}

void print_json(const JsonObject& object) { dump(to_json(object)); }

void print_json(const std::vector<JsonObject>& objects) {
  Json list = Json::array();
  for (const JsonObject& object : objects) list.push_back(to_json(object));
  dump(list);
}

void print_message(std::string_view text) {
  std::fprintf(stderr, "gunwale: %.*s\n", static_cast<int>(text.size()), text.data());
}

std::string counted(std::int64_t count, std::string_view noun) {
  return with_separators(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

}  // namespace gunwale::cli
