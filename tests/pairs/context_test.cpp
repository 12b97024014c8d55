// What a call runs with: progress, cancellation, streams, allocators, threads and processes.
#include <sys/wait.h>
#include <unistd.h>

#include <stdexcept>
#include <thread>

#include "support/fixture.hpp"
#include "support/streaming.hpp"

namespace gunwale::test {
namespace {

using Call = std::function<void(const DistanceOptions&)>;

/// Runs `check` on each op, under a budget that forces many tiles.
void for_each_op(const Problem& p, const std::function<void(const Call&, DistanceOptions)>& check) {
  const Tensor targets = random_targets(p, 1);
  const auto run = [&](const std::string& op, Delivery delivery, const Call& call) {
    begin_variant(op);
    PlanRequest request = request_for(p, 1, delivery);
    if (op == "pdist") request.y.reset();
    DistanceOptions options = p.options;
    options.memory = tight_budgets(op, request, options)[1];
    check(call, options);
  };
  run("cdist", Delivery::array, [&](const auto& options) { cdist(p.x, p.y, options); });
  run("cdist", Delivery::tiles, [&](const auto& options) {
    collect_tiles(cdist_tiles(p.x, p.y, options), p.x.size(0), p.y.size(0), Dtype::float32);
  });
  run("pdist", Delivery::array, [&](const auto& options) { pdist(p.x, options); });
  run("knn", Delivery::array, [&](const auto& options) { knn(p.x, p.y, 1, options); });
  run("radius_neighbors", Delivery::array,
      [&](const auto& options) { radius_neighbors(p.x, p.y, 3, options); });
  run("rank", Delivery::array, [&](const auto& options) { rank(p.x, p.y, targets, options); });
}

/// Hands out the library's own memory, filled with NaN, until it has served `allowed` requests.
class TestAllocator : public Allocator {
 public:
  explicit TestAllocator(int allowed) : allowed_(allowed) {}

  std::shared_ptr<void> allocate(std::int64_t bytes, const Stream& stream) override {
    if (served == allowed_) return nullptr;
    ++served;
    const Tensor block = Tensor::empty({bytes}, Dtype::uint8, stream.device(), {.stream = stream});
    block.copy_from(filled(255, {}, Dtype::uint8).expand({bytes}), {.stream = stream});
    return {std::make_shared<Tensor>(block), block.raw_data()};
  }

  int served = 0;

 private:
  int allowed_;
};

/// A device that reports room, most of which another program takes after `requests` of ours.
class ShrinkingAllocator : public Allocator {
 public:
  ShrinkingAllocator(int requests, std::int64_t room) : requests_(requests), room_(room) {}

  std::shared_ptr<void> allocate(std::int64_t bytes, const Stream& stream) override {
    std::erase_if(blocks_, [](const auto& block) { return block.first.expired(); });
    std::int64_t held = bytes;
    for (const auto& block : blocks_) held += block.second;
    if (served >= requests_ && held > room_) {
      ++refused;
      return nullptr;
    }
    ++served;
    peak = std::max(peak, held);
    std::shared_ptr<void> block = memory_.allocate(bytes, stream);
    blocks_.emplace_back(block, bytes);
    return block;
  }

  int served = 0;
  int refused = 0;
  std::int64_t peak = 0;

