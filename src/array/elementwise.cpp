#include "gunwale/ops/elementwise.hpp"

#include <algorithm>

#include "array/array_call.hpp"
#include "gunwale/op_table.hpp"

namespace gunwale::ops {
namespace {

using namespace detail;

enum class Category : std::uint8_t { boolean, integer, floating, complex };

Category category_of(Dtype dtype) {
  if (dtype == Dtype::boolean) return Category::boolean;
  if (is_complex(dtype)) return Category::complex;
  return is_floating(dtype) ? Category::floating : Category::integer;
}

Dtype complex_of(Dtype part) {
  if (part == Dtype::float16) return Dtype::complex32;
  return part == Dtype::float64 ? Dtype::complex128 : Dtype::complex64;
}

Dtype dtype_of_operand(const Operand& operand) {
  if (!operand.is_number()) return operand.tensor().dtype();
  const Dtype kind = operand.number().dtype();
  if (kind == Dtype::float64) return Dtype::float32;
  return kind == Dtype::complex128 ? Dtype::complex64 : kind;
}

int priority_of(const Operand& operand) {
  return operand.is_number() ? 0 : (operand.tensor().rank() == 0 ? 1 : 2);
}

/// A number's tensor is undefined, and so has no axes.
const Shape& shape_of(const Operand& operand) { return operand.tensor().shape(); }

bool is_on_gpu(const Operand& operand) {
  return !operand.is_number() && !operand.tensor().device().is_cpu();
}

/// What one of add, sub, mul and div is asked to do.
struct Arithmetic {
  std::string_view op;
  MapOp kernel;
  Scalar alpha = 1;
  bool subtracts = false;

