// Reductions. A block's threads form a grid of outputs by terms, and fold their totals in shared
// memory. Where that leaves too few blocks, the terms are cut into parts, which a second launch
// folds. There are no atomics, so a result repeats.
#include <bit>
#include <cstdlib>

#include "backends/cuda/array_launches.hpp"
#include "backends/cuda/strided.cuh"
#include "backends/shared/element_math.hpp"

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

struct Job {
  Reading reading;
  Parts out;
  Parts values;
  Parts factors;
  /// Of values, factors and out; of values and factors.
  Walk<3> kept;
  Walk<2> folded;
  int64_t outputs;
  int64_t terms;
  double divisor;
  /// The result is too narrow to show that a few 16-bit floats were first added as float32.
  bool adds_fours;

  /// Threads take groups of outputs and steps of terms: packs or single ones, after the reading.
  int64_t groups;
  int64_t steps;
  /// A block is `wide` groups by `deep` steps.
  int wide;
  int deep;
  bool groups_are_adjacent;
  /// With several, `out` is outputs x parts and contiguous.
  int64_t parts;
};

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

/// Widening is the slow step, so four 16-bit floats take it together, unless their sum overflows.
template <Fold kFold, class Total, class T>
__device__ __forceinline__ void fold_four(const Job& job, Total& total, T a, T b, T c, T d) {
  if constexpr (kIsShortFloat<T> && kFold == Fold::sum) {
    const float sum = (unpacked(a) + unpacked(b)) + (unpacked(c) + unpacked(d));
    if (job.adds_fours && isfinite(sum)) return fold<kFold, Total>(total, sum);
  }
  for (const T value : {a, b, c, d}) fold<kFold, Total>(total, unpacked(value));
}

// A reader folds a thread's share into kTotals totals: an output's two parts, or several outputs.

template <class T>
struct AnyReader {
  using Total = T;
  static constexpr int kTotals = 2;

  template <Fold kFold>
  static __device__ void read(const Job& job, int64_t group, Share share, Total* totals) {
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
  static __device__ void read(const Job& job, int64_t group, Share share, Total* totals) {
    const T* row = job.values.as<T>() + job.kept(group).of[0] * job.values.parts;
    const int64_t length = job.terms * job.values.parts;
    // The numbers before the first aligned pack; for complex terms, an even count.
    const auto gap = static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(row) % 16 / sizeof(T));
    const int64_t head = gap < length ? gap : length;
    const int64_t packs = (length - head) / kCount;
    const int64_t end = share.end < packs ? share.end : packs;
    const auto fold_pack = [&](const Packed<T, kCount>& pack) {
      if constexpr (kFold == Fold::max) {
        auto largest = unpacked(pack.at[0]);
#pragma unroll
        for (int i = 1; i < kCount; ++i) largest = element::maximum(largest, unpacked(pack.at[i]));
        fold<kFold, Total>(totals[0], largest);
      } else if constexpr (kIsShortFloat<T>) {
        fold_four<kFold>(job, totals[0], pack.at[0], pack.at[2], pack.at[4], pack.at[6]);
        fold_four<kFold>(job, totals[1], pack.at[1], pack.at[3], pack.at[5], pack.at[7]);
      } else {
#pragma unroll
        for (int i = 0; i < kCount; ++i) fold<kFold, Total>(totals[i % 2], unpacked(pack.at[i]));
      }
    };
    // The loads come first, since the compiler moves none past a branch in the folding.
    constexpr int kDepth = 4;
    const auto* words = reinterpret_cast<const uint4*>(row + head);
    for (int64_t step = share.first; step < end; step += kDepth * share.stride) {
      uint4 loaded[kDepth];
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
        if (step + d * share.stride < end) loaded[d] = words[step + d * share.stride];
      }
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
        if (step + d * share.stride < end) fold_pack(same_bits<Packed<T, kCount>>(loaded[d]));
      }
    }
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
  static __device__ void read(const Job& job, int64_t /*group*/, Share share, Total* totals) {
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
  static __device__ void read(const Job& job, int64_t group, Share share, Total* totals) {
    const int parts = job.values.parts;
    const T* column = job.values.as<T>() + job.kept(group * kAcross / parts).of[0] * parts;
    const int64_t pitch = job.folded.strides[0][0] * parts;
    const auto pack_at = [&](int64_t step) {
      return *reinterpret_cast<const Packed<T, kAcross>*>(column + step * pitch);
    };
    constexpr int kDepth = sizeof(T) == 2 ? 8 : 4;
    int64_t step = share.first;
    for (; step + (kDepth - 1) * share.stride < share.end; step += kDepth * share.stride) {
      Packed<T, kAcross> packs[kDepth];
#pragma unroll
      for (int d = 0; d < kDepth; ++d) packs[d] = pack_at(step + d * share.stride);
#pragma unroll
      for (int at = 0; at < kAcross * kDepth / 4; ++at) {
        const auto* four = packs + at / kAcross * 4;
        const int i = at % kAcross;
        fold_four<kFold>(job, totals[i], four[0].at[i], four[1].at[i], four[2].at[i],
                         four[3].at[i]);
      }
    }
#pragma unroll 1
    for (; step < share.end; step += share.stride) {
      const auto pack = pack_at(step);
#pragma unroll
      for (int i = 0; i < kAcross; ++i) fold<kFold, Total>(totals[i], unpacked(pack.at[i]));
    }
  }
};

