#pragma once

#include "support/fixture.hpp"
#include "support/streaming.hpp"

namespace gunwale::test {

using Labelling = std::function<std::vector<Tensor>(const Rows& x, const DistanceOptions& options)>;

/// The same bits on one thread, from a source, and under budgets that the call keeps to.
inline void expect_the_same_everywhere(const std::string& op, std::int64_t k, const Tensor& x,
                                       const DistanceOptions& usual, const Labelling& call) {
  const std::vector<Tensor> expected = call(x, usual);
  const auto check = [&](const std::vector<Tensor>& found) {
    for (std::size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(same_bits(found[i], expected[i]));
  };
  const Device device = usual.device.value_or(x.device());
  DistanceOptions options = usual;
  options.device = device;
  options.context.threads = 1;
  check(call(source_of(x), options));
  const PlanRequest request{.x = Operand::of(x), .k = k};
  options = usual;
  options.memory = 0;
  std::int64_t least = 0;
  // An inner call's share follows the budget, so the least budget is found in steps.
  while (const auto refusal = out_of_memory([&] { plan(op, request, options); }))
    options.memory = least = refusal->needed_bytes();
  for (const std::int64_t budget : {least + x.nbytes() / 2, least + 2 * x.nbytes()}) {
    options.memory = budget + budget / 2;
    begin_variant("in " + format_bytes(*options.memory));
    const Plan cost = plan(op, request, options);
    EXPECT_LE(cost.scratch_bytes, *options.memory);
    const std::int64_t before = memory_stats(device).current_bytes;
    reset_peak_memory(device);
    const std::vector<Tensor> found = call(x, options);
    EXPECT_LE(memory_stats(device).peak_bytes - before, cost.peak_bytes);
    check(found);
  }
}

}  // namespace gunwale::test
