// Verdicts on results, for EXPECT_TRUE. A failure says where the result is wrong and by how much.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gunwale/gunwale.hpp"
#include "support/problem.hpp"

namespace gunwale::test {

using Verdict = testing::AssertionResult;

/// Whether `got` meets the bound for one pair, whose true distance is `expected`.
bool within_bound(double got, parity::Real expected, const Problem& problem, std::int64_t row,
                  std::int64_t column);
/// A failure that shows that pair.
Verdict wrong_distance(double got, const Problem& problem, std::int64_t row, std::int64_t column);

Verdict has_form(const Tensor& result, const Shape& shape, Dtype dtype);

/// Every distance of a matrix, or of pdist's vector, meets its bound.
Verdict is_cdist(const Tensor& result, const Problem& problem);
Verdict is_pdist(const Tensor& result, const Problem& problem);
/// Runs cdist, and judges its result or its refusal. So do the other checks named like it.
Verdict cdist_is_right(const Problem& problem);

/// The searches leave out `problem.options.exclude`, and a query's own row in a self search.
Verdict is_knn(const Neighbors& result, const Problem& problem, std::int64_t k);
Verdict is_radius(const RadiusNeighbors& result, const Problem& problem, double radius);
Verdict is_rank(const Ranks& result, const Problem& problem, const Tensor& targets);
Verdict knn_is_right(const Problem& problem, std::int64_t k);

/// A radius that holds about this share of the pairs. It is the distance of one of them.
double radius_holding(double share, const Problem& problem);
/// Up to `most` rows for each query, unordered and with repeats.
Exclusions random_exclusions(const Problem& problem, std::int64_t most);
/// [queries, count] rows of the base, never the query's own.
Tensor random_targets(const Problem& problem, std::int64_t count);

/// The same shape, dtype and values, down to the sign of a zero; all NaNs count as equal.
Verdict same_bits(const Tensor& got, const Tensor& expected);
Verdict same_bits(const Neighbors& got, const Neighbors& expected);
Verdict same_bits(const RadiusNeighbors& got, const RadiusNeighbors& expected);
Verdict same_bits(const Ranks& got, const Ranks& expected);
/// The elements in row-major order are exactly these.
Verdict holds(const Tensor& got, const std::vector<double>& expected);

/// Whether `call` throws an Expected whose message contains `words`.
template <class Expected>
Verdict throws(const std::function<void()>& call, const std::string& words) {
  try {
    call();
  } catch (const Expected& error) {
    if (std::string(error.what()).find(words) != std::string::npos) return Verdict(true);
    return Verdict(false) << "the message lacks \"" << words << "\": " << error.what();
  } catch (const std::exception& error) {
    return Verdict(false) << "another type was thrown: " << error.what();
  }
  return Verdict(false) << "nothing was thrown";
}

/// The OutOfMemory that `call` throws, if it does.
std::optional<OutOfMemory> out_of_memory(const std::function<void()>& call);

}  // namespace gunwale::test

#define EXPECT_ERROR(Type, words, ...) \
  EXPECT_TRUE(::gunwale::test::throws<Type>([&] { (void)(__VA_ARGS__); }, words))
