// Products. Floating ones are brought into the form that MatrixKernels take, a tile at a time;
// integer ones and dot are reductions.
#include <algorithm>

#include "array/array_call.hpp"
#include "array/matrix_kernels.hpp"
#include "array/reshaping.hpp"
#include "gunwale/ops/reduce.hpp"

namespace gunwale::ops {
namespace {

using namespace detail;

/// The sum of products over the last axis of two tensors of one shape.
void fold_products(ArrayCall& call, const Tensor& out, const Tensor& a, const Tensor& b) {
  if (a.size(-1) == 0) return call.fill(out, 0);
  std::vector<bool> folded(a.rank());
  folded.back() = true;
  call.reduce({Fold::sum, out, a, b}, folded);
}

void require_alike(std::string_view op, const Tensor& a, const Tensor& b) {
  require_input(op, a);
  require_input(op, b);
  require_same_device(op, a, b);
  if (a.dtype() == b.dtype()) return;
  fail(op, "the tensors must have one dtype, got {} and {}", to_string(a.dtype()),
       to_string(b.dtype()));
}

/// A batch of matrices with the strides that the kernels want; undefined if it must be copied.
Tensor as_factor(const Tensor& matrices) {
  if (matrices.is_conj() || matrices.is_neg() || matrices.stride(0) < 0) return {};
  for (const int fast : {2, 1}) {
    if (fast == 1 && is_complex(matrices.dtype())) break;
    const int slow = 3 - fast;
    Shape strides = matrices.strides();
    if (matrices.size(fast) == 1) strides[fast] = 1;
    if (matrices.size(slow) == 1) strides[slow] = matrices.size(fast);
    if (strides[fast] == 1 && strides[slow] >= matrices.size(fast)) {
      return restrided(matrices, matrices.shape(), strides);
    }
  }
  return {};
}

/// Complex rows of stride 1 as real rows of twice the length.
Tensor as_reals(const Tensor& matrices) {
  if (!is_complex(matrices.dtype())) return matrices;
  const Tensor parts = part_of(matrices, 0);
  return restrided(parts, {parts.size(0), parts.size(1), 2 * parts.size(2)},
                   {parts.stride(0), parts.stride(1), 1});
}

/// Multiplies batch x m x k by batch x k x n. A complex product is one real product: the left's
/// rows as pairs of parts, times a right in which each row z is followed by the row i z.
class Multiplier {
 public:
  /// Settles the tile for factors with the strides of these.
  Multiplier(ArrayCall& call, const Tensor& left, const Tensor& right)
      : call_(call),
        kernels_(*backend_of(left.device()).kernels.matrices),
        dtype_(left.dtype()),
        parts_(is_complex(dtype_) ? 2 : 1),
        tile_{left.size(0), left.size(1), right.size(2), left.size(2)} {
    const bool copies_left = !as_factor(left).defined();
    const bool copies_right = parts_ == 2 || !as_factor(right).defined();
    const auto batch_of = [&](const Tensor& side) { return side.stride(0) == 0 ? 1 : tile_.batch; };
    const Dtype work = work_dtype(dtype_);
    for (;; shrink()) {
      const int64_t lefts = copies_left ? product_of(Shape{batch_of(left), tile_.m, tile_.k}) : 0;
      const int64_t rights =
          copies_right ? product_of(Shape{batch_of(right), parts_, tile_.k, tile_.n}) : 0;
      const int64_t sums = work != dtype_ ? product_of(Shape{tile_.batch, tile_.m, tile_.n}) : 0;
      const int64_t copies = add_sizes(multiply_sizes(add_sizes(lefts, rights), item_size(dtype_)),
                                       multiply_sizes(sums, item_size(work)));
      const int64_t own = kernels_.scratch_bytes(real_dtype(dtype_), tile_.m, parts_ * tile_.n,
                                                 parts_ * tile_.k, call.call().threads());
      const bool fits = copies <= kMostCopies && add_sizes(copies, own) <= call.room() &&
                        call.admits(std::max(lefts, rights), dtype_) && call.admits(sums, work) &&
                        call.admits(ceil_div(own, 16), Dtype::complex128);
      if (!fits && std::max({tile_.batch, tile_.m, tile_.n, tile_.k}) > 1) continue;
      lefts_ = call.scratch({lefts}, dtype_);
      rights_ = call.scratch({rights}, dtype_);
      sums_ = call.scratch({sums}, work);
      own_ = front_of(call.scratch({ceil_div(own, 16)}, Dtype::complex128), {own}, Dtype::uint8);
      return;
    }
  }

