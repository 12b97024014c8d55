// Deals the cells of the op table out to threads, each of which keeps its own workers.
#include <fnmatch.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "core/fail.hpp"
#include "core/platform.hpp"
#include "gunwale/op_table.hpp"
#include "parity/judge.hpp"
#include "parity/process.hpp"

namespace gunwale::parity {
namespace {

using Clock = std::chrono::steady_clock;
using Words = std::vector<std::string>;

/// Importing PyTorch from a cold disk, or compiling kernels for a new GPU, takes minutes.
constexpr double kSecondsToStart = 300;
constexpr double kHugeTimeFactor = 20;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

bool passes(const Words& patterns, const std::string& text) {
  return patterns.empty() ||
         std::ranges::any_of(patterns, [&](const auto& pattern) { return matches(pattern, text); });
}

/// A device of Gunwale's or of PyTorch's.
struct Place {
  std::string device;
  bool is_torch = false;
};

/// A process that is started when it is needed, and again after it is lost.
class Worker {
 public:
  Worker(Place place, const Settings& settings) : place(std::move(place)), settings_(settings) {}

  const Greeting& greeting() {
    if (greeting_.target.device.empty()) start();
    return greeting_;
  }

  [[nodiscard]] bool has(const std::string& op, const std::string& variant) {
    const Words& ops = greeting().ops;
    return !place.is_torch || std::ranges::count(ops, op) > 0 ||
           std::ranges::count(ops, op + ":" + variant) > 0;
  }

  /// With no reply, it fills in `result`.
  std::optional<Reply> ask(const Request& request, Result& result) {
    if (!process_) start();
    const double limit = settings_.timeout * (request.bytes > 0 ? kHugeTimeFactor : 1);
    const auto begun = Clock::now();
    Process::Answer answer = process_->ask(encode(request), limit);
    result.seconds = seconds_since(begun);
    if (answer.state == Process::State::answered) {
      try {
        Reply reply = decode_reply(answer.text);
        // A write out of bounds may have damaged more than the guards, and a huge case's memory
        // stays in the worker's caches.
        if (!reply.broken.empty() || !reply.overrun.empty() || request.bytes > 0) process_.reset();
        return reply;
      } catch (const std::exception& error) {
        answer.text = std::string("the worker's answer is garbled: ") + error.what();
      }
    }
    process_.reset();
    const bool late = answer.state == Process::State::timed_out;
    result.outcome = late ? Outcome::timed_out : Outcome::crashed;
    result.failure = late ? Failure::timeout : Failure::crash;
    result.message = answer.text;
    return std::nullopt;
  }

  const Place place;

 private:
  void start() {
    Words command{settings_.program, "parity", "--worker", place.device};
    if (place.is_torch) {
      command = {settings_.python, "-m", "gunwale._parity", place.device};
      // The CPU is the witness, so code under test stays out of it unless it is the target.
      if (place.device == settings_.torch_device) {
        command.insert(command.end(), settings_.imports.begin(), settings_.imports.end());
      }
    }
    process_ = std::make_unique<Process>(command, settings_.cancelled);
    const Process::Answer answer = process_->ask("", kSecondsToStart);
    greeting_ = answer.state == Process::State::answered ? decode_greeting(answer.text)
                                                         : Greeting{.error = answer.text};
    if (greeting_.error.empty()) return;
    detail::fail<DeviceError>(
        "parity", "cannot run on {}{}: {}",
        place.is_torch ? detail::message("PyTorch's device (with {}) ", settings_.python) : "",
        place.device, greeting_.error);
  }

