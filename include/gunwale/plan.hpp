// What a call will cost, before it is made.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "gunwale/error.hpp"
#include "gunwale/options.hpp"
#include "gunwale/tiles.hpp"

namespace gunwale {

/// An input, described without its values.
struct Operand {
  Shape shape{};
  Dtype dtype = Dtype::float32;
  Device device{};
  /// True for a RowSource, whose rows pass through a buffer.
  bool streamed = false;

  static Operand of(const Rows& rows) {
    return {rows.shape(), rows.dtype(), rows.device(), rows.source() != nullptr};
  }
};

/// How a call hands over its result.
enum class Delivery : std::uint8_t {
  array,            ///< returned whole, or written to `out`
  tiles,            ///< by cdist_tiles
  sink,             ///< to a sink
  sequential_sink,  ///< to a TileSink that needs its runs in order
};

struct PlanRequest {
  Operand x{};
  /// Nothing for pdist, and for a search among the queries' own rows.
  std::optional<Operand> y{};
  /// Neighbours per query for knn; targets per query for rank; clusters for silhouette and kmeans;
  /// min_samples for hdbscan.
  std::int64_t k = 1;
  Delivery delivery = Delivery::array;
  /// Plan from the options' limits alone, for a device that need not be present. Otherwise this
  /// machine's limits and free memory count too.
  bool hypothetical = false;
};

struct Plan {
  /// The whole result, however it is delivered. For radius_neighbors, only the offsets.
  std::int64_t output_bytes = 0;
  /// Held on the device that computes, beyond the caller's arrays and the result.
  std::int64_t scratch_bytes = 0;
  /// The scratch, plus the result if the call allocates it on that device.
  std::int64_t peak_bytes = 0;
  /// Host buffers of a call that computes on a GPU.
  std::int64_t host_scratch_bytes = 0;
  std::int64_t tiles = 0;
  std::int64_t tile_rows = 0;
  std::int64_t tile_columns = 0;
  /// The most rows of x whose result fits in one array (kUnlimited if nothing binds), and the
  /// limit that sets it.
  std::int64_t max_rows = 0;
  Limit binding_limit = Limit::none;
  /// Whether this result fits in one array. If not, only `out` or another delivery can take it.
  bool fits = true;
};

/// `op` is "cdist", "pdist", "knn", "radius_neighbors", "rank" or an op of cluster.hpp. It rejects
/// what the op would reject for these shapes, and throws OutOfMemory when not even the smallest
/// tile fits.
Plan plan(std::string_view op, const PlanRequest& request, const DistanceOptions& options = {});

}  // namespace gunwale
