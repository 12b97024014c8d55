#pragma once

#include <string_view>

namespace gunwale {

/// The release of the library that is linked in, such as "0.1.0".
std::string_view version();

}  // namespace gunwale
