// Reductions. A block's threads form a grid of outputs by terms, and fold their totals in shared
// memory. Where that leaves too few blocks, the terms are cut into parts, which a second launch
// folds. There are no atomics, so a result repeats.
#include <bit>
#include <cstdlib>

#include "backends/cuda/array/launches.hpp"
#include "backends/cuda/runtime/strided.cuh"
#include "backends/shared/array/element_math.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 256;
/// Numbers in a pack, when packs lie across the outputs.
constexpr int kAcross = 4;

enum class Reading : std::uint8_t {
  any,     ///< an element at a time
  along,   ///< packs of one output's adjacent terms
  across,  ///< packs of adjacent outputs
  dot,     ///< packs of the terms and of the factors of a single output
};

/// Packs are read along one axis and for outputs with at most this many. A launch takes longer for
/// each byte of its arguments, so those kernels' walks have no room for more.
constexpr int kPackedAxes = 4;

/// All of a reduction but its walks.
struct Job {
  Reading reading;
  Parts out;
  Parts values;
  Parts factors;
  int64_t outputs;
  int64_t terms;
  double divisor;
  /// The result is too narrow to show that a few 16-bit floats were first added as float32.
  bool adds_fours;

  /// Threads take groups of outputs and steps of terms: packs or single ones, after the reading.
  int64_t groups;
  int64_t steps;
  /// A block is `wide` groups by `deep` steps, both powers of two.
  int wide;
  int deep;
  bool groups_are_adjacent;
  /// The blocks that cover the groups once.
  int64_t tiles;
  /// Runs of `span` steps. With several, their totals go to `partial`, outputs x parts.
  int64_t parts;
  int64_t span;
  void* partial;
};

template <int kAxes>
struct WalkedJob : Job {
  /// Of values, factors and out; of values and factors.
  Walk<3, kAxes> kept;
  Walk<2, kAxes> folded;
};
using AnyJob = WalkedJob<Tensor::kMaxRank>;
using PackedJob = WalkedJob<kPackedAxes>;

/// The steps first, first + stride, ... before `end`.
struct Share {
  int64_t first;
  int64_t end;
  int stride;
};

template <Fold kFold, class Total>
__device__ __forceinline__ void fold(Total& total, Total value) {
  total = kFold == Fold::max ? element::maximum(total, value)
                             : element::apply<MapOp::add>(total, value, Total{1});
}

template <class T>
using TotalOf = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

template <class T>
constexpr bool kIsShortFloat = sizeof(T) == 2 && !std::is_integral_v<T>;

/// Through the read-only path, and as whole words, which a copy of a struct might not be.
template <class Pack>
__device__ __forceinline__ Pack load_pack(const Pack* from) {
  if constexpr (sizeof(Pack) > 16) {
    return *from;
  } else {
    using Words = std::conditional_t<sizeof(Pack) == 16, uint4, uint2>;
    const Words words = __ldg(reinterpret_cast<const Words*>(from));
    return same_bits<Pack>(words);
  }
}

/// Folds `kTerms` terms into each total, where `term(total, i)` gives one. Widening is the slow
/// step of a sum of 16-bit floats, so four take it together. If that would show in the result, or
/// overflows, nothing is done and the answer is false.
template <Fold kFold, int kTotals, int kTerms, class Total, class Term>
__device__ __forceinline__ bool fold_batch(const Job& job, Total* totals, Term term) {
  if constexpr (kIsShortFloat<decltype(term(0, 0))> && kFold == Fold::sum) {
    float fours[kTotals * kTerms / 4];
    float all = 0;
#pragma unroll
    for (int at = 0; at < kTotals * kTerms / 4; ++at) {
      const auto value = [&](int i) { return unpacked(term(at % kTotals, at / kTotals * 4 + i)); };
      all += fours[at] = (value(0) + value(1)) + (value(2) + value(3));
    }
    if (!job.adds_fours || !isfinite(all)) return false;
#pragma unroll
    for (int at = 0; at < kTotals * kTerms / 4; ++at) totals[at % kTotals] += fours[at];
  } else {
#pragma unroll
    for (int total = 0; total < kTotals; ++total) {
      // A maximum is the same in any type, so it is widened once.
      using Run = std::conditional_t<kFold == Fold::max, decltype(unpacked(term(0, 0))), Total>;
      Run run = unpacked(term(total, 0));
#pragma unroll
      for (int i = 1; i < kTerms; ++i) fold<kFold, Run>(run, unpacked(term(total, i)));
      fold<kFold, Total>(totals[total], run);
    }
  }
  return true;
}