template <class Total>
__device__ __noinline__ void finish(const Job& job, int64_t output, int64_t part, Total real,
                                    Total imag) {
  if (job.values.parts == 1) imag = 0;
  if (job.parts > 1) return write_element(job.out, output * job.parts + part, real, imag);
  if constexpr (std::is_floating_point_v<Total>) {
    real /= job.divisor;
    imag /= job.divisor;
  }
  write_element(job.out, job.kept(output).of[2], real, imag);
}

template <class Reader, Fold kFold>
__global__ void __launch_bounds__(kThreads) reduce_kernel(const __grid_constant__ Job job) {
  using Total = typename Reader::Total;
  using Range = std::numeric_limits<Total>;
  constexpr Total kLowest = Range::has_infinity ? -Range::infinity() : Range::lowest();
  constexpr int kTotals = Reader::kTotals;
  __shared__ Total held[kTotals][kThreads];
  const int thread = threadIdx.x;
  const int column = job.groups_are_adjacent ? thread % job.wide : thread / job.deep;
  const int level = job.groups_are_adjacent ? thread / job.wide : thread % job.deep;
  const int next_level = job.groups_are_adjacent ? job.wide : 1;
  const int64_t tiles = ceil_div(job.groups, job.wide);
  const int64_t span = ceil_div(job.steps, job.parts);

  for (int64_t unit = blockIdx.x; unit < tiles * job.parts; unit += gridDim.x) {
    const int64_t group = unit % tiles * job.wide + column;
    const int64_t part = unit / tiles;
    const int64_t end = (part + 1) * span < job.steps ? (part + 1) * span : job.steps;
    Total totals[kTotals];
    for (Total& total : totals) total = kFold == Fold::max ? kLowest : 0;
    if (group < job.groups) {
      Reader::template read<kFold>(job, group, {part * span + level, end, job.deep}, totals);
    }
    // In each round the upper half of the remaining levels hands its totals to the lower.
    for (int half = job.deep / 2; half > 0; half /= 2) {
      if (level >= half && level < 2 * half) {
        for (int i = 0; i < kTotals; ++i) held[i][thread] = totals[i];
      }
      __syncthreads();
      if (level < half) {
        for (int i = 0; i < kTotals; ++i)
          fold<kFold>(totals[i], held[i][thread + half * next_level]);
      }
    }
    if (level == 0 && group < job.groups) {
      if constexpr (kTotals == kAcross) {
        for (int i = 0; i < kAcross; ++i) {
          if (job.values.parts == 2 && i % 2 == 1) continue;
          finish(job, (group * kAcross + i) / job.values.parts, part, totals[i], totals[i | 1]);
        }
      } else {
        finish(job, group, part, totals[0], totals[1]);
      }
    }
    __syncthreads();
  }
}

