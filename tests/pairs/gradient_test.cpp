// cdist_backward and pdist_backward, against finite differences and against themselves in float64.
#include <cmath>
#include <numeric>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Gradient);

const std::vector<Measure> kMeasures = {
    {Metric::euclidean},      {Metric::sqeuclidean},  {Metric::cityblock},
    {Metric::chebyshev},      {Metric::cosine},       {Metric::inner_product},
    {Metric::minkowski, 0.5}, {Metric::minkowski, 3}, {Metric::minkowski, 0}};

/// Uniform in [0, 1), so that no two gaps tie.
Tensor drawn(const Shape& shape, Dtype dtype = Dtype::float64) {
  const std::int64_t count = std::reduce(shape.begin(), shape.end(), 1L, std::multiplies<>());
  return random_rows(1, count, dtype, Data::uniform).view(shape);
}

/// Multiples of 2^-8 subtract exactly, so every type sees the same ties for the largest gap.
Tensor on_a_grid(std::int64_t rows, std::int64_t features) {
  std::vector<double> values = drawn({rows, features}).to_vector<double>();
  for (double& value : values) value = std::floor(value * 256) / 256;
  return tensor(values, {rows, features}, Dtype::float64);
}

/// Real and imaginary parts in turn.
std::vector<double> parts_of(const Tensor& values) {
  if (!is_complex(values.dtype())) return values.to_vector<double>();
  std::vector<double> parts;
  for (const auto value : values.to_vector<std::complex<double>>()) {
    parts.insert(parts.end(), {value.real(), value.imag()});
  }
  return parts;
}

/// Each element within `relative` of its own value, and `absolute` more.
void expect_close(const std::vector<double>& got, const std::vector<double>& want, double relative,
                  double absolute = 0) {
  ASSERT_EQ(got.size(), want.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    ASSERT_NEAR(got[i], want[i], relative * std::abs(want[i]) + absolute) << "element " << i;
  }
}

/// How a pair's distance moves with one feature of its first row, as a difference of two parts.
struct Slope {
  double part;
  double less = 0;
};

Slope slope_of(Measure measure, double a, double b, double distance, double a_length,
               double b_length) {
  const double sign = a > b ? 1 : a < b ? -1 : 0;
  const double gap = std::abs(a - b);
  switch (measure.metric) {
    case Metric::inner_product: return {b};
    case Metric::cosine: return {(1 - distance) * a / a_length / a_length, b / b_length / a_length};
    case Metric::sqeuclidean: return {2 * (a - b)};
    case Metric::cityblock: return {sign};
    case Metric::chebyshev: return {gap == distance ? sign : 0};
    default: break;
  }
  if (gap == 0 || measure.p == 0) return {0};
  return {measure.p == 2 ? (a - b) / distance : sign * std::pow(gap / distance, measure.p - 1)};
}

/// Each element of the gradient by x is within `share` of the summed magnitudes of its own terms.
void expect_slopes(const Tensor& got, const Tensor& upstream, const Tensor& x, const Tensor& y,
                   Measure measure = {}, double share = 1e-5) {
  const std::int64_t features = x.size(1);
  const std::int64_t columns = y.size(0);
  const auto measured = [](const Tensor& first, const Tensor& second, Measure by) {
    return cdist(first, second, {.metric = by.metric, .p = by.p, .dtype = Dtype::float64})
        .to_vector<double>();
  };
  const std::vector<double> a = x.to_vector<double>();
  const std::vector<double> b = y.to_vector<double>();
  const std::vector<double> a_lengths = measured(x, filled(0, {1, features}), {});
  const std::vector<double> b_lengths = measured(y, filled(0, {1, features}), {});
  const std::vector<double> distances = measured(x, y, measure);
  const std::vector<double> weights = upstream.to_vector<double>();
  const std::vector<double> gradient = got.to_vector<double>();
  // A sample, with the last row, keeps the plain loops short.
  for (std::int64_t i = x.size(0) - 1; i >= 0; i -= 1 + i / 8) {
    const double* its_weights = &weights[i * columns];
    const double* its_distances = &distances[i * columns];
    const double* lengths = b_lengths.data();
    for (std::int64_t k = 0; k < features; ++k) {
      const double own = a[i * features + k];
      const double* others = &b[k];
      double sum = 0;
      double size = 0;
      for (std::int64_t j = 0; j < columns; ++j) {
        const Slope slope = slope_of(measure, own, others[j * features], its_distances[j],
                                     a_lengths[i], lengths[j]);
        sum += its_weights[j] * (slope.part - slope.less);
        size += std::abs(its_weights[j]) * (std::abs(slope.part) + std::abs(slope.less));
      }
      ASSERT_NEAR(gradient[i * features + k], sum, share * size)
          << "row " << i << ", feature " << k;
    }
  }
}

