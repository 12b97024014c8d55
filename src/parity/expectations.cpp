#include "parity/expectations.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "parity/protocol.hpp"

namespace gunwale::parity {
namespace {

using detail::message;
using Json = nlohmann::json;

constexpr int kVersion = 1;

/// "6.1.0-18-amd64" gives 6, 1, 0.
std::vector<int64_t> numbers_of(const std::string& version) {
  std::vector<int64_t> numbers;
  for (const char* at = version.c_str(); *at >= '0' && *at <= '9'; ++at) {
    char* end = nullptr;
    numbers.push_back(std::strtoll(at, &end, 10));
    at = end;
    if (*at != '.') break;
  }
  return numbers;
}

VersionRange only(const std::string& version, std::size_t parts) {
  std::string text;
  const std::vector<int64_t> numbers = numbers_of(version);
  for (std::size_t i = 0; i < std::min(parts, numbers.size()); ++i) {
    text += (i > 0 ? "." : "") + std::to_string(numbers[i]);
  }
  return {text, text};
}

[[noreturn]] void reject(const std::string& why) { throw std::runtime_error(why); }

void require_keys(const Json& object, std::initializer_list<std::string_view> known) {
  if (!object.is_object()) reject("expected an object, got " + object.dump());
  for (auto item = object.begin(); item != object.end(); ++item) {
    if (std::ranges::count(known, item.key()) == 0) reject("unknown field " + item.key());
  }
}

/// A null `otherwise` makes the field required.
std::string text_of(const Json& object, const char* key, const char* otherwise = nullptr) {
  const auto found = object.find(key);
  if (found == object.end() && otherwise != nullptr) return otherwise;
  if (found == object.end() || !found->is_string() || found->get<std::string>().empty()) {
    reject(message("{} must be given, as text", key));
  }
  return found->get<std::string>();
}

VersionRange range_of(const Json& entry, const char* key) {
  if (!entry.contains(key)) return {};
  require_keys(entry[key], {"from", "to"});
  VersionRange range{text_of(entry[key], "from", ""), text_of(entry[key], "to", "")};
  for (const std::string& end : {range.from, range.to}) {
    if (!end.empty() && numbers_of(end).empty())
      reject(message("{} is no version of {}", end, key));
  }
  return range;
}

Failure kind_of(const std::string& name) {
  std::string names;
  // A cell with no case is nobody else's fault, so it cannot be listed.
  for (int i = 1; i < static_cast<int>(Failure::no_case); ++i) {
    const auto kind = static_cast<Failure>(i);
    if (to_string(kind) == name) return kind;
    names += (i > 1 ? ", " : "") + to_string(kind);
  }
  reject(message("unknown kind {}; expected one of {}", name, names));
}

std::string without_index(const std::string& device) {
  const std::size_t colon = device.rfind(':');
  const bool indexed = colon != device.npos && !numbers_of(device.substr(colon + 1)).empty();
  return indexed ? device.substr(0, colon) : device;
}

std::string op_of(const Result& result) { return result.name.substr(0, result.name.find('/')); }
std::string label_of(const Result& result) {
  return result.name.substr(result.name.rfind('/') + 1);
}

bool concerns(const Expectation& entry, const Target& target) {
  return (matches(entry.device, target.device) ||
          matches(entry.device, without_index(target.device))) &&
         entry.driver.holds(target.driver) && entry.os.holds(target.os) &&
         entry.torch.holds(target.torch);
}

const Target& target_of(const Result& result, const Run& run) {
  return *std::ranges::find(run.targets, result.device, &Target::device);
}

bool lists(const Expectation& entry, const Result& result, const Run& run) {
  return result.outcome != Outcome::out_of_memory && result.failure != Failure::no_case &&
         matches(entry.dtype, result.dtype) &&
         (matches(entry.op, result.op) || matches(entry.op, op_of(result))) &&
         matches(entry.label, label_of(result)) && concerns(entry, target_of(result, run));
}

/// The device on which the run would have met the entry's case, if there were any such case.
const Target* missed_on(const Expectation& entry, const Run& run) {
  if (!run.complete || (!run.large && entry.label.starts_with(kLargeLabel))) return nullptr;
  for (Result result : run.results) {
    result.outcome = Outcome::passed;
    if (lists(entry, result, run)) return nullptr;
  }
  for (const Target& target : run.targets) {
    if (concerns(entry, target)) return &target;
  }
  return nullptr;
}

}  // namespace

bool VersionRange::holds(const std::string& version) const {
  const auto cut_like = [&](const std::string& end) {
    std::vector<int64_t> numbers = numbers_of(version);
    numbers.resize(numbers_of(end).size());
    return numbers;
  };
  if (numbers_of(version).empty()) return from.empty() && to.empty();
  return numbers_of(from) <= cut_like(from) && cut_like(to) <= numbers_of(to);
}

Expectations parse_expectations(const std::string& text, const std::string& file) {
  Expectations entries;
  std::string where = file;
  try {
    const Json json = Json::parse(text);
    if (!json.is_object() || json.value("version", Json()) != kVersion) {
      reject(message("it must be an object with \"version\": {}", kVersion));
    }
    require_keys(json, {"version", "expectations"});
    if (!json.value("expectations", Json()).is_array()) reject("expectations must be a list");
    for (const Json& entry : json["expectations"]) {
      where = message("{}: entry {}", file, entries.size() + 1);
      require_keys(entry,
                   {"op", "dtype", "case", "device", "kind", "cause", "driver", "os", "torch"});
      entries.push_back({text_of(entry, "op"), text_of(entry, "dtype"), text_of(entry, "case", "*"),
                         text_of(entry, "device"), kind_of(text_of(entry, "kind")),
                         text_of(entry, "cause"), range_of(entry, "driver"), range_of(entry, "os"),
                         range_of(entry, "torch")});
    }
  } catch (const std::exception& error) {
    detail::fail<IoError>(where, "{}", error.what());
  }
  return entries;
}

std::string format_expectations(const Expectations& expectations) {
  const auto range = [](const char* key, const VersionRange& versions) {
    std::string ends = versions.from.empty() ? "" : "\"from\": " + json_string(versions.from);
    if (!versions.to.empty()) {
      ends += (ends.empty() ? "\"to\": " : ", \"to\": ") + json_string(versions.to);
    }
    return ends.empty() ? ends : message(", \"{}\": {{{}}}", key, ends);
  };
  std::string entries;
  for (const Expectation& entry : expectations) {
    entries += message(
        "{}\n    {{\"op\": {}, \"dtype\": {}, \"case\": {}, \"device\": {}{}{}{},\n"
        "     \"kind\": \"{}\", \"cause\": {}}}",
        entries.empty() ? "" : ",", json_string(entry.op), json_string(entry.dtype),
        json_string(entry.label), json_string(entry.device), range("driver", entry.driver),
        range("os", entry.os), range("torch", entry.torch), to_string(entry.kind),
        json_string(entry.cause));
  }
  return message("{{\n  \"version\": {},\n  \"expectations\": [{}\n  ]\n}}\n", kVersion, entries);
}

void apply_expectations(const Expectations& expectations, Run& run) {
  std::vector<Result> stale;
  for (const Expectation& entry : expectations) {
    if (const Target* target = missed_on(entry, run)) {
      stale.push_back({.name = message("{}/{}/{}", entry.op, entry.dtype, entry.label),
                       .op = entry.op,
                       .dtype = entry.dtype,
                       .device = target->device,
                       .outcome = Outcome::xpassed,
                       .message = "the expectations list it, but there is no such case",
                       .cause = entry.cause});
    }
  }
  for (Result& result : run.results) {
    const auto entry = std::ranges::find_if(
        expectations, [&](const Expectation& each) { return lists(each, result, run); });
    if (entry == expectations.end()) continue;
    result.cause = entry->cause;
    const std::string listed = "the expectations list it as " + to_string(entry->kind);
    if (result.failure == entry->kind) {
      result.outcome = Outcome::xfailed;
    } else if (result.failure == Failure::none) {
      result.message = listed + ", but it is now " + to_string(result.outcome);
      result.outcome = Outcome::xpassed;
    } else {
      result.message = listed + ", but it fails another way: " + result.message;
    }
  }
  run.results.insert(run.results.end(), stale.begin(), stale.end());
}

Expectations updated_expectations(const Expectations& expectations, const Run& run) {
  Expectations kept;
  for (const Expectation& entry : expectations) {
    const bool contradicted = std::ranges::any_of(run.results, [&](const Result& result) {
      return lists(entry, result, run) && result.failure != entry.kind;
    });
    if (!contradicted && missed_on(entry, run) == nullptr) kept.push_back(entry);
  }
  for (const Result& result : run.results) {
    const auto covers = [&](const Expectation& entry) {
      return entry.kind == result.failure && lists(entry, result, run);
    };
    if (result.failure == Failure::none || result.failure == Failure::no_case ||
        std::ranges::any_of(kept, covers)) {
      continue;
    }
    const auto old = std::ranges::find_if(expectations, covers);
    const Target& target = target_of(result, run);
    // Tied to the part that is likeliest to be at fault, so that its next release is tried afresh.
    const bool by_os = target.driver.empty() && target.torch.empty();
    kept.push_back({op_of(result), result.dtype, label_of(result), without_index(result.device),
                    result.failure,
                    old != expectations.end() ? old->cause : "unexplained: " + result.message,
                    only(target.torch.empty() ? target.driver : "", 1),
                    only(by_os ? target.os : "", 2), only(target.torch, 2)});
  }
  return kept;
}

}  // namespace gunwale::parity