  const Settings& settings_;
  Greeting greeting_;
  std::unique_ptr<Process> process_;
};

struct Job {
  std::string op;
  std::string variant;
  Dtype dtype;
  bool supported;
  /// The dtypes that the CPU takes for this op and the device does not.
  std::vector<Dtype> lacked;
  std::vector<Result> results{};
};

/// Every op and variant that any device has, in every dtype. PyTorch is asked for the CPU's cells.
std::vector<Job> jobs_for(const Place& place, const Settings& settings) {
  const DeviceType type = place.is_torch ? DeviceType::cpu : parse_device(place.device).type;
  Words cell_patterns;
  for (const std::string& pattern : settings.cases) {
    // Only a pattern that spells out its cell saves writing the other cells' cases.
    const std::string cell = pattern.substr(0, pattern.rfind('/'));
    const bool spelled =
        std::ranges::count(cell, '/') == 1 && cell.find_first_of("*?[") == cell.npos;
    cell_patterns.push_back(spelled ? cell : "*");
  }
  std::map<std::string, const OpSupport*> own;
  for (const OpSupport& row : op_table()) {
    if (row.device == type) own[row.op + ":" + row.variant] = &row;
  }
  std::vector<Job> jobs;
  std::map<std::string, bool> seen;
  for (const OpSupport& row : op_table()) {
    const std::string key = row.op + ":" + row.variant;
    if (std::exchange(seen[key], true)) continue;
    if (!passes(settings.ops, row.op) && !passes(settings.ops, key)) continue;
    const auto takes = [&](Dtype dtype) {
      return own.contains(key) && std::ranges::count(own[key]->dtypes, dtype) > 0;
    };
    std::vector<Dtype> lacked = row.dtypes;
    std::erase_if(lacked, takes);
    for (const Dtype dtype : all_dtypes()) {
      const bool supported = takes(dtype);
      const bool chosen = settings.dtypes.empty() || std::ranges::count(settings.dtypes, dtype) > 0;
      if (!chosen || (place.is_torch && !supported)) continue;
      if (!passes(cell_patterns, Cell(row.op, row.variant, dtype, false).name())) continue;
      jobs.push_back({row.op, row.variant, dtype, supported, lacked});
    }
  }
  return jobs;
}

/// True if one of `dtypes` is that of an array that the case passes or expects.
bool uses_any(const Case& test, const std::vector<Dtype>& dtypes) {
  const auto is_listed = [&](const Array& array) {
    return std::ranges::count(dtypes, array.dtype) > 0;
  };
  return std::ranges::any_of(test.outputs, is_listed, &Expected::values) ||
         std::ranges::any_of(test.arguments, [&](const Argument& argument) {
           return std::ranges::any_of(argument.arrays, is_listed);
         });
}

Request request_for(const Cell& cell, const Case& test) {
  Request request{{cell.op, cell.variant, test.arguments}};
  for (const Argument& argument : test.arguments) {
    for (const Array& array : argument.arrays) {
      if (array.stretched_rows == 0) continue;
      request.bytes +=
          array.size() / array.shape[0] * array.stretched_rows * item_size(array.dtype);
    }
  }
  for (const Expected& output : test.outputs) {
    request.periods.push_back(output.whole_shape ? output.values.size() : 0);
    if (!output.whole_shape || output.shares_storage.value_or(false)) continue;
    request.bytes += count_of(*output.whole_shape) * item_size(output.values.dtype);
  }
  return request;
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./:=").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

/// One thread's workers.
class Lane {
 public:
  Lane(const Place& place, const Settings& settings)
      : target(place, settings), settings_(settings) {
    const bool torch = place.is_torch || settings.against_torch;
    if (place.device != "cpu" || torch != place.is_torch) {
      baseline_.emplace(Place{"cpu", torch}, settings);
    }
  }

  void run(Job& job) {
    if (!target.has(job.op, job.variant)) return;
    Cell cell(job.op, job.variant, job.dtype, settings_.large && job.supported);
    std::string lack = "the op table has this cell, but no family writes a case for it";
    try {
      if (catalog().contains(job.op)) catalog().at(job.op).write_cases(cell);
    } catch (const std::exception& error) {
      cell.cases.clear();
      lack = std::string("its cases could not be written: ") + error.what();
    }
    const auto is_good_call = [](const Case& test) { return test.error_type.empty(); };
    if (std::ranges::none_of(cell.cases, is_good_call)) {
      Result result = blank(cell, "none");
      result.outcome = Outcome::failed;
      result.failure = Failure::no_case;
      result.message = lack;
      if (passes(settings_.cases, result.name)) job.results.push_back(result);
      return;
    }
    if (!job.supported) {
      cell.cases = {{"unsupported", cell.cases[0].arguments, {}, "Unsupported", "", true}};
    }
    for (const Case& test : cell.cases) {
      const bool may_be_refused = !job.supported || uses_any(test, job.lacked);
      Result result = blank(cell, test.label);
      if ((test.ours_alone && target.place.is_torch) || !passes(settings_.cases, result.name)) {
        continue;
      }
      run_case(test, request_for(cell, test), may_be_refused, result);
      job.results.push_back(std::move(result));
    }
  }

  Worker target;

 private:
  Result blank(const Cell& cell, const std::string& label) {
    Result result{cell.name() + "/" + label, cell.op, cell.variant, to_string(cell.dtype),
                  target.greeting().target.device};
    result.rerun = target.place.is_torch ? "gunwale parity --torch " : "gunwale parity --device ";
    result.rerun += shell_word(target.place.device);
    for (const std::string& flag : settings_.rerun_flags) result.rerun += " " + shell_word(flag);
    if (label.starts_with(kLargeLabel)) result.rerun += " --large";
    result.rerun += " --case " + shell_word(result.name);
    return result;
  }

  void run_case(const Case& test, Request request, bool may_be_refused, Result& result) {
    static std::mutex one_huge_case;
    std::unique_lock lock(one_huge_case, std::defer_lock);
    if (request.bytes > 0) lock.lock();
    if (const std::optional<Reply> reply = target.ask(request, result)) {
      if (may_be_refused && reply->error_type == "Unsupported") {
        // The CPU has no say in what another device lacks.
        const Case refusal{test.label, {}, {}, "Unsupported"};
        return judge(refusal, {*reply, target.place.is_torch}, result);
      }
      Evidence evidence{*reply, target.place.is_torch};
      std::optional<Reply> baseline;
      // The host may lack the memory for a huge case, and the reference covers every element.
      if (baseline_ && request.bytes == 0 && baseline_->has(result.op, result.variant) &&
          !(test.ours_alone && baseline_->place.is_torch)) {
        Result unused;
        baseline = baseline_->ask(request, unused);
        evidence.baseline = baseline ? &*baseline : nullptr;
        evidence.baseline_name = baseline_->greeting().target.device;
        evidence.baseline_is_torch = baseline_->place.is_torch;
      }
      judge(test, evidence, result);
      excuse_lack_of_memory(request, *reply, result);
    }
    if (target.place.is_torch && fails_the_run(result.outcome)) {
      request.describe = true;
      request.bytes = 0;
      Result unused;
      const Reply description = target.ask(request, unused).value_or(Reply{});
      result.opinfo = description.opinfo;
      result.script = description.script;
    }
  }

  /// Scratch comes on top of the arrays, and other programs move the free memory: hence a fifth.
  void excuse_lack_of_memory(const Request& request, const Reply& reply, Result& result) {
    if (result.failure == Failure::refused && reply.error_type == "OutOfMemory" &&
        request.bytes > target.greeting().available_bytes / 5 * 4) {
      result.outcome = Outcome::out_of_memory;
      result.failure = Failure::none;
    }
  }

  const Settings& settings_;
  std::optional<Worker> baseline_;
};

void run_on(const Place& place, const Settings& settings, Run& run) {
  std::vector<Job> jobs = jobs_for(place, settings);
  // A GPU gives each process a slice of time in turn, so two workers are slower than one.
  const int usual = place.device == "cpu" ? std::min(detail::usable_cores(), 4) : 1;
  const int wanted = settings.jobs > 0 ? settings.jobs : usual;
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  Target target;
  int64_t done = 0;
  const auto work = [&] {
    try {
      Lane lane(place, settings);
      const Target greeted = lane.target.greeting().target;
      for (std::size_t i = next++; i < jobs.size(); i = next++) {
        lane.run(jobs[i]);
        const std::lock_guard lock(mutex);
        target = greeted;
        if (settings.progress) settings.progress(++done, std::ssize(jobs));
      }
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
      next = jobs.size();
    }
  };
  std::vector<std::thread> threads;
  while (std::ssize(threads) < std::min<int64_t>(wanted, std::ssize(jobs))) {
    threads.emplace_back(work);
  }
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
  run.targets.push_back(target);
  for (Job& job : jobs) std::ranges::move(job.results, std::back_inserter(run.results));
}

}  // namespace

bool matches(const std::string& pattern, const std::string& text) {
  return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

Run run(const Settings& settings) {
  const auto start = Clock::now();
  std::vector<Place> places;
  for (const Device device : settings.devices) {
    const std::string name = to_string(device);
    if (std::ranges::count(places, name, &Place::device) == 0) places.push_back({name});
  }
  if (!settings.torch_device.empty()) places = {{settings.torch_device, true}};
  if (places.empty()) {
    for (const DeviceInfo& info : devices()) {
      if (!info.architecture.starts_with("software")) places.push_back({to_string(info.device)});
    }
  }
  Run run;
  run.large = settings.large;
  run.complete = settings.ops.empty() && settings.dtypes.empty() && settings.cases.empty();
  for (const Place& place : places) run_on(place, settings, run);
  if (run.results.empty()) detail::fail("parity", "no case matches --op, --dtype and --case");
  run.seconds = seconds_since(start);
  return run;
}

}  // namespace gunwale::parity
