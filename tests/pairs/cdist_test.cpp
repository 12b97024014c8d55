// What each metric means, for every dtype and option.
#include <algorithm>
#include <cmath>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Cdist);

TEST_P(Cdist, APointIsExactlyZeroFromItself) {
  for (const Measure measure : all_measures()) {
    if (measure.metric == Metric::inner_product) continue;
    const Problem p = problem({measure, 30, kSelf, 7, Dtype::float32, Data::uniform});
    if (!p.is_supported) continue;
    const auto distances = cdist(p.x, copy_of(p.x, home()), p.options).to_vector<float>();
    for (int i = 0; i < 30; ++i) EXPECT_EQ(distances[i * 31], 0);
  }
}

TEST_P(Cdist, NearbyLargeValuesDoNotCancel) {
  EXPECT_TRUE(
      holds(cdist(put(tensor({512695}, {1, 1})), put(tensor({512804}, {1, 1})), options()), {109}));
}

TEST_P(Cdist, CosineOfARowWithItselfIsPositiveZero) {
  const Tensor ones = put(tensor({1, 1, 1}, {1, 3}));
  const float distance = cdist(ones, ones, options({Metric::cosine})).to_vector<float>().at(0);
  EXPECT_EQ(distance, 0);
  EXPECT_FALSE(std::signbit(distance));
}

TEST_P(Cdist, OriginAgainstItselfAndAThreeFourFiveTriangle) {
  const Tensor y = put(tensor({0, 0, 3, 4}, {2, 2}));
  for (const std::int64_t rows : {1, 30}) {
    const Tensor distances = cdist(put(filled(0, {rows, 2})), y, options());
    EXPECT_TRUE(same_bits(distances, tensor({0, 5}, {2}).expand({rows, 2})));
  }
}

TEST_P(Cdist, EveryDtypeOfTheOpTableWorksAndNoOther) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : all_dtypes()) {
      const Problem p = problem({measure, 9, 21, 13, dtype});
      EXPECT_TRUE(cdist_is_right(p));
      const bool needs_float64 =
          real_dtype(dtype) == Dtype::float64 || dtype == Dtype::int32 || dtype == Dtype::int64;
      EXPECT_EQ(p.is_supported, (!is_complex(dtype) || takes_complex(measure.metric)) &&
                                    !(needs_float64 && device() == kVulkan));
    }
  }
}

TEST_P(Cdist, MinkowskiTakesAnyExponent) {
  for (const double p : {0.0, 0.1, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 7.25, 50.0, 1000.0, kInf}) {
    for (const Dtype dtype : {Dtype::float32, Dtype::float64, Dtype::complex64}) {
      for (const bool weighted : {false, true}) {
        EXPECT_TRUE(cdist_is_right(
            problem({{Metric::minkowski, p}, 9, 21, 19, dtype, Data::typical, 1, weighted})));
      }
    }
  }
}

TEST_P(Cdist, WeightsKeepTheBounds) {
  for (const Measure measure : all_measures()) {
    if (!takes_weights(measure.metric)) continue;
    for (const Dtype dtype : {Dtype::float16, Dtype::float32, Dtype::float64, Dtype::complex64}) {
      for (const Data data : {Data::typical, Data::offset, Data::near_ties}) {
        EXPECT_TRUE(cdist_is_right(problem({measure, 11, 37, 21, dtype, data, 1, true})));
      }
    }
  }
}

TEST_P(Cdist, VariancesAndCovarianceComeFromBothInputs) {
  for (const Metric metric : {Metric::seuclidean, Metric::mahalanobis}) {
    for (const Dtype dtype : {Dtype::int8, Dtype::float32, Dtype::float64, Dtype::complex64}) {
      if (is_complex(dtype) && !takes_complex(metric)) continue;
      Recipe recipe{{metric}, 40, 90, 6, dtype};
      recipe.estimated = true;
      EXPECT_TRUE(cdist_is_right(problem(recipe)));
      if (dtype == Dtype::int8) continue;
      for (const double scale : {1e-30, 1e30}) {
        recipe.scale = scale;
        EXPECT_TRUE(cdist_is_right(problem(recipe)));
      }
      recipe.scale = 1;
      recipe.data = Data::offset;
      EXPECT_TRUE(cdist_is_right(problem(recipe)));
    }
  }
}

