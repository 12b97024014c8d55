// The inputs and options of a call, together with its right answers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "gunwale/gunwale.hpp"
#include "parity/reference.hpp"
#include "support/data.hpp"

namespace gunwale::test {

struct Measure {
  Metric metric = Metric::euclidean;
  double p = 2;
};

std::string to_string(const Measure& measure);

/// Every metric; minkowski at a fractional, a whole and the zero exponent.
std::vector<Measure> all_measures();
/// The metrics that reduce to a matrix product, and so to tensor cores.
std::vector<Measure> product_measures();
/// One metric for each way of computing: by product, normalised, direct, and with two sums.
std::vector<Measure> sample_measures();
bool takes_weights(Metric metric);
bool takes_complex(Metric metric);

/// For `Recipe::columns`: there is no y, and x is compared with itself.
inline constexpr std::int64_t kSelf = -1;

struct Recipe {
  Measure measure{};
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t features = 0;
  Dtype dtype = Dtype::float32;
  Data data = Data::typical;
  double scale = 1;
  bool weighted = false;
  /// Leave the variances or the covariance to be estimated from the rows.
  bool estimated = false;
};

std::string to_string(const Recipe& recipe);

struct Problem {
  Tensor x;
  /// Undefined when x is compared with itself.
  Tensor y;
  DistanceOptions options;
  std::shared_ptr<const parity::Reference> reference;
  /// The result's dtype when the options name none.
  Dtype natural_dtype = Dtype::float32;
  /// Whether float64 arithmetic gives equal distances wherever the true ones are equal.
  bool ties_are_exact = false;
  /// Whether the op table has its metric and dtype on its device. If not, a call must refuse it.
  bool is_supported = true;

  [[nodiscard]] bool is_self() const { return !y.defined(); }
  [[nodiscard]] Dtype result_dtype() const { return options.dtype.value_or(natural_dtype); }
  /// The type whose bound the result must meet.
  [[nodiscard]] Dtype precision() const {
    return result_dtype() == Dtype::float64 ? Dtype::float64 : Dtype::float32;
  }
};

Problem draw_problem(const Recipe& recipe);
Problem make_problem(const Tensor& x, const Tensor& y, const DistanceOptions& options,
                     parity::Sample sample = parity::Sample::both_inputs);

/// Describes the problem's inputs to `plan`.
PlanRequest request_for(const Problem& problem, std::int64_t k = 1,
                        Delivery delivery = Delivery::array);

/// Three budgets, rising from about the least with which the call takes at most 1,000 tiles. For a
/// small problem, that is the least that it accepts.
std::vector<std::int64_t> tight_budgets(const std::string& op, const PlanRequest& request,
                                        DistanceOptions options);

}  // namespace gunwale::test
