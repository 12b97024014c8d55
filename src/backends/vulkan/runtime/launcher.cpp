#include "backends/vulkan/runtime/launcher.hpp"

#include <algorithm>
#include <bit>

#include "core/allocation.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::vulkan {
namespace {

Element element_of(const Tensor& tensor) {
  const Dtype part = real_dtype(tensor.dtype());
  return {static_cast<int32_t>(part), static_cast<int32_t>(item_size(part)),
          is_complex(tensor.dtype()) ? 2 : 1,
          (tensor.is_neg() ? 1 : 0) | (tensor.is_neg() != tensor.is_conj() ? 2 : 0)};
}

/// `walk` has the addresses of the first element of the axes from `axis` on. Strides are in bytes.
void cut(const JointLayout& layout, std::size_t axis, int64_t most, Walk walk,
         const std::function<void(const Walk&)>& body) {
  const Shape& shape = layout.shape;
  const int64_t inner = product_of(std::span(shape).subspan(axis + 1));
  const bool fits = inner <= most && shape.size() - axis <= kWalkAxes;
  const int64_t step = fits ? most / inner : 1;
  for (int64_t first = 0; first < shape[axis]; first += step) {
    if (fits) {
      const int64_t length = std::min(step, shape[axis] - first);
      walk.rank = static_cast<int32_t>(shape.size() - axis);
      walk.count = static_cast<int32_t>(length * inner);
      for (int32_t i = 0; i < walk.rank; ++i) {
        walk.shape[i] = static_cast<uint32_t>(i == 0 ? length : shape[axis + i]);
        for (std::size_t j = 0; j < layout.strides.size(); ++j) {
          walk.operands[j].strides[i] = layout.strides[j][axis + i];
        }
      }
      body(walk);
    } else {
      cut(layout, axis + 1, most, walk, body);
    }
    for (std::size_t j = 0; j < layout.strides.size(); ++j) {
      walk.operands[j].address += step * layout.strides[j][axis];
    }
  }
}

}  // namespace

Launcher::Launcher(Device device, int64_t max_groups)
    : gpu_(Gpu::at(device.index)), max_groups_(std::min(max_groups, gpu_->adapter().max_groups)) {}

uint64_t Launcher::address(const Tensor& tensor) const {
  return tensor.defined() && tensor.numel() > 0 ? gpu_->address(tensor.raw_data()) : 0;
}

View Launcher::view(const Tensor& tensor) const {
  View result{address(tensor), {}, element_of(tensor)};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    result.strides[3 - tensor.rank() + axis] = tensor.stride(axis) * item_size(tensor.dtype());
  }
  return result;
}

void Launcher::run_bytes(const Kernel& kernel, std::span<const std::byte> arguments, int64_t groups,
                         int64_t at_once, const std::optional<Touch>& touch) const {
  if (groups == 0) return;
  // The pieces are of one size, since a short one would leave most of the device idle.
  const int64_t step =
      ceil_div(groups, ceil_div(groups, std::clamp<int64_t>(at_once, 1, max_groups_)));
  for (int64_t first = 0; first < groups; first += step) {
    gpu_->dispatch(kernel, arguments, first, std::min(step, groups - first), touch);
  }
}

Touch Launcher::touch_of(const Walk& walk, bool in_fours) {
  const auto range_of = [&](const Operand& operand) {
    if (operand.address == 0) return Touch::Range{};
    // Narrow elements are read in whole words, but what lies beside them is not used.
    Touch::Range range{operand.address, operand.address + int64_t{operand.element.bytes} *
                                                              operand.element.parts *
                                                              (in_fours ? 4 : 1)};
    for (int32_t axis = 0; axis < walk.rank; ++axis) {
      const int64_t span = operand.strides[axis] * (walk.shape[axis] - 1);
      (span < 0 ? range.begin : range.end) += span;
    }
    return range;
  };
  return {range_of(walk.operands[0]),
          {range_of(walk.operands[1]), range_of(walk.operands[2])},
          walk.count};
}

