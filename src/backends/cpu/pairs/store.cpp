// The epilogues that take every distance: store and fold.
#include "backends/cpu/pairs/block_walk.hpp"
#include "backends/cpu/pairs/workers.hpp"

namespace gunwale::detail::cpu {
namespace {

/// Half results are the float32 result rounded once.
template <class P>
void store_row(const Run& to, P* values, int64_t count) {
  if (sizeof(P) == 4 || item_size(to.dtype) > 2)
    return convert_run(to, {values, dtype_of<P>}, count);
  std::array<float, kBlockColumns> singles;  // NOLINT(*-member-init): filled as far as it is read
  convert_run({singles.data(), Dtype::float32}, {values, dtype_of<P>}, count);
  convert_run(to, {singles.data(), Dtype::float32}, count);
}

template <class P>
class StoreWorker final : public PairWorker {
 public:
  explicit StoreWorker(const WorkerRequest<P>& request)
      : walk_(request.fitted, request.workspace, request.tile) {}

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const auto& out = std::get<epilogue::Store>(chosen);
    const CpuRows& x = own(tile.queries);
    const CpuRows& y = own(tile.base);
    const bool condensed = out.condensed_rows > 0;
    const Shape& strides = out.values.strides();
    const Run origin = Run::along(out.values, 0);
    const int64_t item = item_size(origin.dtype);
    const WalkOrder order{.upper_only = out.upper_only, .independent = true};
    walk_.run(call, x, y, order, [&](const BlockRow<P>& line) {
      const int64_t row = x.first + line.row;
      const int64_t column = y.first + line.first_column;
      const int64_t skipped = out.upper_only ? std::max<int64_t>(0, row + 1 - column) : 0;
      if (skipped >= line.block.columns) return;
      const int64_t offset =
          condensed ? (condensed_origin(out.condensed_rows, row) + column + skipped) * strides[0]
                    : line.element * strides[0] + line.row * strides[1] +
                          (line.first_column + skipped) * strides[2];
      Run to = origin;
      to.data = static_cast<std::byte*>(origin.data) + offset * item;
      if (origin.stride == 1) {
        // The next row's lines arrive while this one is finished, so that storing it does not wait.
        const int64_t ahead = condensed ? 0 : strides[1] * item;
        for (int64_t at = 0; at < (line.block.columns - skipped) * item; at += 64) {
          const auto address = reinterpret_cast<std::uintptr_t>(to.data) + ahead + at;
          __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
        }
      }
      const bool in_place = origin.stride == 1 && origin.dtype == dtype_of<P> && skipped == 0 &&
                            line.block.columns % kColumnGroup == 0;
      P* values = in_place ? static_cast<P*>(to.data) : line.values();
      walk_.finish(x, y, line, values);
      if (!in_place) store_row(to, values + skipped, line.block.columns - skipped);
    });
  }

 private:
  BlockWalk<P> walk_;
};

template <class P>
class FoldWorker final : public PairWorker {
 public:
  explicit FoldWorker(const WorkerRequest<P>& request)
      : walk_(request.fitted, request.workspace, request.tile) {}

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const auto& fold = std::get<epilogue::Fold>(chosen);
    walk_.run(call, own(tile.queries), own(tile.base), {}, [&](const BlockRow<P>& line) {
      P* values = line.values();
      walk_.finish(own(tile.queries), own(tile.base), line, values);
      const int64_t* groups =
          address_of<int64_t>(fold.groups) + tile.base.first + line.first_column;
      double* sums = address_of<double>(fold.sums) + line.row * fold.sums.stride(0);
      for (int64_t j = 0; j < line.block.columns; ++j) sums[groups[j]] += values[j];
    });
  }

 private:
  BlockWalk<P> walk_;
};

}  // namespace

template <class P>
std::unique_ptr<PairWorker> WorkerRequest<P>::operator()(const epilogue::Store& /*like*/) const {
  return std::make_unique<StoreWorker<P>>(*this);
}

template <class P>
std::unique_ptr<PairWorker> WorkerRequest<P>::operator()(const epilogue::Fold& /*like*/) const {
  return std::make_unique<FoldWorker<P>>(*this);
}

template std::unique_ptr<PairWorker> WorkerRequest<float>::operator()(const epilogue::Store&) const;
template std::unique_ptr<PairWorker> WorkerRequest<double>::operator()(
    const epilogue::Store&) const;
template std::unique_ptr<PairWorker> WorkerRequest<float>::operator()(const epilogue::Fold&) const;
template std::unique_ptr<PairWorker> WorkerRequest<double>::operator()(const epilogue::Fold&) const;

}  // namespace gunwale::detail::cpu