  void multiply(const Tensor& out, const Tensor& left, const Tensor& right) {
    const auto cut = [](const Tensor& tensor, int axis, int64_t begin, int64_t size) {
      return tensor.slice(axis, begin, std::min(tensor.size(axis), begin + size));
    };
    for (int64_t b = 0; b < out.size(0); b += tile_.batch) {
      for (int64_t j = 0; j < out.size(2); j += tile_.n) {
        for (int64_t i = 0; i < out.size(1); i += tile_.m) {
          const Tensor rows = cut(cut(left, 0, b, tile_.batch), 1, i, tile_.m);
          const Tensor columns = cut(cut(right, 0, b, tile_.batch), 2, j, tile_.n);
          const Tensor target = cut(cut(cut(out, 0, b, tile_.batch), 1, i, tile_.m), 2, j, tile_.n);
          const Tensor sums = sums_.numel() > 0 ? front_of(sums_, target.shape()) : target;
          for (int64_t k = 0; k < left.size(2); k += tile_.k) {
            const MatrixProduct product{left_factor(cut(rows, 2, k, tile_.k)),
                                        right_factor(cut(columns, 1, k, tile_.k)), as_reals(sums),
                                        1, k > 0};
            call_.call().run([&] { kernels_.multiply(call_.call(), product, own_); });
          }
          if (sums_.numel() > 0) call_.copy(target, sums);
        }
      }
    }
  }

 private:
  static constexpr int64_t kMostCopies = 256 * kMiB;

  void shrink() {
    int64_t* size = &tile_.batch;
    if (tile_.batch == 1) size = tile_.m >= tile_.n ? &tile_.m : &tile_.n;
    if (tile_.batch == 1 && tile_.k > *size) size = &tile_.k;
    *size = ceil_div(*size, 2);
  }

  static Tensor distinct(const Tensor& matrices) {
    return matrices.stride(0) == 0 ? matrices.slice(0, 0, 1) : matrices;
  }

  static Tensor repeated(const Tensor& matrices, int64_t batch) {
    return matrices.expand({batch, matrices.size(1), matrices.size(2)});
  }

  Tensor staged(const Tensor& buffer, const Tensor& matrices) {
    if (buffer.numel() == 0) return as_factor(matrices);
    const Tensor copy = front_of(buffer, distinct(matrices).shape());
    call_.copy(copy, distinct(matrices));
    return repeated(copy, matrices.size(0));
  }

  Tensor left_factor(const Tensor& matrices) { return as_reals(staged(lefts_, matrices)); }

  Tensor right_factor(const Tensor& matrices) {
    if (parts_ == 1) return staged(rights_, matrices);
    const Tensor z = distinct(matrices);
    const Tensor pairs = front_of(rights_, {z.size(0), z.size(1), 2, z.size(2)});
    call_.copy(pairs.select(2, 0), z);
    call_.copy(part_of(pairs.select(2, 1), 0), part_of(z, 1).neg_view());
    call_.copy(part_of(pairs.select(2, 1), 1), part_of(z, 0));
    return as_reals(repeated(pairs.view({z.size(0), 2 * z.size(1), z.size(2)}), matrices.size(0)));
  }

  struct Tile {
    int64_t batch;
    int64_t m;
    int64_t n;
    int64_t k;
  };

