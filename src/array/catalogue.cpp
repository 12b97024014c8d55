#include "array/catalogue.hpp"

#include "op_table/rows.hpp"

namespace gunwale::detail {
namespace {

using ops::Value;
using B = const Bound&;

bool every(Dtype /*dtype*/) { return true; }
bool numeric(Dtype dtype) { return dtype != Dtype::boolean; }
bool ordered(Dtype dtype) { return !is_complex(dtype); }
bool real_number(Dtype dtype) { return numeric(dtype) && ordered(dtype); }
bool inexact(Dtype dtype) { return is_floating(real_dtype(dtype)); }
bool complex_part(Dtype dtype) { return is_floating(dtype) && dtype != Dtype::bfloat16; }
bool lapack(Dtype dtype) { return real_dtype(dtype) >= Dtype::float32; }

template <Tensor (*kOp)(const Tensor&)>
Value view_of(B b) {
  return kOp(b.tensor());
}

template <Tensor (*kOp)(const Tensor&, const Context&)>
Value of_input(B b) {
  return kOp(b.tensor(), b.context);
}

ops::Rounding rounding(B b) {
  return static_cast<ops::Rounding>(b.choice(2, {"None", "trunc", "floor"}));
}

ops::Seed seed(B b, int at) { return b.integer_if_given(at); }

Value value_of(const ops::Scalar& number) {
  if (number.dtype() == Dtype::boolean) return number.integer() != 0;
  if (number.dtype() == Dtype::int64) return number.integer();
  return number.dtype() == Dtype::float64 ? Value(number.real()) : Value(number.complex());
}

#define GUNWALE_CREATION ", dtype: dtype = None, device: device = None"
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a whole expression
#define GUNWALE_RUN(...) [](B b) -> Value { return __VA_ARGS__; }

constexpr Family kCopies = Family::copies;
constexpr std::string_view kInput = "input: tensor";
constexpr std::string_view kTwoTensors = "input: tensor, other: tensor";
constexpr std::string_view kReduction =
    "input: tensor, dim: integers = None, keepdim: flag = False, dtype: dtype = None";

// clang-format off
constexpr ArrayOp kOps[] = {
    {"empty", kCopies, "size: integers" GUNWALE_CREATION, every,
     GUNWALE_RUN(ops::empty(b.integers(0), b.creation()))},
    {"empty_permuted", kCopies, "size: integers, physical_layout: integers" GUNWALE_CREATION, every,
     GUNWALE_RUN(ops::empty_permuted(b.integers(0), b.integers(1), b.creation()))},
    {"empty_strided", kCopies, "size: integers, stride: integers" GUNWALE_CREATION, every,
     GUNWALE_RUN(ops::empty_strided(b.integers(0), b.integers(1), b.creation()))},
    {"zeros", kCopies, "size: integers" GUNWALE_CREATION, every,
     GUNWALE_RUN(ops::zeros(b.integers(0), b.creation()))},
    {"ones", kCopies, "size: integers" GUNWALE_CREATION, every,
     GUNWALE_RUN(ops::ones(b.integers(0), b.creation()))},
    {"full", kCopies, "size: integers, fill_value: number" GUNWALE_CREATION, every,
     GUNWALE_RUN(ops::full(b.integers(0), b.number(1), b.creation()))},
    {"scalar_tensor", kCopies, "s: number" GUNWALE_CREATION, every,
     GUNWALE_RUN(ops::scalar_tensor(b.number(0), b.creation()))},
    {"eye", kCopies, "n: integer, m: integer = None" GUNWALE_CREATION, every,
     GUNWALE_RUN(ops::eye(b.integer(0), b.integer_if_given(1), b.creation()))},
    {"linspace", Family::sequences, "start: number, end: number, steps: integer" GUNWALE_CREATION, numeric,
     GUNWALE_RUN(ops::linspace(b.number(0), b.number(1), b.integer(2), b.creation()))},
    {"logspace", Family::sequences, "start: number, end: number, steps: integer, base: real = 10" GUNWALE_CREATION, numeric,
     GUNWALE_RUN(ops::logspace(b.number(0), b.number(1), b.integer(2), b.number(3).real(), b.creation()))},
    {"randn", Family::sequences, "size: integers, seed: integer = None" GUNWALE_CREATION, inexact,
     GUNWALE_RUN(ops::randn(b.integers(0), seed(b, 1), b.creation()))},
    {"rand", Family::sequences, "size: integers, seed: integer = None" GUNWALE_CREATION, inexact,
     GUNWALE_RUN(ops::rand(b.integers(0), seed(b, 1), b.creation()))},

    {"atleast_1d", kCopies, kInput, every, view_of<ops::atleast_1d>},
    {"atleast_2d", kCopies, kInput, every, view_of<ops::atleast_2d>},
    {"atleast_3d", kCopies, kInput, every, view_of<ops::atleast_3d>},
    {"squeeze", kCopies, "input: tensor, dim: integers = None", every,
     GUNWALE_RUN(b.given(1) ? ops::squeeze(b.tensor(), b.integers(1)) : ops::squeeze(b.tensor()))},
    {"unsqueeze", kCopies, "input: tensor, dim: integer", every,
     GUNWALE_RUN(ops::unsqueeze(b.tensor(), b.integer(1)))},
    {"t", kCopies, kInput, every, view_of<ops::t>},
    {"permute", kCopies, "input: tensor, dims: integers", every,
     GUNWALE_RUN(ops::permute(b.tensor(), b.integers(1)))},
    {"slice", kCopies, "input: tensor, dim: integer = 0, start: integer = None, end: integer = None, step: integer = 1", every,
     GUNWALE_RUN(ops::slice(b.tensor(), b.integer(1), b.integer_if_given(2), b.integer_if_given(3), b.integer(4)))},
    {"view", kCopies, "input: tensor, size: integers", every,
     GUNWALE_RUN(ops::view(b.tensor(), b.integers(1)))},
    {"view_as", kCopies, kTwoTensors, every, GUNWALE_RUN(ops::view_as(b.tensor(), b.tensor(1)))},
    {"unflatten", kCopies, "input: tensor, dim: integer, sizes: integers", every,
     GUNWALE_RUN(ops::unflatten(b.tensor(), b.integer(1), b.integers(2)))},
    {"reshape", kCopies, "input: tensor, shape: integers", every,
     GUNWALE_RUN(ops::reshape(b.tensor(), b.integers(1), b.context))},
    {"reshape_as", kCopies, kTwoTensors, every, GUNWALE_RUN(ops::reshape_as(b.tensor(), b.tensor(1), b.context))},
    {"flatten", kCopies, "input: tensor, start_dim: integer = 0, end_dim: integer = -1", every,
     GUNWALE_RUN(ops::flatten(b.tensor(), b.integer(1), b.integer(2), b.context))},
    {"ravel", kCopies, kInput, every, of_input<ops::ravel>},
    {"split", kCopies, "tensor: tensor, split_size_or_sections: integers, dim: integer = 0", every,
     GUNWALE_RUN(b.is_single(1) ? ops::split(b.tensor(), b.integer(1), b.integer(2))
                                : ops::split(b.tensor(), b.integers(1), b.integer(2)))},
    {"unsafe_split", kCopies, "input: tensor, split_size: integer, dim: integer = 0", every,
     GUNWALE_RUN(ops::unsafe_split(b.tensor(), b.integer(1), b.integer(2)))},
    {"vsplit", kCopies, "input: tensor, indices_or_sections: integers", every,
     GUNWALE_RUN(b.is_single(1) ? ops::vsplit(b.tensor(), b.integer(1)) : ops::vsplit(b.tensor(), b.integers(1)))},
    {"positive", kCopies, kInput, numeric, view_of<ops::positive>},
    {"conj", kCopies, kInput, every, view_of<ops::conj>},
    {"real", kCopies, kInput, every, view_of<ops::real>},
    {"imag", kCopies, kInput, is_complex, view_of<ops::imag>},
    {"view_as_real", kCopies, kInput, is_complex, view_of<ops::view_as_real>},
    {"view_as_complex", kCopies, kInput, complex_part, view_of<ops::view_as_complex>},

    {"resolve_conj", kCopies, kInput, every, of_input<ops::resolve_conj>},
    {"resolve_neg", kCopies, kInput, every, of_input<ops::resolve_neg>},
    {"clone", kCopies, kInput, every, of_input<ops::clone>},
    {"contiguous", kCopies, kInput, every, of_input<ops::contiguous>},
    {"to", kCopies, "input: tensor, dtype: dtype = None, device: device = None, copy: flag = False", every,
     GUNWALE_RUN(ops::to(b.tensor(), b.dtype(1), b.device(2), b.flag(3), b.context))},
    {"cat", kCopies, "tensors: tensors, dim: integer = 0", every,
     GUNWALE_RUN(ops::cat(b.tensors(0), b.integer(1), b.context))},
    {"item", kCopies, kInput, every, GUNWALE_RUN(value_of(ops::item(b.tensor(), b.context)))},
    {"unfold", kCopies, "input: tensor, kernel_size: integers, dilation: integers = 1, padding: integers = 0, stride: integers = 1", every,
     GUNWALE_RUN(ops::unfold(b.tensor(), b.integers(1), {b.integers(2), b.integers(3), b.integers(4), b.context}))},

    {"add", MapOp::add, "input: operand, other: operand, alpha: number = 1", every,
     GUNWALE_RUN(ops::add(b.operand(0), b.operand(1), b.number(2), b.context))},
    {"sub", MapOp::add, "input: operand, other: operand, alpha: number = 1", numeric,
     GUNWALE_RUN(ops::sub(b.operand(0), b.operand(1), b.number(2), b.context))},
    {"mul", MapOp::mul, "input: operand, other: operand", every,
     GUNWALE_RUN(ops::mul(b.operand(0), b.operand(1), b.context))},
    {"div", MapOp::div, "input: operand, other: operand, rounding_mode: text = None", every,
     GUNWALE_RUN(ops::div(b.operand(0), b.operand(1), rounding(b), b.context))},
    {"add_", MapOp::add, "input: tensor, other: operand, alpha: number = 1", every,
     GUNWALE_RUN(ops::add_(b.tensor(), b.operand(1), b.number(2), b.context))},
    {"sub_", MapOp::add, "input: tensor, other: operand, alpha: number = 1", numeric,
     GUNWALE_RUN(ops::sub_(b.tensor(), b.operand(1), b.number(2), b.context))},
    {"mul_", MapOp::mul, "input: tensor, other: operand", every,
     GUNWALE_RUN(ops::mul_(b.tensor(), b.operand(1), b.context))},
    {"div_", MapOp::div, "input: tensor, other: operand, rounding_mode: text = None", inexact,
     GUNWALE_RUN(ops::div_(b.tensor(), b.operand(1), rounding(b), b.context))},
    {"zero_", kCopies, kInput, every, of_input<ops::zero_>},
    {"neg", MapOp::neg, kInput, numeric, of_input<ops::neg>},
    {"abs", MapOp::abs, kInput, numeric, of_input<ops::abs>},
    {"sgn", MapOp::sgn, kInput, every, of_input<ops::sgn>},
    {"exp", MapOp::exp, kInput, every, of_input<ops::exp>},
    {"log", MapOp::log, kInput, every, of_input<ops::log>},
    {"sqrt", MapOp::sqrt, kInput, every, of_input<ops::sqrt>},
    {"isfinite", MapOp::isfinite, kInput, every, of_input<ops::isfinite>},
    {"isinf", MapOp::isinf, kInput, every, of_input<ops::isinf>},
    {"isreal", MapOp::isreal, kInput, every, of_input<ops::isreal>},
    {"feature_alpha_dropout", Family::sequences, "input: tensor, p: real = 0.5, training: flag = False, seed: integer = None", every,
     GUNWALE_RUN(ops::feature_alpha_dropout(b.tensor(), b.number(1).real(), b.flag(2), seed(b, 3), b.context))},

    {"sum", Family::reductions, kReduction, every,
     GUNWALE_RUN(ops::sum(b.tensor(), b.integers(1), b.flag(2), b.dtype(3), b.context))},
    {"mean", Family::reductions, kReduction, inexact,
     GUNWALE_RUN(ops::mean(b.tensor(), b.integers(1), b.flag(2), b.dtype(3), b.context))},
    {"amax", Family::reductions, "input: tensor, dim: integers = None, keepdim: flag = False", ordered,
     GUNWALE_RUN(ops::amax(b.tensor(), b.integers(1), b.flag(2), b.context))},
    {"topk", Family::selection, "input: tensor, k: integer, dim: integer = -1, largest: flag = True, sorted: flag = True", real_number,
     [](B b) -> Value {
       const ops::TopK best = ops::topk(b.tensor(), b.integer(1), b.integer(2), b.flag(3), b.context);
       return std::vector{best.values, best.indices};
     }},
    {"dot", Family::reductions, "input: tensor, tensor: tensor", numeric, GUNWALE_RUN(ops::dot(b.tensor(), b.tensor(1), b.context))},
    {"matmul", Family::products, kTwoTensors, numeric, GUNWALE_RUN(ops::matmul(b.tensor(), b.tensor(1), b.context))},

    {"linalg.solve", Family::linalg, "A: tensor, B: tensor, left: flag = True", lapack,
     GUNWALE_RUN(ops::linalg::solve(b.tensor(), b.tensor(1), b.flag(2), b.context))},
    {"linalg.inv", Family::linalg, "A: tensor", lapack, of_input<ops::linalg::inv>},
    {"linalg.det", Family::linalg, "A: tensor", lapack, of_input<ops::linalg::det>},
    {"linalg.cholesky", Family::linalg, "A: tensor, upper: flag = False", lapack,
     GUNWALE_RUN(ops::linalg::cholesky(b.tensor(), b.flag(1), b.context))},
    {"linalg.qr", Family::linalg, "A: tensor, mode: text = reduced", lapack,
     [](B b) -> Value {
       const auto mode = static_cast<ops::linalg::QrMode>(b.choice(1, {"reduced", "complete", "r"}));
       const ops::linalg::Qr factors = ops::linalg::qr(b.tensor(), mode, b.context);
       return std::vector{factors.q, factors.r};
     }},
};
// clang-format on

}  // namespace

std::span<const ArrayOp> array_ops() { return kOps; }

void declare_array_ops(std::vector<OpSupport>& table) {
  for (const ArrayOp& op : kOps) {
    const bool has_modes = op.name == "feature_alpha_dropout";
    add_rows(table, op.name, has_modes ? "eval" : "", op.takes, {op.need});
    if (has_modes) add_rows(table, op.name, "train", is_floating, {op.need});
    if (op.name != "div" && op.name != "div_") continue;
    add_rows(table, op.name, "trunc", real_number, {MapOp::div_trunc});
    add_rows(table, op.name, "floor", real_number, {MapOp::div_floor});
  }
}

}  // namespace gunwale::detail