TEST_P(Cdist, HalfResultsAreTheFloat32ResultRoundedOnce) {
  for (const Measure measure : all_measures()) {
    for (const Dtype half : {Dtype::float16, Dtype::bfloat16}) {
      Problem p = problem({measure, 23, 67, 12, half});
      if (!p.is_supported) continue;
      const Tensor narrow = cdist(p.x, p.y, p.options);
      p.options.dtype = Dtype::float32;
      const Tensor wide = cdist(p.x, p.y, p.options);
      EXPECT_TRUE(is_cdist(wide, p));
      EXPECT_TRUE(same_bits(narrow, wide.to(half)));
    }
  }
}

TEST_P(Cdist, TheResultTakesAnyFloatingDtype) {
  for (const Measure measure : sample_measures()) {
    for (const Dtype input : {Dtype::uint8, Dtype::float16, Dtype::float32, Dtype::float64}) {
      Problem p = problem({measure, 7, 35, 10, input});
      if (!p.is_supported) continue;
      for (const Dtype result : {Dtype::float16, Dtype::bfloat16, Dtype::float32, Dtype::float64}) {
        begin_variant("as " + to_string(result));
        p.options.dtype = result;
        p.is_supported = takes(measure.metric, result);
        EXPECT_TRUE(cdist_is_right(p));
      }
    }
  }
}

TEST_P(Cdist, IntegersNeitherWrapNorLoseDigits) {
  const auto distance = [](double a, double b, Dtype dtype) {
    return cdist(put(tensor({a}, {1, 1}, dtype)), put(tensor({b}, {1, 1}, dtype)), options());
  };
  EXPECT_TRUE(holds(distance(0, 255, Dtype::uint8), {255}));
  EXPECT_TRUE(holds(distance(-128, 127, Dtype::int8), {255}));
  EXPECT_TRUE(holds(distance(-32768, 32767, Dtype::int16), {65535}));
  if (!takes(Metric::euclidean, Dtype::int64)) return;
  EXPECT_TRUE(holds(distance(2147483646, 2147483647, Dtype::int32), {1}));
  EXPECT_TRUE(holds(distance(0x1p52, 0x1p52 + 3, Dtype::int64), {3}));
}

TEST_P(Cdist, Float16SquaresMayPassItsLargestValue) {
  const Tensor x = put(tensor({0, 0}, {1, 2}, Dtype::float16));
  const Tensor y = put(tensor({3072, 4096, 60000, 60000}, {2, 2}, Dtype::float16));
  EXPECT_TRUE(holds(cdist(x, y, options()), {5120, kInf}));
}

TEST_P(Cdist, ZeroAndConstantRowsFollowScipy) {
  const Tensor x = put(tensor({0, 0, 0}, {1, 3}));
  const Tensor y = put(tensor({0, 0, 0, 2, 2, 2}, {2, 3}));
  EXPECT_TRUE(holds(cdist(x, y, options({Metric::cosine})), {kNaN, kNaN}));
  EXPECT_TRUE(holds(cdist(x, y, options({Metric::jaccard})), {0, 1}));
  EXPECT_TRUE(holds(cdist(x, y, options({Metric::canberra})), {0, 3}));
  EXPECT_TRUE(holds(cdist(put(tensor({1, 2, 4}, {1, 3})), y, options({Metric::correlation})),
                    {kNaN, kNaN}));
}

TEST_P(Cdist, NoRowsGiveAnEmptyResult) {
  for (const Measure measure : all_measures()) {
    EXPECT_TRUE(cdist_is_right(problem({measure, 0, 5, 3})));
    EXPECT_TRUE(cdist_is_right(problem({measure, 5, 0, 3})));
    EXPECT_TRUE(cdist_is_right(problem({measure, 0, 0, 3})));
  }
}

TEST_P(Cdist, NoFeaturesGiveEmptySums) {
  for (const Measure measure : all_measures()) {
    // These three would divide an empty sum by another, which SciPy leaves undefined.
    if (measure.metric == Metric::hamming || measure.metric == Metric::braycurtis ||
        measure.metric == Metric::jensenshannon) {
      continue;
    }
    EXPECT_TRUE(cdist_is_right(problem({measure, 5, 19, 0})));
  }
}

}  // namespace
}  // namespace gunwale::test
