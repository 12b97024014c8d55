// gunwale devices
#include <fmt/core.h>

#include "commands.hpp"
#include "report.hpp"

namespace gunwale::cli {
namespace {

JsonObject as_json(const DeviceInfo& info) {
  return {{"device", to_string(info.device)},
          {"name", info.name},
          {"architecture", info.architecture},
          {"processors", std::int64_t{info.processors}},
          {"total_bytes", info.total_memory},
          {"available_bytes", limit_value(info.limits.available)},
          {"max_buffer", limit_value(info.limits.max_buffer)},
          {"max_elements", limit_value(info.limits.max_elements)},
          {"max_grid", limit_value(info.limits.max_grid)}};
}

std::string as_line(const DeviceInfo& info) {
  return fmt::format("{:<8}{} ({}), {} {}, {} free of {}\n", to_string(info.device), info.name,
                     info.architecture, info.processors,
                     info.device.is_cpu() ? "threads" : "multiprocessors",
                     format_bytes(info.limits.available), format_bytes(info.total_memory));
}

}  // namespace

void run_devices(const Arguments& arguments) {
  std::vector<JsonObject> objects;
  std::string lines;
  for (const DeviceInfo& info : devices()) {
    objects.push_back(as_json(info));
    lines += as_line(info);
  }
  if (arguments.json) {
    print_json(objects);
  } else {
    print(lines);
  }
}

}  // namespace gunwale::cli
