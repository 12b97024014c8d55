#include "parity/protocol.hpp"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"

namespace gunwale::parity {
namespace {

using Json = nlohmann::json;
using Kind = Argument::Kind;

constexpr int kVersion = 1;
constexpr std::string_view kDigits = "0123456789abcdef";
constexpr const char* kKinds[] = {"flag",  "integer",  "real",  "complex", "text",
                                  "dtype", "integers", "array", "arrays"};

std::string line_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string text_at(const Json& json, const char* key) { return json.value(key, std::string()); }

Json encode_array(const Array& array) {
  std::string hex;
  for (const unsigned char byte : storage_of(array)) {
    hex += kDigits[byte >> 4];
    hex += kDigits[byte & 15];
  }
  const Placement& place = array.placement;
  Json json;
  json["dtype"] = to_string(array.dtype);
  json["shape"] = array.shape;
  json["storage"] = std::move(hex);
  if (!place.strides.empty()) json["strides"] = place.strides;
  if (place.offset != 0) json["offset"] = place.offset;
  if (place.conj) json["conj"] = true;
  if (place.neg) json["neg"] = true;
  if (array.stretched_rows != 0) json["stretched_rows"] = array.stretched_rows;
  if (array.is_writable) json["writable"] = true;
  return json;
}

Array decode_array(const Json& json) {
  Array array;
  array.dtype = parse_dtype(text_at(json, "dtype"));
  array.shape = json.at("shape").get<Shape>();
  array.placement = {json.value("strides", Shape{}), json.value("offset", int64_t{0}),
                     json.value("conj", false), json.value("neg", false)};
  array.stretched_rows = json.value("stretched_rows", int64_t{0});
  array.is_writable = json.value("writable", false);
  const auto& hex = json.at("storage").get_ref<const std::string&>();
  const auto digit = [&](std::size_t at) { return hex[at] - (hex[at] <= '9' ? '0' : 'a' - 10); };
  std::string bytes(hex.size() / 2, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<char>(digit(2 * i) * 16 + digit(2 * i + 1));
  }
  const int64_t stored = std::ssize(bytes) / item_size(array.dtype);
  for (const int64_t position : storage_positions(array)) {
    if (position < 0 || position >= stored) detail::fail("parity", "an array passes its storage");
  }
  read_storage(array, bytes.data());
  return array;
}

/// JSON has no infinity and no NaN, so floats travel as text.
std::string encode_real(Real value) { return detail::message("{}", static_cast<double>(value)); }
Real decode_real(const Json& json) { return std::strtod(json.get<std::string>().c_str(), nullptr); }

Json encode_argument(const Argument& argument) {
  Json json;
  json["name"] = argument.name;
  json["kind"] = kKinds[static_cast<int>(argument.kind)];
  Json& value = json["value"] = Json::array();
  switch (argument.kind) {
    case Kind::flag:
    case Kind::integer: value = static_cast<int64_t>(argument.number.real()); break;
    case Kind::real:
    case Kind::complex:
      value.push_back(encode_real(argument.number.real()));
      value.push_back(encode_real(argument.number.imag()));
      break;
    case Kind::text:
    case Kind::dtype: value = argument.text; break;
    case Kind::integers: value = argument.integers; break;
    case Kind::array:
    case Kind::arrays:
      for (const Array& array : argument.arrays) value.push_back(encode_array(array));
  }
  return json;
}

Argument decode_argument(const Json& json) {
  Argument argument(text_at(json, "name").c_str(), false);
  const auto* kind = std::find(std::begin(kKinds), std::end(kKinds), text_at(json, "kind"));
  argument.kind = static_cast<Kind>(kind - std::begin(kKinds));
  const Json& value = json.at("value");
  if (value.is_number()) {
    argument.number = static_cast<Real>(value.get<int64_t>());
  } else if (value.is_string()) {
    argument.text = value.get<std::string>();
  } else if (argument.kind == Kind::real || argument.kind == Kind::complex) {
    argument.number = {decode_real(value.at(0)), decode_real(value.at(1))};
  } else if (argument.kind == Kind::integers) {
    argument.integers = value.get<Shape>();
  } else {
    for (const Json& array : value) argument.arrays.push_back(decode_array(array));
  }
  return argument;
}

}  // namespace

std::string encode(const Greeting& greeting) {
  Json json;
  json["version"] = kVersion;
  json["device"] = greeting.target.device;
  json["name"] = greeting.target.name;
  json["driver"] = greeting.target.driver;
  json["os"] = greeting.target.os;
  json["available_bytes"] = greeting.available_bytes;
  json["error"] = greeting.error;
  return line_of(json);
}

Greeting decode_greeting(const std::string& line) {
  const Json json = Json::parse(line);
  if (const auto version = json.value("version", int64_t{0}); version != kVersion) {
    detail::fail("parity", "the worker speaks version {} of the protocol and this command {}",
                 version, kVersion);
  }
  Greeting greeting{{text_at(json, "device"), text_at(json, "name"), text_at(json, "driver"),
                     text_at(json, "os"), text_at(json, "torch")},
                    json.value("available_bytes", int64_t{0})};
  for (const Json& op : json.value("ops", Json::array())) {
    greeting.ops.push_back(op.get<std::string>());
  }
  greeting.error = text_at(json, "error");
  return greeting;
}

std::string encode(const Request& request) {
  Json json;
  json["op"] = request.call.op;
  json["variant"] = request.call.variant;
  json["periods"] = request.periods;
  json["bytes"] = request.bytes;
  json["describe"] = request.describe;
  Json& arguments = json["arguments"] = Json::array();
  for (const Argument& argument : request.call.arguments) {
    arguments.push_back(encode_argument(argument));
  }
  return line_of(json);
}

Request decode_request(const std::string& line) {
  const Json json = Json::parse(line);
  Request request{{text_at(json, "op"), text_at(json, "variant"), {}},
                  json.at("periods").get<Shape>(),
                  json.at("bytes").get<int64_t>()};
  for (const Json& argument : json.at("arguments")) {
    request.call.arguments.push_back(decode_argument(argument));
  }
  return request;
}

std::string encode(const Reply& reply) {
  Json json;
  Json& outputs = json["outputs"] = Json::array();
  for (const Output& output : reply.outputs) {
    Json& item = outputs.emplace_back();
    item["shape"] = output.shape;
    item["strides"] = output.strides;
    item["shares_storage"] = output.shares_storage;
    item["differing"] = Shape{output.first_differing, output.last_differing};
    for (const Array& reading : output.readings) item["readings"].push_back(encode_array(reading));
  }
  json["error_type"] = reply.error_type;
  json["error_message"] = reply.error_message;
  json["error_from_queue"] = reply.error_from_queue;
  json["overrun"] = reply.overrun;
  json["broken"] = reply.broken;
  return line_of(json);
}

Reply decode_reply(const std::string& line) {
  const Json json = Json::parse(line);
  Reply reply{{},
              text_at(json, "error_type"),
              text_at(json, "error_message"),
              json.value("error_from_queue", false),
              text_at(json, "overrun"),
              text_at(json, "broken"),
              text_at(json, "opinfo"),
              text_at(json, "script")};
  for (const Json& item : json.at("outputs")) {
    const auto differing = item.at("differing").get<Shape>();
    Output output{item.at("shape").get<Shape>(),
                  item.at("strides").get<Shape>(),
                  item.value("shares_storage", false),
                  {},
                  differing.at(0),
                  differing.at(1)};
    for (const Json& array : item.at("readings")) output.readings.push_back(decode_array(array));
    if (output.readings.empty()) detail::fail("parity", "an output has no values");
    reply.outputs.push_back(std::move(output));
  }
  return reply;
}

std::string json_string(const std::string& text) { return line_of(text); }

}  // namespace gunwale::parity
