// Filling, sequences and selection, and the array kernels' way in.
#include <cstring>

#include "backends/cuda/array/array.hpp"
#include "backends/cuda/array/launches.hpp"
#include "backends/cuda/runtime/copies.hpp"
#include "backends/cuda/runtime/strided.cuh"
#include "backends/shared/array/element_math.hpp"
#include "backends/shared/array/sequence_math.hpp"
#include "backends/shared/array/stored_bits.hpp"

namespace gunwale::detail::cuda {
namespace {

using element::Complex;
using element::Ranked;

constexpr int kThreads = 256;

Launcher::Grid grid_for(int64_t items) { return {ceil_div(items, 4 * kThreads), kThreads}; }

using Pattern = Packed<std::uint32_t, 4>;

__global__ void fill_packs_kernel(Pattern* out, Pattern pattern, int64_t packs) {
  for (int64_t pack = grid_thread(); pack < packs; pack += grid_threads()) out[pack] = pattern;
}

/// Elements [first, count), each of `parts` numbers.
template <class Bits>
__global__ void fill_kernel(Bits* out, Complex<Bits> value, int parts,
                            const __grid_constant__ Walk<1> walk, int64_t first, int64_t count) {
  for (int64_t index = first + grid_thread(); index < count; index += grid_threads()) {
    Bits* element = out + walk(index).of[0] * parts;
    element[0] = value.real;
    if (parts == 2) element[1] = value.imag;
  }
}

/// A thread draws a pair of random numbers: one complex element, or two others.
__global__ void generate_kernel(Parts out, const __grid_constant__ Sequence sequence,
                                int64_t count) {
  using Kind = Sequence::Kind;
  const bool is_spaced = sequence.kind < Kind::uniform;
  const bool one_each = is_spaced || (out.parts == 2 && sequence.kind != Kind::bernoulli);
  const int64_t draws = one_each ? count : ceil_div(count, 2);
  for (int64_t i = grid_thread(); i < draws; i += grid_threads()) {
    Complex<double> z;
    if (is_spaced) {
      z = element::spaced_value(sequence, i, out.parts == 2);
    } else if (sequence.kind == Kind::uniform) {
      z = element::random_pair<Kind::uniform>(sequence, i);
    } else if (sequence.kind == Kind::normal) {
      z = element::random_pair<Kind::normal>(sequence, i);
    } else {
      z = element::random_pair<Kind::bernoulli>(sequence, i);
    }
    write_element(out, one_each ? i : 2 * i, z.real, one_each ? z.imag : 0.0);
    if (!one_each && 2 * i + 1 < count) write_element(out, 2 * i + 1, z.imag, 0.0);
  }
}

__global__ void clear_below_kernel(Parts matrices, const __grid_constant__ Walk<1> walk,
                                   int64_t rows, int64_t columns, int64_t count) {
  for (int64_t index = grid_thread(); index < count; index += grid_threads()) {
    if (index / columns % rows > index % columns)
      write_element(matrices, walk(index).of[0], 0.0, 0.0);
  }
}

template <class Bits>
struct Rows {
  const Bits* data;
  Walk<1> starts;
  int64_t count;
  int64_t length;
  int64_t stride;
  element::RankKey key;
  int64_t k;
  Bits* values;
  int64_t* indices;
  /// k entries for each block.
  Ranked* pools;
};

/// The k-th lowest key of a row, and how many elements with that key are among the k.
struct Threshold {
  uint64_t key;
  unsigned long long ties;
};

/// Settles the threshold a byte at a time, from the top, by counting the keys that match so far.
template <class Bits>
__device__ Threshold find_threshold(const Rows<Bits>& rows, const Bits* row) {
  __shared__ unsigned long long counts[256];
  Threshold found{0, static_cast<unsigned long long>(rows.k)};
  uint64_t settled = 0;
  for (int shift = 8 * static_cast<int>(sizeof(Bits)) - 8; shift >= 0; shift -= 8) {
    static_assert(kThreads == 256);
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t i = threadIdx.x; i < rows.length; i += kThreads) {
      const uint64_t key = rows.key(row[i * rows.stride]);
      if ((key & settled) == found.key) atomicAdd(&counts[key >> shift & 255], 1ULL);
    }
    __syncthreads();
    uint64_t digit = 0;
    for (; digit < 255 && counts[digit] < found.ties; ++digit) found.ties -= counts[digit];
    found.key |= digit << shift;
    settled |= uint64_t{255} << shift;
    __syncthreads();
  }
  return found;
}

/// Fills the pool with the keys below the threshold, in any order, and the first ties.
template <class Bits>
__device__ void collect(const Rows<Bits>& rows, const Bits* row, Threshold threshold,
                        Ranked* pool) {
  __shared__ unsigned long long lower;
  __shared__ bool is_tie[kThreads];
  if (threadIdx.x == 0) lower = 0;
  __syncthreads();
  const unsigned long long places = rows.k - threshold.ties;
  unsigned long long ties = 0;
  for (int64_t first = 0; first < rows.length; first += kThreads) {
    const int64_t i = first + threadIdx.x;
    const uint64_t key = i < rows.length ? rows.key(row[i * rows.stride]) : 0;
    if (i < rows.length && key < threshold.key) {
      // The bound matters only if another stream writes to the row meanwhile.
      const unsigned long long place = atomicAdd(&lower, 1ULL);
      if (place < places) pool[place] = {key, i};
    }
    const bool tie = i < rows.length && key == threshold.key && ties < threshold.ties;
    is_tie[threadIdx.x] = tie;
    const int new_ties = __syncthreads_count(tie);
    if (tie) {
      unsigned long long place = ties;
      for (unsigned earlier = 0; earlier < threadIdx.x; ++earlier) place += is_tie[earlier];
      if (place < threshold.ties) pool[places + place] = {key, i};
    }
    ties += new_ties;
    __syncthreads();
  }
}

/// A bitonic network in which every exchange puts the lower first, so that it takes any count.
__device__ void sort_pool(Ranked* pool, int64_t count) {
  for (int64_t size = 2; size / 2 < count; size *= 2) {
    for (int64_t gap = size / 2; gap > 0; gap /= 2) {
      for (int64_t i = threadIdx.x; i < count; i += kThreads) {
        const int64_t other = i ^ (gap == size / 2 ? size - 1 : gap);
        if (other <= i || other >= count || !(pool[other] < pool[i])) continue;
        const Ranked moved = pool[i];
        pool[i] = pool[other];
        pool[other] = moved;
      }
      __syncthreads();
    }
  }
}

/// A block takes a row at a time.
template <class Bits>
__global__ void __launch_bounds__(kThreads) select_kernel(const __grid_constant__ Rows<Bits> rows) {
  Ranked* pool = rows.pools + blockIdx.x * rows.k;
  for (int64_t r = blockIdx.x; r < rows.count; r += gridDim.x) {
    const Bits* row = rows.data + rows.starts(r).of[0];
    collect(rows, row, find_threshold(rows, row), pool);
    sort_pool(pool, rows.k);
    for (int64_t i = threadIdx.x; i < rows.k; i += kThreads) {
      rows.indices[r * rows.k + i] = pool[i].index;
      rows.values[r * rows.k + i] = row[pool[i].index * rows.stride];
    }
    __syncthreads();
  }
}

class Kernels final : public ArrayKernels {
 public:
  void map(Call& call, const Map& job) const override { cuda::map(Launcher(call), job); }

