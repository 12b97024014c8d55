#pragma once

#include "core/backend.hpp"

namespace gunwale::detail::vulkan {

Backend& backend();

}  // namespace gunwale::detail::vulkan
