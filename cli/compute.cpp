// cdist, pdist, knn and radius: files in, the op's sink overload, a file out.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "budget.hpp"
#include "commands.hpp"
#include "gunwale/distance.hpp"
#include "gunwale/neighbors.hpp"
#include "gunwale/plan.hpp"
#include "index_input.hpp"
#include "inputs.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "signals.hpp"

namespace gunwale::cli {
namespace {

/// Budgets, limits and threads change no result, so a resumed run may have others. Records keep
/// these names and spellings, so they must not change.
io::ResumeOptions resume_options(const Arguments& arguments) {
  const DistanceOptions& options = arguments.options;
  io::ResumeOptions resume{.continues = arguments.resume,
                           .settings = {{"command", arguments.op},
                                        {"inputs", std::to_string(arguments.inputs.size())},
                                        {"--metric", to_string(options.metric)},
                                        {"--device", to_string(options.device->type)}},
                           .kernels = device_info(*options.device).architecture};
  if (options.metric == Metric::minkowski) resume.settings["--p"] = fmt::format("{}", options.p);
  if (options.packed) resume.settings["--packed"] = "yes";
  if (options.period.defined())
    resume.settings["--period"] =
        fmt::format("{}", fmt::join(options.period.to_vector<double>(), ","));
  if (arguments.degrees) resume.settings["--degrees"] = "yes";
  if (arguments.op == "knn") resume.settings["-k"] = std::to_string(arguments.k);
  if (arguments.op == "radius") resume.settings["-r"] = fmt::format("{}", arguments.radius);
  if (!arguments.quiet)
    resume.note = [](const std::string& text) { print_message("note: " + text); };
  return resume;
}

/// Leaves the result in `result`, so that the caller can ask it what a failure left.
void compute(const Arguments& given, const std::string& output,
             std::unique_ptr<io::ResultFile>& result) {
  const Inputs inputs = open_inputs(given);
  const Rows x = inputs.front();
  const Rows y = inputs.size() == 2 ? Rows(inputs.back()) : Rows();
  const Arguments arguments =
      with_able_device(with_metric_of_index(given, inputs), [&](const Arguments& tried) {
        PlanRequest request{.x = Operand::of(x), .k = tried.k, .delivery = Delivery::sink};
        if (y.defined()) request.y = Operand::of(y);
        plan(tried.library_op(), request, tried.options);
      });
  const io::WriteOptions writing{inputs.front(), inputs.back(), stop_requested,
                                 resume_options(arguments)};

  DistanceOptions options = without_file_buffers(arguments.options);
  options.context.cancelled = stop_requested;
  ProgressBar bar(arguments.op);
  if (!arguments.quiet && ProgressBar::suits(output)) {
    options.context.progress = [&](std::int64_t done, std::int64_t total) {
      bar.update(done, total);
    };
  }

  const auto keep = [&](auto file) -> auto& {
    auto& sink = *file;
    result = std::move(file);
    return sink;
  };
  const auto* base = y.defined() ? dynamic_cast<const IndexInput*>(inputs.back().get()) : nullptr;
  const bool is_indexed = base != nullptr && base->index().device() == options.device;
  if (is_indexed && arguments.op == "knn") {
    base->knn(x, arguments.k, keep(io::create_neighbor_file(output, writing)), options);
  } else if (is_indexed && arguments.op == "radius") {
    base->radius_neighbors(x, arguments.radius, keep(io::create_pair_file(output, writing)),
                           options);
  } else if (arguments.op == "knn") {
    knn(x, y, arguments.k, keep(io::create_neighbor_file(output, writing)), options);
  } else if (arguments.op == "radius") {
    radius_neighbors(x, y, arguments.radius, keep(io::create_pair_file(output, writing)), options);
  } else if (y.defined()) {
    cdist(x, y, keep(io::create_distance_file(output, writing)), options);
  } else {
    pdist(x, keep(io::create_distance_file(output, writing)), options);
  }
  result->commit();
}

}  // namespace

void run_compute(const Arguments& arguments) {
  const std::string output = arguments.output.value_or("-");
  std::unique_ptr<io::ResultFile> result;
  try {
    compute(arguments, output, result);
  } catch (const Error& error) {
    const std::string advice = "run the same command with --resume";
    if (stop_requested() && io::is_resumable(output)) {
      throw Unfinished("interrupted; to continue, " + advice);
    }
    if (!result || !result->can_resume()) throw;
    throw Unfinished(fmt::format("{}\nThe finished work is saved. Once this is put right, {}.",
                                 error.what(), advice));
  }
}

}  // namespace gunwale::cli