/// A sum of about a hundred rounds by 1e-14, which a finite difference divides by its step.
constexpr double kStepNoise = 1e-6;

/// Of sum(upstream * forward()) by each part of `input`, a float64 or complex128 host tensor.
std::vector<double> finite_differences(const Tensor& input, const Tensor& upstream,
                                       const std::function<Tensor()>& forward) {
  constexpr double kStep = 1e-7;
  const std::vector<double> weights = upstream.to_vector<double>();
  auto* parts = static_cast<double*>(input.raw_data());
  std::vector<double> slopes(input.nbytes() / sizeof(double));
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    const double kept = parts[i];
    for (const double side : {1.0, -1.0}) {
      parts[i] = kept + side * kStep;
      const std::vector<double> values = forward().to_vector<double>();
      slopes[i] += side * std::inner_product(values.begin(), values.end(), weights.begin(), 0.0);
    }
    slopes[i] /= 2 * kStep;
    parts[i] = kept;
  }
  return slopes;
}

/// Gradients take no host inputs for a GPU, so everything is moved to the device.
CdistGradients gradients_on(Device device, const Tensor& upstream, const Tensor& x, const Tensor& y,
                            const DistanceOptions& options) {
  const Tensor a = x.to(device);
  const Tensor b = y.to(device);
  return cdist_backward(upstream.to(device), a, b, cdist(a, b, options), {}, options);
}

TEST_P(Gradient, APairThatNothingUsesAddsNothing) {
  // The larger size reaches the matrix product on a GPU.
  const std::int64_t rows = device().type == DeviceType::cuda ? 1100 : 9;
  for (const Measure& measure : kMeasures) {
    for (const double odd : {0.0, kNaN, kInf}) {
      const DistanceOptions how{.metric = measure.metric, .p = measure.p};
      begin_case(to_string(measure) + " beside a row of " + std::to_string(odd));
      const Tensor x = on_a_grid(rows, 16).to(Dtype::float32);
      const Tensor y = on_a_grid(rows + 1, 16).to(Dtype::float32);
      const Tensor upstream = drawn({rows, rows + 1}, Dtype::float32);
      x.select(0, 0).copy_from(filled(odd, {16}));
      upstream.select(0, 0).copy_from(filled(0, {rows + 1}));
      const auto got = gradients_on(device(), upstream, x, y, how);
      const Tensor used = upstream.slice(0, 1, rows);
      expect_slopes(got.x.slice(0, 1, rows), used, x.slice(0, 1, rows), y, measure);
      expect_slopes(got.y, used.transpose(0, 1), y, x.slice(0, 1, rows), measure);
      EXPECT_TRUE(holds(got.x.select(0, 0), std::vector<double>(16)));
    }
  }
}

TEST_P(Gradient, BroadcastBatchesAreRepairedWhole) {
  const Tensor x = drawn({2, 1, 3, 4}, Dtype::float32);
  const Tensor y = drawn({3, 2, 1, 5, 4}, Dtype::float32);
  const Tensor upstream = drawn({3, 2, 1, 3, 5}, Dtype::float32);
  upstream.select(4, 2).copy_from(filled(0, {3, 2, 1, 3}));
  const auto want = gradients_on(device(), upstream, x, y, {});
  y.select(0, 1).select(0, 1).select(1, 2).copy_from(filled(kNaN, {1, 4}));
  const auto got = gradients_on(device(), upstream, x, y, {});
  expect_close(parts_of(got.x), parts_of(want.x), 1e-6, 1e-6);
  expect_close(parts_of(got.y), parts_of(want.y), 1e-6, 1e-6);
}