  [[nodiscard]] bool in_place() const { return op.ends_with('_'); }
  [[nodiscard]] std::string_view variant() const {
    return kernel == MapOp::div_trunc ? "trunc" : (kernel == MapOp::div_floor ? "floor" : "");
  }
};

MapOp division(Rounding rounding) {
  if (rounding == Rounding::none) return MapOp::div;
  return rounding == Rounding::trunc ? MapOp::div_trunc : MapOp::div_floor;
}

/// As in PyTorch, a host tensor with no axes may meet one on a GPU.
Device device_of(const Arithmetic& task, const Operand& a, const Operand& b) {
  const Device device =
      (is_on_gpu(b) && !is_on_gpu(a) && !task.in_place() ? b : a).tensor().device();
  for (const Operand* operand : {&a, &b}) {
    if (operand->is_number()) continue;
    if (!operand->tensor().defined()) fail(task.op, "the tensor is undefined");
    const bool travels = !is_on_gpu(*operand) && operand->tensor().rank() == 0;
    if (operand->tensor().device() != device && !travels) {
      require_same_device(task.op, a.tensor(), b.tensor());
    }
  }
  return device;
}

Dtype checked_dtype(const Arithmetic& task, const Operand& a, const Operand& b, Device device) {
  Dtype dtype = result_type(a, b);
  if (task.kernel == MapOp::div && dtype <= Dtype::int64) dtype = Dtype::float32;
  if (task.in_place()) require_input(task.op, a.tensor(), task.variant());
  require_support(task.op, task.variant(), dtype, device);
  if (task.subtracts) {
    for (const Operand* operand : {&a, &b}) {
      require_support(task.op, "", dtype_of_operand(*operand), device);
    }
  }
  const Category alpha = category_of(task.alpha.dtype());
  if (alpha > std::max(category_of(dtype), Category::integer)) {
    fail(task.op, "alpha cannot be {} for {} operands",
         alpha == Category::complex ? "complex" : "a floating point number", to_string(dtype));
  }
  if (task.in_place() && category_of(dtype) > category_of(a.tensor().dtype())) {
    fail(task.op, "the result type {} cannot be cast to {}", to_string(dtype),
         to_string(a.tensor().dtype()));
  }
  return dtype;
}

/// An integer as `dtype` holds it. Other kinds are rounded by the kernel, to the work dtype.
Number number_in(const Scalar& value, Dtype dtype) {
  Number number = number_of(value);
  if (dtype == Dtype::boolean) number.integer = number.integer != 0 ? 1 : 0;
  if (dtype == Dtype::uint8) number.integer &= 255;
  if (dtype > Dtype::uint8 && dtype < Dtype::int64) {
    const int64_t unused = 64 - 8 * item_size(dtype);
    number.integer = number.integer << unused >> unused;
  }
  return number;
}

MapOperand prepared(ArrayCall& call, const Operand& operand, Dtype dtype) {
  if (operand.is_number()) return {.number = number_in(operand.number(), dtype)};
  const Tensor& tensor = operand.tensor();
  if (tensor.device() != call.call().device()) {
    return {.number =
                number_in(ArrayCall(call.call().op(), Device::cpu(), {}).read(tensor), dtype)};
  }
  // Only a tensor with no axes can be a wider integer than the result.
  const bool wraps = dtype <= Dtype::int64 && promote_types(dtype, tensor.dtype()) != dtype;
  return {wraps ? call.scratch_copy(tensor, dtype) : tensor};
}

void require_no_zero(ArrayCall& call, const MapOperand& divisor) {
  bool has_zero = divisor.number.integer == 0;
  if (divisor.tensor.defined()) {
    const Tensor count = call.scratch({}, Dtype::int64);
    call.reduce({Fold::sum, count, call.scratch_copy(divisor.tensor, Dtype::boolean)},
                std::vector<bool>(divisor.tensor.rank(), true));
    has_zero = call.read(count).integer() < divisor.tensor.numel();
  }
  if (has_zero) fail(call.call().op(), "integer division by zero");
}

void require_writable(std::string_view op, const Tensor& tensor) {
  if (!may_overlap_itself(tensor)) return;
  fail(op, "elements of the input share memory (strides {}); clone it first",
       list_text(tensor.strides()));
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.raw_data() == b.raw_data() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

Tensor combine(const Arithmetic& task, const Operand& a, const Operand& b, const Context& context) {
  const Device device = device_of(task, a, b);
  const Dtype dtype = checked_dtype(task, a, b, device);
  const std::optional<Shape> shape = broadcast_shapes(shape_of(a), shape_of(b));
  if (!shape) {
    fail(task.op, "shapes {} and {} do not broadcast", to_string(shape_of(a)),
         to_string(shape_of(b)));
  }
  if (task.in_place()) {
    if (*shape != shape_of(a)) {
      fail(task.op, "{} does not broadcast to the input's shape {}", to_string(shape_of(b)),
           to_string(shape_of(a)));
    }
    require_writable(task.op, a.tensor());
  }
  ArrayCall call(task.op, device, context);
  // The result lies in memory as the first operand of its shape does.
  const Operand& model = shape_of(a) == *shape ? a : b;
  Tensor out =
      task.in_place()
          ? a.tensor()
          : call.result(*shape, dtype,
                        shape_of(model) == *shape ? memory_order(model.tensor()) : Shape{});
  if (out.numel() == 0) return out;

  Map map{task.kernel,
          work_dtype(dtype),
          out,
          prepared(call, a, dtype),
          prepared(call, b, dtype),
          number_in(task.alpha, dtype)};
  if (task.subtracts) {
    map.alpha = {static_cast<int64_t>(0 - static_cast<uint64_t>(map.alpha.integer)),
                 -map.alpha.real, -map.alpha.imag};
  }
  if (!task.variant().empty() && dtype <= Dtype::int64) require_no_zero(call, map.b);
  if (may_overlap(out, map.b.tensor) && !is_same_view(out, map.b.tensor)) {
    map.b.tensor = call.scratch_copy(map.b.tensor, map.b.tensor.dtype());
  }
  call.map(std::move(map));
  return out;
}

Tensor transform(std::string_view op, MapOp kernel, const Tensor& input, const Context& context) {
  require_input(op, input);
  const bool whole = input.dtype() <= Dtype::int64;
  const bool tests = kernel >= MapOp::isfinite;
  const Dtype dtype = whole && kernel >= MapOp::exp ? Dtype::float32 : input.dtype();
  const Dtype produced = kernel == MapOp::abs ? real_dtype(dtype) : dtype;
  ArrayCall call(op, input.device(), context);
  Tensor out = call.result(input.shape(), tests ? Dtype::boolean : produced, memory_order(input));
  if ((tests && whole) || (kernel == MapOp::isreal && !is_complex(dtype))) {
    call.fill(out, kernel != MapOp::isinf);
  } else {
    call.map({kernel, work_dtype(dtype), out, {input}});
  }
  return out;
}

}  // namespace

Dtype promote_types(Dtype a, Dtype b) {
  if (a > b) std::swap(a, b);
  if (is_complex(b)) {
    return a <= Dtype::int64 ? b : complex_of(promote_types(real_dtype(a), real_dtype(b)));
  }
  if (a == Dtype::uint8 && b == Dtype::int8) return Dtype::int16;
  return a == Dtype::float16 && b == Dtype::bfloat16 ? Dtype::float32 : b;
}

Dtype result_type(const Operand& a, const Operand& b) {
  const bool first_leads = priority_of(a) > priority_of(b);
  const Dtype higher = dtype_of_operand(first_leads ? a : b);
  const Dtype lower = dtype_of_operand(first_leads ? b : a);
  if (priority_of(a) == priority_of(b)) return promote_types(higher, lower);
  if (category_of(lower) <= category_of(higher)) return higher;
  return is_floating(higher) ? complex_of(higher) : lower;
}

Tensor add(const Operand& input, const Operand& other, const Scalar& alpha,
           const Context& context) {
  return combine({"add", MapOp::add, alpha}, input, other, context);
}

Tensor sub(const Operand& input, const Operand& other, const Scalar& alpha,
           const Context& context) {
  return combine({"sub", MapOp::add, alpha, true}, input, other, context);
}

Tensor mul(const Operand& input, const Operand& other, const Context& context) {
  return combine({"mul", MapOp::mul}, input, other, context);
}

Tensor div(const Operand& input, const Operand& other, Rounding rounding_mode,
           const Context& context) {
  return combine({"div", division(rounding_mode)}, input, other, context);
}

Tensor add_(const Tensor& input, const Operand& other, const Scalar& alpha,
            const Context& context) {
  return combine({"add_", MapOp::add, alpha}, input, other, context);
}

Tensor sub_(const Tensor& input, const Operand& other, const Scalar& alpha,
            const Context& context) {
  return combine({"sub_", MapOp::add, alpha, true}, input, other, context);
}

Tensor mul_(const Tensor& input, const Operand& other, const Context& context) {
  return combine({"mul_", MapOp::mul}, input, other, context);
}

Tensor div_(const Tensor& input, const Operand& other, Rounding rounding_mode,
            const Context& context) {
  return combine({"div_", division(rounding_mode)}, input, other, context);
}

Tensor zero_(const Tensor& input, const Context& context) {
  require_input("zero_", input);
  // Elements that share memory all get the same value, so each is written once where that is easy.
  Tensor distinct = input;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.stride(axis) == 0 && input.size(axis) > 1) distinct = distinct.slice(axis, 0, 1);
  }
  Context serial = context;
  if (may_overlap_itself(distinct)) serial.threads = 1;
  ArrayCall("zero_", input.device(), serial).fill(distinct, 0);
  return input;
}

Tensor neg(const Tensor& input, const Context& context) {
  return transform("neg", MapOp::neg, input, context);
}
Tensor abs(const Tensor& input, const Context& context) {
  return transform("abs", MapOp::abs, input, context);
}
Tensor sgn(const Tensor& input, const Context& context) {
  return transform("sgn", MapOp::sgn, input, context);
}
Tensor exp(const Tensor& input, const Context& context) {
  return transform("exp", MapOp::exp, input, context);
}
Tensor log(const Tensor& input, const Context& context) {
  return transform("log", MapOp::log, input, context);
}
Tensor sqrt(const Tensor& input, const Context& context) {
  return transform("sqrt", MapOp::sqrt, input, context);
}
Tensor isfinite(const Tensor& input, const Context& context) {
  return transform("isfinite", MapOp::isfinite, input, context);
}
Tensor isinf(const Tensor& input, const Context& context) {
  return transform("isinf", MapOp::isinf, input, context);
}
Tensor isreal(const Tensor& input, const Context& context) {
  return transform("isreal", MapOp::isreal, input, context);
}

}  // namespace gunwale::ops
