#include "inputs.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "index_input.hpp"
#include "places.hpp"
#include "report.hpp"
#include "signals.hpp"

namespace gunwale::cli {
namespace {

std::shared_ptr<io::InputFile> open_one(const Arguments& arguments, std::size_t index) {
  const std::string& name = arguments.inputs[index];
  if (std::error_code ignored; std::filesystem::is_directory(name, ignored)) {
    if (arguments.has_own_reading[index])
      throw UsageError(name + " is no text table, but options for one are set");
    return std::make_shared<IndexInput>(name, open_index(name, arguments));
  }
  io::ReadOptions reading = arguments.reading[index];
  reading.only_if_text = !arguments.has_own_reading[index];
  reading.cancelled = stop_requested;
  reading.threads = arguments.options.context.threads;
  if (!arguments.quiet) {
    reading.note = [](const std::string& text) { print_message("note: " + text); };
  }
  try {
    return io::open_input(name, reading);
  } catch (const InvalidArgument& error) {
    throw UsageError(error.what());
  } catch (const IoError& error) {
    const bool names_an_option = std::string_view(error.what()).find(" --") != std::string::npos;
    if (!names_an_option || arguments.inputs.front() == arguments.inputs.back()) throw;
    throw IoError(fmt::format("{}\nFor this input alone, write --NAME as --{}-NAME.", error.what(),
                              index == 0 ? "query" : "base"));
  }
}

}  // namespace

Inputs open_inputs(const Arguments& arguments,
                   const std::function<bool(const std::string&)>& is_file) {
  const auto [query_options, base_options] = arguments.has_own_reading;
  const std::vector<std::string>& names = arguments.inputs;
  Inputs inputs(names.size());
  bool any_text = false;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const bool repeats = i > 0 && names[i] == names[0] && !query_options && !base_options;
    if (!is_file || is_file(names[i])) {
      inputs[i] = repeats ? inputs[0] : open_one(arguments, i);
      any_text |= inputs[i]->is_text();
    } else if (arguments.has_own_reading[i]) {
      throw UsageError(names[i] + " is no text table, but options for one are set");
    }
  }
  if (!any_text && arguments.reading[0].describe_a_table()) {
    throw UsageError("no input is a text table, but options for one are set");
  }
  const auto is_index = [](const auto& input) { return input && input->has_ids(); };
  if (arguments.resident && arguments.action != Action::index &&
      std::ranges::none_of(inputs, is_index)) {
    throw UsageError("--resident goes with the folder of an index");
  }
  if (inputs.size() == 2 && inputs[0] && inputs[1] && !arguments.pairs_by_position) {
    // An index keeps its own order.
    const std::size_t moved = is_index(inputs[1]) ? 0 : 1;
    inputs[moved] = io::pair_by_name(*inputs[1 - moved], inputs[moved]);
  }
  if (arguments.action == Action::index) return inputs;
  const auto* index = dynamic_cast<const IndexInput*>(inputs.back().get());
  const Metric metric = index != nullptr ? index->index().metric() : arguments.options.metric;
  for (auto& input : inputs) {
    if (!is_index(input)) input = as_places(input, metric, arguments.degrees);
  }
  return inputs;
}

Arguments with_metric_of_index(Arguments arguments, const Inputs& inputs) {
  const auto* base = dynamic_cast<const IndexInput*>(inputs.back().get());
  if (base == nullptr) return arguments;
  require_same_metric(arguments, base->path(), base->index());
  const DistanceOptions given = std::exchange(arguments.options, base->index().options());
  if (given.dtype) arguments.options.dtype = given.dtype;
  arguments.options.each_pair_once = given.each_pair_once;
  arguments.options.memory = given.memory;
  arguments.options.context = given.context;
  return arguments;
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
