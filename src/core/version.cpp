#include "gunwale/version.hpp"

namespace gunwale {

std::string_view version() { return GUNWALE_VERSION; }

}  // namespace gunwale
