// The one place that says which dtypes each op takes on each kind of device.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gunwale/device.hpp"
#include "gunwale/dtype.hpp"

namespace gunwale {

struct OpSupport {
  std::string op;
  /// A case of the op with dtypes of its own, such as a metric; empty if it has none.
  std::string variant;
  DeviceType device;
  std::vector<Dtype> dtypes;
};

/// Every row, whether or not this build or machine has the device.
std::span<const OpSupport> op_table();

/// Throws Unsupported, listing the dtypes that work, unless the table has this cell.
void require_support(std::string_view op, std::string_view variant, Dtype dtype, Device device);

}  // namespace gunwale
