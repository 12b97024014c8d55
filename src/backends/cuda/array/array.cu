// The array kernels, of which those that only write are here: filling and sequences.
#include <cstring>

#include "backends/cuda/array/launches.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/runtime/runtime.hpp"
#include "backends/cuda/runtime/strided.cuh"
#include "backends/shared/array/element_math.hpp"
#include "backends/shared/array/sequence_math.hpp"
#include "backends/shared/array/stored_bits.hpp"

namespace gunwale::detail::cuda {
namespace {

using element::Complex;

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
    return cuda::select_bytes(k);
  }

  [[nodiscard]] int64_t select_workers(const Call& /*call*/) const override { return 2048; }

  void select(Call& call, const Selection& selection, const Tensor& scratch) const override {
    cuda::select(Launcher(call), selection, scratch);
  }
};

}  // namespace

const ArrayKernels& array_kernels() {
  static const Kernels instance;
  return instance;
}

}  // namespace gunwale::detail::cuda
