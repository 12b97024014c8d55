#include "array/array_call.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "core/allocation.hpp"
#include "gunwale/op_table.hpp"

namespace gunwale::detail {
namespace {

/// Progress is counted in pairs of rows, which these ops do not have.
Context without_progress(Context context) {
  context.progress = nullptr;
  return context;
}

/// The least magnitude that rounds to infinity.
double overflow_threshold(Dtype part) {
  if (part == Dtype::float16) return 65520;
  if (part == Dtype::bfloat16) return 0x1.ffp127;
  return part == Dtype::float32 ? 0x1.ffffffp127 : HUGE_VAL;
}

bool fits(const ops::Scalar& value, Dtype dtype) {
  const std::complex<double> z = value.complex();
  if (dtype == Dtype::boolean) return true;
  if (!is_complex(dtype) && z.imag() != 0) return false;
  if (is_floating(real_dtype(dtype))) {
    const auto overflows = [&](double x) {
      return std::isfinite(x) && std::abs(x) >= overflow_threshold(real_dtype(dtype));
    };
    return !overflows(z.real()) && !overflows(z.imag());
  }
  const bool whole = value.dtype() <= Dtype::int64;
  if (dtype == Dtype::int64 && whole) return true;
  // As in PyTorch, a negative integer wraps in uint8.
  if (dtype == Dtype::uint8) return z.real() >= (whole ? -255 : 0) && z.real() < 256;
  const double limit = std::ldexp(1.0, static_cast<int>(8 * item_size(dtype) - 1));
  return z.real() >= -limit && z.real() < limit;
}

/// Each group of axes is walked as the values lie in memory, in as few axes as possible.
void put_folded_axes_last(Folding& reduction, const std::vector<bool>& folded) {
  const Tensor& values = reduction.values;
  const Tensor& factors = reduction.factors.defined() ? reduction.factors : values;
  Shape order = memory_order(values);
  if (reduction.factors.defined()) std::ranges::sort(order);
  // An empty group still takes an axis.
  using Axes = std::array<int64_t, Tensor::kMaxRank + 1>;
  Axes shape{};
  Axes of_values{};
  Axes of_factors{};
  Axes of_out{};
  const auto add_group = [&](int first, bool is_folded) {
    int end = first;
    for (const int64_t axis : order) {
      if (folded[axis] != is_folded) continue;
      const auto kept_before = std::count(folded.begin(), folded.begin() + axis, false);
      shape[end] = values.shape()[axis];
      of_values[end] = values.strides()[axis];
      of_factors[end] = factors.strides()[axis];
      of_out[end++] = is_folded ? 0 : reduction.out.strides()[kept_before];
    }
    const std::array starts{&of_values[first], &of_factors[first], &of_out[first]};
    return first + merge_axes(end - first, &shape[first], starts);
  };
  const int kept = add_group(0, false);
  const int all = add_group(kept, true);
  const auto rearrange = [&](Tensor& tensor, const Axes& strides, int axes) {
    tensor = restrided(tensor, Shape(shape.begin(), shape.begin() + axes),
                       Shape(strides.begin(), strides.begin() + axes));
  };
  rearrange(reduction.out, of_out, kept);
  rearrange(reduction.values, of_values, all);
  if (reduction.factors.defined()) rearrange(reduction.factors, of_factors, all);
}

}  // namespace

void require_input(std::string_view op, const Tensor& tensor, std::string_view variant) {
  if (!tensor.defined()) fail(op, "the tensor is undefined");
  require_support(op, variant, tensor.dtype(), tensor.device());
}

void require_same_device(std::string_view op, const Tensor& a, const Tensor& b) {
  if (a.device() == b.device()) return;
  fail(op, "the tensors must be on one device, got {} and {}", to_string(a.device()),
       to_string(b.device()));
}

void require_fits(std::string_view op, const ops::Scalar& value, Dtype dtype) {
  if (fits(value, dtype)) return;
  const std::complex<double> z = value.complex();
  fail(op, "{} cannot be converted to {} without overflow",
       z.imag() == 0 ? message("{}", z.real()) : message("{}{:+}j", z.real(), z.imag()),
       to_string(dtype));
}

int axis_of(std::string_view op, int64_t dim, int rank) {
  const int axes = std::max(rank, 1);
  if (dim < -axes || dim >= axes) {
    fail<OutOfRange>(op, "dim {} is outside [{}, {}]", dim, -axes, axes - 1);
  }
  return static_cast<int>(dim < 0 ? dim + axes : dim);
}

std::vector<bool> marked_axes(std::string_view op, const Shape& dims, int rank) {
  std::vector<bool> marked(std::max(rank, 1));
  for (const int64_t dim : dims) {
    const int axis = axis_of(op, dim, rank);
    if (marked[axis]) fail(op, "dim {} appears more than once in {}", axis, list_text(dims));
    marked[axis] = true;
  }
  marked.resize(rank);
  return marked;
}

std::string list_text(const Shape& values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

Shape memory_order(const Tensor& tensor) {
  Shape order(tensor.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto step = [&](int64_t axis) {
    return tensor.shape()[axis] > 1 ? std::abs(tensor.strides()[axis]) : 0;
  };
  for (std::size_t i = 0; i < order.size(); ++i) {
    for (std::size_t j = i + 1; j < order.size() && step(order[i]) != 0; ++j) {
      if (step(order[j]) > step(order[i])) std::swap(order[i], order[j]);
    }
  }
  return order;
}

Tensor permuted(Tensor tensor, const Shape& order) {
  if (!tensor.defined() || std::ranges::is_sorted(order)) return tensor;
  Shape shape;
  Shape strides;
  for (const int64_t axis : order) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(tensor.strides()[axis]);
  }
  return restrided(tensor, std::move(shape), std::move(strides));
}

Tensor as_stored(const Tensor& tensor) {
  const Tensor unconjugated = tensor.is_conj() ? tensor.conj() : tensor;
  return tensor.is_neg() ? unconjugated.neg_view() : unconjugated;
}

Tensor part_of(const Tensor& tensor, int part) {
  Shape strides = tensor.strides();
  for (int64_t& stride : strides) stride = static_cast<int64_t>(2 * static_cast<uint64_t>(stride));
  const Tensor origin = front_of(tensor, {0}, real_dtype(tensor.dtype()));
  const Tensor view =
      restrided(origin, tensor.shape(), std::move(strides), tensor.numel() > 0 ? part : 0);
  return tensor.is_neg() != (part == 1 && tensor.is_conj()) ? view.neg_view() : view;
}

Tensor diagonal_of(const Tensor& matrices) {
  Shape shape(matrices.shape().begin(), matrices.shape().end() - 1);
  Shape strides(matrices.strides().begin(), matrices.strides().end() - 1);
  shape.back() = std::min(shape.back(), matrices.size(-1));
  strides.back() += matrices.stride(-1);
  return restrided(matrices, std::move(shape), std::move(strides));
}

Number number_of(const ops::Scalar& value) {
  return {value.integer(), value.real(), value.complex().imag()};
}

ArrayCall::ArrayCall(std::string_view op, Device device, const Context& context)
    : call_(op, device, without_progress(context)), kernels_(*backend_of(device).kernels.arrays) {}

int64_t ArrayCall::scratch_held() const {
  int64_t bytes = 0;
  for (const Held& held : scratch_) bytes += held.block.expired() ? 0 : held.bytes;
  return bytes;
}

int64_t ArrayCall::room() const {
  const Limits& limits = call_.context().limits;
  return std::min(limits.memory, limits.available - result_bytes_) - scratch_held();
}

bool ArrayCall::admits(int64_t elements, Dtype dtype) const {
  const Limits& limits = call_.context().limits;
  return elements <= limits.max_elements &&
         multiply_sizes(elements, item_size(dtype)) <= limits.max_buffer;
}

std::shared_ptr<void> ArrayCall::allocate(const Shape& shape, Dtype dtype, bool is_scratch) {
  require_valid_shape(call_.op(), shape);
  const Limits& limits = call_.context().limits;
  const int64_t elements = product_of(shape);
  const int64_t bytes = multiply_sizes(elements, item_size(dtype));
  const auto check = [&](int64_t amount, Limit limit, int64_t most) {
    if (amount <= most) return;
    refuse({call_.op(), call_.device(), bytes,
            message("{}{} x {} bytes", is_scratch ? "scratch of " : "", to_string(shape),
                    item_size(dtype)),
            limit, most});
  };
  check(elements, Limit::max_elements, limits.max_elements);
  check(bytes, Limit::max_buffer, limits.max_buffer);
  check(add_sizes(bytes, result_bytes_ + scratch_held()), Limit::available, limits.available);
  if (is_scratch) check(add_sizes(bytes, scratch_held()), Limit::memory, limits.memory);
  std::shared_ptr<void> block = call_.run([&] {
    return is_scratch ? detail::allocate(call_.op(), bytes, call_.device(), call_.context())
                      : allocate_array(call_.op(), shape, dtype, call_.device(), call_.context());
  });
  if (is_scratch) {
    std::erase_if(scratch_, [](const Held& held) { return held.block.expired(); });
    scratch_.push_back({block, bytes});
  } else {
    result_bytes_ += bytes;
  }
  return block;
}

Tensor ArrayCall::result(const Shape& shape, Dtype dtype, const Shape& order) {
  const std::shared_ptr<void> block = allocate(shape, dtype, false);
  Shape strides(order.size());
  int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    if (block) stride *= shape[order[i]];
  }
  return Tensor::wrap(block.get(), shape, dtype, call_.device(), std::move(strides), block);
}

Tensor ArrayCall::scratch(const Shape& shape, Dtype dtype) {
  const std::shared_ptr<void> block = allocate(shape, dtype, true);
  return Tensor::wrap(block.get(), shape, dtype, call_.device(), {}, block);
}

Tensor ArrayCall::scratch_copy(const Tensor& tensor, Dtype dtype) {
  Tensor copied = scratch(tensor.shape(), dtype);
  copy(copied, tensor);
  return copied;
}

void ArrayCall::map(Map map) {
  if (map.out.numel() == 0) return;
  const Shape order = memory_order(map.out);
  for (Tensor* operand : {&map.a.tensor, &map.b.tensor}) {
    if (!operand->defined()) continue;
    if (operand->shape() != map.out.shape()) *operand = operand->expand(map.out.shape());
    *operand = permuted(std::move(*operand), order);
  }
  map.out = permuted(std::move(map.out), order);
  call_.run([&] { kernels_.map(call_, map); });
}

void ArrayCall::copy(const Tensor& to, const Tensor& from) {
  if (to.numel() == 0) return;
  const Shape order = memory_order(to);
  const Tensor source = from.shape() == to.shape() ? from : from.expand(to.shape());
  call_.run([&] { kernels_.copy(call_, permuted(to, order), permuted(source, order)); });
}

void ArrayCall::fill(const Tensor& out, const ops::Scalar& value) {
  if (out.numel() == 0) return;
  int64_t integer = value.integer();
  std::complex<double> number = value.complex();
  std::complex<double> bytes;
  Tensor element = Tensor::wrap(&bytes, {}, out.dtype());
  if (out.is_conj()) element = element.conj();
  if (out.is_neg()) element = element.neg_view();
  Stream::default_for(Device::cpu())
      .device_queue()
      ->convert(element, value.dtype() <= Dtype::int64
                             ? Tensor::wrap(&integer, {}, Dtype::int64)
                             : Tensor::wrap(&number, {}, Dtype::complex128));
  call_.run([&] { kernels_.fill(call_, permuted(as_stored(out), memory_order(out)), &bytes); });
}

void ArrayCall::generate(const Tensor& out, const Sequence& sequence) {
  if (out.numel() > 0) call_.run([&] { kernels_.generate(call_, out, sequence); });
}

void ArrayCall::reduce(Folding reduction, const std::vector<bool>& folded) {
  if (reduction.out.numel() == 0) return;
  put_folded_axes_last(reduction, folded);
  const int64_t bytes = kernels_.reduce_bytes(reduction);
  const Tensor partial =
      scratch({bytes <= room() && admits(bytes, Dtype::uint8) ? bytes : 0}, Dtype::uint8);
  call_.run([&] { kernels_.reduce(call_, reduction, partial); });
}

ops::Scalar ArrayCall::read(const Tensor& one_element) {
  return call_.run([&]() -> ops::Scalar {
    const Context context{.stream = call_.context().stream};
    const Dtype dtype = one_element.dtype();
    if (dtype <= Dtype::int64) {
      const int64_t value = one_element.to_vector<int64_t>(context).front();
      return dtype == Dtype::boolean ? ops::Scalar(value != 0) : ops::Scalar(value);
    }
    const auto value = one_element.to_vector<std::complex<double>>(context).front();
    return is_complex(dtype) ? ops::Scalar(value) : ops::Scalar(value.real());
  });
}

}  // namespace gunwale::detail
