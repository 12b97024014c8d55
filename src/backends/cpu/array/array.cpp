#include <algorithm>
#include <cstring>
#include <optional>

#include "backends/cpu/array/array_loops.hpp"
#include "backends/cpu/array/reduce.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/convert.hpp"
#include "backends/shared/array/element_math.hpp"
#include "backends/shared/array/sequence_math.hpp"

namespace gunwale::detail::cpu {
namespace {

/// The dtype that a map's loop writes.
Dtype produced_dtype(const Map& map) {
  if (map.op >= MapOp::isfinite) return Dtype::boolean;
  return map.op == MapOp::abs ? real_dtype(map.work) : map.work;
}

/// An operand of a map: its elements, or a chunk full of its one number.
class Source {
 public:
  Source(const MapOperand& operand, Dtype work, int64_t count) : work_(work) {
    if (operand.tensor.defined()) {
      elements_.emplace(operand.tensor);
      return;
    }
    element::visit_work(work, [&]<class T>(T) {
      std::fill_n(reinterpret_cast<T*>(constant_.bytes), count,
                  element::from_number<T>(operand.number));
    });
  }

  const void* read(Elements::Piece piece, Chunk& buffer) const {
    return elements_ ? elements_->read(work_, piece, buffer.bytes) : constant_.bytes;
  }

  /// The whole piece, if it is an array of `dtype` where it is stored; else null.
  [[nodiscard]] const void* in_place(Dtype dtype, Elements::Piece piece) const {
    return elements_ ? elements_->in_place(dtype, piece) : nullptr;
  }

  [[nodiscard]] const void* constant() const { return elements_ ? nullptr : constant_.bytes; }

 private:
  Chunk constant_;
  std::optional<Elements> elements_;
  Dtype work_;
};

class Kernels final : public ArrayKernels {
 public:
  void map(Call& call, const Map& map) const override {
    int64_t widest = item_size(map.work);
    for (const Tensor* tensor : {&map.out, &map.a.tensor, &map.b.tensor}) {
      if (tensor->defined()) widest = std::max(widest, item_size(tensor->dtype()));
    }
    const int64_t length = std::min(Chunk::kBytes / widest, map.out.numel());
    const Source a(map.a, map.work, length);
    const Source b(map.b, map.work, is_binary(map.op) ? length : 0);
    const Elements out(map.out);
    const Dtype produced = produced_dtype(map);
    const MapLoop loop = map_loop(map.op, map.work);
    const Dtype stored = map.out.dtype();
    const bool by_number = b.constant() != nullptr;
    const MapLoop short_loop =
        map.work == Dtype::float32 ? short_float_loop(map.op, stored, by_number) : nullptr;
    for_ranges(call, map.out.numel(), [&](int64_t begin, int64_t end) {
      // Where nothing needs converting, one loop takes the range but for its ragged end.
      const Elements::Piece most{begin, (end - begin) / kShortLoopStep * kShortLoopStep};
      const bool is_short = short_loop != nullptr;
      const Dtype given = is_short ? stored : map.work;
      void* whole = out.in_place(is_short ? stored : produced, most);
      const void* x = a.in_place(given, most);
      const void* y =
          by_number && (is_short || !is_binary(map.op)) ? b.constant() : b.in_place(given, most);
      if (whole != nullptr && x != nullptr && y != nullptr) {
        (is_short ? short_loop : loop)(whole, x, y, map.alpha, most.count);
        begin += most.count;
      }
      Chunk left;
      Chunk right;
      for (int64_t start = begin; start < end; start += length) {
        const Elements::Piece piece{start, std::min(length, end - start)};
        void* target = out.in_place(produced, piece);
        Chunk results;
        loop(target != nullptr ? target : results.bytes, a.read(piece, left), b.read(piece, right),
             map.alpha, piece.count);
        if (target == nullptr) out.write(produced, piece, results.bytes);
      }
    });
  }

  void copy(Call& call, const Tensor& to, const Tensor& from) const override {
    convert(call, to, from);
  }

  void fill(Call& call, const Tensor& out, const void* element) const override {
    const Tensor value = Tensor::wrap(const_cast<void*>(element), {}, out.dtype());
    convert(call, out, value.expand(out.shape()));
  }

  void generate(Call& call, const Tensor& out, const Sequence& sequence) const override {
    constexpr int64_t kLength = Chunk::kBytes / sizeof(element::Complex<double>);
    const bool complex = is_complex(out.dtype());
    const Elements elements(out);
    for_ranges(call, out.numel(), [&](int64_t begin, int64_t end) {
      double values[2 * kLength];
      for (int64_t start = begin; start < end; start += kLength) {
        const int64_t count = std::min(kLength, end - start);
        const bool paired = complex && sequence.kind != Sequence::Kind::bernoulli;
        if (sequence.kind >= Sequence::Kind::uniform) {
          draw_pairs(sequence, paired ? start : start / 2, paired ? count : ceil_div(count, 2),
                     values);
        } else {
          for (int64_t i = 0; i < count; ++i) {
            const auto value = element::spaced_value(sequence, start + i, complex);
            std::memcpy(values + (paired ? 2 * i : i), &value, sizeof(value));
          }
        }
        elements.write(paired ? Dtype::complex128 : Dtype::float64, {start, count}, values);
      }
    });
  }

  void clear_below_diagonal(Call& /*call*/, const Tensor& matrices) const override {
    double zero = 0;
    for (int64_t matrix = 0; matrix < matrices.size(0); ++matrix) {
      for (int64_t row = 1; row < matrices.size(1); ++row) {
        convert_run(Run::along(matrices, matrix * matrices.stride(0) + row * matrices.stride(1)),
                    {&zero, Dtype::float64, 0}, std::min(row, matrices.size(2)));
      }
    }
  }

  [[nodiscard]] int64_t reduce_bytes(const Folding& /*reduction*/) const override { return 0; }

  void reduce(Call& call, const Folding& reduction, const Tensor& /*scratch*/) const override {
    cpu::reduce(call, reduction);
  }

  [[nodiscard]] int64_t select_bytes(int64_t length, int64_t k) const override {
    return cpu::select_bytes(length, k);
  }

  [[nodiscard]] int64_t select_workers(const Call& call) const override { return call.threads(); }

  void select(Call& call, const Selection& selection, const Tensor& scratch) const override {
    cpu::select(call, selection, scratch);
  }
};

}  // namespace

const ArrayKernels& array_kernels() {
  static const Kernels instance;
  return instance;
}

}  // namespace gunwale::detail::cpu
