#include "plan_report.hpp"

#include <fmt/core.h>

#include "report.hpp"

namespace gunwale::cli {
namespace {

JsonObject as_json(const Arguments& arguments, const PlanReport& report) {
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

std::string as_text(const Arguments& arguments, const PlanRequest& request,
                    const PlanReport& report) {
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

}  // namespace

void print_plan(const Arguments& arguments, const PlanRequest& request, const PlanReport& report) {
  if (arguments.json) return print_json(as_json(arguments, report));
  print(as_text(arguments, request, report));
}

}  // namespace gunwale::cli