TEST_P(Gradient, NoIntermediateLeavesTheRangeBeforeTheSlope) {
  struct Case {
    Dtype dtype;
    double p;
    std::vector<double> x;
    std::vector<double> slopes;
    /// The distance itself is not a normal number.
    bool is_beyond_range = false;
  };
  const std::vector<Case> cases = {
      {Dtype::float32, 0.5, {0x1p-120, 0x1p40}, {0x1p80, 1}},
      {Dtype::float32, 1.125, {-0x1p-120, 0x1p40}, {-0x1p-20, 1}},
      {Dtype::float32, 2, {0x3p-149, 0x5p-149}, {3 / std::sqrt(34), 5 / std::sqrt(34)}, true},
      {Dtype::float32, 2, {0xcp124, 0xcp124}, {std::sqrt(0.5), std::sqrt(0.5)}, true},
      {Dtype::float32, 0.25, {0x1p126, 0x1p126}, {8, 8}, true},
      {Dtype::float64, 0.5, {0x1p-1000, 0x1p400}, {0x1p700, 1}},
      {Dtype::float64, 3, {0xfp1020, -0xfp1020}, {std::cbrt(0.25), -std::cbrt(0.25)}, true}};
  for (const auto& [dtype, p, x, slopes, is_beyond_range] : cases) {
    if (device() == kVulkan && (dtype == Dtype::float64 || is_beyond_range)) continue;
    begin_case(to_string(dtype) + " at p = " + std::to_string(p));
    const auto got = gradients_on(device(), filled(1, {1, 1}, dtype), tensor(x, {1, 2}, dtype),
                                  filled(0, {1, 2}, dtype), {.metric = Metric::minkowski, .p = p});
    for (const std::size_t k : {0, 1}) {
      EXPECT_NEAR(parts_of(got.x)[k] / slopes[k], 1, dtype == Dtype::float32 ? 1e-5 : 1e-12);
      EXPECT_EQ(parts_of(got.y)[k], -parts_of(got.x)[k]);
    }
  }
}

TEST_P(Gradient, MatchesFiniteDifferencesWithBroadcastBatches) {
  SKIP_UNLESS_TAKEN("cdist_backward", Dtype::float64, "euclidean");
  for (const Measure measure : kMeasures) {
    for (const Dtype dtype : {Dtype::float64, Dtype::complex128}) {
      SCOPED_TRACE(to_string(measure) + " " + to_string(dtype));
      const DistanceOptions on_host{.metric = measure.metric, .p = measure.p};
      const Tensor x = drawn({2, 1, 5, 3}, dtype);
      const Tensor y = drawn({3, 4, 3}, dtype);
      const Tensor upstream = drawn({2, 3, 5, 4});
      const CdistGradients got = gradients_on(device(), upstream, x, y, options(measure));
      const auto forward = [&] { return cdist(x, y, on_host); };
      EXPECT_EQ(got.x.shape(), x.shape());
      EXPECT_EQ(got.y.dtype(), dtype);
      expect_close(parts_of(got.x), finite_differences(x, upstream, forward), 1e-5, kStepNoise);
      expect_close(parts_of(got.y), finite_differences(y, upstream, forward), 1e-5, kStepNoise);

      const Tensor rows = drawn({7, 3}, dtype);
      const Tensor weights = drawn({21});
      const Tensor moved = rows.to(device());
      const Tensor pulled = pdist_backward(weights.to(device()), moved,
                                           pdist(moved, options(measure)), options(measure));
      expect_close(parts_of(pulled),
                   finite_differences(rows, weights, [&] { return pdist(rows, on_host); }), 1e-5,
                   kStepNoise);
    }
  }
}

TEST_P(Gradient, NarrowTypesKeepTheirBoundAcrossTiles) {
  for (const Measure measure : kMeasures) {
    for (const auto& [dtype, tolerance] :
         {std::pair{Dtype::float32, 1e-5}, {Dtype::bfloat16, 0x1p-8}}) {
      SCOPED_TRACE(to_string(measure) + " " + to_string(dtype));
      // Rows of whole packs are read in place, and long ones take several tiles.
      const std::int64_t features = dtype == Dtype::float32 && below(2) == 0 ? 136 : 37;
      const Tensor x = on_a_grid(131, features);
      const Tensor y = on_a_grid(261, features);
      const Tensor upstream = drawn({261, 131}, dtype).transpose(0, 1);
      const CdistGradients got =
          gradients_on(device(), upstream, x.to(dtype), y.to(dtype), options(measure));
      expect_slopes(got.x, upstream, x, y, measure, tolerance);
      expect_slopes(got.y, upstream.transpose(0, 1), y, x, measure, tolerance);
    }
  }
}

