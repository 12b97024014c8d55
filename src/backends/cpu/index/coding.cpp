#include "backends/cpu/index/coding.hpp"

#include "backends/cpu/index/code_loops.hpp"
#include "backends/cpu/runtime/convert.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

/// Calls `code(row, room)` with each row's features at the start of `room`.
void for_each_row(Call& call, const CodedMetric& metric, const Tensor& rows,
                  const std::function<void(int64_t, double*)>& code) {
  const int64_t step = ceil_div(32768, metric.depth());
  parallel_for(call, ceil_div(rows.size(0), step), [&](int64_t task, int /*worker*/) {
    std::vector<double> room(2 * metric.depth());
    for (int64_t row = task * step; row < std::min(rows.size(0), (task + 1) * step); ++row) {
      convert_run({room.data(), Dtype::float64}, Run::along(rows, row * rows.stride(0)),
                  rows.size(1));
      code(row, room.data());
    }
  });
}

}  // namespace

void code_rows(Call& call, const CodedMetric& metric, const Frame& frame, const Tensor& rows,
               const Planes& codes) {
  const auto coding = scalar::Coding::of(metric, frame);
  const auto& [high, low, marks] = codes;
  auto* const high_bytes = address_of<std::uint8_t>(high);
  auto* const low_bytes = address_of<std::uint8_t>(low);
  auto* const all_marks = address_of<scalar::CodeMarks>(marks);
  for_each_row(call, metric, rows, [&](int64_t row, double* room) {
    const int64_t at = row * coding.depth / 2;
    all_marks[row] = code_row(coding, room, high_bytes + at, low_bytes + at);
  });
}

void code_queries(Call& call, const CodedMetric& metric, const Frame& frame, const Tensor& queries,
                  std::int8_t* bytes, scalar::QueryMarks* marks, Candidates& candidates) {
  const auto coding = scalar::Coding::of(metric, frame);
  for_each_row(call, metric, queries, [&](int64_t query, double* room) {
    marks[query] = code_query(coding, room, bytes + query * coding.depth);
    if (std::isnan(marks[query].base)) candidates.fail(query);
  });
}

}  // namespace gunwale::detail::cpu
