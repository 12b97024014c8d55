#include <bit>
#include <cmath>
#include <cstring>

#include "array/kernels.hpp"
#include "backends/vulkan/runtime/backend.hpp"
#include "backends/vulkan/runtime/launcher.hpp"
#include "backends/vulkan/runtime/tuning.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::vulkan {
namespace {

constexpr int64_t kPartialBytes = 2 * sizeof(Wide);
/// Terms that one invocation folds in one dispatch, and partial results of an output.
constexpr int64_t kMostTerms = 4096;

int32_t work_of(Dtype dtype) {
  if (is_complex(dtype)) return kComplexWork;
  return is_floating(dtype) ? kRealWork : kIntegerWork;
}

Constant constant_of(const Number& number) {
  return {number.integer, std::bit_cast<uint32_t>(static_cast<float>(number.real)),
          std::bit_cast<uint32_t>(static_cast<float>(number.imag))};
}

/// The axes of `tensor` from `begin` to `end`, at the start of the others.
Tensor axes_of(const Tensor& tensor, int begin, int end) {
  if (!tensor.defined()) return {};
  const auto part = [&](const Shape& all) { return Shape(all.begin() + begin, all.begin() + end); };
  return restrided(tensor, part(tensor.shape()), part(tensor.strides()));
}

/// Whether the terms of every output lie as those of the first do, for take_fours.
bool starts_on_fours(const Walk& outputs) {
  return std::all_of(outputs.operands + 1, outputs.operands + 3, [&](const Operand& operand) {
    const auto is_whole = [&](int64_t bytes) {
      return bytes % (4 * int64_t{operand.element.bytes}) == 0;
    };
    for (int32_t axis = 0; axis < outputs.rank; ++axis) {
      if (outputs.shape[axis] > 1 && !is_whole(operand.strides[axis])) return false;
    }
    return is_whole(static_cast<int64_t>(operand.address % 16));
  });
}

/// How the invocations that share an output divide its terms.
struct Sharing {
  explicit Sharing(const Folding& reduction) {
    const Tensor& values = reduction.values;
    const int64_t outputs = reduction.out.numel();
    const int64_t useful = std::max<int64_t>(1, values.numel() / outputs / 32);
    const int kept = reduction.out.rank();
    // Neighbouring invocations should read neighbours, be they terms of one output or of several.
    const bool outputs_adjoin =
        kept > 0 && values.stride(kept - 1) == 1 && values.size(kept - 1) >= 32;
    const int64_t splits = std::min(useful, std::max<int64_t>(32, (1 << 18) / outputs));
    if (!outputs_adjoin) team = std::min<int64_t>(kGroupSize, std::bit_floor<uint64_t>(splits));
    parts = std::min(kMostTerms, splits / team);
  }

  /// A team lies within a work group, and leaves one partial result.
  int64_t team = 1;
  int64_t parts;
};

class VulkanArrays final : public ArrayKernels {
 public:
  void map(Call& call, const Map& map) const override {
    const Launcher launch(call);
    const int32_t work = work_of(map.work);
    const auto op = static_cast<int32_t>(map.op);
    launch.walk(map.out, map.a.tensor, map.b.tensor, [&](Walk walk) {
      const bool are_floats = work == kRealWork && std::ranges::all_of(walk.operands, holds_floats);
      const bool in_fours = are_floats && take_fours(walk);
      const int32_t mode = in_fours ? kFours : (are_floats ? kFloats : kAnyElements);
      const MapArguments args{
          walk,
          {constant_of(map.alpha), constant_of(map.a.number), constant_of(map.b.number)},
          op,
          0};
      launch.run_walk({&shaders::map, {work == kIntegerWork ? 0 : op, work, mode}}, args, walk,
                      in_fours);
    });
  }

  void copy(Call& call, const Tensor& to, const Tensor& from) const override {
    convert(Launcher(call), to, from);
  }

  void fill(Call& call, const Tensor& out, const void* element) const override {
    const Launcher launch(call);
    std::array<uint32_t, 4> words{};
    std::memcpy(words.data(), element, item_size(out.dtype()));
    const Tensor value = own_bytes(call, sizeof(words));
    launch.gpu().write(value.raw_data(), words);
    convert(launch, out, front_of(value, {}, out.dtype()).expand(out.shape()));
  }

  void generate(Call& call, const Tensor& out, const Sequence& sequence) const override {
    const Launcher launch(call);
    SequenceArguments args{};
    args.result = launch.view(out.view({out.numel()}));
    const auto gaps = static_cast<double>(std::max<int64_t>(sequence.steps - 1, 1));
    for (const int part : {0, 1}) {
      const double start = part == 0 ? sequence.start.real : sequence.start.imag;
      const double end = part == 0 ? sequence.end.real : sequence.end.imag;
      args.start[part] = bits_of(start);
      args.end[part] = bits_of(end);
      args.step[part] =
          bits_of(std::isfinite(end - start) ? (end - start) / gaps : end / gaps - start / gaps);
    }
    args.parameter = bits_of(sequence.base);
    if (sequence.kind == Sequence::Kind::normal) args.parameter = bits_of(sequence.spread);
    if (sequence.kind == Sequence::Kind::bernoulli) args.parameter = bits_of(sequence.chance);
    args.seed = sequence.seed;
    args.steps = sequence.steps;
    args.count = out.numel();
    args.digits = sequence.digits;
    launch.run_items({&shaders::generate, {static_cast<int32_t>(sequence.kind)}}, args, args.count,
                     1 << 23);
  }

