// Checks matrices, copies them into the back end's form a slab of the batch at a time, and reads
// the results back.
#include "gunwale/ops/linalg.hpp"

#include <algorithm>
#include <cmath>

#include "array/array_call.hpp"
#include "array/linalg_kernels.hpp"

namespace gunwale::ops::linalg {
namespace {

using namespace detail;

Shape batch_of(const Tensor& matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

Shape matrices_shape(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

void require_matrices(std::string_view op, const Tensor& a, bool square = true) {
  require_input(op, a);
  if (a.rank() < 2) fail(op, "A needs at least 2 axes, got shape {}", to_string(a.shape()));
  if (square && a.size(-2) != a.size(-1)) {
    fail(op, "A must be square, got shape {}", to_string(a.shape()));
  }
}

/// A work array, as batch x rows x columns for the kernels and with the caller's batch axes.
struct Work {
  Tensor flat;
  Tensor shaped;
};

class LinalgCall : public ArrayCall {
 public:
  LinalgCall(std::string_view op, const Tensor& a, const Context& context)
      : ArrayCall(op, a.device(), context),
        solver(*backend_of(a.device()).kernels.linalg),
        dtype_(solver.work_dtype(a.dtype())),
        batched_(a.rank() > 2) {}

  Work work(const Shape& shape) {
    const int64_t rows = shape[shape.size() - 2];
    const int64_t columns = shape.back();
    const Tensor stored =
        scratch(matrices_shape({shape.begin(), shape.end() - 2}, columns, rows), dtype_);
    return {stored.view({stored.numel() / (rows * columns), columns, rows}).transpose(1, 2),
            stored.transpose(-2, -1)};
  }

  Work work_copy(const Tensor& matrices) {
    Work made = work(matrices.shape());
    copy(made.shaped, matrices);
    return made;
  }

  Work identity(const Shape& shape) {
    Work made = work(shape);
    fill(made.flat, 0);
    fill(diagonal_of(made.flat), 1);
    return made;
  }

  void clear_below_diagonal(const Tensor& matrices) {
    call().run([&] { kernels().clear_below_diagonal(call(), matrices); });
  }

  /// Calls `body` with slices of `arrays`, which share their batch axes, small enough that
  /// `elements` of work for each matrix fit.
  void in_slabs(const std::vector<Tensor>& arrays, int64_t elements,
                const std::function<void(const std::vector<Tensor>&)>& body) {
    const Shape batch = batch_of(arrays.front());
    const int64_t count = product_of(batch);
    const int64_t all = multiply_sizes(count, elements);
    const bool fits = admits(all, dtype_) &&
                      multiply_sizes(all, item_size(dtype_)) <= std::min(room(), 256 * kMiB);
    if (fits || count == 1) {
      body(arrays);
      done_ += count;
      return;
    }
    const auto axis = static_cast<int>(
        std::ranges::find_if(batch, [](int64_t size) { return size > 1; }) - batch.begin());
    const int64_t middle = batch[axis] / 2;
    for (const auto& [begin, end] :
         {std::pair<int64_t, int64_t>{0, middle}, {middle, batch[axis]}}) {
      std::vector<Tensor> half = arrays;
      for (Tensor& array : half) array = array.slice(axis, begin, end);
      in_slabs(half, elements, body);
    }
  }

  /// Names matrix `index` of the current slab.
  [[nodiscard]] std::string name_of(int64_t index) const {
    return batched_ ? message("matrix {} of the batch", done_ + index) : "the matrix";
  }

  void solve(const Tensor& a, const Tensor& b) {
    const std::vector<int> signs = call().run([&] { return solver.solve(call(), a, b); });
    const auto singular = std::ranges::find(signs, 0);
    if (singular != signs.end()) {
      fail(call().op(), "{} is singular", name_of(singular - signs.begin()));
    }
  }

  const LinalgKernels& solver;

 private:
  Dtype dtype_;
  bool batched_;
  int64_t done_ = 0;
};

/// The exponent is kept apart, so that only the answer can overflow.
std::complex<double> product_in_range(std::span<const std::complex<double>> factors, int sign,
                                      bool complex) {
  std::complex<double> product = sign;
  int64_t exponent = 0;
  const auto normalised = [&](std::complex<double> z) {
    const double size = std::max(std::abs(z.real()), std::abs(z.imag()));
    const int shift = size > 0 && std::isfinite(size) ? std::ilogb(size) : 0;
    exponent += shift;
    return std::complex<double>(std::ldexp(z.real(), -shift), std::ldexp(z.imag(), -shift));
  };
  for (const std::complex<double>& factor : factors) {
    const std::complex<double> z = normalised(factor);
    product = normalised(complex ? product * z : product.real() * z.real());
  }
  const auto shift = static_cast<int>(std::clamp<int64_t>(exponent, -4096, 4096));
  return {std::ldexp(product.real(), shift), std::ldexp(product.imag(), shift)};
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b, bool left, const Context& context) {
  constexpr std::string_view kOp = "linalg.solve";
  require_matrices(kOp, a);
  require_input(kOp, b);
  require_same_device(kOp, a, b);
  if (a.dtype() != b.dtype()) {
    fail(kOp, "A and B must have one dtype, got {} and {}", to_string(a.dtype()),
         to_string(b.dtype()));
  }
  if (b.rank() == 0) fail(kOp, "B needs at least 1 axis");
  const bool vectors = b.rank() == 1 || b.shape() == Shape(a.shape().begin(), a.shape().end() - 1);
  if (vectors && !left)
    fail(kOp, "B must be a matrix unless left; got shape {}", to_string(b.shape()));
  // X A = B is the transpose of A^T X^T = B^T.
  const auto oriented = [&](const Tensor& x) { return left ? x : x.transpose(-2, -1); };
  const Tensor sides = vectors ? b.unsqueeze(-1) : oriented(b);
  const int64_t n = a.size(-1);
  const int64_t k = sides.size(-1);
  const std::optional<Shape> batch = broadcast_shapes(batch_of(a), batch_of(sides));
  if (sides.size(-2) != n || !batch) {
    fail(kOp, "A of shape {} is incompatible with B of shape {}", to_string(a.shape()),
         to_string(b.shape()));
  }
  LinalgCall call(kOp, a, context);
  const Tensor x = call.result(matrices_shape(*batch, left ? n : k, left ? k : n), a.dtype());
  if (x.numel() > 0) {
    const bool one_matrix = a.numel() == n * n;
    const std::vector<Tensor> arrays{oriented(a).expand(matrices_shape(*batch, n, n)),
                                     sides.expand(oriented(x).shape()), oriented(x)};
    call.in_slabs(arrays, multiply_sizes(n, n + k), [&](const std::vector<Tensor>& slab) {
      const Work factors = call.work_copy(one_matrix ? oriented(a) : slab[0]);
      const Work unknowns = call.work_copy(slab[1]);
      // With one matrix, all right-hand sides are its columns.
      const int64_t columns = unknowns.flat.numel() / n;
      call.solve(factors.flat, one_matrix
                                   ? restrided(unknowns.flat, {1, n, columns}, {n * columns, 1, n})
                                   : unknowns.flat);
      call.copy(slab[2], unknowns.shaped);
    });
  }
  return vectors ? x.select(-1, 0) : x;
}

Tensor inv(const Tensor& a, const Context& context) {
  require_matrices("linalg.inv", a);
  LinalgCall call("linalg.inv", a, context);
  Tensor inverse = call.result(a.shape(), a.dtype());
  if (a.numel() == 0) return inverse;
  call.in_slabs({a, inverse}, 2 * a.size(-1) * a.size(-1), [&](const std::vector<Tensor>& slab) {
    const Work unknowns = call.identity(slab[0].shape());
    call.solve(call.work_copy(slab[0]).flat, unknowns.flat);
    call.copy(slab[1], unknowns.shaped);
  });
  return inverse;
}

Tensor det(const Tensor& a, const Context& context) {
  require_matrices("linalg.det", a);
  LinalgCall call("linalg.det", a, context);
  Tensor result = call.result(batch_of(a), a.dtype());
  if (a.numel() == 0) {
    call.fill(result, 1);
    return result;
  }
  const int64_t n = a.size(-1);
  const Tensor cells = result.view(matrices_shape(result.shape(), 1, 1));
  call.in_slabs({a, cells}, n * n, [&](const std::vector<Tensor>& slab) {
    const Work factors = call.work_copy(slab[0]);
    call.call().run([&] {
      const Context on_stream{.stream = call.call().context().stream, .threads = context.threads};
      const std::vector<int> signs = call.solver.solve(call.call(), factors.flat, {});
      const auto pivots = diagonal_of(factors.flat).to_vector<std::complex<double>>(on_stream);
      std::vector<std::complex<double>> values(signs.size());
      for (std::size_t i = 0; i < signs.size(); ++i) {
        values[i] =
            product_in_range(std::span(pivots).subspan(i * n, n), signs[i], is_complex(a.dtype()));
      }
      slab[1].copy_from(Tensor::wrap(values.data(), slab[1].shape(), Dtype::complex128), on_stream);
    });
  });
  return result;
}

Tensor cholesky(const Tensor& a, bool upper, const Context& context) {
  require_matrices("linalg.cholesky", a);
  LinalgCall call("linalg.cholesky", a, context);
  Tensor factor = call.result(a.shape(), a.dtype());
  if (a.numel() == 0) return factor;
  // A = U^H U is the transpose of L L^H for L = U^T.
  const auto lower = [&](const Tensor& x) { return upper ? x.transpose(-2, -1) : x; };
  call.in_slabs(
      {lower(a), lower(factor)}, a.size(-1) * a.size(-1), [&](const std::vector<Tensor>& slab) {
        const Work work = call.work_copy(slab[0]);
        const std::vector<int> failures =
            call.call().run([&] { return call.solver.cholesky(call.call(), work.flat); });
        const auto failed = std::ranges::find_if(failures, [](int order) { return order != 0; });
        if (failed != failures.end()) {
          fail("linalg.cholesky", "{} is not positive-definite, from its leading minor of order {}",
               call.name_of(failed - failures.begin()), *failed);
        }
        call.clear_below_diagonal(work.flat.transpose(1, 2));
        call.copy(slab[1], work.shaped);
      });
  return factor;
}

Qr qr(const Tensor& a, QrMode mode, const Context& context) {
  require_matrices("linalg.qr", a, false);
  LinalgCall call("linalg.qr", a, context);
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  const int64_t inner = mode == QrMode::complete ? m : std::min(m, n);
  const bool has_q = mode != QrMode::r;
  Qr result{call.result(has_q ? matrices_shape(batch_of(a), m, inner) : Shape{0}, a.dtype()),
            call.result(matrices_shape(batch_of(a), inner, n), a.dtype())};
  if (a.numel() == 0) {
    call.fill(result.q, 0);
    if (has_q) call.fill(diagonal_of(result.q), 1);
    return result;
  }
  const std::vector<Tensor> arrays{a, result.r, has_q ? result.q : a};
  call.in_slabs(arrays, m * (n + (has_q ? inner : 0)), [&](const std::vector<Tensor>& slab) {
    const Work work = call.work_copy(slab[0]);
    const Work q = has_q ? call.work(slab[2].shape()) : Work{};
    call.call().run([&] { call.solver.qr(call.call(), work.flat, q.flat); });
    call.clear_below_diagonal(work.flat.slice(1, 0, inner));
    call.copy(slab[1], work.shaped.slice(-2, 0, inner));
    if (has_q) call.copy(slab[2], q.shaped);
  });
  return result;
}

}  // namespace gunwale::ops::linalg
