// cdist, pdist, squareform and cdist_tiles.
#include "gunwale/distance.hpp"

#include "bindings.hpp"
#include "gil.hpp"
#include "gunwale/statistics.hpp"

namespace gunwale::python {
namespace {

/// Hands out each tile in memory of its own, since Python code expects what it keeps to stay valid.
class OwnedTiles {
 public:
  OwnedTiles(const Tensor& x, const Tensor& y, const DistanceOptions& options)
      : tiles_(x, y, options), context_(options.context) {
    context_.progress = nullptr;
  }

  std::optional<std::tuple<std::int64_t, std::int64_t, Tensor>> next() {
    const std::optional<Tile> tile = tiles_.next();
    if (!tile) {
      return std::nullopt;
    }
    const Tensor& values = tile->values;
    // The call's stream and allocator belong to the device that computes, which may be another.
    const bool same_device = context_.stream && context_.stream->device() == values.device();
    const Context context = same_device ? context_ : Context{.threads = context_.threads};
    Tensor copy = Tensor::empty(values.shape(), values.dtype(), values.device(), context);
    copy.copy_from(values, context);
    return std::tuple(tile->row, tile->column, std::move(copy));
  }

 private:
  CdistTiles tiles_;
  Context context_;
};

}  // namespace

void bind_distance(nb::module_& module) {
  module.def(
      "cdist",
      [](const Tensor& x, const Tensor& y, const DistanceOptions& options) {
        return cdist(x, y, options);
      },
      WithoutGil());
  module.def(
      "pdist", [](const Tensor& x, const DistanceOptions& options) { return pdist(x, options); },
      WithoutGil());
  module.def(
      "squareform",
      [](const Tensor& distances, bool checks, const DistanceOptions& options) {
        return squareform(distances, {checks, options.context});
      },
      WithoutGil());
  module.def(
      "row_statistics",
      [](const Tensor& x, const DistanceOptions& options) { return row_statistics(x, options); },
      WithoutGil());
  module.def("merge_statistics", &merge_statistics, WithoutGil());
  nb::class_<OwnedTiles>(module, "Tiles")
      .def(nb::init<const Tensor&, const Tensor&, const DistanceOptions&>(), WithoutGil())
      .def("next", &OwnedTiles::next, WithoutGil());
}

}  // namespace gunwale::python
