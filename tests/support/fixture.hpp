// Runs a test on each device, with the inputs on either side of the bus.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "gunwale/gunwale.hpp"
#include "support/checks.hpp"
#include "support/data.hpp"
#include "support/problem.hpp"
#include "support/rerun.hpp"

namespace gunwale::test {

struct Placement {
  std::string name;
  /// Where the op computes, and where its inputs and results live.
  Device device;
  Device home;
  /// The one Highway target that the CPU may use; 0 leaves the choice to the library.
  std::int64_t simd_target = 0;
};

void PrintTo(const Placement& placement, std::ostream* out);

inline constexpr Device kVulkan{DeviceType::vulkan, 0};

/// "cpu", "cuda", "cuda_from_host", "vulkan" and "vulkan_from_host".
std::vector<Placement> device_placements();
/// The same, with "cpu" once for every SIMD target that this processor runs.
std::vector<Placement> kernel_placements();

bool has_cuda();
bool has_vulkan();

/// Skips where the device is missing, unless GUNWALE_REQUIRE_CUDA or GUNWALE_REQUIRE_VULKAN is set.
class DeviceTest : public testing::TestWithParam<Placement> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static Device device() { return GetParam().device; }
  static Device home() { return GetParam().home; }
  static Tensor put(const Tensor& host) { return host.to(home()); }
  static DistanceOptions options(Measure measure = {});

  /// Whether the op table has this cell for the device.
  static bool takes(std::string_view op, Dtype dtype, std::string_view variant = "");
  static bool takes(Metric metric, Dtype dtype = Dtype::float32);

  /// Draws the inputs and begins a case.
  static Problem problem(Recipe recipe);
  /// The same for given host inputs; with no `y`, for x against itself.
  static Problem problem(const Tensor& x, const Tensor& y, const DistanceOptions& options);
};

}  // namespace gunwale::test

#define SKIP_UNLESS_TAKEN(...) \
  if (!takes(__VA_ARGS__)) GTEST_SKIP() << "the op table has no cell for " #__VA_ARGS__

// NOLINTBEGIN(bugprone-macro-parentheses): Suite names a type
#define GUNWALE_INSTANTIATE(Suite, placements)                       \
  using Suite = ::gunwale::test::DeviceTest;                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(placements), \
                           ::testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

#define SUITE_ON_EVERY_DEVICE(Suite) GUNWALE_INSTANTIATE(Suite, device_placements())
#define SUITE_ON_EVERY_KERNEL(Suite) GUNWALE_INSTANTIATE(Suite, kernel_placements())
