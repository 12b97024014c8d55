#include "inputs.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "report.hpp"
#include "signals.hpp"

namespace gunwale::cli {
namespace {

/// Features are paired by position, so the same names in another order would be misread.
void require_same_order(const Inputs& inputs, const std::vector<std::string>& names) {
  std::vector<std::string> first = inputs[0]->feature_names();
  std::vector<std::string> second = inputs[1]->feature_names();
  if (first == second) return;
  std::sort(first.begin(), first.end());
  std::sort(second.begin(), second.end());
  if (first == second) {
    throw IoError(
        fmt::format("{} and {} have the same columns in different orders; name them with --columns",
                    names[0], names[1]));
  }
}

}  // namespace

Inputs open_inputs(const std::vector<std::string>& names, const Arguments& arguments) {
  io::ReadOptions reading = arguments.reading;
  reading.cancelled = stop_requested;
  reading.threads = arguments.options.context.threads;
  if (!arguments.quiet)
    reading.note = [](const std::string& text) { print_message("note: " + text); };

  Inputs inputs;
  for (const std::string& name : names) {
    inputs.push_back(!inputs.empty() && name == names[0] ? inputs[0]
                                                         : io::open_input(name, reading));
  }
  const bool any_text =
      std::any_of(inputs.begin(), inputs.end(), [](const auto& input) { return input->is_text(); });
  if (!any_text && (!reading.columns.empty() || reading.header)) {
    throw UsageError("--columns, --header and --no-header apply to CSV inputs only");
  }
  if (inputs.size() == 2) require_same_order(inputs, names);
  return inputs;
}

Arguments with_able_device(Arguments arguments,
                           const std::function<void(const Arguments&)>& plan_on) {
  if (!arguments.chooses_device || arguments.options.device->type != DeviceType::vulkan) {
    return arguments;
  }
  try {
    plan_on(arguments);
  } catch (const Unsupported& error) {
    if (!arguments.quiet) print_message(fmt::format("note: using the CPU ({})", error.what()));
    arguments.options.device = Device::cpu();
  }
  return arguments;
}

}  // namespace gunwale::cli
