// The range of haversine's first feature.
#pragma once

#include "gunwale/tiles.hpp"

namespace gunwale::detail {

/// Throws InvalidArgument for a latitude beyond a pole. It reads every row of two features, and
/// waits for their device.
void require_latitudes(std::string_view op, const Rows& rows, const Context& context);

}  // namespace gunwale::detail
