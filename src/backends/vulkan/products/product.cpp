#include "backends/vulkan/products/product.hpp"

#include <cmath>

#include "backends/vulkan/runtime/tuning.hpp"
#include "core/half.hpp"

namespace gunwale::detail::vulkan {
namespace {

/// For a shader that moves `run` values at a time.
int32_t layout_of(const View& factor, int64_t lines, int64_t k, int64_t run) {
  const int64_t bytes = run * factor.element.bytes;
  const bool is_along = factor.strides[2] == factor.element.bytes;
  const bool has_runs = factor.strides[is_along ? 2 : 1] == factor.element.bytes &&
                        (is_along ? k : lines) % run == 0 && factor.address % bytes == 0 &&
                        factor.strides[0] % bytes == 0 &&
                        factor.strides[is_along ? 1 : 2] % bytes == 0;
  if (is_along) return has_runs ? kRunsAlong : kAlong;
  return has_runs ? kRunsAcross : kAcross;
}

/// See kWritesFours.
int32_t writes_fours(const ProductArguments& args) {
  return args.result.element.bytes == 4 && layout_of(args.result, args.m, args.n, 4) == kRunsAlong
             ? 1
             : 0;
}

void run_tiles(const Launcher& launch, const Kernel& kernel, const ProductArguments& args,
               int64_t elements, int64_t rows, int64_t columns) {
  launch.run(kernel, args, elements * ceil_div(args.m, rows) * ceil_div(args.n, columns),
             most_product_work(kernel.needs_full_subgroups) /
                 (std::max<int64_t>(rows * columns, 1024) * (args.k + 32)));
}

/// False, with nothing done, if the factors do not lie in runs.
bool run_cooperative(const Launcher& launch, int32_t epilogue, ProductArguments args,
                     int64_t elements) {
  const int32_t left = layout_of(args.left, args.m, args.k, 8);
  const int32_t right = layout_of(args.right, args.n, args.k, 8);
  if (left == kAlong || left == kAcross || right == kAlong || right == kAcross) return false;
  const Adapter& adapter = launch.gpu().adapter();
  const MatrixShape shape = adapter.matrix_shape.value_or(MatrixShape{});
  const auto [down, across, tall, wide] = cooperative_tile(adapter, shape, epilogue == kDistances);
  const int32_t size = adapter.subgroup_size;
  const Kernel kernel{&shaders::cooperative_product,
                      {epilogue, left, right, writes_fours(args), down * across * size, shape.m,
                       shape.n, shape.k, down, across, tall, wide, size},
                      true};
  const int64_t rows = int64_t{down} * tall * shape.m;
  const int64_t columns = int64_t{across} * wide * shape.n;
  const int64_t tiles = ceil_div(args.m, rows) * ceil_div(args.n, columns);
  args.tiles_across = epilogue == kFilter ? tiles_of_filter_group(adapter, tiles) : 1;
  run_tiles(launch, kernel, args, elements, rows, columns * args.tiles_across);
  return true;
}

/// Multiplies lines that have one large value and many small ones, each with all its digits set, at
/// every ratio that a sum can hold. Some lines are subnormal.
bool passes_probe(const Launcher& launch, const MatrixShape& shape) {
  constexpr int kLines = 32;
  // The longest sum that a margin relies on: 32 split features, from their first high parts on.
  const int terms = 96 - 2 * shape.k;
  std::vector<std::uint16_t> halves(std::size_t{kLines} * terms);
  for (int at = 0; at < kLines * terms; ++at) {
    const int line = at / terms;
    const int exponent = at % terms == line % 4 * 21 && line < 28 ? 11 : 11 - line;
    halves[at] = float_to_float16(
        std::ldexp(line % 3 == 0 && at % 5 == 0 ? -0x1.ffcp0F : 0x1.ffcp0F, exponent));
  }
  std::vector<float> sums(std::size_t{kLines} * kLines);
  Gpu& gpu = launch.gpu();
  const std::shared_ptr<void> factor = gpu.allocate(std::ssize(halves) * 2);
  const std::shared_ptr<void> result = gpu.allocate(std::ssize(sums) * 4);
  if (!factor || !result) check(VK_ERROR_OUT_OF_DEVICE_MEMORY, "opening the device");
  gpu.upload(factor.get(), halves.data(), std::ssize(halves) * 2);
  ProductArguments args{};
  args.left = args.right = {gpu.address(factor.get()),
                            {0, int64_t{2} * terms, 2},
                            {static_cast<int32_t>(Dtype::float16), 2, 1, 0}};
  args.result = {gpu.address(result.get()),
                 {0, int64_t{4} * kLines, 4},
                 {static_cast<int32_t>(Dtype::float32), 4, 1, 0}};
  args.m = args.n = kLines;
  args.k = terms;
  args.factor = 1;
  run_cooperative(launch, kScaled, args, 1);
  gpu.download(sums.data(), result.get(), std::ssize(sums) * 4);
  for (int at = 0; at < kLines * kLines; ++at) {
    double exact = 0;
    double size = 0;
    for (int k = 0; k < terms; ++k) {
      const double left = float16_to_float(halves[at / kLines * terms + k]);
      const double right = float16_to_float(halves[at % kLines * terms + k]);
      exact += left * right;
      // Matrix units align a subnormal factor as if it were the least normal number.
      size += std::max(std::fabs(left), 0x1p-14) * std::max(std::fabs(right), 0x1p-14);
    }
    if (!(std::fabs(sums[at] - exact) <= kCooperativeError * size)) return false;
  }
  return true;
}

}  // namespace

bool is_cooperative(const Launcher& launch) {
  const std::optional<MatrixShape>& shape = launch.gpu().adapter().matrix_shape;
  // An older shader compiler leaves the shader empty.
  return shape && shaders::cooperative_product.size() > 1 &&
         launch.gpu().has_sound_matrices([&] { return passes_probe(launch, *shape); });
}

void run_product(const Launcher& launch, int32_t epilogue, const ProductArguments& args,
                 int64_t elements) {
  const Adapter& adapter = launch.gpu().adapter();
  const int32_t dtype = args.left.element.dtype;
  if (epilogue == kScaled && std::min(args.m, args.n) <= 2 && args.k >= 64) {
    ProductArguments tall = args;
    if (args.m < args.n) {
      std::swap(tall.left, tall.right);
      std::swap(tall.m, tall.n);
      std::swap(tall.result.strides[1], tall.result.strides[2]);
    }
    const int32_t layout = layout_of(tall.left, tall.m, tall.k, 4);
    return run_tiles(launch, {&shaders::thin_product, {kScaled, layout, 0, 0, dtype}}, tall,
                     elements, 16, 1);
  }
  if (dtype == static_cast<int32_t>(Dtype::float16) && is_cooperative(launch) &&
      run_cooperative(launch, epilogue, args, elements)) {
    return;
  }
  const auto [rows, columns, depth] = plain_tile(adapter, args.m, args.n, epilogue != kFilter);
  const Kernel kernel{
      &shaders::plain_product,
      {epilogue, layout_of(args.left, args.m, args.k, 4), layout_of(args.right, args.n, args.k, 4),
       writes_fours(args), dtype, rows, columns, depth}};
  run_tiles(launch, kernel, args, elements, int64_t{16} * rows, int64_t{16} * columns);
}

}  // namespace gunwale::detail::vulkan