Reading reading_of(const Folding& reduction, const Job& job) {
  const Tensor& values = reduction.values;
  const Dtype dtype = values.dtype();
  if (has_flags(values) || job.folded.axes > 1) return Reading::any;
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
Job describe(const Folding& reduction, bool may_cut) {
  const Tensor& values = reduction.values;
  const int kept_axes = reduction.out.rank();
  Job job{.out = Parts::of(reduction.out),
          .values = Parts::of(values),
          .factors = Parts::of(reduction.factors),
          .kept = Walk<3>::of({values, reduction.factors, reduction.out}, 0, kept_axes),
          .folded = Walk<2>::of({values, reduction.factors}, kept_axes, values.rank()),
          .outputs = reduction.out.numel(),
          .terms = values.numel() / reduction.out.numel(),
          .divisor = reduction.divisor,
          .adds_fours = real_dtype(reduction.out.dtype()) != Dtype::float64};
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
  constexpr int64_t kEnoughBlocks = 2048;
  while (!job.groups_are_adjacent && job.deep > 32 && job.steps < 32 * job.deep &&
         job.groups * job.deep >= 2 * kEnoughBlocks * kThreads) {
    job.deep /= 2;
  }
  job.wide = kThreads / job.deep;
  const int64_t wanted = kEnoughBlocks / ceil_div(job.groups, job.wide);
  job.parts =
      std::max<int64_t>(1, may_cut ? std::min(wanted, job.steps / (job.deep * kLeastSteps)) : 1);
  return job;
}

Dtype total_dtype(Dtype dtype) {
  if (is_complex(dtype)) return Dtype::complex128;
  return is_floating(dtype) ? Dtype::float64 : Dtype::int64;
}

template <class Reader>
void launch_with(const Launcher& launch, Fold kind, const Job& job) {
  launch(kind == Fold::sum ? reduce_kernel<Reader, Fold::sum> : reduce_kernel<Reader, Fold::max>,
         {ceil_div(job.groups, job.wide) * job.parts, kThreads}, job);
}

void launch_job(const Launcher& launch, Fold kind, const Job& job) {
  const Dtype part = job.values.dtype;
  if (job.reading == Reading::any) {
    if (is_floating(part)) return launch_with<AnyReader<double>>(launch, kind, job);
    return launch_with<AnyReader<int64_t>>(launch, kind, job);
  }
  if (is_floating(part)) {
    return visit_floating(part, [&]<class T>(T) {
      if (job.reading == Reading::along) return launch_with<AlongReader<T>>(launch, kind, job);
      if (job.reading == Reading::across) return launch_with<AcrossReader<T>>(launch, kind, job);
      launch(reduce_kernel<DotReader<T>, Fold::sum>, {job.parts, kThreads}, job);
    });
  }
  element::visit_work(part, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) launch_with<AlongReader<T>>(launch, kind, job);
  });
}

}  // namespace

int64_t reduce_bytes(const Folding& reduction) {
  const Job job = describe(reduction, true);
  const int64_t item = item_size(total_dtype(reduction.values.dtype()));
  return job.parts > 1 ? job.outputs * job.parts * item : 0;
}

void reduce(const Launcher& launch, const Folding& reduction, const Tensor& scratch) {
  Job job = describe(reduction, scratch.numel() > 0);
  if (job.parts == 1) return launch_job(launch, reduction.fold, job);
  Shape shape = reduction.out.shape();
  shape.push_back(job.parts);
  const Tensor partial = front_of(scratch, shape, total_dtype(reduction.values.dtype()));
  job.out = Parts::of(partial);
  launch_job(launch, reduction.fold, job);
  launch_job(launch, reduction.fold,
             describe({reduction.fold, reduction.out, partial, {}, reduction.divisor}, false));
}

}  // namespace gunwale::detail::cuda
