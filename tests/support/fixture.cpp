#include "support/fixture.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cstdlib>

namespace gunwale::test {
namespace {

/// Tests that name float64, mahalanobis or linalg, which Vulkan refuses.
constexpr std::string_view kBeyondVulkan[] = {
    "ArrayOps.CasesThatBreakOtherLibraries",
    "ArrayOps.ComplexFunctionsOverflowOnlyWithTheAnswer",
    "ArrayOps.ExpAndLogAreAccurateOverTheirRange",
    "ArrayOps.InPlaceOperandsAreReadAsTheyWere",
    "ArrayOps.LinalgNamesTheMatrixThatFails",
    "ArrayOps.RandomStreamsAreFixed",
    "ArrayOps.SumsAreAccurateAndIgnoreTheThreads",
    "ArrayOps.WorkIsTiledToTheBudget",
    "Cdist.EveryDtypeOfTheOpTableWorksAndNoOther",
    "Cdist.IntegersNeitherWrapNorLoseDigits",
    "Cdist.TheResultTakesAnyFloatingDtype",
    "Errors.VariancesAndCovariance",
    "Errors.Weights",
    "Gradient.MatchesFiniteDifferencesWithBroadcastBatches",
    "Gradient.RefusesWhatItCannotDifferentiate",
    "Indexes.EstimatesComeFromTheBaseAlone",
    "Indexes.Float64RaisesThePrecision",
    "Knn.SquaresThatLeaveFloat64TieInIndexOrder",
    "Layouts.OutIsFilledAndReturnedAndSetsTheDtype",
};

/// "Knn.EveryMetric", without its placement.
std::string current_test() {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string name = test.name();
  return test.test_suite_name() + ('.' + name.substr(0, name.find('/')));
}

/// The nearest recipe that is computed in float32, so that a sweep runs to its end on Vulkan.
Recipe without_float64(Recipe recipe) {
  if (recipe.measure.metric == Metric::mahalanobis && !is_complex(recipe.dtype)) {
    recipe.measure.metric = Metric::seuclidean;
  }
  if (recipe.dtype == Dtype::int32 || recipe.dtype == Dtype::int64) recipe.dtype = Dtype::int16;
  if (real_dtype(recipe.dtype) != Dtype::float64) return recipe;
  recipe.dtype = is_complex(recipe.dtype) ? Dtype::complex64 : Dtype::float32;
  recipe.scale = std::clamp(recipe.scale, 1e-33, 1e33);
  return recipe;
}

}  // namespace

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
  if (device() == kVulkan && std::ranges::count(kBeyondVulkan, current_test()) > 0) {
    GTEST_SKIP() << "Vulkan lacks what this test needs";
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

Problem DeviceTest::problem(const Recipe& wanted) {
  Recipe recipe = device() == kVulkan ? without_float64(wanted) : wanted;
  // On Apple silicon the reference is itself a float64, which cannot hold higher powers.
  if (!parity::kRealIsExtended) recipe.scale = std::clamp(recipe.scale, 1e-60, 1e60);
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
