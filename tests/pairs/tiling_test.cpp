// However a call is cut up and delivered, it gives the same bits and keeps to its plan.
#include "support/fixture.hpp"
#include "support/streaming.hpp"

namespace gunwale::test {
namespace {

/// Large enough for tensor cores and for many tiles each way. Clusters call for repairs.
Recipe tiled(Measure measure, std::int64_t rows, std::int64_t columns) {
  Recipe recipe{measure, rows, columns, 20, Dtype::float32, Data::clusters};
  recipe.estimated = measure.metric == Metric::seuclidean || measure.metric == Metric::mahalanobis;
  return recipe;
}

constexpr Measure kMeasures[] = {
    {Metric::euclidean}, {Metric::correlation}, {Metric::cityblock}, {Metric::seuclidean}};

/// Checks the memory held between its construction and `expect_within`.
class MemoryWatch {
 public:
  explicit MemoryWatch(Device device) : device_(device) {
    reset_peak_memory(device_);
    reset_peak_memory(Device::cpu());
  }

  /// `on_host` is what the test itself, or the call as its result, has allocated there.
  void expect_within(const Plan& plan, std::int64_t on_host) const {
    const std::int64_t host_peak = memory_stats(Device::cpu()).peak_bytes - host_before_;
    if (device_.is_cpu()) {
      EXPECT_LE(host_peak, plan.peak_bytes + on_host);
    } else {
      EXPECT_LE(memory_stats(device_).peak_bytes - device_before_, plan.peak_bytes);
      EXPECT_LE(host_peak, plan.host_scratch_bytes + on_host);
    }
  }

 private:
  Device device_;
  std::int64_t device_before_ = memory_stats(device_).current_bytes;
  std::int64_t host_before_ = memory_stats(Device::cpu()).current_bytes;
};

/// Runs `call` with no budget and with tight ones, on several numbers of threads.
template <class Result, class Call>
void expect_same_under_budgets(const std::string& op, const PlanRequest& request,
                               DistanceOptions options, const Result& expected, Call call) {
  std::vector<std::int64_t> budgets = tight_budgets(op, request, options);
  budgets.push_back(kUnlimited);
  for (std::size_t i = 0; i < budgets.size(); ++i) {
    options.memory = budgets[i];
    options.context.threads = static_cast<int>(i);
    begin_variant("memory " + std::to_string(budgets[i]) + ", threads " + std::to_string(i) +
                  ", delivery " + std::to_string(static_cast<int>(request.delivery)) +
                  (request.x.streamed ? ", from sources" : ""));
    const Plan planned = plan(op, request, options);
    EXPECT_LE(planned.scratch_bytes, budgets[i]);
    EXPECT_LE(planned.host_scratch_bytes, budgets[i]);
    EXPECT_TRUE(same_bits(call(options), expected));
  }
}

/// The same problem with its inputs read from sources.
struct Streamed {
  Streamed(const Problem& problem, Device device)
      : x(source_of(problem.x)),
        y(problem.is_self() ? Rows() : Rows(source_of(problem.y))),
        options(problem.options) {
    options.device = device;
  }

  [[nodiscard]] PlanRequest request(Delivery delivery, std::int64_t k = 1) const {
    return {Operand::of(x), y.defined() ? std::optional(Operand::of(y)) : std::nullopt, k,
            delivery};
  }

