#include "gunwale/op_table.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/backend.hpp"
#include "core/fail.hpp"
#include "op_table/rows.hpp"

namespace gunwale {

void detail::add_rows(std::vector<OpSupport>& table, std::string_view op, std::string_view variant,
                      bool (*takes)(Dtype), std::initializer_list<Need> needs) {
  for (const DeviceType device : kDeviceTypes) {
    OpSupport row{std::string(op), std::string(variant), device, {}};
    for (const Dtype dtype : all_dtypes()) {
      const auto is_met = [&](const Need& need) { return supports(device, need, dtype); };
      if (takes(dtype) && std::ranges::all_of(needs, is_met)) row.dtypes.push_back(dtype);
    }
    if (!row.dtypes.empty()) table.push_back(std::move(row));
  }
}

std::span<const OpSupport> op_table() {
  static const std::vector<OpSupport> table = detail::declare_all_ops();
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