  void copy(Call& call, const Tensor& to, const Tensor& from) const override {
    const bool same_bytes = to.dtype() == from.dtype() && !has_flags(to) && !has_flags(from);
    if (same_bytes && to.is_contiguous() && from.is_contiguous()) {
      return call.queue().convert(to, from);
    }
    convert(Launcher(call), to, from);
  }

  void fill(Call& call, const Tensor& out, const void* element) const override {
    const Launcher launch(call);
    const int64_t item = item_size(out.dtype());
    Pattern pattern;
    for (int64_t at = 0; at < 16; at += item) {
      std::memcpy(reinterpret_cast<char*>(&pattern) + at, element, item);
    }
    const int64_t packs = is_packed(out) ? out.nbytes() / 16 : 0;
    launch(fill_packs_kernel, grid_for(packs), address_of<Pattern>(out), pattern, packs);
    const int64_t first = packs * 16 / item;
    visit_bits(real_dtype(out.dtype()), [&]<class Bits>(Bits) {
      Complex<Bits> value;
      std::memcpy(&value, &pattern, sizeof(value));
      launch(fill_kernel<Bits>, grid_for(out.numel() - first), address_of<Bits>(out), value,
             is_complex(out.dtype()) ? 2 : 1, Walk<1>::of(0, out.rank(), out), first, out.numel());
    });
  }

  void generate(Call& call, const Tensor& out, const Sequence& sequence) const override {
    const Launcher launch(call);
    launch(generate_kernel, grid_for(out.numel()), Parts::of(out), sequence, out.numel());
  }

  void clear_below_diagonal(Call& call, const Tensor& matrices) const override {
    const Launcher launch(call);
    launch(clear_below_kernel, grid_for(matrices.numel()), Parts::of(matrices),
           Walk<1>::of(0, 3, matrices), matrices.size(1), matrices.size(2), matrices.numel());
  }

  [[nodiscard]] int64_t reduce_bytes(const Folding& reduction) const override {
    return cuda::reduce_bytes(reduction);
  }

  void reduce(Call& call, const Folding& reduction, const Tensor& scratch) const override {
    cuda::reduce(Launcher(call), reduction, scratch);
  }

  [[nodiscard]] int64_t select_bytes(int64_t /*length*/, int64_t k) const override {
    return multiply_sizes(k, sizeof(Ranked));
  }

  [[nodiscard]] int64_t select_workers(const Call& /*call*/) const override { return 2048; }

  void select(Call& call, const Selection& selection, const Tensor& scratch) const override {
    const Launcher launch(call);
    const Tensor& rows = selection.rows;
    const int64_t k = selection.values.size(-1);
    visit_bits(rows.dtype(), [&]<class Bits>(Bits) {
      launch(select_kernel<Bits>, {scratch.numel() / select_bytes(0, k), kThreads},
             Rows<Bits>{address_of<Bits>(rows), Walk<1>::of(0, rows.rank() - 1, rows),
                        rows.numel() / rows.size(-1), rows.size(-1), rows.stride(-1),
                        element::RankKey(rows.dtype(), selection.largest), k,
                        address_of<Bits>(selection.values), address_of<int64_t>(selection.indices),
                        address_of<Ranked>(scratch)});
    });
  }
};

}  // namespace

const ArrayKernels& array_kernels() {
  static const Kernels instance;
  return instance;
}

}  // namespace gunwale::detail::cuda
