#include "support/fixture.hpp"

#include <hwy/targets.h>

#include <cstdlib>

namespace gunwale::test {

void PrintTo(const Placement& placement, std::ostream* out) { *out << placement.name; }

std::vector<Placement> device_placements() {
  return {{"cpu", Device::cpu(), Device::cpu()},
          {"cuda", Device::cuda(), Device::cuda()},
          {"cuda_from_host", Device::cuda(), Device::cpu()}};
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

void DeviceTest::SetUp() {
  if (!device().is_cpu() && !has_cuda()) {
    ASSERT_EQ(std::getenv("GUNWALE_REQUIRE_CUDA"), nullptr) << "a GPU is required";
    GTEST_SKIP() << "no CUDA device to test";
  }
  hwy::SetSupportedTargetsForTest(GetParam().simd_target);
}

void DeviceTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

DistanceOptions DeviceTest::options(Measure measure) {
  DistanceOptions result{.metric = measure.metric, .p = measure.p};
  if (device() != home()) result.device = device();
  return result;
}

Problem DeviceTest::problem(const Recipe& recipe) {
  begin_case(to_string(recipe));
  Problem result = draw_problem(recipe);
  result.options.device = options().device;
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
  result.x = put(x);
  if (y.defined()) result.y = put(y);
  return result;
}

}  // namespace gunwale::test
