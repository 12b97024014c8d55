// The ops that copy elements into another layout, dtype or device.
#include <algorithm>

#include "array/array_call.hpp"
#include "array/reshaping.hpp"
#include "gunwale/op_table.hpp"
#include "gunwale/ops/layout.hpp"

namespace gunwale::ops {
namespace {

using namespace detail;

Tensor copied(std::string_view op, const Tensor& input, Dtype dtype, const Shape& order,
              const Context& context) {
  ArrayCall call(op, input.device(), context);
  Tensor result = call.result(input.shape(), dtype, order);
  call.copy(result, input);
  return result;
}

Tensor cloned(std::string_view op, const Tensor& input, const Context& context) {
  return copied(op, input, input.dtype(), memory_order(input), context);
}

Tensor reshaped(std::string_view op, const Tensor& input, const Shape& size,
                const Context& context) {
  const Shape shape = resolved_shape(op, size, input.numel());
  const Tensor view = try_view(input, shape);
  return view.defined() ? view : copied(op, input, input.dtype(), {}, context).view(shape);
}

/// The context's stream and allocator belong to one side of a copy between devices.
Tensor moved(const Tensor& input, Dtype dtype, Device device, const Context& context) {
  const Device served =
      context.stream ? context.stream->device() : (device.is_cpu() ? input.device() : device);
  const auto context_on = [&](Device side) {
    return side == served ? context : Context{.limits = context.limits, .threads = context.threads};
  };
  ArrayCall source("to", input.device(), context_on(input.device()));
  ArrayCall target("to", device, context_on(device));
  const Shape order = memory_order(input);
  Tensor result = target.result(input.shape(), dtype, order);
  const Tensor from = permuted(input, order);
  const bool ready =
      dtype == from.dtype() && from.is_contiguous() && !from.is_conj() && !from.is_neg();
  target.call().run([&] {
    permuted(result, order).copy_from(ready ? from : source.scratch_copy(from, dtype), context);
  });
  return result;
}

/// How patches lie along the height or the width of an image.
struct Sweep {
  int64_t size;
  int64_t kernel;
  int64_t dilation;
  int64_t padding;
  int64_t stride;

  [[nodiscard]] int64_t padded() const { return add_sizes(size, multiply_sizes(2, padding)); }
  [[nodiscard]] int64_t reach() const { return add_sizes(multiply_sizes(dilation, kernel - 1), 1); }
  [[nodiscard]] int64_t patches() const { return (padded() - reach()) / stride + 1; }

  /// The patches [begin, end) whose value number `tap` is in the image, and where the first is.
  struct Inside {
    int64_t begin;
    int64_t end;
    int64_t pixel;
  };