  void clear_below_diagonal(Call& call, const Tensor& matrices) const override {
    const std::array<uint32_t, 4> zero{};
    for (int64_t column = 0; column < std::min(matrices.size(1) - 1, matrices.size(2)); ++column) {
      fill(call, matrices.select(2, column).slice(1, column + 1, matrices.size(1)), zero.data());
    }
  }

  [[nodiscard]] int64_t reduce_bytes(const Folding& reduction) const override {
    return kPartialBytes * std::min<int64_t>(1 << 18, multiply_sizes(reduction.out.numel(),
                                                                     Sharing(reduction).parts));
  }

  void reduce(Call& call, const Folding& reduction, const Tensor& scratch) const override {
    const Launcher launch(call);
    const int64_t least = std::min(reduce_bytes(reduction), 1024 * kPartialBytes);
    const Tensor partials =
        scratch.defined() && scratch.nbytes() >= least ? scratch : own_bytes(call, least);
    const int64_t slots = std::min(reduce_bytes(reduction), partials.nbytes()) / kPartialBytes;
    const Tensor& values = reduction.values;
    const int kept = reduction.out.rank();
    const int32_t work = work_of(values.dtype());
    ReduceArguments args{};
    args.partials = launch.address(partials);
    args.divisor = bits_of(reduction.divisor);
    const Sharing sharing(reduction);
    args.parts = static_cast<int32_t>(std::min(sharing.parts, slots));
    args.fold = static_cast<int32_t>(reduction.fold);

    const Tensor terms = axes_of(values, kept, values.rank());
    const int64_t splits = args.parts * sharing.team;
    const auto fold_terms = [&](const Walk& walk) {
      args.terms = walk;
      const bool are_floats = std::ranges::all_of(walk.operands, holds_floats);
      const bool in_fours = are_floats && starts_on_fours(args.outputs) && take_fours(args.terms);
      args.terms.operands[1].address -= launch.address(values);
      args.terms.operands[2].address -= launch.address(reduction.factors);
      args.team = static_cast<int32_t>(sharing.team);
      const Operand& line = args.terms.operands[1];
      const bool is_line = are_floats && walk.rank == 1 && line.strides[0] != 0 &&
                           line.element.negated == 0 && !reduction.factors.defined();
      const int32_t mode = in_fours ? kFours : (are_floats ? kFloats : kAnyElements);
      launch.run_items({&shaders::reduce, {0, work, mode, is_line ? line.element.dtype : 0}}, args,
                       args.outputs.count * splits);
      args.continues = 1;
    };
    const auto fold_outputs = [&](const Walk& walk) {
      args.outputs = walk;
      args.continues = 0;
      launch.walk(
          terms, terms, axes_of(reduction.factors, kept, values.rank()), fold_terms,
          std::min(kMostTerms / 2 * splits, std::max(splits, (int64_t{1} << 27) / walk.count)));
      args.team = std::min<int32_t>(kGroupSize, std::bit_ceil<uint32_t>(ceil_div(args.parts, 8)));
      launch.run_items({&shaders::reduce, {1, work}}, args, int64_t{walk.count} * args.team);
    };
    launch.walk(reduction.out, axes_of(values, 0, kept), axes_of(reduction.factors, 0, kept),
                fold_outputs, slots / args.parts);
  }

  [[nodiscard]] int64_t select_bytes(int64_t /*length*/, int64_t k) const override {
    return multiply_sizes(k, 16);
  }
  [[nodiscard]] int64_t select_workers(const Call& /*call*/) const override { return 1 << 15; }

  void select(Call& call, const Selection& selection, const Tensor& scratch) const override {
    const Launcher launch(call);
    const Tensor& rows = selection.rows;
    SelectArguments args{};
    args.heaps = launch.address(scratch);
    args.stride = rows.stride(-1) * item_size(rows.dtype());
    args.columns = rows.size(-1);
    args.k = selection.values.size(-1);
    args.largest = selection.largest ? 1 : 0;
    // A step loops once for each level of the heap.
    const int64_t steps = 32768 / (std::bit_width<uint64_t>(args.k) + 3);
    const int64_t loops = ceil_div(args.columns, kGroupSize) +
                          args.k * (1 + args.columns / (kGroupSize * kGroupSize));
    const bool by_groups = item_size(rows.dtype()) <= 4 && args.columns >= 512 && args.k <= 256 &&
                           loops <= most_loops(launch.gpu().adapter());
    const auto select_rows = [&](const Walk& walk) {
      args.rows = walk;
      if (by_groups)
        return launch.run({&shaders::select_few}, args, walk.count,
                          (1 << 22) / (loops + 16 * args.k));
      for (args.end_step = 0; args.end_step < args.columns + args.k;) {
        args.first_step = args.end_step;
        args.end_step = std::min(args.first_step + steps, args.columns + args.k);
        launch.run_items({&shaders::select}, args, walk.count);
      }
    };
    launch.walk(selection.values.select(-1, 0), selection.indices.select(-1, 0), rows.select(-1, 0),
                select_rows, scratch.nbytes() / select_bytes(args.columns, args.k));
  }
};

}  // namespace

const ArrayKernels& array_kernels() {
  static const VulkanArrays kernels;
  return kernels;
}

}  // namespace gunwale::detail::vulkan
