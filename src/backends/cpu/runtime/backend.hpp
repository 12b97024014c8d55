#pragma once

#include "core/backend.hpp"

namespace gunwale::detail::cpu {

Backend& backend();

}  // namespace gunwale::detail::cpu
