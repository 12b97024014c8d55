#include "io/index_manifest.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "gunwale/limits.hpp"
#include "io/checksum.hpp"
#include "io/file.hpp"

namespace gunwale::io {
namespace {

using Json = nlohmann::json;

/// Version 2 may have a period, which a reader of version 1 would pass over.
constexpr int kVersion = 2;
constexpr std::string_view kFormat = "gunwale index";
constexpr int kMostDepth = 4;

bool is_stamp(std::string_view text) {
  return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Of the compact text of all else, with its keys in order.
std::uint32_t checksum_of(Json json) {
  json.erase("checksum");
  return extend_crc(0, json.dump());
}

std::int64_t count_at(const Json& json, const char* key,
                      std::uint64_t most = std::uint64_t{1} << 48) {
  const Json& value = json.at(key);
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > most)
    throw InvalidArgument(message("{} is out of range", key));
  return value.get<std::int64_t>();
}

IndexManifest read_fields(const Json& json) {
  IndexManifest manifest;
  manifest.features = count_at(json, "features");
  manifest.dtype = parse_dtype(json.at("dtype").get<std::string>());
  manifest.metric = parse_metric(json.at("metric").get<std::string>());
  manifest.p = json.at("p") == "infinity" ? INFINITY : json.at("p").get<double>();
  manifest.packed = json.at("packed").get<bool>();
  if (!json.at("distance_dtype").is_null())
    manifest.distance_dtype = parse_dtype(json.at("distance_dtype").get<std::string>());
  json.at("parameters").get_to(manifest.parameters);
  json.at("feature_names").get_to(manifest.feature_names);
  manifest.rows = count_at(json, "rows");
  manifest.next_id = count_at(json, "next_id", kUnlimited);
  for (const Json& part : json.at("parts").get_ref<const Json::array_t&>()) {
    manifest.parts.push_back({part.at("stamp").get<std::string>(),
                              count_at(part, "bytes", kUnlimited),
                              static_cast<std::uint32_t>(count_at(part, "checksum", 0xffffffff)),
                              count_at(part, "rows"), count_at(part, "removed")});
    if (!is_stamp(manifest.parts.back().stamp))
      throw InvalidArgument("a stamp is not 16 hexadecimal digits");
  }
  if (manifest.parts.empty()) throw InvalidArgument("it lists no parts");
  return manifest;
}

}  // namespace

std::string new_stamp() {
  std::random_device random;
  return message("{:08x}{:08x}", random(), random());
}

bool is_part_file(std::string_view name) {
  const IndexManifest::Part part{
      std::string(name.substr(std::min<std::size_t>(5, name.size()), 16))};
  return is_stamp(part.stamp) && part.file() == name;
}

std::string write_manifest(const IndexManifest& manifest) {
  Json json{{"format", kFormat},
            {"version", std::ranges::count(manifest.parameters, "period") > 0 ? 2 : 1},
            {"features", manifest.features},
            {"dtype", to_string(manifest.dtype)},
            {"metric", to_string(manifest.metric)},
            {"p", std::isinf(manifest.p) ? Json("infinity") : Json(manifest.p)},
            {"packed", manifest.packed},
            {"distance_dtype",
             manifest.distance_dtype ? Json(to_string(*manifest.distance_dtype)) : Json()},
            {"parameters", manifest.parameters},
            {"feature_names", manifest.feature_names},
            {"rows", manifest.rows},
            {"next_id", manifest.next_id}};
  for (const IndexManifest::Part& part : manifest.parts) {
    json["parts"].push_back({{"stamp", part.stamp},
                             {"bytes", part.bytes},
                             {"checksum", part.checksum},
                             {"rows", part.rows},
                             {"removed", part.removed}});
  }
  try {
    json["checksum"] = checksum_of(json);
  } catch (const Json::type_error&) {
    throw InvalidArgument("save: the names of the features must be UTF-8");
  }
  std::string text = json.dump(2) + '\n';
  if (std::ssize(text) > kMostManifestBytes)
    throw InvalidArgument("save: the names of the features pass 16 MiB");
  return text;
}

IndexManifest read_manifest(std::string_view text, const std::string& name) {
  const auto within_depth = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kMostDepth) fail(name, "it is not the manifest of a Gunwale index");
    return true;
  };
  const Json json = Json::parse(text, within_depth, /*allow_exceptions=*/false);
  if (json.is_discarded()) fail(name, "it is damaged: it is not valid JSON");
  if (!json.is_object() || json.value("format", Json()) != std::string(kFormat))
    fail(name, "it is not the manifest of a Gunwale index");
  try {
    const std::int64_t version = count_at(json, "version");
    if (version > kVersion) {
      fail(name,
           message("it has format {}, and this Gunwale reads up to format {}; upgrade Gunwale",
                   version, kVersion));
    }
    if (json.at("checksum") != checksum_of(json))
      throw InvalidArgument("its checksum does not match");
    return read_fields(json);
  } catch (const Json::exception& error) {
    fail(name, message("it is damaged: {}", error.what()));
  } catch (const InvalidArgument& error) {
    fail(name, message("it is damaged: {}", error.what()));
  }
}

}  // namespace gunwale::io