/// Folds a thread's share of the packs `pitch` apart from `packs` on. Number i of a pack belongs to
/// total i % kTotals. A batch's loads all come first, to keep the memory busy.
template <Fold kFold, int kTotals, class T, int kCount, class Total>
__device__ __forceinline__ void fold_packs(const Job& job, const Packed<T, kCount>* packs,
                                           int64_t pitch, Share share, Total* totals) {
  constexpr int kDepth = 64 / (sizeof(T) * kCount);
  constexpr int kEach = kCount / kTotals;
  const auto* next = packs + share.first * pitch;
  const int64_t jump = share.stride * pitch;
  int64_t left = share.end - share.first;
  for (; left > (kDepth - 1) * share.stride; left -= kDepth * share.stride, next += kDepth * jump) {
    Packed<T, kCount> loaded[kDepth];
#pragma unroll
    for (int d = 0; d < kDepth; ++d) loaded[d] = load_pack(next + d * jump);
    const auto term = [&](int total, int i) {
      return loaded[i / kEach].at[i % kEach * kTotals + total];
    };
    if (!fold_batch<kFold, kTotals, kDepth * kEach>(job, totals, term)) break;
  }
#pragma unroll 1
  for (; left > 0; left -= share.stride, next += jump) {
    const Packed<T, kCount> pack = load_pack(next);
#pragma unroll
    for (int i = 0; i < kCount; ++i) fold<kFold, Total>(totals[i % kTotals], unpacked(pack.at[i]));
  }
}

// A reader folds a thread's share into kTotals totals: an output's two parts, or several outputs.

template <class T>
struct AnyReader {
  using Total = T;
  static constexpr int kTotals = 2;

  template <Fold kFold>
  static __device__ void read(const AnyJob& job, int64_t group, Share share, Total* totals) {
    const auto row = job.kept(group);
    for (int64_t step = share.first; step < share.end; step += share.stride) {
      const auto term = job.folded(step);
      element::Complex<Total> z{job.values.read<Total>(row.of[0] + term.of[0], 0),
                                job.values.read<Total>(row.of[0] + term.of[0], 1)};
      if (kFold == Fold::sum && job.factors.data != nullptr) {
        const Total real = job.factors.read<Total>(row.of[1] + term.of[1], 0);
        if (std::is_integral_v<Total> || job.values.parts == 1) {
          z.real = element::apply<MapOp::mul>(z.real, real, real);
        } else {
          z = element::product(z, {real, job.factors.read<Total>(row.of[1] + term.of[1], 1)});
        }
      }
      fold<kFold>(totals[0], z.real);
      fold<kFold>(totals[1], z.imag);
    }
  }
};

template <class T>
struct AlongReader {
  using Total = TotalOf<T>;
  static constexpr int kTotals = 2;
  static constexpr int kCount = 16 / sizeof(T);

  template <Fold kFold>
  static __device__ void read(const PackedJob& job, int64_t group, Share share, Total* totals) {
    const T* row = job.values.as<T>() + job.kept(group).of[0] * job.values.parts;
    const int64_t length = job.terms * job.values.parts;
    // The numbers before the first aligned pack; for complex terms, an even count.
    const auto gap = static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(row) % 16 / sizeof(T));
    const int64_t head = gap < length ? gap : length;
    const int64_t packs = (length - head) / kCount;
    share.end = min(share.end, packs);
    fold_packs<kFold, kTotals>(job, reinterpret_cast<const Packed<T, kCount>*>(row + head), 1,
                               share, totals);
    if (share.first == 0) {
      const int64_t loose = length - packs * kCount;
#pragma unroll 1
      for (int64_t i = 0; i < loose; ++i) {
        const Total value = unpacked(row[i < head ? i : i + packs * kCount]);
        i % 2 == 0 ? fold<kFold>(totals[0], value) : fold<kFold>(totals[1], value);
      }
    }
    if (job.values.parts == 1) fold<kFold>(totals[0], totals[1]);
  }
};

