#include <future>
#include <numeric>
#include <thread>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

/// Not a std::exception, so only an exact rethrow can deliver it.
struct Custom {
  int code;
};

using Streams = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Streams,
                         testing::Values(Placement{"cpu", Device::cpu(), Device::cpu()},
                                         Placement{"cuda", Device::cuda(), Device::cuda()}),
                         testing::PrintToStringParamName());

TEST_P(Streams, SyncWorkRunsOnTheCallerAndReturnsItsValue) {
  const Stream stream(device());
  EXPECT_EQ(stream.device(), device());
  EXPECT_EQ(stream.dispatch_sync_with_rethrow([] { return std::this_thread::get_id(); }),
            std::this_thread::get_id());
  EXPECT_EQ(*stream.dispatch_sync_with_rethrow([] { return std::make_unique<int>(7); }), 7);
}

TEST_P(Streams, SyncWorkRethrowsWithTheTypeIntactAndOnlyOnce) {
  const Stream stream(device());
  EXPECT_THROW(stream.dispatch_sync_with_rethrow([] { throw Custom{3}; }), Custom);
  EXPECT_NO_THROW(stream.synchronize());
}

TEST_P(Streams, WorkRunsInTheOrderGiven) {
  const Stream stream(device());
  std::vector<int> order;
  for (int i = 0; i < 300; ++i) {
    const auto work = [&order, i] { order.push_back(i); };
    if (below(10) == 0) {
      stream.dispatch_sync_with_rethrow(work);
    } else {
      stream.dispatch_async(work);
    }
  }
  stream.synchronize();
  std::vector<int> expected(300);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
}

TEST_P(Streams, AsyncWorkBlocksNeitherTheCallerNorAnotherStream) {
  const Stream waiting(device());
  std::promise<int> promise;
  std::future<int> future = promise.get_future();
  int received = 0;
  waiting.dispatch_async([&] { received = future.get(); });
  Stream(device()).dispatch_sync_with_rethrow([&] { promise.set_value(5); });
  waiting.synchronize();
  EXPECT_EQ(received, 5);
}

TEST_P(Streams, TheQueueMayDispatchToItself) {
  const Stream stream(device());
  const auto nested = [&] { return stream.dispatch_sync_with_rethrow([] { return 4; }); };
  int from_async = 0;
  stream.dispatch_async([&] {
    from_async = nested();
    stream.synchronize();
  });
  EXPECT_EQ(stream.dispatch_sync_with_rethrow(nested), 4);
  EXPECT_EQ(from_async, 4);
}

TEST_P(Streams, TheFirstAsyncFailureSurfacesOnceAndLaterWorkRuns) {
  const Stream stream(device());
  bool ran = false;
  stream.dispatch_async([] { throw Custom{1}; });
  stream.dispatch_async([] { throw IoError("second"); });
  stream.dispatch_async([&] { ran = true; });
  EXPECT_THROW(stream.synchronize(), Custom);
  EXPECT_TRUE(ran);
  EXPECT_NO_THROW(stream.synchronize());
}

TEST_P(Streams, CopiesShareDeferredErrors) {
  const Stream stream(device());
  Stream(stream).defer_error(std::make_exception_ptr(OutOfRange("late")));
  EXPECT_NO_THROW(Stream(device()).synchronize());
  EXPECT_ERROR(OutOfRange, "late", stream.synchronize());
}

TEST_P(Streams, EachThreadHasItsOwnDefault) {
  Stream::default_for(device()).defer_error(std::make_exception_ptr(OutOfRange("mine")));
  EXPECT_NO_THROW(
      std::async(std::launch::async, [] { Stream::default_for(device()).synchronize(); }).get());
  EXPECT_ERROR(OutOfRange, "mine", Stream::default_for(device()).synchronize());
}

TEST_P(Streams, WorkFromManyThreadsNeverOverlaps) {
  const Stream stream(device());
  int count = 0;
  const auto increment = [&] {
    const int seen = count;
    std::this_thread::yield();
    count = seen + 1;
  };
  const auto submit = [&] {
    for (int i = 0; i < 25; ++i) {
      stream.dispatch_async(increment);
      stream.dispatch_sync_with_rethrow(increment);
    }
  };
  {
    const std::jthread threads[] = {std::jthread(submit), std::jthread(submit),
                                    std::jthread(submit)};
  }
  stream.synchronize();
  EXPECT_EQ(count, 150);
}

TEST_P(Streams, QueuedWorkOutlivesItsStream) {
  const auto promise = std::make_shared<std::promise<int>>();
  std::future<int> future = promise->get_future();
  Stream(device()).dispatch_async([promise] { promise->set_value(9); });
  EXPECT_EQ(future.get(), 9);
}

TEST_P(Streams, AWrappedHandleIsTheOneUsed) {
  const Stream owner(device());
  const Stream wrapped = Stream::wrap(device(), owner.native_handle());
  EXPECT_EQ(wrapped.native_handle(), owner.native_handle());
  const Context context{.stream = wrapped};
  const Tensor copy = tensor({1, 2}, {2}).to(device(), context).to(Dtype::int8, context);
  owner.synchronize();
  EXPECT_TRUE(holds(copy, {1, 2}));
}

}  // namespace
}  // namespace gunwale::test