// A GPU takes these as matrix products, whose two sides cancel where a row shares a value with the
// few rows that pull on it.
TEST_P(Gradient, EuclideanPullsKeepTheirBoundOnHardData) {
  for (const auto& [rows, columns, features] :
       {std::tuple{131, 1301, 100}, {67, 333, 250}, {3, 70, 5}}) {
    for (const Data data : {Data::uniform, Data::offset, Data::clusters, Data::duplicates}) {
      for (const bool sparse : {false, true}) {
        SCOPED_TRACE(to_string(data) + (sparse ? ", sparse, " : ", ") + std::to_string(features));
        const Tensor all = random_rows(rows + columns, features, Dtype::float32, data);
        for (std::int64_t at = 0; sparse && at < all.numel(); ++at) {
          if (below(2) == 0) all.data<float>()[at] = 0.1F;
        }
        const Tensor upstream = drawn({rows, columns}, Dtype::float32);
        for (float& weight : std::span(upstream.data<float>(), upstream.numel())) {
          weight = sparse && below(40) > 0 ? 0 : weight - 0.5F;
        }
        const Tensor x = all.slice(0, 0, rows);
        const Tensor y = all.slice(0, rows, rows + columns);
        const CdistGradients got = gradients_on(device(), upstream, x, y, options());
        expect_slopes(got.x, upstream, x, y);
        expect_slopes(got.y, upstream.transpose(0, 1), y, x);
      }
    }
  }
}

TEST_P(Gradient, OfAZeroDistanceIsZero) {
  const CdistGradients got = gradients_on(device(), filled(1, {1, 2}), tensor({0, 0}, {1, 2}),
                                          tensor({0, 0, 3, 4}, {2, 2}), options());
  expect_close(parts_of(got.x), {-0.6, -0.8}, 1e-6);
  expect_close(parts_of(got.y), {0, 0, 0.6, 0.8}, 1e-6);
}

TEST_P(Gradient, NoIntermediateLeavesTheRangeWhenTheAnswerFits) {
  for (const auto& [size, upstream] : {std::pair{1e30, 1e-16}, {1e-30, 1e10}}) {
    const CdistGradients got =
        gradients_on(device(), filled(upstream, {1, 1}), tensor({3 * size, 4 * size}, {1, 2}),
                     filled(0, {1, 2}), options());
    expect_close(parts_of(got.x), {0.6 * upstream, 0.8 * upstream}, 1e-6);
  }
}

TEST_P(Gradient, DistancesThatAreMeasuredAgainCountAgainstTheBudget) {
  const Tensor x = drawn({1500, 8}, Dtype::float16).to(device());
  const Tensor distances = cdist(x, x, options());
  EXPECT_ERROR(OutOfMemory, "unrounded distances",
               cdist_backward(distances, x, x, distances, {}, {.memory = 4 << 20}));
}

TEST_P(Gradient, EveryPairOfABatchCounts) {
  const CdistGradients got =
      gradients_on(device(), filled(1, {1}).expand({4, 512, 512}), filled(1, {4, 512, 32}),
                   filled(0, {4, 512, 32}), options({Metric::cityblock}));
  EXPECT_EQ(parts_of(got.x), std::vector<double>(got.x.numel(), 512));
  EXPECT_EQ(parts_of(got.y), std::vector<double>(got.y.numel(), -512));
}

TEST_P(Gradient, RefusesWhatItCannotDifferentiate) {
  const Tensor x = drawn({3, 2}, Dtype::float32).to(device());
  const Tensor pairs = drawn({3, 3}, Dtype::float32).to(device());
  EXPECT_FALSE(cdist_backward(pairs, x, x, pairs, {.y = false}, options()).y.defined());
  EXPECT_ERROR(InvalidArgument, "3 x 3", cdist_backward(x, x, x, pairs, {}, options()));
  EXPECT_ERROR(Unsupported, "hamming",
               cdist_backward(pairs, x, x, pairs, {}, options({Metric::hamming})));
  EXPECT_ERROR(OutOfMemory, "cdist_backward",
               cdist_backward(pairs, x, x, pairs, {}, {.memory = 8}));
}

}  // namespace
}  // namespace gunwale::test