template <class T>
struct DotReader {
  using Total = double;
  static constexpr int kTotals = 2;
  static constexpr int kCount = 16 / sizeof(T);

  template <Fold kFold>
  static __device__ void read(const PackedJob& job, int64_t /*group*/, Share share, Total* totals) {
    using Pack = Packed<T, kCount>;
    const auto add = [&](T value, T factor) {
      totals[0] += static_cast<double>(unpacked(value)) * unpacked(factor);
    };
    const int64_t packs = job.terms / kCount;
#pragma unroll 4
    for (int64_t step = share.first; step < min(share.end, packs); step += share.stride) {
      const Pack values = job.values.as<Pack>()[step];
      const Pack factors = job.factors.as<Pack>()[step];
#pragma unroll
      for (int i = 0; i < kCount; ++i) add(values.at[i], factors.at[i]);
    }
    for (int64_t at = packs * kCount; at < job.terms && share.first == 0; ++at) {
      add(job.values.as<T>()[at], job.factors.as<T>()[at]);
    }
  }
};

template <class T>
struct AcrossReader {
  using Total = double;
  static constexpr int kTotals = kAcross;

  template <Fold kFold>
  static __device__ void read(const PackedJob& job, int64_t group, Share share, Total* totals) {
    const int parts = job.values.parts;
    const T* column = job.values.as<T>() + job.kept(group * kAcross >> (parts - 1)).of[0] * parts;
    fold_packs<kFold, kTotals>(job, reinterpret_cast<const Packed<T, kAcross>*>(column),
                               job.folded.strides[0][0] * parts / kAcross, share, totals);
  }
};

template <Fold kFold, class Total>
constexpr Total kNoTerms = kFold == Fold::sum          ? 0
                           : std::is_integral_v<Total> ? std::numeric_limits<Total>::lowest()
                                                       : -std::numeric_limits<Total>::infinity();

template <class Walked, class Total>
__device__ __noinline__ void write_output(const Walked& job, int64_t output, Total real,
                                          Total imag) {
  if (job.values.parts == 1) imag = 0;
  if constexpr (std::is_floating_point_v<Total>) {
    if (job.divisor != 1) real /= job.divisor, imag /= job.divisor;
  }
  write_element(job.out, job.kept(output).of[2], real, imag);
}

template <class Walked, class Total>
__device__ __forceinline__ void finish(const Walked& job, int64_t output, int64_t part, Total real,
                                       Total imag) {
  if (job.parts == 1) return write_output(job, output, real, imag);
  Total* own = static_cast<Total*>(job.partial) + (output * job.parts + part) * job.values.parts;
  own[0] = real;
  if (job.values.parts == 2) own[1] = imag;
}

template <class Reader, Fold kFold, class Walked>
__global__ void __launch_bounds__(kThreads, 4) reduce_kernel(const __grid_constant__ Walked job) {
  using Total = typename Reader::Total;
  constexpr int kTotals = Reader::kTotals;
  __shared__ Total held[kTotals][kThreads];
  const int thread = threadIdx.x;
  const int inner = job.groups_are_adjacent ? job.wide : job.deep;
  const int within = thread & (inner - 1);
  const int across = thread >> (__ffs(inner) - 1);
  const int column = job.groups_are_adjacent ? within : across;
  const int level = job.groups_are_adjacent ? across : within;
  const int next_level = job.groups_are_adjacent ? job.wide : 1;

  for (int64_t unit = blockIdx.x; unit < job.tiles * job.parts; unit += gridDim.x) {
    const auto [part, tile] = Division(unit, job.tiles);
    const int64_t group = tile * job.wide + column;
    Total totals[kTotals];
    for (Total& total : totals) total = kNoTerms<kFold, Total>;
    if (group < job.groups) {
      const int64_t end = min((part + 1) * job.span, job.steps);
      Reader::template read<kFold>(job, group, {part * job.span + level, end, job.deep}, totals);
    }
    // In each round the upper half of the remaining levels hands its totals to the lower.
    int half = job.deep / 2;
    for (; half * next_level >= 32; half /= 2) {
      if (level >= half && level < 2 * half) {
        for (int i = 0; i < kTotals; ++i) held[i][thread] = totals[i];
      }
      __syncthreads();
      if (level < half) {
        for (int i = 0; i < kTotals; ++i)
          fold<kFold>(totals[i], held[i][thread + half * next_level]);
      }
    }
    for (; half > 0; half /= 2) {
      for (Total& total : totals) {
        fold<kFold>(total, __shfl_down_sync(kWholeWarp, total, half * next_level));
      }
    }
    if (level == 0 && group < job.groups) {
      if constexpr (kTotals == kAcross) {
        for (int i = 0; i < kAcross; ++i) {
          if (job.values.parts == 2 && i % 2 == 1) continue;
          finish(job, (group * kAcross + i) >> (job.values.parts - 1), part, totals[i],
                 totals[i | 1]);
        }
      } else {
        finish(job, group, part, totals[0], totals[1]);
      }
    }
    if (unit + gridDim.x < job.tiles * job.parts) __syncthreads();
  }
}

