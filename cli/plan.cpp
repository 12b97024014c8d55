// gunwale plan: the command's own streamed run, and the library call that returns one array.
#include "gunwale/plan.hpp"

#include <fmt/core.h>

#include <charconv>
#include <filesystem>

#include "budget.hpp"
#include "commands.hpp"
#include "gunwale/loss.hpp"
#include "inputs.hpp"
#include "plan_report.hpp"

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
  if (arguments.groups_rows()) return Delivery::array;
  const bool dense = arguments.op == "cdist" || arguments.op == "pdist";
  const bool in_order = dense && arguments.output && io::is_written_in_order(*arguments.output);
  return in_order ? Delivery::sequential_sink : Delivery::sink;
}

PlanRequest describe_inputs(const Arguments& arguments, const Inputs& files) {
  if (arguments.is_loss() && arguments.options.dtype && files.front() && files.back()) {
    throw UsageError("for a loss, --dtype is the type of a shape; a file has its own");
  }
  const auto operand = [&](std::size_t index) -> Operand {
    if (files[index]) return Operand::of(files[index]);
    return {
        *parse_shape(arguments.inputs[index]),
        arguments.options.packed ? Dtype::uint8 : arguments.options.dtype.value_or(Dtype::float32),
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

PlanReport distance_report(const Arguments& arguments, const PlanRequest& request) {
  const std::string op = arguments.library_op();
  DistanceOptions options = arguments.options;
  // For these, --dtype has only described a shape.
  if (arguments.groups_rows()) options.dtype.reset();
  PlanReport report;
  report.streamed = report.whole = plan_command(op, request, options);
  if (const std::optional<Plan> whole = plan_one_array(op, request, options)) {
    report.whole = *whole;
    report.array_peak_bytes = whole->peak_bytes;
  } else {
    report.whole.fits = false;
  }
  return report;
}

PlanReport loss_report(const Arguments& arguments, const PlanRequest& request) {
  const DistanceOptions& options = arguments.options;
  const Plan cost = plan_loss(arguments.op, on_arrays(request, *options.device),
                              {.memory = options.memory, .context = options.context});
  return {cost, cost, cost.peak_bytes};
}

}  // namespace

void run_plan(const Arguments& given) {
  const Inputs files = open_inputs(given, [](const auto& name) { return !parse_shape(name); });
  const PlanRequest request = describe_inputs(given, files);
  std::optional<PlanReport> made;
  const auto report_on = [&](const Arguments& tried) {
    made = (tried.is_loss() ? loss_report : distance_report)(tried, request);
  };
  const Arguments arguments = with_able_device(with_metric_of_index(given, files), report_on);
  if (!made) report_on(arguments);
  print_plan(arguments, request, *made);
}

}  // namespace gunwale::cli
