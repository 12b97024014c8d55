// All distances between two sets of rows.
//
// A result on a GPU is ready in the order of the call's stream; one on the host is ready on return.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "gunwale/options.hpp"
#include "gunwale/tiles.hpp"

namespace gunwale {

/// [..., m, d] and [..., n, d] give [..., m, n]; the leading axes broadcast.
Tensor cdist(const Rows& x, const Rows& y, const DistanceOptions& options = {});
/// Streams the m x n result of two matrices.
void cdist(const Rows& x, const Rows& y, TileSink& sink, const DistanceOptions& options = {});

/// [n, d] gives the n (n - 1) / 2 distances of pairs i < j, ordered by i and then j.
Tensor pdist(const Rows& x, const DistanceOptions& options = {});
void pdist(const Rows& x, TileSink& sink, const DistanceOptions& options = {});

struct SquareformOptions {
  /// Refuse a matrix that is not symmetric with a zero diagonal.
  bool checks = true;
  Context context{};
};

/// Turns pdist's vector into the symmetric matrix, or such a matrix into the vector.
Tensor squareform(const Tensor& distances, const SquareformOptions& options = {});

/// The distances from rows `row`... of x to rows `column`... of y.
struct Tile {
  std::int64_t row = 0;
  std::int64_t column = 0;
  Tensor values;
};

/// Computes a cdist one tile at a time, in row-major order of tiles.
class CdistTiles {
 public:
  CdistTiles(const Rows& x, const Rows& y, const DistanceOptions& options = {});
  CdistTiles(CdistTiles&&) noexcept;
  CdistTiles& operator=(CdistTiles&&) noexcept;
  ~CdistTiles();

  /// The next tile, or nothing after the last or after an error. Later calls reuse the memory of
  /// `values`, so copy what you keep.
  std::optional<Tile> next();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// `for (auto tiles = cdist_tiles(x, y); auto tile = tiles.next();) { ... }`
CdistTiles cdist_tiles(const Rows& x, const Rows& y, const DistanceOptions& options = {});

}  // namespace gunwale