/// A warp for each output.
template <class Total, Fold kFold>
__global__ void fold_parts_kernel(const __grid_constant__ AnyJob job) {
  const int numbers = job.parts * job.values.parts;
  for (int64_t output = grid_thread() / 32; output < job.outputs; output += grid_threads() / 32) {
    const Total* own = static_cast<const Total*>(job.partial) + output * numbers;
    Total total = kNoTerms<kFold, Total>;
    constexpr int kDepth = 16;
    for (int first = warp_lane(); first < numbers; first += 32 * kDepth) {
      Total loaded[kDepth];
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
        loaded[d] = first + 32 * d < numbers ? own[first + 32 * d] : kNoTerms<kFold, Total>;
      }
#pragma unroll
      for (const Total value : loaded) fold<kFold>(total, value);
    }
    // Odd lanes hold imaginary parts, if there are any.
    for (int gap = 16; gap >= job.values.parts; gap /= 2) {
      fold<kFold>(total, __shfl_down_sync(kWholeWarp, total, gap));
    }
    const Total imag = __shfl_down_sync(kWholeWarp, total, 1);
    if (warp_lane() == 0) write_output(job, output, total, imag);
  }
}

Reading reading_of(const Folding& reduction, const AnyJob& job) {
  const Tensor& values = reduction.values;
  const Dtype dtype = values.dtype();
  if (has_flags(values) || job.folded.axes > 1 || job.kept.axes > kPackedAxes) return Reading::any;
  if (reduction.factors.defined()) {
    const bool packed =
        job.outputs == 1 && is_floating(dtype) && is_packed(values) && is_packed(reduction.factors);
    return packed ? Reading::dot : Reading::any;
  }
  const int64_t pitch = job.folded.strides[0][0];
  if (pitch == 1 && job.terms >= 64 && dtype != Dtype::boolean &&
      is_aligned(values, item_size(dtype))) {
    return Reading::along;
  }
  const int last = job.kept.axes - 1;
  const int held = kAcross / job.values.parts;
  bool across = is_floating(real_dtype(dtype)) && is_aligned(values) && pitch % held == 0 &&
                job.kept.strides[0][last] == 1 && job.kept.shape[last] % held == 0;
  for (int axis = 0; axis < last; ++axis) across &= job.kept.strides[0][axis] % held == 0;
  return across ? Reading::across : Reading::any;
}

