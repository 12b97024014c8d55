// Element-wise ops. A kernel serves every op of its type: all threads take the same branch.
#include "backends/cuda/array/launches.hpp"
#include "backends/cuda/runtime/strided.cuh"
#include "backends/shared/array/element_math.hpp"

namespace gunwale::detail::cuda {
namespace {

using element::Complex;
using element::kIsComplex;

constexpr int kThreads = 256;
/// Packs that a thread loads before it computes, to keep the memory busy.
constexpr int kDepth = 2;

/// An operand whose data is null is its number.
struct Operands {
  MapOp op;
  Parts out;
  Parts a;
  Parts b;
  Number a_number;
  Number b_number;
  Number alpha;
};

template <class Work>
__device__ __noinline__ Work read_element(Parts from, int64_t at) {
  if constexpr (kIsComplex<Work>) {
    using Part = decltype(Work::real);
    return {from.read<Part>(at, 0), from.read<Part>(at, 1)};
  } else {
    return from.read<Work>(at, 0);
  }
}

/// Elements [first, count), in any layout. Every integer type is computed as int64.
template <class Work>
__global__ void map_kernel(const __grid_constant__ Operands job,
                           const __grid_constant__ Walk<3> walk, int64_t first, int64_t count) {
  using Wide = std::conditional_t<std::is_integral_v<Work>, int64_t, double>;
  for (int64_t index = first + grid_thread(); index < count; index += grid_threads()) {
    const auto at = walk(index);
    const Work a = job.a.data != nullptr ? read_element<Work>(job.a, at.of[1])
                                         : element::from_number<Work>(job.a_number);
    const Work b = job.b.data != nullptr ? read_element<Work>(job.b, at.of[2])
                                         : element::from_number<Work>(job.b_number);
    Wide real = 0;
    Wide imag = 0;
    element::visit_op<Work>(job.op, [&](auto known) {
      auto result =
          element::apply<decltype(known)::value>(a, b, element::from_number<Work>(job.alpha));
      if constexpr (kIsComplex<decltype(result)>) {
        real = result.real;
        imag = result.imag;
      } else {
        real = result;
      }
    });
    write_element(job.out, at.of[0], real, imag);
  }
}

template <class Stored>
__device__ __forceinline__ auto to_work(Stored value) {
  if constexpr (kIsComplex<Stored>) {
    return Complex<decltype(unpacked(value.real))>{unpacked(value.real), unpacked(value.imag)};
  } else {
    return unpacked(value);
  }
}

/// The result of an op on Stored values, as it is stored.
template <class Stored, class Result>
__device__ __forceinline__ auto to_stored(Result result) {
  if constexpr (std::is_integral_v<Result>) {
    return result;
  } else if constexpr (kIsComplex<Result>) {
    using Part = decltype(Stored::real);
    return Stored{rounded_to<Part>(result.real), rounded_to<Part>(result.imag)};
  } else if constexpr (kIsComplex<Stored>) {
    return rounded_to<decltype(Stored::real)>(result);
  } else {
    return rounded_to<Stored>(result);
  }
}

constexpr bool rounds(MapOp op) { return op == MapOp::div_trunc || op == MapOp::div_floor; }

/// Whole packs of operands that are all packed and of one dtype.
template <class Stored>
__global__ void __launch_bounds__(kThreads)
    map_packs_kernel(const __grid_constant__ Operands job, int64_t packs) {
  constexpr int kCount = 16 / sizeof(Stored);
  using Pack = Packed<Stored, kCount>;
  using Work = decltype(to_work(Stored{}));
  // An integer stands in as a pack of itself, which saves a choice at each small element.
  constexpr bool kNumbersFit = std::is_integral_v<Stored>;
  const auto repeated = [](const Number& number) {
    Pack pack{};
    if constexpr (kNumbersFit) {
      for (Stored& value : pack.at) value = element::from_number<Stored>(number);
    }
    return same_bits<uint4>(pack);
  };
  const auto* left = job.a.as<const uint4>();
  const auto* right = job.b.as<const uint4>();
  for (int64_t first = int64_t{blockIdx.x} * kDepth * kThreads + threadIdx.x; first < packs;
       first += kDepth * grid_threads()) {
    uint4 left_words[kDepth];
    uint4 right_words[kDepth];
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      const int64_t at = min(first + d * kThreads, packs - 1);
      left_words[d] = left != nullptr ? left[at] : repeated(job.a_number);
      right_words[d] = right != nullptr ? right[at] : repeated(job.b_number);
    }
    element::visit_op<Work>(job.op, [&](auto known) {
      constexpr MapOp kOp = decltype(known)::value;
      if constexpr (!rounds(kOp)) {
        const auto alpha = element::from_number<Work>(job.alpha);
        using Results =
            Packed<decltype(to_stored<Stored>(element::apply<kOp>(alpha, alpha, alpha))), kCount>;
#pragma unroll
        for (int d = 0; d < kDepth; ++d) {
          if (first + d * kThreads >= packs) break;
          const auto a = same_bits<Pack>(left_words[d]);
          const auto b = same_bits<Pack>(right_words[d]);
          Results results;
#pragma unroll
          for (int i = 0; i < kCount; ++i) {
            const Work x = !is_binary(kOp) || kNumbersFit || left != nullptr
                               ? to_work(a.at[i])
                               : element::from_number<Work>(job.a_number);
            const Work y = kNumbersFit || right != nullptr
                               ? to_work(b.at[i])
                               : element::from_number<Work>(job.b_number);
            results.at[i] = to_stored<Stored>(element::apply<kOp>(x, y, alpha));
          }
          job.out.as<Results>()[first + d * kThreads] = results;
        }
      }
    });
  }
}

/// Whole packs of float32 times one float32 on the device, as the result's type.
template <class Result>
__global__ void scale_packs_kernel(Result* out, const float* values, const float* factor,
                                   int64_t packs) {
  const float scale = *factor;
  for (int64_t at = grid_thread(); at < packs; at += grid_threads()) {
    const auto given = reinterpret_cast<const Packed<float, 8>*>(values)[at];
    Packed<Result, 8> results;
#pragma unroll
    for (int i = 0; i < 8; ++i) results.at[i] = rounded_to<Result>(given.at[i] * scale);
    reinterpret_cast<Packed<Result, 8>*>(out)[at] = results;
  }
}

/// Runs scale_packs_kernel if it applies, and returns how many elements it took.
int64_t scale_packs(const Launcher& launch, const Map& job) {
  const Tensor& values = job.a.tensor;
  const Tensor& factor = job.b.tensor;
  const auto is_float = [](const Tensor& tensor) {
    return tensor.defined() && tensor.dtype() == Dtype::float32 && !has_flags(tensor);
  };
  if (job.op != MapOp::mul || job.work != Dtype::float32 || !is_float(values) ||
      !is_float(factor) || !is_floating(job.out.dtype()) || !is_packed(values) ||
      !is_packed(job.out) || std::ranges::count(factor.strides(), 0) != factor.rank()) {
    return 0;
  }
  const int64_t packs = values.numel() / 8;
  visit_floating(job.out.dtype(), [&]<class Result>(Result) {
    launch(scale_packs_kernel<Result>, {ceil_div(packs, kThreads), kThreads},
           address_of<Result>(job.out), address_of<float>(values), address_of<float>(factor),
           packs);
  });
  return 8 * packs;
}

template <class Visitor>
void visit_stored(Dtype dtype, const Visitor& visitor) {
  if (dtype == Dtype::float16) return visitor(__half{});
  if (dtype == Dtype::bfloat16) return visitor(__nv_bfloat16{});
  if (dtype == Dtype::complex32) return visitor(Complex<__half>{});
  element::visit_work(dtype, visitor);
}

/// The whole packs at the front that map_packs_kernel can take.
int64_t whole_packs(const Map& job, Dtype stored) {
  Dtype produced = job.op == MapOp::abs ? real_dtype(stored) : stored;
  if (job.op >= MapOp::isfinite) produced = Dtype::boolean;
  const auto fits = [](const Tensor& tensor, Dtype dtype) {
    return !tensor.defined() || (tensor.dtype() == dtype && is_packed(tensor));
  };
  const bool packed = !rounds(job.op) && stored != Dtype::boolean &&
                      work_dtype(stored) == job.work && fits(job.out, produced) &&
                      fits(job.a.tensor, stored) && fits(job.b.tensor, stored);
  return packed ? job.out.numel() / (16 / item_size(stored)) : 0;
}

}  // namespace

void map(const Launcher& launch, const Map& job) {
  const Operands operands{job.op,
                          Parts::of(job.out),
                          Parts::of(job.a.tensor),
                          Parts::of(job.b.tensor),
                          job.a.number,
                          job.b.number,
                          job.alpha};
  const Dtype stored = (job.a.tensor.defined() ? job.a.tensor : job.out).dtype();
  const int64_t packs = whole_packs(job, stored);
  visit_stored(stored, [&]<class Stored>(Stored) {
    launch(map_packs_kernel<Stored>, {ceil_div(packs, kDepth * kThreads), kThreads}, operands,
           packs);
  });

  const int64_t first = packs > 0 ? packs * (16 / item_size(stored)) : scale_packs(launch, job);
  const int64_t count = job.out.numel();
  if (first == count) return;
  const auto walk = Walk<3>::of(0, job.out.rank(), job.out, job.a.tensor, job.b.tensor);
  element::visit_work(job.work, [&]<class Work>(Work) {
    launch(map_kernel<std::conditional_t<std::is_integral_v<Work>, int64_t, Work>>,
           {ceil_div(count - first, 2 * kThreads), kThreads}, operands, walk, first, count);
  });
}

}  // namespace gunwale::detail::cuda
