// The error bounds, on every kernel: each SIMD target of the CPU, and the GPU.
#include <cmath>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_KERNEL(Accuracy);

constexpr Dtype kComputeTypes[] = {Dtype::float32, Dtype::float64};

/// Just below, at or just above a vector or tile width.
std::int64_t near_a_width() {
  constexpr std::int64_t kWidths[] = {2, 4, 6, 8, 16, 64, 128, 256};
  return one_of(kWidths) + below(3) - 1;
}

/// Drops rows until the reference needs at most about `terms` additions.
Recipe affordable(Recipe recipe, std::int64_t terms) {
  const Metric metric = recipe.measure.metric;
  std::int64_t cost = recipe.features;
  if (metric == Metric::mahalanobis) cost *= recipe.features;
  if (metric == Metric::minkowski || metric == Metric::jensenshannon) cost *= 30;
  while (recipe.rows * recipe.columns * cost > terms && recipe.rows + recipe.columns > 8) {
    std::int64_t& side = below(2) == 0 ? recipe.rows : recipe.columns;
    side = side / 2 + 1;
  }
  return recipe;
}

/// `source` with one value replaced.
Tensor with_value(const Tensor& source, std::int64_t row, std::int64_t feature, double value) {
  Tensor result = copy_of(source);
  result.select(0, row).select(0, feature).copy_from(filled(value, {}));
  return result;
}