/// Shapes, strides and alignment decide the order of a sum; the GPU's size does not.
AnyJob describe(const Folding& reduction, bool may_cut) {
  const Tensor& values = reduction.values;
  const int kept_axes = reduction.out.rank();
  AnyJob job{{.out = Parts::of(reduction.out),
              .values = Parts::of(values),
              .factors = Parts::of(reduction.factors),
              .outputs = reduction.out.numel(),
              .terms = values.numel() / reduction.out.numel(),
              .divisor = reduction.divisor,
              .adds_fours = real_dtype(reduction.out.dtype()) != Dtype::float64},
             Walk<3>::of(0, kept_axes, values, reduction.factors, reduction.out),
             Walk<2>::of(kept_axes, values.rank(), values, reduction.factors)};
  job.reading = reading_of(reduction, job);
  const bool terms_in_packs = job.reading == Reading::along || job.reading == Reading::dot;
  job.groups =
      job.reading == Reading::across ? job.outputs * job.values.parts / kAcross : job.outputs;
  job.steps = terms_in_packs ? ceil_div(job.terms, 16 / item_size(values.dtype())) : job.terms;
  job.groups_are_adjacent =
      !terms_in_packs && std::abs(job.kept.strides[0][job.kept.axes - 1]) <
                             std::abs(job.folded.strides[0][job.folded.axes - 1]);

  const auto threads_for = [](int64_t items, int64_t most) {
    return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min(items, most))));
  };
  // A thread takes several steps, and a warp reads adjacent memory.
  constexpr int64_t kLeastSteps = 8;
  const int room = job.groups_are_adjacent ? kThreads / threads_for(job.groups, 32) : kThreads;
  job.deep = threads_for(ceil_div(job.steps, job.groups_are_adjacent ? kLeastSteps : 4), room);
  // With outputs to spare, a thread's loads should outweigh the folding of its total.
  constexpr int64_t kEnoughThreads = int64_t{1} << 20;
  while (!job.groups_are_adjacent && job.deep > 32 && job.steps < 32 * job.deep &&
         job.groups * job.deep >= kEnoughThreads) {
    job.deep /= 2;
  }
  job.wide = kThreads / job.deep;
  job.tiles = ceil_div(job.groups, job.wide);
  // An H100 holds this many blocks at once.
  constexpr int64_t kEnoughBlocks = 512;
  const int64_t most = std::min(kEnoughBlocks / job.tiles, job.steps / (job.deep * kLeastSteps));
  job.parts = may_cut ? std::max<int64_t>(1, most) : 1;
  job.span = ceil_div(job.steps, job.parts);
  return job;
}

template <Fold kFold>
void launch_blocks(const Launcher& launch, const AnyJob& job) {
  const Launcher::Grid grid{job.tiles * job.parts, kThreads};
  const Dtype part = job.values.dtype;
  if (job.reading == Reading::any) {
    return launch(is_floating(part) ? reduce_kernel<AnyReader<double>, kFold, AnyJob>
                                    : reduce_kernel<AnyReader<int64_t>, kFold, AnyJob>,
                  grid, job);
  }
  const auto launch_with = [&]<class Reader>(Reader) {
    launch(reduce_kernel<Reader, kFold, PackedJob>, grid,
           {job, job.kept.within<kPackedAxes>(), job.folded.within<kPackedAxes>()});
  };
  if (!is_floating(part)) {
    return element::visit_work(part, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) launch_with(AlongReader<T>{});
    });
  }
  visit_floating(part, [&]<class T>(T) {
    if (job.reading == Reading::along) return launch_with(AlongReader<T>{});
    if (job.reading == Reading::across) return launch_with(AcrossReader<T>{});
    if constexpr (kFold == Fold::sum) launch_with(DotReader<T>{});
  });
}

template <Fold kFold>
void launch_job(const Launcher& launch, const AnyJob& job) {
  launch_blocks<kFold>(launch, job);
  if (job.parts == 1) return;
  launch(is_floating(job.values.dtype) ? fold_parts_kernel<double, kFold>
                                       : fold_parts_kernel<int64_t, kFold>,
         {ceil_div(job.outputs, kThreads / 32), kThreads}, job);
}

}  // namespace

int64_t reduce_bytes(const Folding& reduction) {
  const AnyJob job = describe(reduction, true);
  return job.parts > 1 ? job.outputs * job.parts * job.values.parts * 8 : 0;
}

void reduce(const Launcher& launch, const Folding& reduction, const Tensor& scratch) {
  AnyJob job = describe(reduction, scratch.numel() > 0);
  job.partial = scratch.raw_data();
  (reduction.fold == Fold::sum ? launch_job<Fold::sum> : launch_job<Fold::max>)(launch, job);
}

}  // namespace gunwale::detail::cuda