 private:
  int requests_;
  std::int64_t room_;
  TestAllocator memory_{-1};
  std::vector<std::pair<std::weak_ptr<void>, std::int64_t>> blocks_;
};

SUITE_ON_EVERY_DEVICE(Contexts);

TEST_P(Contexts, ProgressRisesToItsTotalOnTheCallingThread) {
  for_each_op(problem({{}, 600, 900, 16}), [](const Call& call, DistanceOptions options) {
    const std::thread::id caller = std::this_thread::get_id();
    std::int64_t last_done = 0;
    std::int64_t last_total = -1;
    options.context.progress = [&](std::int64_t done, std::int64_t total) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      EXPECT_GE(done, last_done);
      EXPECT_LE(done, total);
      last_done = done;
      last_total = total;
    };
    call(options);
    EXPECT_EQ(last_done, last_total);
    EXPECT_GE(last_total, 600 * 599 / 2);
  });
}

TEST_P(Contexts, CancellingEndsTheCallAndFreesItsMemory) {
  const Problem p = problem({{}, 600, 900, 16});
  for_each_op(p, [](const Call& call, DistanceOptions options) {
    const std::int64_t held = memory_stats(device()).current_bytes;
    const std::thread::id caller = std::this_thread::get_id();
    options.context.cancelled = [&] {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      return true;
    };
    EXPECT_ERROR(Cancelled, "", call(options));
    EXPECT_EQ(memory_stats(device()).current_bytes, held);
  });
  EXPECT_TRUE(knn_is_right(p, 3));
}

// These calls would visit 10^11 pairs, so they are polled many times before they could end.
TEST_P(Contexts, CancellingPartWay) {
  const Tensor rows = put(random_rows(320'000, 2, Dtype::float32, Data::uniform));
  bool cancel = false;
  DistanceOptions chosen = options({Metric::cityblock});
  chosen.memory = parse_bytes("16MiB");
  chosen.context.cancelled = [&] { return cancel; };

  CdistTiles tiles = cdist_tiles(rows, rows, chosen);
  EXPECT_TRUE(tiles.next());
  cancel = true;
  EXPECT_TRUE(throws<Cancelled>(
      [&] {
        while (tiles.next()) continue;
      },
      "cdist"));
  EXPECT_FALSE(tiles.next());

  cancel = false;
  chosen.context.progress = [&](std::int64_t done, std::int64_t total) {
    cancel = done > 0 && done < total;
  };
  EXPECT_ERROR(Cancelled, "knn", knn(rows, rows, 1, chosen));
}

TEST_P(Contexts, WhatACallbackThrowsReachesTheCaller) {
  const Problem p = problem({{}, 300, 400, 16});
  for_each_op(p, [](const Call& call, DistanceOptions options) {
    options.context.progress = [](std::int64_t, std::int64_t) { throw std::range_error("mine"); };
    EXPECT_ERROR(std::range_error, "mine", call(options));
    options.context.progress = {};
    options.context.cancelled = []() -> bool { throw std::domain_error("mine"); };
    EXPECT_ERROR(std::domain_error, "mine", call(options));
  });
  EXPECT_TRUE(cdist_is_right(p));
}

TEST_P(Contexts, ACallbackMayCallTheLibrary) {
  Problem outer = problem({{}, 300, 400, 16});
  const Problem inner = problem({{Metric::cityblock}, 40, 50, 16});
  Tensor nested;
  outer.options.context.progress = [&](std::int64_t, std::int64_t) {
    nested = cdist(inner.x, inner.y, inner.options);
  };
  EXPECT_TRUE(cdist_is_right(outer));
  EXPECT_TRUE(is_cdist(nested, inner));
}

TEST_P(Contexts, ACallComesAfterTheWorkQueuedOnItsStream) {
  Problem p = problem({{}, 300, 700, 20});
  const Stream stream(device());
  const Tensor x = put(filled(kNaN, p.x.shape()));
  Stream::default_for(device()).synchronize();
  p.options.context.stream = stream;
  const Context copy_context = home() == device() ? p.options.context : Context{};
  stream.dispatch_async([&] { x.copy_from(p.x, copy_context); });
  const Tensor result = cdist(x, p.y, p.options);
  stream.synchronize();
  EXPECT_TRUE(is_cdist(result, p));
}

TEST_P(Contexts, AnOpsErrorCrossesTheQueue) {
  Problem p = problem({{}, 5, 9, 4});
  const Stream stream(device());
  Stream::default_for(device()).synchronize();
  p.options.context.stream = stream;
  const auto search = [&] { return knn(p.x, p.y, 10, p.options); };
  EXPECT_ERROR(InvalidArgument, "knn: ", stream.dispatch_sync_with_rethrow(search));
  stream.dispatch_async(search);
  EXPECT_ERROR(InvalidArgument, "knn: ", stream.synchronize());
  const Neighbors result = knn(p.x, p.y, 9, p.options);
  stream.synchronize();
  EXPECT_TRUE(is_knn(result, p, 9));
}

TEST_P(Contexts, TheStreamMustBeOnTheDeviceThatComputes) {
  if (!has_cuda()) GTEST_SKIP() << "needs a second device";
  Problem p = problem({{}, 5, 9, 4});
  p.options.device = device();
  p.options.context.stream = Stream(device().is_cpu() ? Device::cuda() : Device::cpu());
  EXPECT_ERROR(InvalidArgument, "stream", cdist(p.x, p.y, p.options));
}

TEST_P(Contexts, TheCallersAllocatorServesDirtyMemory) {
  for (const Measure measure : sample_measures()) {
    Problem p = problem({measure, 131, 803, 41, Dtype::float32, Data::clusters});
    const auto allocator = std::make_shared<TestAllocator>(-1);
    p.options.context.allocator = allocator;
    const double radius = radius_holding(0.05, p);
    const Tensor targets = random_targets(p, 2);
    EXPECT_TRUE(cdist_is_right(p));
    EXPECT_TRUE(knn_is_right(p, 9));
    EXPECT_TRUE(is_radius(radius_neighbors(p.x, p.y, radius, p.options), p, radius));
    EXPECT_TRUE(is_rank(rank(p.x, p.y, targets, p.options), p, targets));
    EXPECT_GE(allocator->served, 4);
  }
}

TEST_P(Contexts, AnAllocatorMayRunOutAtAnyRequest) {
  const Problem p = problem({{}, 100, 200, 16});
  for_each_op(p, [](const Call& call, DistanceOptions options) {
    const std::int64_t held = memory_stats(device()).current_bytes;
    const auto counter = std::make_shared<TestAllocator>(-1);
    options.context.allocator = counter;
    call(options);
    ASSERT_GT(counter->served, 0);
    for (int allowed = 0; allowed < counter->served; allowed += 1 + allowed / 8) {
      options.context.allocator = std::make_shared<TestAllocator>(allowed);
      EXPECT_ERROR(OutOfMemory, "", call(options));
      EXPECT_EQ(memory_stats(device()).current_bytes, held);
    }
  });
  EXPECT_TRUE(cdist_is_right(p));
}

TEST_P(Contexts, ACallPlansAgainWhenMemoryShrinks) {
  // Cosine needs scratch on every device, however small the call.
  const Problem p = problem({{Metric::cosine}, 40, 900, 200});
  const Tensor targets = random_targets(p, 1);
  const double radius = radius_holding(0.02, p);
  const auto survives = [&](const std::string& op, const auto& call) {
    begin_variant(op);
    DistanceOptions options = p.options;
    const auto roomy = std::make_shared<ShrinkingAllocator>(0, kUnlimited);
    options.context.allocator = roomy;
    const auto expected = call(options);
    // The last request of a radius search comes between its two passes.
    for (const int requests : {0, roomy->served / 2, roomy->served - 1}) {
      const auto shrinking = std::make_shared<ShrinkingAllocator>(requests, roomy->peak / 2);
      options.context.allocator = shrinking;
      EXPECT_TRUE(same_bits(call(options), expected)) << requests;
      EXPECT_GT(shrinking->refused, 0) << requests;
    }
  };
  survives("cdist", [&](const auto& options) { return cdist(p.x, p.y, options); });
  survives("pdist", [&](const auto& options) { return pdist(p.y.slice(0, 0, 520), options); });
  survives("knn", [&](const auto& options) { return knn(p.x, p.y, 5, options); });
  survives("rank", [&](const auto& options) { return rank(p.x, p.y, targets, options); });
  survives("radius_neighbors",
           [&](const auto& options) { return radius_neighbors(p.x, p.y, radius, options); });
}

TEST_P(Contexts, EightThreadsMixGoodAndBadCalls) {
  const Problem p = problem({{}, 100, 300, 20});
  const Tensor distances = cdist(p.x, p.y, p.options);
  const Neighbors nearest = knn(p.x, p.y, 3, p.options);
  const Index index(p.y, p.options);
  const Tensor host_rows = p.y.to(Device::cpu());
  const Stream shared(device());
  Stream::default_for(device()).synchronize();
  const std::int64_t held = memory_stats(device()).current_bytes;

  const auto make_bad_call = [&](int kind, DistanceOptions bad) {
    if (kind == 0) {
      EXPECT_ERROR(InvalidArgument, "features", cdist(p.x, p.y.slice(1, 0, 5), bad));
      EXPECT_ERROR(InvalidArgument, "knn", index.knn(p.x, 301, {.context = bad.context}));
    } else if (kind == 1) {
      EXPECT_ERROR(OutOfRange, "target",
                   rank(p.x, p.y, put(filled(300, {100}, Dtype::int64)), bad));
    } else if (kind == 2) {
      bad.metric = Metric::cosine;
      bad.context.allocator = std::make_shared<TestAllocator>(3);
      EXPECT_ERROR(OutOfMemory, "", pdist(p.y, bad));
    } else if (kind == 3) {
      bad.context.cancelled = [] { return true; };
      EXPECT_ERROR(Cancelled, "", radius_neighbors(p.x, p.y, 1, bad));
    } else {
      const auto failing = source_of(host_rows, [] { throw IoError("the file is gone"); });
      EXPECT_ERROR(IoError, "gone", knn(p.x, failing, 3, bad));
    }
  };
  const auto work = [&](int thread) {
    DistanceOptions own = p.options;
    const Stream stream = thread % 2 == 0 ? shared : Stream(device());
    own.context.stream = stream;
    for (int round = 0; round < 10; ++round) {
      make_bad_call((thread + round) % 5, own);
      const Tensor all = cdist(p.x, p.y, own);
      const Neighbors found = index.knn(p.x, 3, {.context = own.context});
      stream.synchronize();
      EXPECT_TRUE(same_bits(all, distances));
      EXPECT_TRUE(same_bits(found, nearest));
    }
  };
  {
    std::vector<std::jthread> threads(8);
    for (int thread = 0; thread < 8; ++thread) threads[thread] = std::jthread(work, thread);
  }
  EXPECT_EQ(memory_stats(device()).current_bytes, held);
}

TEST_P(Contexts, ThreadsCallAtOnceOnTheirOwnStreamsOrOne) {
  const Problem p = problem({{}, 300, 700, 20});
  const Tensor expected = cdist(p.x, p.y, p.options).to(Device::cpu());
  const Stream shared(device());
  std::vector<Tensor> results(6);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] {
        const Stream stream = i % 3 == 0   ? Stream::default_for(device())
                              : i % 3 == 1 ? Stream(device())
                                           : shared;
        DistanceOptions chosen = p.options;
        chosen.context.stream = stream;
        for (int repeat = 0; repeat < 3; ++repeat) results[i] = cdist(p.x, p.y, chosen);
        stream.synchronize();
      });
    }
  }
  for (const Tensor& result : results) EXPECT_TRUE(same_bits(result, expected));
}

TEST(Fork, TheChildComputesOnThreadsOfItsOwn_cpu) {
  const Problem p = draw_problem({{}, 600, 900, 32});
  const Tensor expected = cdist(p.x, p.y);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(120);  // turns a deadlock into a failure
    _exit(same_bits(cdist(p.x, p.y), expected) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(same_bits(cdist(p.x, p.y), expected));
}

}  // namespace
}  // namespace gunwale::test
