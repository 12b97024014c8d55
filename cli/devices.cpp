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
  // Vulkan does not say how many processors a device has.
  const char* unit = info.device.is_cpu() ? "threads" : "multiprocessors";
  const std::string count =
      info.processors > 0 ? fmt::format("{} {}, ", info.processors, unit) : "";
  return fmt::format("{:<7} {} ({}), {}{} free of {}\n", to_string(info.device), info.name,
                     info.architecture, count, format_bytes(info.limits.available),
                     format_bytes(info.total_memory));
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