TEST_P(Accuracy, ShapesAroundVectorAndTileWidths) {
  for (const Measure measure : all_measures()) {
    for (const std::int64_t features : {1, 3, 8, 9, 63, 64, 65, 100}) {
      for (const Dtype dtype : kComputeTypes) {
        const Recipe recipe{measure, near_a_width(), near_a_width(), features, dtype};
        EXPECT_TRUE(cdist_is_right(problem(affordable(recipe, 200'000))));
      }
    }
  }
}

TEST_P(Accuracy, EveryRemainderOfRowsAndColumns) {
  for (const Metric metric : {Metric::euclidean, Metric::cityblock}) {
    for (std::int64_t rows = 1; rows <= 13; ++rows) {
      for (std::int64_t columns = 1; columns <= 33; ++columns) {
        EXPECT_TRUE(cdist_is_right(problem({{metric}, rows, columns, 9})));
      }
    }
  }
}

TEST_P(Accuracy, NarrowRowsAgainstManyColumns) {
  for (const Measure measure : all_measures()) {
    for (const std::int64_t columns : {1028, 1029}) {
      EXPECT_TRUE(cdist_is_right(problem({measure, 35, columns, 3})));
    }
  }
  EXPECT_TRUE(cdist_is_right(problem({{}, 1501, 1028, 3})));
  for (const Data data : kHardData) {
    EXPECT_TRUE(cdist_is_right(problem({{}, 33, 516, 4, Dtype::float32, data})));
    const Problem p = problem({{}, 530, kSelf, 2, Dtype::float32, data});
    EXPECT_TRUE(is_pdist(pdist(p.x, p.options), p));
  }
}

TEST_P(Accuracy, LongRows) {
  for (const Measure measure : all_measures()) {
    if (measure.metric == Metric::mahalanobis) continue;  // quadratic in the features
    for (const Dtype dtype : kComputeTypes) {
      EXPECT_TRUE(cdist_is_right(problem({measure, 3, 5, 768, dtype})));
      EXPECT_TRUE(cdist_is_right(problem({measure, 2, 3, 4096, dtype, Data::uniform})));
    }
  }
}

// Equal terms round the same way at every step, which is the worst case for a running sum.
TEST_P(Accuracy, LongSumsOfEqualTerms) {
  std::vector<double> levels(6);
  for (double& level : levels) level = 0.1 + uniform();
  const Tensor y = tensor(levels, {6, 1}).expand({6, 4096}).contiguous();
  for (const Measure measure :
       {Measure{Metric::sqeuclidean}, Measure{Metric::cityblock}, Measure{Metric::minkowski, 1.5},
        Measure{Metric::inner_product}, Measure{Metric::canberra}, Measure{Metric::braycurtis}}) {
    EXPECT_TRUE(cdist_is_right(problem(filled(1.3, {1, 4096}), y, options(measure))));
  }
}

TEST_P(Accuracy, HardData) {
  for (const Measure measure : all_measures()) {
    for (const Data data : kHardData) {
      for (const Dtype dtype : kComputeTypes) {
        EXPECT_TRUE(
            cdist_is_right(problem(affordable({measure, 19, 70, 33, dtype, data}, 100'000))));
      }
      EXPECT_TRUE(cdist_is_right(problem({measure, 13, 21, 3, Dtype::float32, data})));
    }
  }
}

TEST_P(Accuracy, VeryLargeAndVerySmallMagnitudes) {
  for (const Measure measure : all_measures()) {
    for (const double scale : {1e-30, 1e-19, 1e-10, 1e10, 1e18, 1e30}) {
      for (const Data data : {Data::typical, Data::clusters}) {
        EXPECT_TRUE(cdist_is_right(problem({measure, 5, 17, 12, Dtype::float32, data, scale})));
      }
    }
    for (const double scale : {1e-300, 1e-155, 1e-30, 1e30, 1e153, 1e300}) {
      EXPECT_TRUE(
          cdist_is_right(problem({measure, 5, 17, 12, Dtype::float64, Data::typical, scale})));
    }
  }
}

TEST_P(Accuracy, ASmallExponentCountsGapsFarBelowTheLargest) {
  const Tensor y = tensor({1e20, 1e-27, 2e20, 1e-27, 3e20, 1e-20, 4e20, 1e-27}, {4, 2});
  for (const double p : {0.05, 0.1, 0.5}) {
    EXPECT_TRUE(cdist_is_right(problem(filled(0, {1, 2}), y, options({Metric::minkowski, p}))));
  }
}

TEST_P(Accuracy, NarrowAndComplexInputs) {
  for (const Measure measure : sample_measures()) {
    for (const Dtype dtype : all_dtypes()) {
      EXPECT_TRUE(cdist_is_right(problem({measure, 7, 35, 17, dtype})));
    }
    for (const Data data : kHardData) {
      EXPECT_TRUE(cdist_is_right(problem({measure, 7, 35, 17, Dtype::complex64, data})));
      EXPECT_TRUE(cdist_is_right(problem({measure, 7, 35, 17, Dtype::bfloat16, data})));
    }
  }
}

TEST_P(Accuracy, NanAndInfinityStayInTheirRows) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : {Dtype::float16, Dtype::bfloat16, Dtype::float32, Dtype::float64}) {
      const Problem clean = draw_problem({measure, 7, 20, 11, dtype, Data::uniform});
      Tensor x = with_value(clean.x, 0, 10, kNaN);
      Tensor y = with_value(clean.y, 19, 0, kNaN);
      // An infinity mixes into every whitened feature, with either sign.
      if (measure.metric != Metric::mahalanobis) {
        x = with_value(x, 3, 2, kInf);
        y = with_value(y, 8, 5, kInf);
      }
      DistanceOptions chosen = clean.options;
      chosen.device = options().device;
      EXPECT_TRUE(cdist_is_right(problem(x, y, chosen)));
    }
  }
}

TEST_P(Accuracy, SearchesOnHardData) {
  for (const Measure measure : {Measure{Metric::euclidean}, Measure{Metric::cosine},
                                Measure{Metric::inner_product}, Measure{Metric::chebyshev}}) {
    for (const Data data : kHardData) {
      const Problem p = problem({measure, 7, 600, 19, Dtype::float32, data});
      const double radius = radius_holding(0.05, p);
      const Tensor targets = random_targets(p, 2);
      EXPECT_TRUE(knn_is_right(p, 10));
      EXPECT_TRUE(is_radius(radius_neighbors(p.x, p.y, radius, p.options), p, radius));
      EXPECT_TRUE(is_rank(rank(p.x, p.y, targets, p.options), p, targets));
    }
  }
}

// From this size on, the CPU searches rows rounded to 16 bits.
TEST_P(Accuracy, SearchesWithManyQueries) {
  for (const Data data : {Data::typical, Data::grid, Data::offset, Data::outliers, Data::sorted,
                          Data::magnitudes, Data::clusters}) {
    const Metric metric = data == Data::offset ? Metric::cosine : Metric::euclidean;
    const bool is_wide = data == Data::typical && takes(metric, Dtype::float64);
    const Dtype dtype = is_wide ? Dtype::float64 : Dtype::float32;
    const Problem p = problem({{metric}, 97, 1031, 25, dtype, data});
    const double radius = radius_holding(0.05, p);
    const Tensor targets = random_targets(p, 1);
    EXPECT_TRUE(knn_is_right(p, 10));
    EXPECT_TRUE(is_radius(radius_neighbors(p.x, p.y, radius, p.options), p, radius));
    EXPECT_TRUE(is_rank(rank(p.x, p.y, targets, p.options), p, targets));
  }
}

// With GUNWALE_CUDA_KERNELS set, the GPU computes these on tensor cores, as it does larger calls.
SUITE_ON_EVERY_DEVICE(MatrixProduct);

TEST_P(MatrixProduct, HardData) {
  for (const Measure measure : product_measures()) {
    for (const Data data : kHardData) {
      EXPECT_TRUE(cdist_is_right(problem({measure, 131, 325, 100, Dtype::float32, data})));
    }
  }
}

TEST_P(MatrixProduct, ShapesAroundTileWidths) {
  for (const std::int64_t features : {9, 16, 63, 64, 65, 129, 768, 4096}) {
    for (const Metric metric : {Metric::euclidean, Metric::cosine, Metric::inner_product}) {
      const std::int64_t rows = near_a_width();
      const std::int64_t columns = (1 << 22) / (rows * features) + 1 + below(3);
      const bool tall = below(2) == 0;
      EXPECT_TRUE(cdist_is_right(problem({{metric},
                                          tall ? columns : rows,
                                          tall ? rows : columns,
                                          features,
                                          Dtype::float32,
                                          Data::uniform})));
    }
  }
}

TEST_P(MatrixProduct, Float64) {
  SKIP_UNLESS_TAKEN(Metric::euclidean, Dtype::float64);
  for (const Metric metric : {Metric::euclidean, Metric::sqeuclidean, Metric::cosine}) {
    for (const Data data : kHardData) {
      EXPECT_TRUE(cdist_is_right(problem({{metric}, 131, 163, 37, Dtype::float64, data})));
    }
    const Problem own = problem({{metric}, 290, kSelf, 12, Dtype::float64});
    EXPECT_TRUE(is_pdist(pdist(own.x, own.options), own));
  }
  for (const double scale : {1e-300, 1e-140, 1e150, 1e300}) {
    EXPECT_TRUE(cdist_is_right(problem({{}, 40, 33, 700, Dtype::float64, Data::uniform, scale})));
  }
}

TEST_P(MatrixProduct, MagnitudesDtypesAndWeights) {
  for (const Metric metric : {Metric::euclidean, Metric::cosine, Metric::inner_product}) {
    Recipe recipe{{metric}, 257, 255, 65};
    for (const double scale : {1e-30, 1e-15, 1e15, 1e30}) {
      recipe.scale = scale;
      EXPECT_TRUE(cdist_is_right(problem(recipe)));
    }
    recipe.scale = 1;
    for (const Dtype dtype :
         {Dtype::int16, Dtype::float16, Dtype::bfloat16, Dtype::float64, Dtype::complex64}) {
      recipe.dtype = dtype;
      EXPECT_TRUE(cdist_is_right(problem(recipe)));
    }
    if (!takes_weights(metric)) continue;
    EXPECT_TRUE(
        cdist_is_right(problem({{metric}, 257, 255, 65, Dtype::float32, Data::clusters, 1, true})));
  }
}

TEST_P(MatrixProduct, NanAndInfinityStayInTheirRows) {
  const Tensor x = with_value(with_value(random_rows(130, 64), 0, 63, kNaN), 129, 2, kInf);
  const Tensor y = with_value(with_value(random_rows(510, 64), 509, 0, kNaN), 1, 5, -kInf);
  for (const Metric metric : {Metric::euclidean, Metric::correlation, Metric::inner_product}) {
    EXPECT_TRUE(cdist_is_right(problem(x, y, options({metric}))));
  }
}

// Far more pairs need the direct form than any fixed list of repairs can hold.
TEST_P(MatrixProduct, MostPairsAreClose) {
  EXPECT_TRUE(cdist_is_right(problem({{}, 1100, 1300, 10, Dtype::float32, Data::near_ties})));
  const Tensor same = filled(0.7, {700, 12});
  EXPECT_TRUE(cdist_is_right(problem(same, with_value(same, 699, 0, 1e6), options())));
}

}  // namespace
}  // namespace gunwale::test
