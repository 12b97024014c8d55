// gunwale plan: the command's own streamed run, and the library call that returns one array.
#include "gunwale/plan.hpp"

#include <fmt/core.h>

#include <charconv>
#include <filesystem>

#include "budget.hpp"
#include "commands.hpp"
#include "gunwale/loss.hpp"
#include "inputs.hpp"
#include "report.hpp"

namespace gunwale::cli {
namespace {

/// "100000x100", unless a file has that name. Digits may be grouped by commas or underscores.
std::optional<Shape> parse_shape(const std::string& text) {
  std::error_code ignored;
  if (text.find_first_not_of("0123456789,_x") != std::string::npos ||
      std::filesystem::exists(text, ignored)) {
    return std::nullopt;
  }
  std::string digits = text;
  std::erase_if(digits, [](char c) { return c == ',' || c == '_'; });
  const char* end = digits.data() + digits.size();
  Shape shape(2);
  const auto rows = std::from_chars(digits.data(), end, shape[0]);
  if (rows.ec == std::errc{} && rows.ptr != end) {
    const auto features = std::from_chars(rows.ptr + 1, end, shape[1]);
    if (features.ec == std::errc{} && features.ptr == end) return shape;
  }
  throw UsageError(fmt::format("\"{}\" is no shape; write ROWSxFEATURES, as 100000x100", text));
}

/// A table of all distances is written in order, which takes tiles of whole rows.
Delivery delivery_of(const Arguments& arguments) {
  const bool dense = arguments.op == "cdist" || arguments.op == "pdist";
  const bool in_order = dense && arguments.output && io::is_written_in_order(*arguments.output);
  return in_order ? Delivery::sequential_sink : Delivery::sink;
}

PlanRequest describe_inputs(const Arguments& arguments) {
  const Inputs files = open_inputs(arguments, [](const auto& name) { return !parse_shape(name); });
  if (arguments.is_loss() && arguments.options.dtype && files.front() && files.back()) {
    throw UsageError("for a loss, --dtype is the type of a shape; a file has its own");
  }
  const auto operand = [&](std::size_t index) -> Operand {
    if (files[index]) return Operand::of(files[index]);
    return {*parse_shape(arguments.inputs[index]), arguments.options.dtype.value_or(Dtype::float32),
            Device::cpu(), true};
  };
  PlanRequest request{.x = operand(0),
                      .k = arguments.k,
                      .delivery = delivery_of(arguments),
                      .hypothetical = arguments.describes_device};
  if (arguments.inputs.size() == 2) request.y = operand(1);
  return request;
}

Plan plan_command(std::string_view op, const PlanRequest& request, const DistanceOptions& options) {
  Plan result = plan(op, request, without_file_buffers(options));
  const std::int64_t buffers = file_buffer_bytes(options);
  if (options.device->is_cpu()) {
    result.scratch_bytes += buffers;
    result.peak_bytes += buffers;
  } else {
    result.host_scratch_bytes += buffers;
  }
  return result;
}

PlanRequest on_arrays(PlanRequest request, Device device) {
  request.delivery = Delivery::array;
  const auto place = [&](Operand& operand) {
    operand.streamed = false;
    operand.device = device;
  };
  place(request.x);
  if (request.y) place(*request.y);
  return request;
}

/// The same call on arrays that are already on the device; nothing if no tile of it fits.
std::optional<Plan> plan_one_array(std::string_view op, const PlanRequest& request,
                                   const DistanceOptions& options) {
  try {
    return plan(op, on_arrays(request, *options.device), options);
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

struct Report {
  Plan streamed;
  /// For the call that returns one array.
  Plan whole;
  std::int64_t array_peak_bytes = kUnlimited;
};

JsonObject as_json(const Arguments& arguments, const Report& report) {
  const Plan& run = report.streamed;
  return {{"op", arguments.op},
          {"device", to_string(*arguments.options.device)},
          {"output_bytes", run.output_bytes},
          {"scratch_bytes", run.scratch_bytes},
          {"peak_bytes", run.peak_bytes},
          {"host_scratch_bytes", run.host_scratch_bytes},
          {"tiles", run.tiles},
          {"tile_rows", run.tile_rows},
          {"tile_columns", run.tile_columns},
          {"max_rows", limit_value(report.whole.max_rows)},
          {"binding_limit", to_string(report.whole.binding_limit)},
          {"fits", report.whole.fits},
          {"array_peak_bytes", limit_value(report.array_peak_bytes)}};
}

std::string describe(const Operand& operand) {
  return fmt::format("{} x {} {}", with_separators(operand.shape[0]),
                     with_separators(operand.shape[1]), to_string(operand.dtype));
}

std::string describe_size(std::int64_t bytes) {
  if (bytes == kUnlimited) return "over " + format_bytes(bytes);
  return fmt::format("{} ({} bytes)", format_bytes(bytes), with_separators(bytes));
}

std::string as_text(const Arguments& arguments, const PlanRequest& request, const Report& report) {
  const Plan& run = report.streamed;
  const Plan& whole = report.whole;
  const bool loss = arguments.is_loss();
  std::string text = fmt::format("{} of {}{}{}, on {}\n", arguments.op, describe(request.x),
                                 request.y ? " by " + describe(*request.y) : "",
                                 loss ? "" : ", " + to_string(arguments.options.metric),
                                 to_string(*arguments.options.device));
  const auto add = [&](std::string_view name, const std::string& value) {
    text += fmt::format("  {:<15}{}\n", name, value);
  };
  const bool has_pairs = arguments.op == "radius";
  add("output", has_pairs ? "depends on the data" : describe_size(run.output_bytes));
  if (loss) {
    add("scratch", format_bytes(run.scratch_bytes));
  } else {
    text += "This command, streaming to a file\n";
    add("peak memory", format_bytes(run.peak_bytes));
  }
  if (run.host_scratch_bytes > 0) add("host memory", format_bytes(run.host_scratch_bytes));
  add("tiles", fmt::format("{} of up to {} x {}", with_separators(run.tiles),
                           with_separators(run.tile_rows), with_separators(run.tile_columns)));
  if (has_pairs) return text;
  if (!loss) text += "A library call that returns one array\n";
  add("fits", whole.fits ? "yes" : "no");
  if (report.array_peak_bytes != kUnlimited)
    add("peak memory", format_bytes(report.array_peak_bytes));
  add("max rows",
      whole.max_rows == kUnlimited ? "no limit" : with_separators(whole.max_rows) + " rows");
  add("binding limit", to_string(whole.binding_limit));
  return text;
}

Report distance_report(const Arguments& arguments, const PlanRequest& request) {
  const std::string op = arguments.library_op();
  Report report;
  report.streamed = report.whole = plan_command(op, request, arguments.options);
  if (const std::optional<Plan> whole = plan_one_array(op, request, arguments.options)) {
    report.whole = *whole;
    report.array_peak_bytes = whole->peak_bytes;
  } else {
    report.whole.fits = false;
  }
  return report;
}

Report loss_report(const Arguments& arguments, const PlanRequest& request) {
  const DistanceOptions& options = arguments.options;
  const Plan cost = plan_loss(arguments.op, on_arrays(request, *options.device),
                              {.memory = options.memory, .context = options.context});
  return {cost, cost, cost.peak_bytes};
}

}  // namespace

void run_plan(const Arguments& given) {
  const PlanRequest request = describe_inputs(given);
  std::optional<Report> made;
  const auto report_on = [&](const Arguments& tried) {
    made = (tried.is_loss() ? loss_report : distance_report)(tried, request);
  };
  const Arguments arguments = with_able_device(given, report_on);
  if (!made) report_on(arguments);
  const Report& report = *made;
  if (arguments.json) {
    print_json(as_json(arguments, report));
  } else {
    print(as_text(arguments, request, report));
  }
}

}  // namespace gunwale::cli
