#pragma once

#include "core/backend.hpp"

namespace gunwale::detail::vulkan {

Backend& backend();

/// True if device 0 is a GPU rather than a software driver.
bool has_hardware();
/// The limits that never change; none for a device that is not there.
Limits fixed_limits(int index);

}  // namespace gunwale::detail::vulkan
