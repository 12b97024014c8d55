#include "support/fixture.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cstdlib>

namespace gunwale::test {

void PrintTo(const Placement& placement, std::ostream* out) { *out << placement.name; }

std::vector<Placement> device_placements() {
  return {{"cpu", Device::cpu(), Device::cpu()},
          {"cuda", Device::cuda(), Device::cuda()},
          {"cuda_from_host", Device::cuda(), Device::cpu()},
          {"vulkan", kVulkan, kVulkan},
          {"vulkan_from_host", kVulkan, Device::cpu()}};
}

std::vector<Placement> kernel_placements() {
  std::vector<Placement> placements;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    placements.push_back(
        {std::string("cpu_") + hwy::TargetName(target), Device::cpu(), Device::cpu(), target});
  }
  for (const Placement& placement : device_placements()) {
    if (!placement.device.is_cpu()) placements.push_back(placement);
  }
  return placements;
}

bool has_cuda() {
  static const bool found = best_device().type == DeviceType::cuda;
  return found;
}

bool has_vulkan() {
  static const bool found = std::ranges::count(devices(), kVulkan, &DeviceInfo::device) > 0;
  return found;
}

void DeviceTest::SetUp() {
  if (device() == kVulkan && !has_vulkan()) {
    ASSERT_EQ(std::getenv("GUNWALE_REQUIRE_VULKAN"), nullptr) << "a Vulkan device is required";
    GTEST_SKIP() << "no Vulkan device to test";
  }
  if (device() == Device::cuda() && !has_cuda()) {
    ASSERT_EQ(std::getenv("GUNWALE_REQUIRE_CUDA"), nullptr) << "a GPU is required";
    GTEST_SKIP() << "no CUDA device to test";
  }
  hwy::SetSupportedTargetsForTest(GetParam().simd_target);
}

void DeviceTest::TearDown() {
  hwy::SetSupportedTargetsForTest(0);
  // This throws whatever the validation layer has said since the last call.
  if (device() == kVulkan && has_vulkan()) Stream(kVulkan).synchronize();
}

DistanceOptions DeviceTest::options(Measure measure) {
  DistanceOptions result{.metric = measure.metric, .p = measure.p};
  if (device() != home()) result.device = device();
  return result;
}

bool DeviceTest::takes(std::string_view op, Dtype dtype, std::string_view variant) {
  return std::ranges::any_of(op_table(), [&](const OpSupport& row) {
    return row.op == op && row.variant == variant && row.device == device().type &&
           std::ranges::count(row.dtypes, dtype) > 0;
  });
}

bool DeviceTest::takes(Metric metric, Dtype dtype) {
  return takes("cdist", dtype, to_string(metric));
}

Problem DeviceTest::problem(Recipe recipe) {
  // On Apple silicon the reference is itself a float64, which cannot hold higher powers.
  if (!parity::kRealIsExtended) recipe.scale = std::clamp(recipe.scale, 1e-60, 1e60);
  begin_case(to_string(recipe));
  Problem result = draw_problem(recipe);
  result.options.device = options().device;
  result.is_supported = takes(recipe.measure.metric, recipe.dtype);
  for (Tensor* tensor : {&result.x, &result.y, &result.options.weights, &result.options.variances,
                         &result.options.inverse_covariance}) {
    if (tensor->defined()) *tensor = put(*tensor);
  }
  return result;
}

Problem DeviceTest::problem(const Tensor& x, const Tensor& y, const DistanceOptions& options) {
  begin_case(to_string(Measure{options.metric, options.p}) + " of " + to_string(x.shape()) + ' ' +
             to_string(x.dtype()));
  Problem result = make_problem(x, y, options);
  result.is_supported = takes(options.metric, x.dtype());
  result.x = put(x);
  if (y.defined()) result.y = put(y);
  return result;
}

}  // namespace gunwale::test
