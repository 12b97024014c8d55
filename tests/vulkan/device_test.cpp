// What only the Vulkan back end can get wrong: its device's limits, failures and silent caps.
#include <cstdlib>
#include <utility>

#include "backends/vulkan/runtime/driver.hpp"
#include "backends/vulkan/runtime/pipelines.hpp"
#include "gunwale/ops.hpp"
#include "support/fixture.hpp"
#include "support/losses.hpp"

namespace gunwale::test {
namespace {

using detail::vulkan::api;

GUNWALE_INSTANTIATE(VulkanDevice, (std::vector{Placement{"vulkan", kVulkan, kVulkan}}));

/// Stands in for one of the driver's functions while it lives.
template <class Function>
class Replaced {
 public:
  Replaced(Function& entry, std::type_identity_t<Function> fake)
      : entry_(entry), real_(std::exchange(entry, fake)) {}
  ~Replaced() { entry_ = real_; }
  Replaced(const Replaced&) = delete;
  Replaced& operator=(const Replaced&) = delete;

 private:
  Function& entry_;
  Function real_;
};

/// The values 0, 1, 2 and so on, repeating after 251.
Tensor counting(std::int64_t size) {
  Tensor values = Tensor::empty({size}, Dtype::float32);
  auto* data = values.data<float>();
  for (std::int64_t i = 0; i < size; ++i) data[i] = static_cast<float>(i % 251);
  return values;
}

TEST_P(VulkanDevice, AutoNeverPicksASoftwareDriver) {
  const bool software = device_info(kVulkan).architecture.starts_with("software");
  EXPECT_EQ(best_device() == kVulkan, !software && !has_cuda());
}

TEST_P(VulkanDevice, WhatItLacksIsRefusedByName) {
  const Tensor x = put(random_rows(3, 2));
  EXPECT_ERROR(Unsupported, "float64", cdist(x.to(Dtype::float64), x));
  EXPECT_ERROR(Unsupported, "float64", cdist(x, x, {.dtype = Dtype::float64}));
  EXPECT_ERROR(Unsupported, "linalg.det", ops::linalg::det(x.slice(0, 0, 2)));
}

TEST_P(VulkanDevice, ThePlannerKnowsTheLargestBuffer) {
  const std::int64_t most = device_info(kVulkan).limits.max_buffer;
  ASSERT_LT(most, kUnlimited);
  const Tensor row = put(filled(1, {1, 1}));
  const std::int64_t columns = most / 4 / 1000;
  const auto error = out_of_memory([&] { cdist(row.expand({1001, 1}), row.expand({columns, 1})); });
  ASSERT_TRUE(error);
  EXPECT_LE(error->max_rows(), 1000);
  const auto direct = out_of_memory([&] { Tensor::empty({most + 1}, Dtype::uint8, kVulkan); });
  ASSERT_TRUE(direct);
  EXPECT_EQ(direct->limit(), Limit::max_buffer);
}

TEST_P(VulkanDevice, TheDriverMayRunOutOfMemory) {
  const Problem p = problem({{}, 20, 30, 5});
  release_cached_memory(kVulkan);
  {
    const Replaced full(api().vkAllocateMemory,
                        [](auto...) { return VK_ERROR_OUT_OF_DEVICE_MEMORY; });
    EXPECT_TRUE(out_of_memory([&] { cdist(p.x.slice(0, 0, 1).expand({100'000, 5}), p.y); }));
  }
  EXPECT_TRUE(cdist_is_right(p));
}

TEST_P(VulkanDevice, ALostDeviceIsAnErrorAndIsOpenedAgain) {
  const Problem before = problem({{}, 20, 30, 5});
  Stream(kVulkan).synchronize();
  {
    const Replaced lost(api().vkQueueSubmit, [](auto...) { return VK_ERROR_DEVICE_LOST; });
    EXPECT_ERROR(DeviceError, "cdist: queuing work: the device was lost",
                 cdist(before.x, before.y));
  }
  EXPECT_TRUE(cdist_is_right(problem({{}, 20, 30, 5})));
  EXPECT_ERROR(DeviceError, "make it again", cdist(before.x, before.y));
  EXPECT_ERROR(DeviceError, "make it again", before.x.to_vector<float>());
}

TEST_P(VulkanDevice, SmallOpsShareASubmissionAndKeepTheirOrder) {
  static int submissions = 0;
  static PFN_vkQueueSubmit submit = nullptr;
  const Tensor one = put(filled(1, {64}));
  Tensor total = ops::add(one, one);
  submit = api().vkQueueSubmit;
  const Replaced counted(api().vkQueueSubmit, [](auto... arguments) {
    ++submissions;
    return submit(arguments...);
  });
  for (int step = 0; step < 298; ++step) total = ops::add(total, one);
  EXPECT_TRUE(same_bits(total, filled(300, {64})));
  EXPECT_LT(submissions, 30);
}

TEST_P(VulkanDevice, MetalGetsShadersWithoutPrecise) {
  // After the header: OpDecorate NoContraction, OpDecorate Restrict, and OpReturn.
  const std::vector<std::uint32_t> code{1, 2, 3, 4, 5, 0x30047, 7, 42, 0x30047, 42, 19, 0x100FD};
  EXPECT_EQ(detail::vulkan::without_precise(code),
            (std::vector<std::uint32_t>{1, 2, 3, 4, 5, 0x30047, 42, 19, 0x100FD}));
}

TEST_P(VulkanDevice, WhatTheValidationLayerSaysIsAnError) {
  if (std::getenv("GUNWALE_VULKAN_VALIDATION") == nullptr) GTEST_SKIP() << "the layer is off";
  std::string reason;
  VkPhysicalDeviceProperties2 without_a_type{};
  api().vkGetPhysicalDeviceProperties2(detail::vulkan::adapters(reason).at(0).handle,
                                       &without_a_type);
  EXPECT_ERROR(DeviceError, "sType", Stream(kVulkan).synchronize());
}

// Shaders convert in integer arithmetic, float64 included.
TEST_P(VulkanDevice, ConvertsBetweenAllDtypesAsTheCpuDoes) {
  const Tensor values = tensor({0, -1, 0.1, 2.5, -200.7, 2049, 65519.9, 65520, 0x1p-25, 0x1.8p-24,
                                1e-40, 1e-310, -3e9, 0x1p62, -0x1p63, 1e300, kInf, -kInf, kNaN},
                               {19}, Dtype::float64);
  for (const Dtype from : all_dtypes()) {
    const Tensor source = values.to(from);
    for (const Dtype to : all_dtypes()) {
      EXPECT_TRUE(same_bits(put(source).to(to), source.to(to))) << " from " << to_string(from);
    }
  }
}

TEST_P(VulkanDevice, HostMemoryCannotPassForTheDevices) {
  float value = 1;
  const Tensor impostor = Tensor::wrap(&value, {1, 1}, Dtype::float32, kVulkan);
  EXPECT_ERROR(DeviceError, "not in this Vulkan device's memory", cdist(impostor, impostor));
}

// A descriptor's range ends at 128 MiB on lavapipe, which goes past it without a word.
TEST_P(VulkanDevice, ShadersReadAndWritePast128MiB) {
  constexpr std::int64_t kStride = 1 << 20;
  const Tensor host = counting(35 * kStride);
  const Tensor whole = put(host).view({35, kStride});
  Problem p = make_problem(host.view({35, kStride}).slice(1, 0, 9), {}, options());
  p.x = whole.slice(1, 0, 9);
  p.options.out = whole.slice(1, kStride - 35, kStride);
  const Tensor rows = p.x.contiguous();
  EXPECT_TRUE(is_cdist(cdist(rows, rows, p.options), p));
  const auto last_row = whole.select(0, 34).to_vector<float>();
  EXPECT_EQ(last_row[kStride - 36], host.data<float>()[35 * kStride - 36]);
  EXPECT_EQ(last_row.back(), 0);
}

// Debian's lavapipe ends an invocation's loops after 65,535 iterations, also without a word.
TEST_P(VulkanDevice, RowsOfMoreThan65535Features) {
  for (const Metric metric : {Metric::euclidean, Metric::correlation}) {
    const Problem p = problem({{metric}, 2, 3, 70'001, Dtype::float32, Data::uniform});
    EXPECT_TRUE(cdist_is_right(p));
    EXPECT_TRUE(knn_is_right(p, 2));
  }
  EXPECT_TRUE(knn_is_right(problem({{Metric::minkowski, 3}, 1, 2, 1100}), 2));
}

TEST_P(VulkanDevice, RowsOfMoreThan65535Classes) {
  const Tensor logits = put(random_values({2, 70'001}, Dtype::float16, 3));
  const Tensor target = put(indices({70'000, 5}));
  const Tensor upstream = put(filled(1, {}, Dtype::float16));
  const LossOptions smoothed{.label_smoothing = 0.1};
  const parity::LossValues want = parity::cross_entropy(logits, target, upstream, smoothed);
  const Loss loss = cross_entropy(logits, target, smoothed);
  EXPECT_TRUE(meets(loss.value, want.loss));
  EXPECT_TRUE(
      meets(cross_entropy_backward(upstream, logits, target, loss.state, smoothed), want.gradient));
}

TEST_P(VulkanDevice, FoldsOfMoreThan65535Terms) {
  const Tensor host = counting(70'001);
  host.data<float>()[70'000] = 300;
  const Tensor values = put(host);
  const Tensor ones = put(filled(1, {70'001, 1}));
  EXPECT_TRUE(same_bits(ops::sum(values), ops::sum(host)));
  EXPECT_TRUE(same_bits(ops::matmul(values.view({1, 70'001}), ones), ops::sum(host).view({1, 1})));
  EXPECT_TRUE(holds(ops::topk(values, 3).indices, {70'000, 250, 501}));
}

}  // namespace
}  // namespace gunwale::test
