#pragma once

#include "core/backend.hpp"

namespace gunwale::detail::cuda {

Backend& backend();

}  // namespace gunwale::detail::cuda
