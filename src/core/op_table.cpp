#include "gunwale/op_table.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/fail.hpp"
#include "core/op_rows.hpp"

namespace gunwale {

void detail::add_rows(std::vector<OpSupport>& table, std::string_view op, std::string_view variant,
                      bool (*takes)(Dtype)) {
  std::vector<Dtype> dtypes;
  std::ranges::copy_if(all_dtypes(), std::back_inserter(dtypes), takes);
  for (const DeviceType device : {DeviceType::cpu, DeviceType::cuda}) {
    table.push_back({std::string(op), std::string(variant), device, dtypes});
  }
  std::erase_if(dtypes, [&](Dtype dtype) { return !vulkan_takes(op, variant, dtype); });
  if (dtypes.empty()) return;
  table.push_back({std::string(op), std::string(variant), DeviceType::vulkan, dtypes});
}

std::span<const OpSupport> op_table() {
  static const std::vector<OpSupport> table = [] {
    std::vector<OpSupport> rows;
    detail::declare_metric_ops(rows);
    detail::declare_gradients(rows);
    detail::declare_squareform(rows);
    detail::declare_losses(rows);
    detail::declare_array_ops(rows);
    detail::declare_modules(rows);
    return rows;
  }();
  return table;
}

void require_support(std::string_view op, std::string_view variant, Dtype dtype, Device device) {
  static const auto rows_of = [] {
    std::unordered_map<std::string_view, std::vector<const OpSupport*>> rows;
    for (const OpSupport& row : op_table()) rows[row.op].push_back(&row);
    return rows;
  }();
  std::span<const Dtype> supported;
  if (const auto found = rows_of.find(op); found != rows_of.end()) {
    for (const OpSupport* row : found->second) {
      if (row->device == device.type && row->variant == variant) supported = row->dtypes;
    }
  }
  if (std::ranges::find(supported, dtype) != supported.end()) return;
  detail::fail<Unsupported>(op, "unsupported dtype {}{}{} on {}; supported: {}", to_string(dtype),
                            variant.empty() ? "" : " for ", variant, to_string(device),
                            supported.empty() ? "none" : detail::list_names(supported));
}

}  // namespace gunwale
