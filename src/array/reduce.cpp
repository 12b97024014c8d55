#include "gunwale/ops/reduce.hpp"

#include <algorithm>
#include <cmath>

#include "array/array_call.hpp"
#include "gunwale/op_table.hpp"

namespace gunwale::ops {
namespace {

using namespace detail;

/// Whether summing `from` and then converting is summing after converting, but for rounding.
bool sums_as(Dtype from, Dtype to) {
  if (from <= Dtype::int64) return to != Dtype::boolean && to <= Dtype::int64;
  return promote_types(from, to) == to;
}

Tensor reduced(std::string_view op, const Tensor& input, const Shape& dim, bool keepdim,
               Dtype dtype, const Context& context) {
  if (!input.defined()) fail(op, "the tensor is undefined");
  require_support(op, "", dtype, input.device());
  const Fold fold = op == "amax" ? Fold::max : Fold::sum;
  const std::vector<bool> folded =
      dim.empty() ? std::vector<bool>(input.rank(), true) : marked_axes(op, dim, input.rank());
  Shape kept;
  Shape full = input.shape();
  int64_t terms = 1;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!folded[axis]) {
      kept.push_back(input.size(axis));
      continue;
    }
    if (fold == Fold::max && input.size(axis) == 0) {
      fail(op, "dim {} has size 0, and nothing has no maximum", axis);
    }
    terms = multiply_sizes(terms, std::exchange(full[axis], 1));
  }
  ArrayCall call(op, input.device(), context);
  Tensor out = call.result(kept, dtype);
  if (terms == 0) {
    const double nothing = op == "mean" ? NAN : 0;
    call.fill(out, std::complex<double>(nothing, nothing));
  } else if (out.numel() > 0) {
    const bool direct = fold == Fold::max || sums_as(input.dtype(), dtype);
    call.reduce({.fold = fold,
                 .out = out,
                 .values = direct ? input : call.scratch_copy(input, dtype),
                 .divisor = op == "mean" ? static_cast<double>(terms) : 1},
                folded);
  }
  if (keepdim) return out.view(full);
  return out;
}

}  // namespace

Tensor sum(const Tensor& input, const Shape& dim, bool keepdim, std::optional<Dtype> dtype,
           const Context& context) {
  const Dtype natural = std::max(input.dtype(), Dtype::int64);
  return reduced("sum", input, dim, keepdim, dtype.value_or(natural), context);
}

Tensor mean(const Tensor& input, const Shape& dim, bool keepdim, std::optional<Dtype> dtype,
            const Context& context) {
  return reduced("mean", input, dim, keepdim, dtype.value_or(input.dtype()), context);
}

Tensor amax(const Tensor& input, const Shape& dim, bool keepdim, const Context& context) {
  return reduced("amax", input, dim, keepdim, input.dtype(), context);
}

TopK topk(const Tensor& input, int64_t k, int64_t dim, bool largest, const Context& context) {
  require_input("topk", input);
  const int axis = axis_of("topk", dim, input.rank());
  const Tensor rows = (input.rank() == 0 ? input.view({1}) : input).transpose(axis, -1);
  const int64_t length = rows.size(-1);
  if (k < 0 || k > length) fail("topk", "k must be between 0 and {}, got {}", length, k);
  ArrayCall call("topk", input.device(), context);
  Shape shape = rows.shape();
  shape.back() = input.rank() == 0 ? 1 : k;
  const Tensor values = call.result(shape, input.dtype());
  const Tensor indices = call.result(shape, Dtype::int64);
  if (values.numel() > 0) {
    const Tensor plain = rows.is_neg() ? call.scratch_copy(rows, rows.dtype()) : rows;
    const ArrayKernels& kernels = call.kernels();
    const int64_t each = kernels.select_bytes(length, shape.back());
    const int64_t most = std::min(kernels.select_workers(call.call()), rows.numel() / length);
    // Workers are given up for room, and past this many bytes even if there is room.
    const int64_t room = std::min(call.room(), 256 * kMiB);
    const int64_t workers = largest_passing(1, most, [&](int64_t count) {
      const int64_t bytes = multiply_sizes(count, each);
      return bytes <= room && call.admits(bytes / 16, Dtype::complex128);
    });
    const Tensor pools = call.scratch({workers * each / 16}, Dtype::complex128);
    call.call().run([&] {
      kernels.select(call.call(), {plain, largest, values, indices},
                     front_of(pools, {pools.nbytes()}, Dtype::uint8));
    });
  }
  if (input.rank() == 0) return {values.view({}), indices.view({})};
  return {values.transpose(axis, -1), indices.transpose(axis, -1)};
}

}  // namespace gunwale::ops
