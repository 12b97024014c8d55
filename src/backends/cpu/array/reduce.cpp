#include "backends/cpu/array/reduce.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "backends/cpu/array/array_loops.hpp"
#include "backends/cpu/array/fold_loops.hpp"
#include "backends/cpu/runtime/convert.hpp"
#include "backends/shared/array/element_math.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

/// The work of a task, in elements, that repays handing it to a thread.
constexpr int64_t kTaskElements = 128 * kKiB;

Dtype total_dtype(Dtype dtype) {
  if (is_complex(dtype)) return Dtype::complex128;
  return is_floating(dtype) ? Dtype::float64 : Dtype::int64;
}

/// The loops for 16-bit floats round some sums to float32, which a float64 result would show.
Dtype read_dtype(const Folding& job) {
  const bool exact = real_dtype(job.out.dtype()) == Dtype::float64;
  return exact ? work_dtype(job.values.dtype()) : job.values.dtype();
}

/// Each lane of a loop is a running float64 sum, which must be shorter for float64 terms.
int64_t longest_fold(Dtype dtype) {
  return real_dtype(dtype) == Dtype::float64 ? kLongestFold / 4 : kLongestFold;
}

/// An input of a reduction, as its kept axes and its folded axes.
struct Factor {
  Factor(const Tensor& tensor, int kept_axes)
      : kept(tensor, 0, kept_axes), folded(tensor, kept_axes, tensor.rank()) {}
  Elements kept;
  Elements folded;
};

/// Outputs are taken in tiles, and the terms of a tile in parts whose totals are folded at the end.
/// Shapes and strides alone decide both, so threads cannot change a result.
class Reducer {
 public:
  explicit Reducer(const Folding& job)
      : divisor_(job.divisor),
        total_(total_dtype(job.values.dtype())),
        total_bytes_(item_size(total_)),
        outputs_(job.out.numel()),
        terms_(job.values.numel() / outputs_),
        across_(goes_across(job)),
        tile_(std::min(outputs_, across_ ? kTileBytes / total_bytes_ : tile_along())),
        step_(across_ ? 1 : longest_fold(job.values.dtype())),
        out_(job.out),
        values_(job.values, job.out.rank()),
        loops_(fold_loops(job.fold, read_dtype(job))),
        merge_(fold_loops(job.fold, total_)) {
    if (!job.factors.defined()) return;
    factors_.emplace(job.factors, job.out.rank());
    if (!across_ && loops_.products != nullptr) return;
    loops_ = fold_loops(job.fold, work_dtype(job.values.dtype()));
    multiply_ = map_loop(MapOp::mul, loops_.dtype);
  }

  void run(Call& call) const {
    constexpr int64_t kEnoughTasks = 64;
    const int64_t tiles = ceil_div(outputs_, tile_);
    const int64_t most_parts = std::max<int64_t>(1, std::min(kEnoughTasks / tiles, terms_ / 64));
    const int64_t wanted = std::clamp<int64_t>(tile_ * terms_ / kTaskElements, 1, most_parts);
    const int64_t span = round_up(ceil_div(terms_, wanted), step_);
    const int64_t parts = ceil_div(terms_, span);
    // At most kEnoughTasks tiles of totals.
    std::vector<double> partial(parts > 1 ? parts * outputs_ * total_bytes_ / 8 : 0);
    const auto totals_of = [&](int64_t part, int64_t output) {
      return partial.data() + (part * outputs_ + output) * total_bytes_ / 8;
    };
    const int64_t group = std::max<int64_t>(1, kTaskElements / (tile_ * span));
    parallel_for(call, ceil_div(tiles * parts, group), [&](int64_t task, int /*worker*/) {
      for (int64_t unit = task * group; unit < std::min(tiles * parts, (task + 1) * group);
           ++unit) {
        const int64_t first = unit / parts * tile_;
        const int64_t count = std::min(tile_, outputs_ - first);
        const int64_t begin = unit % parts * span;
        Totals totals;
        fold_tile(totals, first, count, begin, std::min(terms_, begin + span));
        if (parts == 1) {
          finish(totals, first, count);
        } else {
          std::memcpy(totals_of(unit % parts, first), totals, count * total_bytes_);
        }
      }
    });
    if (parts == 1) return;
    for (int64_t part = 1; part < parts; ++part) {
      merge_.each(totals_of(0, 0), totals_of(part, 0), outputs_);
    }
    finish(totals_of(0, 0), 0, outputs_);
  }

 private:
  static constexpr int64_t kTileBytes = 4 * Chunk::kBytes;
  using Totals = double[kTileBytes / sizeof(double)];

  /// Whether vectors should hold neighbouring outputs, and not neighbouring terms of one output.
  [[nodiscard]] bool goes_across(const Folding& job) const {
    constexpr int64_t kShort = 16;
    if (outputs_ < kShort) return false;
    if (terms_ < kShort) return true;
    const auto jumps = [&](int axis) {
      const int64_t other = job.factors.defined() ? std::abs(job.factors.stride(axis)) : 0;
      return std::max(std::abs(job.values.stride(axis)), other);
    };
    return jumps(job.out.rank() - 1) < jumps(-1);
  }

  [[nodiscard]] int64_t tile_along() const {
    return std::clamp<int64_t>(kTaskElements / terms_, 1, kTileBytes / total_bytes_);
  }

