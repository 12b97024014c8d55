#include <bit>
#include <cmath>
#include <cstring>

#include "array/kernels.hpp"
#include "backends/vulkan/runtime/backend.hpp"
#include "backends/vulkan/runtime/launcher.hpp"
#include "core/allocation.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::vulkan {
namespace {

constexpr int64_t kPartialBytes = 2 * sizeof(Wide);
/// Terms that one invocation folds in one dispatch, and invocations that share an output.
constexpr int64_t kMostTerms = 4096;

int32_t work_of(Dtype dtype) {
  if (is_complex(dtype)) return kComplexWork;
  return is_floating(dtype) ? kRealWork : kIntegerWork;
}

Constant constant_of(const Number& number) {
  return {number.integer, std::bit_cast<uint32_t>(static_cast<float>(number.real)),
          std::bit_cast<uint32_t>(static_cast<float>(number.imag))};
}

/// A few bytes of the back end's own, which no caller's allocator or budget sees.
Tensor own_bytes(const Call& call, int64_t bytes) {
  std::shared_ptr<void> block = call.queue().allocate(bytes);
  if (!block) refuse({call.op(), call.device(), bytes, "one allocation", Limit::available, 0});
  void* data = block.get();
  return Tensor::wrap(data, {bytes}, Dtype::uint8, call.device(), {}, std::move(block));
}

/// The axes of `tensor` from `begin` to `end`, at the start of the others.
Tensor axes_of(const Tensor& tensor, int begin, int end) {
  if (!tensor.defined()) return {};
  const auto part = [&](const Shape& all) { return Shape(all.begin() + begin, all.begin() + end); };
  return restrided(tensor, part(tensor.shape()), part(tensor.strides()));
}

int64_t wanted_splits(const Folding& reduction) {
  const int64_t outputs = reduction.out.numel();
  const int64_t useful = ceil_div(reduction.values.numel() / outputs, 32);
  return std::min({kMostTerms, useful, std::max<int64_t>(32, 65536 / outputs)});
}

class VulkanArrays final : public ArrayKernels {
 public:
  void map(Call& call, const Map& map) const override {
    const Launcher launch(call);
    const int32_t work = work_of(map.work);
    const auto op = static_cast<int32_t>(map.op);
    launch.walk({map.out, map.a.tensor, map.b.tensor}, [&](const Walk& walk) {
      const MapArguments args{
          walk,
          {constant_of(map.alpha), constant_of(map.a.number), constant_of(map.b.number)},
          op,
          0};
      launch.run_items({&shaders::map, {work == kIntegerWork ? 0 : op, work}}, args, walk.count);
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
    return kPartialBytes * std::min<int64_t>(65536, multiply_sizes(reduction.out.numel(),
                                                                   wanted_splits(reduction)));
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
    args.splits = static_cast<int32_t>(std::min(wanted_splits(reduction), slots));
    args.fold = static_cast<int32_t>(reduction.fold);

    const Tensor terms = axes_of(values, kept, values.rank());
    const auto fold_terms = [&](const Walk& walk) {
      args.terms = walk;
      args.terms.operands[1].address -= launch.address(values);
      args.terms.operands[2].address -= launch.address(reduction.factors);
      launch.run_items({&shaders::reduce, {0, work}}, args, args.outputs.count * args.splits);
      args.continues = 1;
    };
    const auto fold_outputs = [&](const Walk& walk) {
      args.outputs = walk;
      args.continues = 0;
      launch.walk({terms, terms, axes_of(reduction.factors, kept, values.rank())}, fold_terms,
                  kMostTerms * args.splits);
      launch.run_items({&shaders::reduce, {1, work}}, args, walk.count);
    };
    launch.walk({reduction.out, axes_of(values, 0, kept), axes_of(reduction.factors, 0, kept)},
                fold_outputs, slots / args.splits);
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
    const auto select_rows = [&](const Walk& walk) {
      args.rows = walk;
      for (args.end_step = 0; args.end_step < args.columns + args.k;) {
        args.first_step = args.end_step;
        args.end_step = std::min(args.first_step + steps, args.columns + args.k);
        launch.run_items({&shaders::select}, args, walk.count);
      }
    };
    launch.walk(
        {selection.values.select(-1, 0), selection.indices.select(-1, 0), rows.select(-1, 0)},
        select_rows, scratch.nbytes() / select_bytes(args.columns, args.k));
  }
};

}  // namespace

const ArrayKernels& array_kernels() {
  static const VulkanArrays kernels;
  return kernels;
}

}  // namespace gunwale::detail::vulkan
