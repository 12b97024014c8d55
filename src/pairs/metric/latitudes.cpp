#include "pairs/metric/latitudes.hpp"

#include <cmath>
#include <numbers>

#include "core/fail.hpp"
#include "core/layout.hpp"

namespace gunwale::detail {
namespace {

/// Rounded up, as float32 holds it.
constexpr double kPole = std::numbers::pi_v<float> / 2;

/// `read(first, count)` gives that many latitudes.
void check_blocks(std::string_view op, int64_t rows, int64_t step, const Context& context,
                  const std::function<Tensor(int64_t, int64_t)>& read) {
  for (int64_t first = 0; first < rows; first += step) {
    if (context.cancelled && context.cancelled()) throw Cancelled("cancelled");
    const Tensor block = read(first, std::min(step, rows - first));
    const bool shares = context.stream && context.stream->device() == block.device();
    const auto values = block.to_vector<double>({.stream = shares ? context.stream : std::nullopt});
    const auto bad = std::ranges::find_if(values, [](double at) { return std::abs(at) > kPole; });
    if (bad == values.end()) continue;
    fail(op,
         "haversine takes the latitude first and in radians, from -pi/2 to pi/2, but row {} has "
         "{}. If these are degrees, convert them with numpy.radians, or give the command --degrees",
         first + (bad - values.begin()), *bad);
  }
}

}  // namespace

void require_latitudes(std::string_view op, const Rows& rows, const Context& context) {
  if (!rows.defined()) return;
  const int64_t step =
      std::clamp<int64_t>(context.limits.memory / 32, 1, rows.device().is_cpu() ? 4096 : 1 << 20);
  if (RowSource* source = rows.source()) {
    const Tensor block = Tensor::empty({std::min(step, source->rows()), 2}, source->dtype());
    return check_blocks(op, source->rows(), step, context, [&](int64_t first, int64_t count) {
      source->read(first, block.slice(0, 0, count));
      return block.slice(0, 0, count).select(1, 0);
    });
  }
  const Tensor& all = rows.tensor();
  if (all.numel() == 0) return;
  const Tensor latitudes = all.select(-1, 0);
  const JointLayout layout = JointLayout{latitudes.shape(), {latitudes.strides()}}.merged();
  const int64_t run = layout.shape.back();
  for (int64_t start = 0; start < latitudes.numel(); start += run) {
    const Tensor line =
        restrided(latitudes, {run}, {layout.strides[0].back()}, layout.offset_of(0, start));
    check_blocks(op, run, step, context,
                 [&](int64_t first, int64_t count) { return line.slice(0, first, first + count); });
  }
}

}  // namespace gunwale::detail
