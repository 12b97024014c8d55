// A run as text, as JSON and as a page.
#include "parity/reports.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "gunwale/version.hpp"
#include "parity/protocol.hpp"

namespace gunwale::parity {
namespace {

using detail::message;

constexpr int kReportVersion = 1;
constexpr int kOutcomes = static_cast<int>(Outcome::out_of_memory) + 1;
constexpr int kMostFailuresPrinted = 50;

constexpr std::string_view kPage =
#include "parity/report_page.inc"
    ;

std::string replaced(std::string_view text, std::string_view old, std::string_view with) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(old)) != text.npos;
       text.remove_prefix(at + old.size())) {
    result.append(text.substr(0, at)).append(with);
  }
  return result.append(text);
}

/// Leaves out a field with no text.
std::string field(const char* key, const std::string& text) {
  return text.empty() ? text : message(", \"{}\": {}", key, json_string(text));
}

std::string json_case(const Result& result) {
  std::string text =
      message("    {{\"name\": {}{}{}{}{}{}", json_string(result.name), field("op", result.op),
              field("variant", result.variant), field("dtype", result.dtype),
              field("device", result.device), field("outcome", to_string(result.outcome)));
  if (result.failure != Failure::none) text += field("kind", to_string(result.failure));
  return text + message("{}{}{}{}{}{}, \"error_share\": {:.3g}, \"seconds\": {:.3g}}}",
                        field("message", result.message), field("cause", result.cause),
                        field("baseline", result.baseline), field("rerun", result.rerun),
                        field("opinfo", result.opinfo), field("script", result.script),
                        result.error_share, result.seconds);
}

}  // namespace

std::string to_string(Outcome outcome) {
  static constexpr const char* kNames[] = {"passed",      "failed",  "crashed", "timed_out",
                                           "unsupported", "xfailed", "xpassed", "out_of_memory"};
  return kNames[static_cast<int>(outcome)];
}

std::string to_string(Failure failure) {
  static constexpr const char* kNames[] = {"none",        "wrong_value", "overrun",  "refused",
                                           "queue_error", "wrong_error", "no_error", "crash",
                                           "timeout",     "no_case"};
  return kNames[static_cast<int>(failure)];
}

bool fails_the_run(Outcome outcome) {
  return outcome == Outcome::failed || outcome == Outcome::crashed ||
         outcome == Outcome::timed_out || outcome == Outcome::xpassed;
}

int64_t Run::count(Outcome outcome) const {
  return std::ranges::count(results, outcome, &Result::outcome);
}

bool Run::clean() const { return std::ranges::none_of(results, fails_the_run, &Result::outcome); }

std::string verdict_of(const Result& result) {
  const bool has_kinds = result.outcome == Outcome::failed || result.outcome == Outcome::xfailed;
  return to_string(result.outcome) + (has_kinds ? " (" + to_string(result.failure) + ")" : "");
}

int64_t count_on(const Run& run, const Target& target, Outcome outcome) {
  return std::ranges::count_if(run.results, [&](const Result& result) {
    return result.outcome == outcome && result.device == target.device;
  });
}

std::string terminal_report(const Run& run) {
  const auto indented = [](const std::string& lines) {
    return lines.empty() ? lines : "    " + replaced(lines, "\n", "\n    ") + "\n";
  };
  std::string text;
  int failures = 0;
  for (const Result& result : run.results) {
    if (!fails_the_run(result.outcome) || ++failures > kMostFailuresPrinted) continue;
    text += message("{} on {}: {}\n", result.name, result.device, verdict_of(result));
    text += indented(result.message);
    if (!result.opinfo.empty()) text += indented("OpInfo: " + result.opinfo);
    text += indented(result.rerun);
    // A script is long, so it is printed for a case that was run by itself.
    if (run.results.size() == 1 && !result.script.empty()) text += "\n" + result.script;
    text += "\n";
  }
  if (failures > kMostFailuresPrinted) {
    text += message("{} more failures are left out; --json and --html have all.\n\n",
                    failures - kMostFailuresPrinted);
  }
  for (const Target& target : run.targets) {
    std::string counts;
    for (int i = 0; i < kOutcomes; ++i) {
      const auto outcome = static_cast<Outcome>(i);
      const int64_t count = count_on(run, target, outcome);
      if (count > 0 || outcome == Outcome::passed) {
        counts +=
            message("{}{} {}", i > 0 ? ", " : "", count, replaced(to_string(outcome), "_", " "));
      }
    }
    text += message("{}, {}{}: {}\n", target.device, target.name,
                    target.torch.empty() ? "" : ", PyTorch " + target.torch, counts);
  }
  return text + message("{} in {:.1f} s\n", run.clean() ? "clean" : "NOT CLEAN", run.seconds);
}

std::string json_report(const Run& run) {
  std::string text = message(
      "{{\n  \"version\": {},\n  \"gunwale\": \"{}\",\n  \"clean\": {},\n  \"large\": {},\n"
      "  \"complete\": {},\n  \"seconds\": {:.2f},\n  \"counts\": {{",
      kReportVersion, version(), run.clean(), run.large, run.complete, run.seconds);
  for (int i = 0; i < kOutcomes; ++i) {
    const auto outcome = static_cast<Outcome>(i);
    text += message("{}\"{}\": {}", i > 0 ? ", " : "", to_string(outcome), run.count(outcome));
  }
  text += "},\n  \"devices\": [";
  for (const Target& target : run.targets) {
    text += message("{}\n    {{\"device\": {}{}{}{}{}}}", &target == run.targets.data() ? "" : ",",
                    json_string(target.device), field("name", target.name),
                    field("driver", target.driver), field("os", target.os),
                    field("torch", target.torch));
  }
  text += "\n  ],\n  \"cases\": [";
  for (const Result& result : run.results) {
    text += (&result == run.results.data() ? "\n" : ",\n") + json_case(result);
  }
  return text + "\n  ]\n}\n";
}

std::string html_report(const Run& run) {
  // With no "<" in the data, nothing that a worker printed can end the element that holds it.
  return replaced(kPage, "@RUN@", replaced(json_report(run), "<", "\\u003c"));
}

}  // namespace gunwale::parity
