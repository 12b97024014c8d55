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

/// Real and imaginary parts in turn.
std::vector<double> parts_of(const Tensor& values) {
  if (!is_complex(values.dtype())) return values.to_vector<double>();
  std::vector<double> parts;
  for (const auto value : values.to_vector<std::complex<double>>()) {
    parts.insert(parts.end(), {value.real(), value.imag()});
  }
  return parts;
}

/// Each element within `tolerance` of the largest.
void expect_close(const std::vector<double>& got, const std::vector<double>& want,
                  double tolerance) {
  ASSERT_EQ(got.size(), want.size());
  double largest = 0;
  for (const double value : want) largest = std::max(largest, std::abs(value));
  for (std::size_t i = 0; i < got.size(); ++i) {
    ASSERT_NEAR(got[i], want[i], tolerance * largest) << "element " << i;
  }
}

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
      const Tensor x = drawn({rows, 16}, Dtype::float32);
      const Tensor y = drawn({rows + 1, 16}, Dtype::float32);
      const Tensor upstream = drawn({rows, rows + 1}, Dtype::float32);
      x.select(0, 0).copy_from(filled(odd, {16}));
      upstream.select(0, 0).copy_from(filled(0, {rows + 1}));
      const auto got = gradients_on(device(), upstream, x, y, how);
      const auto want =
          gradients_on(device(), upstream.slice(0, 1, rows), x.slice(0, 1, rows), y, how);
      expect_close(parts_of(got.y), parts_of(want.y), 2e-5);
      expect_close(parts_of(got.x.slice(0, 1, rows)), parts_of(want.x), 2e-5);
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
  expect_close(parts_of(got.x), parts_of(want.x), 1e-6);
  expect_close(parts_of(got.y), parts_of(want.y), 1e-6);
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
      expect_close(parts_of(got.x), finite_differences(x, upstream, forward), 1e-5);
      expect_close(parts_of(got.y), finite_differences(y, upstream, forward), 1e-5);

      const Tensor rows = drawn({7, 3}, dtype);
      const Tensor weights = drawn({21});
      const Tensor moved = rows.to(device());
      const Tensor pulled = pdist_backward(weights.to(device()), moved,
                                           pdist(moved, options(measure)), options(measure));
      expect_close(parts_of(pulled),
                   finite_differences(rows, weights, [&] { return pdist(rows, on_host); }), 1e-5);
    }
  }
}

TEST_P(Gradient, NarrowTypesMatchFloat64OnTheCpuAcrossTiles) {
  for (const Measure measure : kMeasures) {
    for (const auto& [dtype, tolerance] :
         {std::pair{Dtype::float32, 1e-5}, {Dtype::bfloat16, 0x1p-8}}) {
      SCOPED_TRACE(to_string(measure) + " " + to_string(dtype));
      // Multiples of 2^-8 subtract exactly, so both types see the same ties for the largest gap.
      // Rows of whole packs are read in place, and long ones take several tiles.
      const std::int64_t features = dtype == Dtype::float32 && below(2) == 0 ? 136 : 37;
      const auto rows = [features](std::int64_t count) {
        std::vector<double> values = drawn({count, features}).to_vector<double>();
        for (double& value : values) value = std::floor(value * 256) / 256;
        return tensor(values, {count, features}, Dtype::float64);
      };
      const Tensor x = rows(131);
      const Tensor y = rows(261);
      const Tensor upstream = drawn({261, 131}, dtype).transpose(0, 1);
      const CdistGradients want =
          gradients_on(Device::cpu(), upstream, x, y, {.metric = measure.metric, .p = measure.p});
      const CdistGradients got =
          gradients_on(device(), upstream, x.to(dtype), y.to(dtype), options(measure));
      expect_close(parts_of(got.x), parts_of(want.x), tolerance);
      expect_close(parts_of(got.y), parts_of(want.y), tolerance);
    }
  }
}

/// Each element of the Euclidean gradient by x is within 1e-5 of the summed magnitudes of its
/// terms.
void expect_pulls(const Tensor& got, const Tensor& upstream, const Tensor& x, const Tensor& y) {
  const std::int64_t features = x.size(1);
  const std::vector<double> a = x.to_vector<double>();
  const std::vector<double> b = y.to_vector<double>();
  const std::vector<double> weights = upstream.to_vector<double>();
  const std::vector<double> distances = cdist(x, y, {.dtype = Dtype::float64}).to_vector<double>();
  const std::vector<double> pulls = got.to_vector<double>();
  const std::int64_t columns = y.size(0);
  // A sample, with the last row, keeps the plain loops short.
  for (std::int64_t i = x.size(0) - 1; i >= 0; i -= 1 + i / 8) {
    const double* its_weights = &weights[i * columns];
    const double* its_distances = &distances[i * columns];
    for (std::int64_t k = 0; k < features; ++k) {
      const double own = a[i * features + k];
      const double* others = &b[k];
      double sum = 0;
      double size = 0;
      for (std::int64_t j = 0; j < columns; ++j) {
        if (its_distances[j] == 0) continue;
        const double term = its_weights[j] * (own - others[j * features]) / its_distances[j];
        sum += term;
        size += term < 0 ? -term : term;
      }
      ASSERT_NEAR(pulls[i * features + k], sum, 1e-5 * size) << "row " << i << ", feature " << k;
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
        expect_pulls(got.x, upstream, x, y);
        expect_pulls(got.y, upstream.transpose(0, 1), y, x);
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
  const Tensor x = drawn({3, 2}).to(device());
  const Tensor pairs = drawn({3, 3}).to(device());
  EXPECT_FALSE(cdist_backward(pairs, x, x, pairs, {.y = false}, options()).y.defined());
  EXPECT_ERROR(InvalidArgument, "3 x 3", cdist_backward(x, x, x, pairs, {}, options()));
  EXPECT_ERROR(Unsupported, "hamming",
               cdist_backward(pairs, x, x, pairs, {}, options({Metric::hamming})));
  EXPECT_ERROR(OutOfMemory, "cdist_backward",
               cdist_backward(pairs, x, x, pairs, {}, {.memory = 8}));
}

}  // namespace
}  // namespace gunwale::test