  ArrayCall& call_;
  const MatrixKernels& kernels_;
  Dtype dtype_;
  int64_t parts_;
  Tile tile_;
  /// Each is empty where the caller's own memory serves.
  Tensor lefts_;
  Tensor rights_;
  Tensor sums_;
  Tensor own_;
};

Shape batch_of(const Tensor& matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

Shape with(Shape shape, std::initializer_list<int64_t> more) {
  shape.insert(shape.end(), more);
  return shape;
}

/// All three have the same batch axes. The last axis that they merge into is one call's batch.
void multiply_batches(ArrayCall& call, const Tensor& out, const Tensor& left, const Tensor& right) {
  const auto leading = [](const Tensor& tensor) {
    return Shape(tensor.strides().begin(), tensor.strides().end() - 2);
  };
  const JointLayout batch =
      JointLayout{batch_of(out), {leading(out), leading(left), leading(right)}}.merged();
  const int64_t inner = batch.shape.back();
  const auto matrices = [&](std::size_t operand, const Tensor& tensor, int64_t first) {
    return restrided(
        tensor, {inner, tensor.size(-2), tensor.size(-1)},
        {inner > 1 ? batch.strides[operand].back() : 0, tensor.stride(-2), tensor.stride(-1)},
        batch.offset_of(operand, first));
  };
  Multiplier multiplier(call, matrices(1, left, 0), matrices(2, right, 0));
  for (int64_t first = 0; first < product_of(batch.shape); first += inner) {
    multiplier.multiply(matrices(0, out, first), matrices(1, left, first),
                        matrices(2, right, first));
  }
}

}  // namespace

Tensor dot(const Tensor& input, const Tensor& other, const Context& context) {
  require_alike("dot", input, other);
  if (input.rank() != 1 || other.rank() != 1) {
    fail("dot", "it takes two vectors, got shapes {} and {}", to_string(input.shape()),
         to_string(other.shape()));
  }
  if (input.size(0) != other.size(0)) {
    fail("dot", "the vectors must have one length, got {} and {}", input.size(0), other.size(0));
  }
  ArrayCall call("dot", input.device(), context);
  Tensor out = call.result({}, input.dtype());
  fold_products(call, out, input, other);
  return out;
}

Tensor matmul(const Tensor& input, const Tensor& other, const Context& context) {
  require_alike("matmul", input, other);
  const auto refuse_shapes = [&](std::string_view why) {
    fail("matmul", "shapes {} and {} cannot be multiplied: {}", to_string(input.shape()),
         to_string(other.shape()), why);
  };
  if (input.rank() == 0 || other.rank() == 0) refuse_shapes("each needs at least 1 axis");
  const Tensor a = input.rank() == 1 ? input.unsqueeze(0) : input;
  const Tensor b = other.rank() == 1 ? other.unsqueeze(1) : other;
  const int64_t m = a.size(-2);
  const int64_t k = a.size(-1);
  const int64_t n = b.size(-1);
  if (k != b.size(-2)) refuse_shapes(message("the inner sizes {} and {} differ", k, b.size(-2)));
  const std::optional<Shape> joint = broadcast_shapes(batch_of(a), batch_of(b));
  if (!joint) refuse_shapes("the batch axes do not broadcast");
  const Shape batch = joint.value_or(Shape{});

  ArrayCall call("matmul", input.device(), context);
  Tensor out = call.result(with(batch, {m, n}), input.dtype());
  const Tensor left = a.expand(with(batch, {m, k}));
  const Tensor right = b.expand(with(batch, {k, n}));
  if (out.numel() == 0 || k == 0) {
    call.fill(out, 0);
  } else if (input.dtype() <= Dtype::int64 || m * n == 1) {
    const Shape terms = with(batch, {m, n, k});
    fold_products(call, out, left.unsqueeze(-2).expand(terms),
                  right.transpose(-2, -1).unsqueeze(-3).expand(terms));
  } else if (const Tensor rows = try_view(left, {out.numel() / n, k});
             rows.defined() && b.numel() == k * n) {
    // One right factor serves the whole batch, so that is one tall product.
    multiply_batches(call, out.view({rows.size(0), n}), rows, try_view(b, {k, n}));
  } else {
    multiply_batches(call, out, left, right);
  }
  if (input.rank() == 1) out = out.select(-2, 0);
  return other.rank() == 1 ? out.select(-1, 0) : out;
}

}  // namespace gunwale::ops
