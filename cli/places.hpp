// Files of latitudes and longitudes.
#pragma once

#include "gunwale/io.hpp"
#include "gunwale/metric.hpp"

namespace gunwale::cli {

/// The file as the metric takes it, which under haversine is in radians. It may be null. Throws if
/// its columns' names say that the longitude comes first.
std::shared_ptr<io::InputFile> as_places(std::shared_ptr<io::InputFile> file, Metric metric,
                                         bool degrees);

}  // namespace gunwale::cli
