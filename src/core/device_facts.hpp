// What this build's back ends say about a device without opening it.
#pragma once

#include "gunwale/device.hpp"

namespace gunwale::detail {

/// True if vulkan:0 is a GPU rather than a software driver.
bool has_vulkan_gpu();

/// `limits`, tightened by the largest buffer and grid of the device, if it is there.
Limits within_device(const Limits& limits, Device device);

}  // namespace gunwale::detail