  /// Folds the terms [begin, end) of `count` outputs from `first`.
  void fold_tile(double* totals, int64_t first, int64_t count, int64_t begin, int64_t end) const {
    if (across_) return fold_blocks(totals, first, count, begin, end);
    const bool short_rows = loops_.all_of_several != nullptr && !factors_ && end - begin <= step_ &&
                            values_.folded.in_place(loops_.dtype, {begin, end - begin}) != nullptr;
    const int64_t share = short_rows ? count / kStreams : 0;
    for (int64_t i = 0; i < share; ++i) {
      void* sums[kStreams];
      const void* rows[kStreams];
      for (int k = 0; k < kStreams; ++k) {
        const int64_t row = k * share + i;
        sums[k] = totals + row * total_bytes_ / 8;
        rows[k] = values_.folded.in_place(
            loops_.dtype, {begin, end - begin, values_.kept.offset_of(first + row)});
      }
      loops_.all_of_several(sums, rows, end - begin);
    }
    for (int64_t i = kStreams * share; i < count; ++i) {
      fold_blocks(totals + i * total_bytes_ / 8, first + i, 1, begin, end);
    }
  }

  /// The same as a tree in which no total takes more than kFanIn additions.
  void fold_blocks(double* totals, int64_t first, int64_t count, int64_t begin, int64_t end) const {
    constexpr int64_t kFanIn = 128;
    loops_.start(totals, count);
    if (end - begin <= kFanIn * step_) {
      return across_ ? fold_across(totals, first, count, begin, end)
                     : fold_along(totals, first, begin, end);
    }
    int64_t block = kFanIn * step_;
    while (block < ceil_div(end - begin, kFanIn)) block *= kFanIn;
    for (int64_t start = begin; start < end; start += block) {
      poll_task();
      Totals inner;
      fold_blocks(inner, first, count, start, std::min(end, start + block));
      merge_.each(totals, inner, count);
    }
  }

  void fold_along(double* total, int64_t output, int64_t begin, int64_t end) const {
    const Dtype dtype = loops_.dtype;
    const auto fold = [&](const void* values, const void* factors, int64_t count) {
      factors_&& multiply_ == nullptr ? loops_.products(total, values, factors, count)
                                      : loops_.all(total, values, count);
    };
    const Factor& second = factors_ ? *factors_ : values_;
    const int64_t offset = values_.kept.offset_of(output);
    const int64_t second_offset = second.kept.offset_of(output);
    const int64_t length = Chunk::kBytes / item_size(dtype);
    for (int64_t start = begin; start < end; start += step_) {
      const int64_t stop = std::min(end, start + step_);
      const void* values = values_.folded.in_place(dtype, {start, stop - start, offset});
      const void* factors = second.folded.in_place(dtype, {start, stop - start, second_offset});
      if (values != nullptr && factors != nullptr && multiply_ == nullptr) {
        fold(values, factors, stop - start);
        continue;
      }
      for (int64_t term = start; term < stop; term += length) {
        const int64_t count = std::min(length, stop - term);
        Chunk left;
        Chunk right;
        values = values_.folded.read(dtype, {term, count, offset}, left.bytes);
        if (factors_)
          factors = second.folded.read(dtype, {term, count, second_offset}, right.bytes);
        if (multiply_ != nullptr) multiply_(left.bytes, values, factors, {}, count);
        fold(multiply_ != nullptr ? left.bytes : values, factors, count);
      }
    }
  }

  void fold_across(double* totals, int64_t first, int64_t count, int64_t begin, int64_t end) const {
    const int64_t length = Chunk::kBytes / item_size(loops_.dtype);
    for (int64_t term = begin; term < end; term += kStreams) {
      const int64_t streams = std::min<int64_t>(kStreams, end - term);
      for (int64_t i = 0; i < count; i += length) {
        const int64_t some = std::min(length, count - i);
        Chunk buffers[kStreams];
        const void* rows[kStreams] = {};
        for (int k = 0; k < streams; ++k) {
          const auto read = [&](const Factor& factor, Chunk& buffer) {
            const Elements::Piece piece{first + i, some, factor.folded.offset_of(term + k)};
            return factor.kept.read(loops_.dtype, piece, buffer.bytes);
          };
          rows[k] = read(values_, buffers[k]);
          if (!factors_) continue;
          Chunk other;
          multiply_(buffers[k].bytes, rows[k], read(*factors_, other), {}, some);
          rows[k] = buffers[k].bytes;
        }
        double* to = totals + i * total_bytes_ / 8;
        if (streams == kStreams) loops_.each_of_several(to, rows, some);
        for (int k = 0; k < streams % kStreams; ++k) loops_.each(to, rows[k], some);
      }
    }
  }

  void finish(double* totals, int64_t first, int64_t count) const {
    if (divisor_ != 1) {
      for (int64_t i = 0; i < count * total_bytes_ / 8; ++i) totals[i] /= divisor_;
    }
    const int64_t length = Chunk::kBytes / total_bytes_;
    for (int64_t i = 0; i < count; i += length) {
      out_.write(total_, {first + i, std::min(length, count - i)}, totals + i * total_bytes_ / 8);
    }
  }

  double divisor_;
  Dtype total_;
  int64_t total_bytes_;
  int64_t outputs_;
  int64_t terms_;
  bool across_;
  int64_t tile_;
  /// The terms of one output that a loop folds at once.
  int64_t step_;
  Elements out_;
  Factor values_;
  std::optional<Factor> factors_;
  FoldLoops loops_;
  FoldLoops merge_;
  /// Null unless products are formed before the loops fold them.
  MapLoop multiply_ = nullptr;
};

}  // namespace

void reduce(Call& call, const Folding& reduction) { Reducer(reduction).run(call); }

}  // namespace gunwale::detail::cpu