  [[nodiscard]] Inside inside(int64_t tap) const {
    const int64_t shift = tap * dilation - padding;
    const auto before = [&](int64_t pixel) {
      return pixel <= shift ? 0 : std::min(patches(), ceil_div(pixel - shift, stride));
    };
    const int64_t begin = before(0);
    const int64_t end = before(size);
    return {begin, end, begin < end ? begin * stride + shift : 0};
  }
};

Sweep sweep_of(const Tensor& input, const Shape& kernel_size, const UnfoldOptions& options,
               int axis) {
  const auto value = [&](std::string_view name, const Shape& values, int64_t least) {
    if (values.empty() || values.size() > 2) {
      fail("unfold", "{} must have 1 or 2 values, got {}", name, list_text(values));
    }
    const int64_t chosen = axis == -2 ? values.front() : values.back();
    if (chosen < least) {
      fail("unfold", "{} must be at least {}, got {}", name, least, list_text(values));
    }
    return chosen;
  };
  const Sweep sweep{input.size(axis), value("kernel_size", kernel_size, 1),
                    value("dilation", options.dilation, 1), value("padding", options.padding, 0),
                    value("stride", options.stride, 1)};
  if (sweep.padded() == kUnlimited) fail("unfold", "padding {} is too large", sweep.padding);
  if (sweep.reach() > sweep.padded()) {
    fail("unfold", "the kernel spans {} but the padded {} is {}", sweep.reach(),
         axis == -2 ? "height" : "width", sweep.padded());
  }
  return sweep;
}

}  // namespace

Tensor reshape(const Tensor& input, const Shape& shape, const Context& context) {
  require_input("reshape", input);
  return reshaped("reshape", input, shape, context);
}

Tensor reshape_as(const Tensor& input, const Tensor& other, const Context& context) {
  require_input("reshape_as", input);
  require_input("reshape_as", other);
  return reshaped("reshape_as", input, other.shape(), context);
}

Tensor flatten(const Tensor& input, int64_t start_dim, int64_t end_dim, const Context& context) {
  require_input("flatten", input);
  const int first = axis_of("flatten", start_dim, input.rank());
  const int last = axis_of("flatten", end_dim, input.rank());
  if (first > last) fail("flatten", "start_dim {} comes after end_dim {}", start_dim, end_dim);
  if (input.rank() == 0) return input.view({1});
  Shape shape = input.shape();
  shape[first] = product_of(std::span(shape).subspan(first, last - first + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return reshaped("flatten", input, shape, context);
}

Tensor ravel(const Tensor& input, const Context& context) {
  require_input("ravel", input);
  const Tensor dense =
      input.is_contiguous() ? input : copied("ravel", input, input.dtype(), {}, context);
  return dense.view({input.numel()});
}

Tensor resolve_conj(const Tensor& input, const Context& context) {
  require_input("resolve_conj", input);
  return input.is_conj() ? cloned("resolve_conj", input, context) : input;
}

Tensor resolve_neg(const Tensor& input, const Context& context) {
  require_input("resolve_neg", input);
  return input.is_neg() ? cloned("resolve_neg", input, context) : input;
}

Tensor clone(const Tensor& input, const Context& context) {
  require_input("clone", input);
  return cloned("clone", input, context);
}

Tensor contiguous(const Tensor& input, const Context& context) {
  require_input("contiguous", input);
  return input.is_contiguous() ? input : copied("contiguous", input, input.dtype(), {}, context);
}

Tensor to(const Tensor& input, std::optional<Dtype> dtype, std::optional<Device> device, bool copy,
          const Context& context) {
  require_input("to", input);
  const Dtype type = dtype.value_or(input.dtype());
  const Device where = device.value_or(input.device());
  require_support("to", "", type, where);
  if (where != input.device()) return moved(input, type, where, context);
  if (type == input.dtype() && !copy) return input;
  return copied("to", input, type, memory_order(input), context);
}

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim, const Context& context) {
  if (tensors.empty()) fail("cat", "it needs at least one tensor");
  Dtype dtype = tensors.front().dtype();
  // As in PyTorch, an empty vector goes with any shape.
  std::vector<const Tensor*> parts;
  for (const Tensor& tensor : tensors) {
    require_input("cat", tensor);
    require_same_device("cat", tensors.front(), tensor);
    if (tensor.rank() == 0) fail("cat", "tensor {} has no axes", &tensor - tensors.data());
    dtype = promote_types(dtype, tensor.dtype());
    if (tensor.shape() != Shape{0}) parts.push_back(&tensor);
  }
  ArrayCall call("cat", tensors.front().device(), context);
  if (parts.empty()) return call.result({0}, dtype);
  const int axis = axis_of("cat", dim, parts.front()->rank());
  Shape shape = parts.front()->shape();
  int64_t length = 0;
  for (const Tensor* part : parts) {
    if (part->rank() == std::ssize(shape)) shape[axis] = part->size(axis);
    if (part->shape() != shape) {
      fail("cat", "sizes must match except in dim {}, got {} and {}", axis,
           to_string(parts.front()->shape()), to_string(part->shape()));
    }
    length = add_sizes(length, shape[axis]);
  }
  if (length == kUnlimited) fail("cat", "the sizes in dim {} sum to 2^63 or more", axis);
  shape[axis] = length;
  Tensor result = call.result(shape, dtype);
  int64_t begin = 0;
  for (const Tensor* part : parts) {
    call.copy(result.slice(axis, begin, begin + part->size(axis)), *part);
    begin += part->size(axis);
  }
  return result;
}

Scalar item(const Tensor& input, const Context& context) {
  require_input("item", input);
  if (input.numel() != 1) fail("item", "it needs one element, got {}", input.numel());
  return ArrayCall("item", input.device(), context).read(input);
}

Tensor unfold(const Tensor& input, const Shape& kernel_size, const UnfoldOptions& options) {
  require_input("unfold", input);
  if ((input.rank() != 3 && input.rank() != 4) ||
      std::min({input.size(-3), input.size(-2), input.size(-1)}) == 0) {
    fail("unfold",
         "it takes [batch x] channels x height x width, in which only the batch may be "
         "empty; got shape {}",
         to_string(input.shape()));
  }
  const Sweep down = sweep_of(input, kernel_size, options, -2);
  const Sweep across = sweep_of(input, kernel_size, options, -1);
  const Tensor images = input.rank() == 3 ? input.unsqueeze(0) : input;
  const int64_t batch = images.size(0);
  const int64_t channels = images.size(1);
  ArrayCall call("unfold", input.device(), options.context);
  Tensor result = call.result({batch, product_of(Shape{channels, down.kernel, across.kernel}),
                               multiply_sizes(down.patches(), across.patches())},
                              input.dtype());
  if (batch == 0) return result;
  const Tensor taps =
      result.view({batch, channels, down.kernel, across.kernel, down.patches(), across.patches()});
  if (down.padding > 0 || across.padding > 0) call.fill(result, 0);
  for (int64_t i = 0; i < down.kernel; ++i) {
    for (int64_t j = 0; j < across.kernel; ++j) {
      const auto patches = [](const Tensor& tap, int axis, const Sweep::Inside& inside) {
        return tap.slice(axis, inside.begin, inside.end);
      };
      const auto pixels = [](const Tensor& image, int axis, const Sweep::Inside& inside,
                             int64_t stride) {
        return image.slice(axis, inside.pixel, image.size(axis), stride)
            .slice(axis, 0, inside.end - inside.begin);
      };
      const Sweep::Inside rows = down.inside(i);
      const Sweep::Inside columns = across.inside(j);
      call.copy(patches(patches(taps.select(2, i).select(2, j), 2, rows), 3, columns),
                pixels(pixels(images, 2, rows, down.stride), 3, columns, across.stride));
    }
  }
  return input.rank() == 3 ? result.select(0, 0) : result;
}

}  // namespace gunwale::ops
