// Runs shaders over tensors.
#pragma once

#include "backends/vulkan/runtime/gpu.hpp"
#include "core/call.hpp"

namespace gunwale::detail::vulkan {

#include "backends/vulkan/runtime/arguments.inc"

/// Defined by the build, from the .comp files of the same names.
namespace shaders {
extern const std::span<const uint32_t> convert, cooperative_product, exact_pairs, fast_pairs, fold,
    gather, generate, head_lines, loss_classes, loss_sums, loss_tally, loss_totals, map,
    matrix_form, neighbor_pulls, plain_product, prepare_rows, pulls, reduce, scan_codes, select,
    select_few, settle, squareform, thin_product, unit_rows;
}  // namespace shaders

class Launcher {
 public:
  explicit Launcher(Device device, int64_t max_groups = kUnlimited);
  explicit Launcher(const Call& call) : Launcher(call.device(), call.context().limits.max_grid) {}

  [[nodiscard]] Gpu& gpu() const { return *gpu_; }
  [[nodiscard]] int64_t max_groups() const { return max_groups_; }

  /// 0 for a tensor that is undefined or empty.
  [[nodiscard]] uint64_t address(const Tensor& tensor) const;
  /// A tensor of up to three axes, which become the view's last.
  [[nodiscard]] View view(const Tensor& tensor) const;

  /// Runs work groups 0 to `groups`, in dispatches within the limits and of `at_once` at most.
  template <class Arguments>
  void run(const Kernel& kernel, const Arguments& arguments, int64_t groups,
           int64_t at_once = kUnlimited) const {
    run_bytes(kernel, bytes_of(arguments), groups, at_once);
  }
  /// The same, with an invocation for each of `items`.
  template <class Arguments>
  void run_items(const Kernel& kernel, const Arguments& arguments, int64_t items,
                 int64_t at_once = kUnlimited) const {
    run(kernel, arguments, ceil_div(items, kGroupSize), ceil_div(at_once, kGroupSize));
  }

  /// The same where each takes a short and bounded time, so that the command may join a batch.
  template <class Arguments>
  void run_brief(const Kernel& kernel, const Arguments& arguments, int64_t items) const {
    run_bytes(kernel, bytes_of(arguments), ceil_div(items, kGroupSize), kUnlimited,
              Touch::anything(items));
  }

  /// The same for a shader that takes one element of a walk, or one four of them, to an invocation.
  template <class Arguments>
  void run_walk(const Kernel& kernel, const Arguments& arguments, const Walk& walk,
                bool in_fours) const {
    run_bytes(kernel, bytes_of(arguments), ceil_div(walk.count, kGroupSize), kUnlimited,
              touch_of(walk, in_fours));
  }

  /// Calls `body` for pieces of tensors of one shape, of `most` elements or fewer. Those that
  /// are only read may be undefined.
  void walk(const Tensor& written, const Tensor& first, const Tensor& second,
            const std::function<void(const Walk&)>& body, int64_t most = 1 << 24) const;

  template <class Arguments>
  static std::span<const std::byte> bytes_of(const Arguments& arguments) {
    static_assert(sizeof(Arguments) <= Gpu::kMostArgumentBytes);
    return std::as_bytes(std::span(&arguments, 1));
  }

 private:
  void run_bytes(const Kernel& kernel, std::span<const std::byte> arguments, int64_t groups,
                 int64_t at_once, const std::optional<Touch>& touch = {}) const;
  static Touch touch_of(const Walk& walk, bool in_fours);

  std::shared_ptr<Gpu> gpu_;
  int64_t max_groups_;
};

/// Whether an operand is absent, or holds what load_float reads.
bool holds_floats(const Operand& operand);
/// Makes each element of a walk over floats stand for four, if they lie on whole multiples of their
/// size. An operand that is only read may also repeat one value.
bool take_fours(Walk& walk);

/// A few bytes of the back end's own, which no caller's allocator or budget sees.
Tensor own_bytes(const Call& call, int64_t bytes);

/// Shaders read a float64 from its bits.
uint64_t bits_of(double value);
/// For `power` in float_math.glsl: the first 12 bits of an exponent, and the rest.
void split_exponent(double value, float (&parts)[2]);

/// Copies between tensors of one shape, with any dtypes, strides and flags.
void convert(const Launcher& launch, const Tensor& to, const Tensor& from);

}  // namespace gunwale::detail::vulkan
