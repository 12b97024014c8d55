#include "parity.hpp"

#include <filesystem>

#include "commands.hpp"
#include "io/output.hpp"
#include "parity/expectations.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "signals.hpp"

namespace gunwale::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultExpectations = "parity-expectations.json";

parity::Settings settings_for(const ParityArguments& arguments) {
  parity::Settings settings = arguments.settings;
  std::vector<std::string>& flags = settings.rerun_flags;
  if (settings.against_torch) flags.emplace_back("--against-torch");
  if (!settings.python.empty()) flags.insert(flags.end(), {"--python", settings.python});
  for (const std::string& name : settings.imports) flags.insert(flags.end(), {"--import", name});

  std::error_code ignored;
  // The Python package's launcher gives its whole path, and runs inside an interpreter.
  if (const fs::path self = fs::read_symlink("/proc/self/exe", ignored);
      !self.empty() && fs::path(settings.program).is_relative()) {
    settings.program = self;
  }
  if (settings.python.empty()) {
    // pip puts the command beside the interpreter that has the package.
    const fs::path beside = fs::path(settings.program).replace_filename("python3");
    settings.python = beside.has_parent_path() && fs::exists(beside, ignored) ? beside : "python3";
  }
  settings.cancelled = stop_requested;
  return settings;
}

parity::Expectations read_expectations(const ParityArguments& arguments, const std::string& path) {
  std::error_code ignored;
  const bool may_be_absent = !arguments.expectations || arguments.update_expectations;
  if (may_be_absent && !fs::exists(path, ignored)) return {};
  const io::File file = io::File::open_to_read(path);
  std::string text;
  char buffer[1 << 14];
  while (const std::size_t count = file.read_some(buffer, stop_requested)) {
    text.append(buffer, count);
  }
  return parity::parse_expectations(text, path);
}

/// Opened before the run, so that a bad path costs no time. It appears only when complete.
class ReportFile {
 public:
  explicit ReportFile(const std::optional<std::string>& path) {
    if (path) output_.emplace(*path, io::WriteOptions{.cancelled = stop_requested});
  }

  template <class Make>
  void write(const Make& make) {
    if (!output_) return;
    output_->append(make());
    output_->commit();
  }

 private:
  std::optional<io::Output> output_;
};

parity::Run run_with_progress(parity::Settings settings) {
  ProgressBar bar("parity");
  if (ProgressBar::suits("report")) {
    settings.progress = [&](std::int64_t done, std::int64_t all) { bar.update(done, all); };
  }
  return parity::run(settings);
}

}  // namespace

void run_parity(const Arguments& all) {
  const ParityArguments& arguments = all.parity;
  if (arguments.worker) return parity::serve(*arguments.worker);
  if (arguments.support_page) return print(parity::support_page());

  const std::string path = arguments.expectations.value_or(kDefaultExpectations);
  parity::Expectations expectations = read_expectations(arguments, path);
  ReportFile updated(arguments.update_expectations ? std::optional(path) : std::nullopt);
  ReportFile junit(arguments.junit);
  ReportFile html(arguments.html);

  parity::Run run = run_with_progress(settings_for(arguments));
  updated.write([&] {
    expectations = parity::updated_expectations(expectations, run);
    return parity::format_expectations(expectations);
  });
  parity::apply_expectations(expectations, run);
  junit.write([&] { return parity::junit_report(run); });
  html.write([&] { return parity::html_report(run); });
  try {
    print(all.json ? parity::json_report(run) : parity::terminal_report(run));
  } catch (const io::ClosedPipe&) {
    if (run.clean()) throw;  // a reader that leaves early must not turn a failure into a success
  }
  if (!run.clean()) throw Error("parity: the run is not clean");
}

}  // namespace gunwale::cli