  Rows x;
  Rows y;
  DistanceOptions options;
};

struct Discard : TileSink {
  void begin(const Shape& /*shape*/, Dtype /*dtype*/) override {}
  void write(std::int64_t /*position*/, const Tensor& /*values*/) override {}
};

SUITE_ON_EVERY_DEVICE(Tiling);

TEST_P(Tiling, CdistAsAnArrayAndAsTiles) {
  for (const Measure measure : kMeasures) {
    const Problem p = problem(tiled(measure, 401, 613));
    const Tensor expected = cdist(p.x, p.y, p.options);
    EXPECT_TRUE(is_cdist(expected, p));
    expect_same_under_budgets("cdist", request_for(p), p.options, expected,
                              [&](const auto& options) { return cdist(p.x, p.y, options); });

    const PlanRequest request = request_for(p, 1, Delivery::tiles);
    std::int64_t most_tiles = 0;
    expect_same_under_budgets("cdist", request, p.options, expected, [&](const auto& options) {
      std::int64_t count = 0;
      Tensor result =
          collect_tiles(cdist_tiles(p.x, p.y, options), 401, 613, Dtype::float32, &count);
      EXPECT_EQ(count, plan("cdist", request, options).tiles);
      most_tiles = std::max(most_tiles, count);
      return result;
    });
    EXPECT_GT(most_tiles, 1);
  }
}

TEST_P(Tiling, CdistAndPdistFromSourcesToSinks) {
  for (const Measure measure : kMeasures) {
    for (const std::int64_t columns : {std::int64_t{450}, kSelf}) {
      const Problem p = problem(tiled(measure, columns == kSelf ? 660 : 470, columns));
      const Tensor expected = p.is_self() ? pdist(p.x, p.options) : cdist(p.x, p.y, p.options);
      const std::string op = p.is_self() ? "pdist" : "cdist";
      const Streamed s(p, device());
      expect_same_under_budgets(
          op, s.request(Delivery::array), s.options, expected, [&](const auto& options) {
            return p.is_self() ? pdist(s.x, options) : cdist(s.x, s.y, options);
          });
      for (const Delivery delivery : {Delivery::sink, Delivery::sequential_sink}) {
        expect_same_under_budgets(
            op, s.request(delivery), s.options, expected, [&](const auto& options) {
              return collect_runs(delivery == Delivery::sequential_sink, [&](TileSink& sink) {
                p.is_self() ? pdist(s.x, sink, options) : cdist(s.x, s.y, sink, options);
              });
            });
      }
    }
  }
}

TEST_P(Tiling, Pdist) {
  for (const Measure measure : kMeasures) {
    const Problem p = problem(tiled(measure, 701, kSelf));
    const Tensor expected = pdist(p.x, p.options);
    EXPECT_TRUE(is_pdist(expected, p));
    expect_same_under_budgets("pdist", request_for(p), p.options, expected,
                              [&](const auto& options) { return pdist(p.x, options); });
  }
}

TEST_P(Tiling, Knn) {
  for (const Measure measure : kMeasures) {
    for (const std::int64_t columns : {std::int64_t{1500}, kSelf}) {
      Problem p = problem(tiled(measure, columns == kSelf ? 500 : 150, columns));
      const std::int64_t k = measure.metric == Metric::euclidean ? 300 : 7;
      const Neighbors expected = knn(p.x, p.y, k, p.options);
      EXPECT_TRUE(is_knn(expected, p, k));
      expect_same_under_budgets("knn", request_for(p, k), p.options, expected,
                                [&](const auto& options) { return knn(p.x, p.y, k, options); });
      const Streamed s(p, device());
      expect_same_under_budgets(
          "knn", s.request(Delivery::sink, k), s.options, expected, [&](const auto& options) {
            return collect_neighbors([&](NeighborSink& sink) { knn(s.x, s.y, k, sink, options); });
          });
    }
  }
}

TEST_P(Tiling, RadiusAndRank) {
  for (const std::int64_t columns : {std::int64_t{1500}, kSelf}) {
    Problem p = problem(tiled({}, columns == kSelf ? 500 : 150, columns));
    p.options.exclude = random_exclusions(p, 9);
    const Tensor targets = random_targets(p, 3);
    const Ranks ranks = rank(p.x, p.y, targets, p.options);
    EXPECT_TRUE(is_rank(ranks, p, targets));
    const Streamed r(p, device());
    expect_same_under_budgets(
        "rank", request_for(p, 3), p.options, ranks,
        [&](const auto& options) { return rank(p.x, p.y, targets, options); });
    expect_same_under_budgets(
        "rank", r.request(Delivery::array, 3), r.options, ranks,
        [&](const auto& options) { return rank(r.x, r.y, targets, options); });

    p.options.each_pair_once = p.is_self();
    const Streamed s(p, device());
    for (const double radius : {radius_holding(0.02, p), kInf}) {
      const RadiusNeighbors pairs = radius_neighbors(p.x, p.y, radius, p.options);
      EXPECT_TRUE(is_radius(pairs, p, radius));
      expect_same_under_budgets(
          "radius_neighbors", request_for(p), p.options, pairs,
          [&](const auto& options) { return radius_neighbors(p.x, p.y, radius, options); });
      expect_same_under_budgets("radius_neighbors", s.request(Delivery::sink), s.options, pairs,
                                [&](const auto& options) {
                                  return collect_pairs(p.x.size(0), [&](PairSink& sink) {
                                    radius_neighbors(s.x, s.y, radius, sink, options);
                                  });
                                });
    }
  }
}

TEST_P(Tiling, TheSmallestTiles) {
  const Problem p = problem(tiled({}, 11, 83));
  const Streamed s(p, device());
  const Tensor targets = random_targets(p, 2);
  expect_same_under_budgets("cdist", s.request(Delivery::sequential_sink), s.options,
                            cdist(p.x, p.y, p.options), [&](const auto& options) {
                              return collect_runs(
                                  true, [&](TileSink& sink) { cdist(s.x, s.y, sink, options); });
                            });
  expect_same_under_budgets("knn", s.request(Delivery::array, 40), s.options,
                            knn(p.x, p.y, 40, p.options),
                            [&](const auto& options) { return knn(s.x, s.y, 40, options); });
  expect_same_under_budgets("rank", s.request(Delivery::array, 2), s.options,
                            rank(p.x, p.y, targets, p.options),
                            [&](const auto& options) { return rank(s.x, s.y, targets, options); });
  expect_same_under_budgets("radius_neighbors", s.request(Delivery::sink), s.options,
                            radius_neighbors(p.x, p.y, kInf, p.options), [&](const auto& options) {
                              return collect_pairs(11, [&](PairSink& sink) {
                                radius_neighbors(s.x, s.y, kInf, sink, options);
                              });
                            });

  const Problem self = problem(tiled({}, 37, kSelf));
  const Streamed t(self, device());
  expect_same_under_budgets("pdist", t.request(Delivery::sequential_sink), t.options,
                            pdist(self.x, self.options), [&](const auto& options) {
                              return collect_runs(
                                  true, [&](TileSink& sink) { pdist(t.x, sink, options); });
                            });
}

TEST_P(Tiling, EveryMetricAndWidthOfResult) {
  constexpr Dtype kDtypes[] = {Dtype::float16, Dtype::float32, Dtype::float64};
  for (const Measure measure : all_measures()) {
    Recipe recipe = tiled(measure, 139, 150);
    recipe.features = 9;
    recipe.data = Data::typical;
    recipe.dtype = kDtypes[below(takes(measure.metric, Dtype::float64) ? 3 : 2)];
    const Problem p = problem(recipe);
    if (!p.is_supported) continue;
    const Streamed s(p, device());
    expect_same_under_budgets("cdist", s.request(Delivery::array), s.options,
                              cdist(p.x, p.y, p.options),
                              [&](const auto& options) { return cdist(s.x, s.y, options); });
  }
}

TEST_P(Tiling, TheDevicesOtherLimitsOnlyChangeTheTiles) {
  const Problem p = problem(tiled({}, 530, 1100));
  const Tensor expected = cdist(p.x, p.y, p.options);
  const Neighbors nearest = knn(p.x, p.y, 5, p.options);
  for (const Limits& limits : {Limits{.available = 1 << 21}, Limits{.max_buffer = 1 << 19},
                               Limits{.max_elements = 1 << 17}, Limits{.max_grid = 3}}) {
    DistanceOptions chosen = p.options;
    chosen.context.limits = limits;
    chosen.out = put(filled(kNaN, expected.shape()));
    EXPECT_TRUE(same_bits(cdist(p.x, p.y, chosen), expected));
    chosen.out = {};
    EXPECT_TRUE(same_bits(knn(p.x, p.y, 5, chosen), nearest));
    for (auto tiles = cdist_tiles(p.x, p.y, chosen); const auto tile = tiles.next();) {
      EXPECT_LE(tile->values.nbytes(), std::min(limits.max_buffer, limits.available));
      EXPECT_LE(tile->values.numel(), limits.max_elements);
    }
  }
}

TEST_P(Tiling, EmptyResultsReachSinksAndTiles) {
  const Problem p = problem({{}, 0, 5, 3});
  const Tensor runs = collect_runs(true, [&](TileSink& sink) { cdist(p.x, p.y, sink, p.options); });
  const Neighbors nearest =
      collect_neighbors([&](NeighborSink& sink) { knn(p.x, p.y, 2, sink, p.options); });
  EXPECT_TRUE(is_cdist(runs, p));
  EXPECT_TRUE(is_knn(nearest, p, 2));
  EXPECT_FALSE(cdist_tiles(p.x, p.y, p.options).next());
}

TEST_P(Tiling, CallsKeepToTheirPlans) {
  for (const Measure measure : {Measure{}, Measure{Metric::cosine}, Measure{Metric::canberra},
                                Measure{Metric::mahalanobis}}) {
    const Problem p = problem(tiled(measure, 500, 600));
    if (!p.is_supported) continue;
    const Tensor targets = random_targets(p, 4);
    const auto check = [&](const std::string& op, PlanRequest request, const auto& call) {
      if (op == "pdist") request.y.reset();
      DistanceOptions chosen = p.options;
      for (const std::int64_t budget : {tight_budgets(op, request, chosen)[1], kUnlimited}) {
        begin_variant(op + ", memory " + std::to_string(budget));
        chosen.memory = budget;
        const Plan planned = plan(op, request, chosen);
        const bool result_on_host = request.delivery == Delivery::array && home() != device();
        const MemoryWatch watch(device());
        call(chosen);
        watch.expect_within(planned, result_on_host ? planned.output_bytes : 0);
      }
    };
    Discard sink;
    check("cdist", request_for(p), [&](const auto& o) { cdist(p.x, p.y, o); });
    check("cdist", request_for(p, 1, Delivery::sink),
          [&](const auto& o) { cdist(p.x, p.y, sink, o); });
    check("cdist", request_for(p, 1, Delivery::tiles), [&](const auto& o) {
      for (auto tiles = cdist_tiles(p.x, p.y, o); tiles.next();) continue;
    });
    check("pdist", request_for(p), [&](const auto& o) { pdist(p.x, o); });
    check("knn", request_for(p, 40), [&](const auto& o) { knn(p.x, p.y, 40, o); });
    check("rank", request_for(p, 4), [&](const auto& o) { rank(p.x, p.y, targets, o); });
    check("radius_neighbors", request_for(p),
          [&](const auto& o) { EXPECT_EQ(radius_neighbors(p.x, p.y, 0, o).indices.numel(), 0); });
  }
}

}  // namespace
}  // namespace gunwale::test
