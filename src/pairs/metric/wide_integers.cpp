#include "pairs/metric/wide_integers.hpp"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.hpp"
#include "gunwale/error.hpp"
#include "gunwale/ops/reduce.hpp"

namespace gunwale::detail {
namespace {

bool is_wide(int64_t value) { return value > int64_t{1} << 53 || value < -(int64_t{1} << 53); }

bool has_any(const Tensor& values, const Context& context) {
  const int64_t count = values.numel();
  if (count == 0) return false;
  if (values.device().is_cpu() && values.is_contiguous() && count <= 64 * kKiB) {
    return std::any_of(values.data<int64_t>(), values.data<int64_t>() + count, is_wide);
  }
  Context quiet{.threads = context.threads, .cancelled = context.cancelled};
  if (context.stream && context.stream->device() == values.device()) quiet.stream = context.stream;
  const auto first = [&](const Tensor& found) { return found.to_vector<int64_t>(quiet)[0]; };
  if (is_wide(first(ops::amax(values, {}, false, quiet)))) return true;
  // With no copy, only `topk` finds the least: here of each line along the longest axis.
  const int axis =
      static_cast<int>(std::ranges::max_element(values.shape()) - values.shape().begin());
  const Tensor least = ops::topk(values, 1, axis, false, quiet).values;
  return std::ranges::any_of(least.to_vector<int64_t>(quiet), is_wide);
}

}  // namespace

bool has_wide_integers(const Rows& rows, const Context& context) {
  if (!rows.defined() || rows.dtype() != Dtype::int64) return false;
  RowSource* source = rows.source();
  if (source == nullptr) return has_any(rows.tensor(), context);
  if (source->features() == 0) return false;
  const int64_t step = std::min(source->rows(), ceil_div(8 * kKiB, source->features()));
  const Tensor block = Tensor::empty({step, source->features()}, Dtype::int64);
  for (int64_t first = 0; first < source->rows(); first += step) {
    if (context.cancelled && context.cancelled()) throw Cancelled("cancelled");
    const Tensor part = block.slice(0, 0, std::min(step, source->rows() - first));
    source->read(first, part);
    if (has_any(part, context)) return true;
  }
  return false;
}

void split_integers(const Tensor& block) {
  auto* parts = static_cast<double*>(block.raw_data());
  for (int64_t at = block.numel() - 1; at >= 0; --at) {
    int64_t value = 0;
    std::memcpy(&value, parts + at, sizeof(value));
    // Both halves are exact, and so is the error of their sum.
    const auto low = static_cast<double>(value & 0xffffffff);
    const auto high = static_cast<double>(value - (value & 0xffffffff));
    parts[2 * at] = high + low;
    parts[2 * at + 1] = low - (parts[2 * at] - high);
  }
}

}  // namespace gunwale::detail
