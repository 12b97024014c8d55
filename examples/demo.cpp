// A cdist whose result passes 2^32 elements: planned, refused as one array under the limits of
// Apple's MPS device, then computed in tiles within 1 GiB and checked against float64.
#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <gunwale/gunwale.hpp>
#include <map>
#include <random>

namespace {

using gunwale::format_bytes;
using gunwale::Tensor;

constexpr std::int64_t kRows = 21'475;
constexpr std::int64_t kColumns = 200'000;
constexpr std::int64_t kFeatures = 100;
constexpr std::int64_t kBudget = std::int64_t{1} << 30;
constexpr double kBound = 1e-5;

/// Whole rows of the result, by their index.
using SampledRows = std::map<std::int64_t, std::vector<float>>;

Tensor uniform_rows(std::int64_t rows, unsigned seed) {
  Tensor matrix = Tensor::empty({rows, kFeatures}, gunwale::Dtype::float32);
  std::mt19937 generator(seed);
  std::uniform_real_distribution<float> uniform;
  std::generate_n(matrix.data<float>(), matrix.numel(), [&] { return uniform(generator); });
  return matrix;
}

void show_plan(const Tensor& x, const Tensor& y, gunwale::DistanceOptions options) {
  gunwale::PlanRequest request{.x = gunwale::Operand::of(x), .y = gunwale::Operand::of(y)};
  request.hypothetical = true;
  const gunwale::Plan whole = gunwale::plan("cdist", request, options);
  std::printf("   inputs    %s\n", format_bytes(x.nbytes() + y.nbytes()).c_str());
  std::printf("   result    %s\n", format_bytes(whole.output_bytes).c_str());
  std::printf("   one array holds at most %" PRId64 " rows of it (%s)\n", whole.max_rows,
              to_string(whole.binding_limit).c_str());

  request.delivery = gunwale::Delivery::tiles;
  request.hypothetical = false;
  options.memory = kBudget;
  const gunwale::Plan tiled = gunwale::plan("cdist", request, options);
  std::printf("   in tiles  %" PRId64 " of %" PRId64 " x %" PRId64 ", with a peak of %s\n",
              tiled.tiles, tiled.tile_rows, tiled.tile_columns,
              format_bytes(tiled.peak_bytes).c_str());
}

bool is_refused(const Tensor& x, const Tensor& y, const gunwale::DistanceOptions& options) {
  try {
    gunwale::cdist(x, y, options);
  } catch (const gunwale::OutOfMemory& error) {
    std::printf("   caught gunwale::OutOfMemory\n   %s\n", error.what());
    return true;
  }
  return false;
}

/// Visits every distance and fills in the sampled rows. False if it fell short or over budget.
bool compute_in_tiles(const Tensor& x, const Tensor& y, gunwale::DistanceOptions options,
                      SampledRows& sampled) {
  options.memory = kBudget;
  const std::int64_t inputs = gunwale::memory_stats(x.device()).current_bytes;
  gunwale::reset_peak_memory(x.device());
  const auto start = std::chrono::steady_clock::now();

  std::int64_t count = 0;
  for (auto tiles = gunwale::cdist_tiles(x, y, options); const auto tile = tiles.next();) {
    count += tile->values.numel();
    for (auto& [row, distances] : sampled) {
      if (row < tile->row || row >= tile->row + tile->values.size(0)) continue;
      const auto part = tile->values.select(0, row - tile->row).to_vector<float>();
      std::copy(part.begin(), part.end(), distances.begin() + tile->column);
    }
  }

  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const std::int64_t peak = gunwale::memory_stats(x.device()).peak_bytes - inputs;
  std::printf("   %" PRId64 " distances in %.2f s, holding at most %s\n", count, seconds.count(),
              format_bytes(peak).c_str());
  return count == kRows * kColumns && peak <= kBudget;
}

bool matches_float64(const Tensor& x, const Tensor& y, std::int64_t row,
                     const std::vector<float>& distances) {
  const float* u = x.data<float>() + row * kFeatures;
  const float* v = y.data<float>();
  double worst = 0;
  bool right = true;
  for (const float distance : distances) {
    double sum = 0;
    for (std::int64_t k = 0; k < kFeatures; ++k, ++v) sum += std::pow(double{u[k]} - *v, 2);
    const double error = std::abs(distance / std::sqrt(sum) - 1);
    worst = std::max(worst, error);
    right = right && error <= kBound;
  }
  std::printf("   row %5" PRId64 "  worst relative error %.1e  %s\n", row, worst,
              right ? "ok" : "WRONG");
  return right;
}

bool run() {
  const gunwale::DeviceInfo info = gunwale::device_info(gunwale::best_device());
  std::printf("cdist of %" PRId64 " x %" PRId64 " by %" PRId64 " x %" PRId64 " on %s (%s, %s)\n",
              kRows, kFeatures, kColumns, kFeatures, to_string(info.device).c_str(),
              info.name.c_str(), info.architecture.c_str());
  const Tensor host_x = uniform_rows(kRows, 1);
  const Tensor host_y = uniform_rows(kColumns, 2);
  const Tensor x = host_x.to(info.device);
  const Tensor y = host_y.to(info.device);
  const gunwale::DistanceOptions mps{.context = {.limits = gunwale::Limits::profile("mps")}};

  std::puts("\n1. The plan, under the mps limits");
  show_plan(x, y, mps);

  std::puts("\n2. Asking for one array");
  bool passed = is_refused(x, y, mps);

  std::printf("\n3. Asking for tiles, within %s\n", format_bytes(kBudget).c_str());
  std::fflush(stdout);
  SampledRows sampled;
  for (const std::int64_t row : {std::int64_t{0}, kRows / 4, kRows / 2, kRows - 2, kRows - 1}) {
    sampled[row].resize(kColumns);
  }
  passed &= compute_in_tiles(x, y, mps, sampled);

  std::printf("\n4. Sampled rows against float64, with a bound of %.0e\n", kBound);
  for (const auto& [row, distances] : sampled) {
    passed &= matches_float64(host_x, host_y, row, distances);
  }
  return passed;
}

}  // namespace

int main() {
  try {
    if (run()) return 0;
    std::fputs("demo: a check failed\n", stderr);
  } catch (const gunwale::Error& error) {
    std::fprintf(stderr, "demo: %s\n", error.what());
  }
  return 1;
}
