#include <cmath>

#include "core/allocation.hpp"
#include "core/call.hpp"
#include "core/fail.hpp"
#include "gunwale/distance.hpp"
#include "op_table/rows.hpp"
#include "pairs/kernels.hpp"
#include "plan/result_fit.hpp"

namespace gunwale {
namespace {

using namespace detail;

constexpr std::string_view kOp = "squareform";

Tensor allocate_result(const Call& call, const Shape& shape, Dtype dtype) {
  const ResultCost cost{[&](int64_t) { return product_of(shape); }, item_size(dtype),
                        item_size(dtype)};
  const Limits& limits = call.context().limits;
  if (const Limit limit = limit_passed(cost, 1, limits); limit != Limit::none) {
    refuse({kOp, call.device(), cost.bytes(1),
            message("{} x {} bytes", to_string(shape), item_size(dtype)), limit,
            value_of(limit, limits)});
  }
  return call.allocate(shape, dtype, call.device());
}

Tensor to_matrix(Call& call, const Tensor& condensed) {
  const int64_t length = condensed.size(0);
  const int64_t n = largest_passing(1, int64_t{1} << 32,
                                    [&](int64_t rows) { return pair_count(rows) <= length; });
  if (pair_count(n) != length) {
    fail(kOp, "{} values are not the pairs of any number of rows; {} rows have {} and {} have {}",
         length, n, pair_count(n), n + 1, pair_count(n + 1));
  }
  Tensor matrix = allocate_result(call, {n, n}, condensed.dtype());
  backend_of(call.device())
      .kernels.squareform->expand(call, matrix, condensed.contiguous(call.context()));
  return matrix;
}

Tensor to_condensed(Call& call, const Tensor& square, bool checks) {
  const int64_t n = square.size(0);
  if (square.size(1) != n)
    fail(kOp, "the matrix must be square, got {}", to_string(square.shape()));
  Tensor condensed = allocate_result(call, {pair_count(n)}, square.dtype());
  const Tensor matrix = square.contiguous(call.context());
  const SquareformKernels& kernels = *backend_of(call.device()).kernels.squareform;
  if (const int64_t at = checks ? kernels.find_asymmetry(call, matrix) : kUnlimited;
      at != kUnlimited) {
    if (at / n == at % n) fail(kOp, "the diagonal must be zero, but is not in row {}", at / n);
    fail(kOp, "the matrix must be symmetric, but ({0}, {1}) differs from ({1}, {0})", at / n,
         at % n);
  }
  kernels.condense(call, condensed, matrix);
  return condensed;
}

}  // namespace

Tensor squareform(const Tensor& distances, const SquareformOptions& options) {
  if (distances.rank() != 1 && distances.rank() != 2) {
    fail(kOp, "it takes a vector or a square matrix, got shape {}", to_string(distances.shape()));
  }
  require_support(kOp, "", distances.dtype(), distances.device());
  Call call(kOp, distances.device(), options.context);
  return call.run([&] {
    return distances.rank() == 1 ? to_matrix(call, distances)
                                 : to_condensed(call, distances, options.checks);
  });
}

void detail::declare_squareform(std::vector<OpSupport>& table) {
  add_rows(table, kOp, "", [](Dtype dtype) { return !is_complex(dtype); }, {Family::squareform});
}

}  // namespace gunwale
