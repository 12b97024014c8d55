// Runs every cell of the op table in worker processes, and reports what came of each case.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gunwale/tensor.hpp"

namespace gunwale::parity {

/// A device that cases run on, and the versions that expectations can be tied to.
struct Target {
  /// "cpu" or "cuda:0"; PyTorch's are "torch:mps" and so on.
  std::string device{};
  std::string name{};
  std::string driver{};
  std::string os{};
  /// PyTorch's version; empty for Gunwale's own devices.
  std::string torch{};
};

enum class Outcome : std::uint8_t {
  passed,
  failed,
  crashed,
  timed_out,
  unsupported,
  xfailed,
  xpassed,
  /// A --large case that needs more memory than the device has, and was refused for that.
  out_of_memory,
};

enum class Failure : std::uint8_t {
  none,
  wrong_value,
  /// A write outside the outputs.
  overrun,
  /// A good call raised an error.
  refused,
  /// A good call returned, and its queue raised an error later.
  queue_error,
  /// A bad call raised another type or message.
  wrong_error,
  no_error,
  crash,
  timeout,
  no_case,
};

struct Result {
  /// "op[:variant]/dtype/label".
  std::string name{};
  std::string op{};
  std::string variant{};
  std::string dtype{};
  std::string device{};
  Outcome outcome = Outcome::passed;
  Failure failure = Failure::none;
  std::string message{};
  /// The device whose answer it was compared with, if any.
  std::string baseline{};
  /// The largest error of an element beyond its last rounding, as a share of what it was allowed.
  double error_share = 0;
  double seconds = 0;
  std::string rerun{};
  /// From the expectations file.
  std::string cause{};
  /// For a failure of PyTorch's.
  std::string opinfo{};
  std::string script{};
};

struct Run {
  std::vector<Target> targets;
  std::vector<Result> results;
  bool large = false;
  /// No op, dtype or case was filtered out.
  bool complete = false;
  double seconds = 0;

  [[nodiscard]] std::int64_t count(Outcome outcome) const;
  [[nodiscard]] bool clean() const;
};

struct Settings {
  /// This command, which is its own worker.
  std::string program{};
  /// By default every device of the machine.
  std::vector<Device> devices{};
  /// A device of PyTorch's, to run on instead.
  std::string torch_device{};
  /// Compare Gunwale's devices with PyTorch's CPU rather than with Gunwale's.
  bool against_torch = false;
  std::string python = "python3";
  std::vector<std::string> imports{};
  /// Each lets everything through if it is empty. Ops and cases are shell patterns.
  std::vector<std::string> ops{};
  std::vector<Dtype> dtypes{};
  std::vector<std::string> cases{};
  bool large = false;
  /// Seconds for one case; a case of gigabytes gets twenty times that.
  double timeout = 30;
  /// 0 means one for each core, up to four.
  int jobs = 0;
  /// Flags that every command to rerun a case must repeat.
  std::vector<std::string> rerun_flags{};
  /// Both are called from any thread, `progress` by one at a time.
  std::function<bool()> cancelled{};
  std::function<void(std::int64_t cells_done, std::int64_t cells)> progress{};
};

/// Throws DeviceError if a worker cannot start, and InvalidArgument if the filters leave no case.
Run run(const Settings& settings);
/// The worker's side: answers the runner until it hangs up.
void serve(const std::string& device);

using gunwale::to_string;
std::string to_string(Outcome outcome);
std::string to_string(Failure failure);
bool fails_the_run(Outcome outcome);
bool matches(const std::string& pattern, const std::string& text);

std::string terminal_report(const Run& run);
std::string json_report(const Run& run);
std::string junit_report(const Run& run);
std::string html_report(const Run& run);
/// The op table, in Markdown.
std::string support_page();

}  // namespace gunwale::parity