bool holds_floats(const Operand& operand) {
  const Element& element = operand.element;
  return operand.address == 0 || (is_floating(static_cast<Dtype>(element.dtype)) &&
                                  element.bytes <= 4 && element.parts == 1);
}

bool take_fours(Walk& walk) {
  const int32_t last = walk.rank - 1;
  const auto suits = [&](const Operand& operand) {
    const int64_t four = 4 * int64_t{operand.element.bytes};
    const bool repeats = operand.strides[last] == 0 && &operand != &walk.operands[0];
    return operand.address == 0 || repeats ||
           (operand.strides[last] * 4 == four && operand.element.negated == 0 &&
            operand.address % four == 0 &&
            std::all_of(operand.strides, operand.strides + last,
                        [&](int64_t stride) { return stride % four == 0; }));
  };
  if (walk.shape[last] % 4 != 0 || !std::ranges::all_of(walk.operands, suits)) return false;
  walk.shape[last] /= 4;
  walk.count /= 4;
  for (Operand& operand : walk.operands) operand.strides[last] *= 4;
  return true;
}

void Launcher::walk(const Tensor& written, const Tensor& first, const Tensor& second,
                    const std::function<void(const Walk&)>& body, int64_t most) const {
  const int64_t count = written.numel();
  if (count == 0) return;
  const std::array tensors{&written, &first, &second};
  Walk start{};
  bool is_one_piece = count <= most;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = *tensors[i];
    start.operands[i] = {
        address(tensor), {tensor.defined() ? item_size(tensor.dtype()) : 0}, element_of(tensor)};
    is_one_piece = is_one_piece && (!tensor.defined() || tensor.is_contiguous());
  }
  if (is_one_piece) {
    start.rank = 1;
    start.shape[0] = start.count = static_cast<int32_t>(count);
    return body(start);
  }
  JointLayout layout{written.shape(), {}};
  for (const Tensor* tensor : tensors) {
    Shape strides = tensor->defined() ? tensor->strides() : Shape(layout.shape.size(), 0);
    for (int64_t& stride : strides) stride *= item_size(tensor->dtype());
    layout.strides.push_back(std::move(strides));
  }
  cut(std::move(layout).merged(), 0, most, start, body);
}

Tensor own_bytes(const Call& call, int64_t bytes) {
  std::shared_ptr<void> block = call.queue().allocate(bytes);
  if (!block) refuse({call.op(), call.device(), bytes, "one allocation", Limit::available, 0});
  void* data = block.get();
  return Tensor::wrap(data, {bytes}, Dtype::uint8, call.device(), {}, std::move(block));
}

uint64_t bits_of(double value) { return std::bit_cast<uint64_t>(value); }

void split_exponent(double value, float (&parts)[2]) {
  parts[0] = std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(value)) & ~0xfffU);
  parts[1] = static_cast<float>(value - parts[0]);
}

void convert(const Launcher& launch, const Tensor& to, const Tensor& from) {
  const bool same_bytes =
      to.dtype() == from.dtype() && to.is_conj() == from.is_conj() && to.is_neg() == from.is_neg();
  if (same_bytes && to.is_contiguous() && from.is_contiguous()) {
    return launch.gpu().copy(to.raw_data(), from.raw_data(), to.nbytes());
  }
  launch.walk(to, from, {}, [&](Walk walk) {
    // Between two of one half type, a NaN keeps its payload.
    const bool are_floats = std::ranges::all_of(walk.operands, holds_floats) &&
                            (!same_bytes || to.dtype() == Dtype::float32);
    const bool in_fours = are_floats && take_fours(walk);
    const int32_t mode = in_fours ? kFours : (are_floats && !same_bytes ? kFloats : kAnyElements);
    launch.run_walk({&shaders::convert, {same_bytes ? 1 : 0, mode}}, walk, walk, in_fours);
  });
}

}  // namespace gunwale::detail::vulkan
