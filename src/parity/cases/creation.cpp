// Cases for the ops that make a tensor from nothing, and the call of any array op by name.
#include <cmath>

#include "gunwale/ops/call.hpp"
#include "parity/cases/array_ops.hpp"

namespace gunwale::parity {
namespace {

ops::Value value_of(const Argument& argument, const Invocation& call) {
  using Kind = Argument::Kind;
  switch (argument.kind) {
    case Kind::flag: return argument.number.real() != 0;
    case Kind::integer: return static_cast<int64_t>(argument.number.real());
    case Kind::real: return static_cast<double>(argument.number.real());
    case Kind::complex: return std::complex<double>(argument.number);
    case Kind::text: return argument.text;
    case Kind::dtype: return parse_dtype(argument.text);
    case Kind::integers: return argument.integers;
    case Kind::array: return call.tensor(argument.name);
    case Kind::arrays: break;
  }
  return argument.arrays.empty() ? std::vector<Tensor>() : call.tensors.at(argument.name);
}

template <class T>
Tensor holding(T value) {
  Tensor tensor = Tensor::empty({}, dtype_of<T>);
  *tensor.data<T>() = value;
  return tensor;
}

Array filled(Dtype dtype, const Shape& shape, Number value) {
  return Array(dtype, {}, {value}).broadcast(shape).to(dtype);
}

void empty_cases(Cell& cell) {
  const auto anything = [&](const Shape& shape, const Shape& strides) {
    return Expected::satisfying(cell.dtype, shape, [](const Array&) { return std::string(); })
        .with_strides(strides);
  };
  const Shape size{2, 3, 4};
  const Argument dtype{"dtype", cell.dtype};
  if (cell.op == "empty") {
    cell.add("sample", {{"size", size}, dtype}, {anything(size, {12, 4, 1})});
    cell.add("no-axes", {{"size", Shape{}}, dtype}, {anything({}, {})});
    cell.add("no-elements", {{"size", Shape{2, 0}}, dtype}, {anything({2, 0}, {1, 1})});
    cell.add_error("negative-size", {{"size", Shape{2, -3}}, dtype}, kInvalid, "-3");
    cell.add_error("beyond-64-bits", {{"size", Shape{int64_t{1} << 40, int64_t{1} << 40}}, dtype},
                   "OutOfMemory", "out of memory");
  } else if (cell.op == "empty_permuted") {
    cell.add("sample", {{"size", size}, {"physical_layout", Shape{2, 0, 1}}, dtype},
             {anything(size, {3, 1, 6})});
    cell.add_error("repeated-axis", {{"size", size}, {"physical_layout", Shape{2, 0, 0}}, dtype},
                   kInvalid, "empty_permuted");
  } else {
    cell.add("sample", {{"size", size}, {"stride", Shape{1, 20, 3}}, dtype},
             {anything(size, {1, 20, 3})});
    cell.add("overlapping", {{"size", size}, {"stride", Shape{0, 1, 1}}, dtype},
             {anything(size, {0, 1, 1})});
    cell.add_error("too-few-strides", {{"size", size}, {"stride", Shape{1, 2}}, dtype}, kInvalid,
                   "empty_strided");
  }
}

/// A number of the cell's own kind, with an argument to match.
Argument number_for(const Cell& cell, const char* name) {
  if (cell.dtype == Dtype::boolean) return {name, true};
  if (is_exact(cell.dtype)) return {name, 7};
  return is_complex(cell.dtype) ? Argument(name, Number(0.1, -2.5)) : Argument(name, 0.1);
}

void fill_cases(Cell& cell) {
  const bool is_full = cell.op == "full";
  const Argument fill = number_for(cell, "fill_value");
  const Number value = is_full ? fill.number : cell.op == "ones" ? 1 : 0;
  const auto call = [&](const Shape& size) {
    Arguments arguments{{"size", size}, {"dtype", cell.dtype}};
    if (is_full) arguments.push_back(fill);
    return arguments;
  };
  cell.add("sample", call({3, 37}), {filled(cell.dtype, {3, 37}, value)});
  cell.add("no-axes", call({}), {filled(cell.dtype, {}, value)});
  cell.add("no-elements", call({0, 3}), {Array(cell.dtype, {0, 3})});
  cell.add_error("negative-size", call({-1}), kInvalid, "-1");
  if (!cell.large) return;
  for (const int64_t size : kLongSizes) {
    cell.add(large_label(size), call({size}), {filled(cell.dtype, {size}, value)});
  }
  if (!takes_huge_cases(cell)) return;
  for (const int64_t size : kHugeSizes) {
    cell.add(large_label(size), call({size}),
             {Expected(filled(cell.dtype, {kPeriod}, value)).repeated({size})});
  }
}

void scalar_tensor_cases(Cell& cell) {
  const Argument dtype{"dtype", cell.dtype};
  const Argument value = number_for(cell, "s");
  cell.add("sample", {value, dtype}, {filled(cell.dtype, {}, value.number)});
  if (cell.dtype == Dtype::int64) {
    constexpr int64_t kOdd = (int64_t{1} << 60) + 1;
    const Argument odd{"s", kOdd};
    cell.add("beyond-float64", {odd, dtype}, {filled(cell.dtype, {}, odd.number)});
  }
  if (is_exact(cell.dtype)) return;
  cell.add("infinity", {{"s", -HUGE_VAL}, dtype}, {filled(cell.dtype, {}, -kInfinity)});
}

void eye_cases(Cell& cell) {
  const auto eye = [&](int64_t n, int64_t m) {
    Array result(cell.dtype, {n, m});
    for (int64_t i = 0; i < std::min(n, m); ++i) result.values[i * m + i] = 1;
    return result;
  };
  const Argument dtype{"dtype", cell.dtype};
  cell.add("square", {{"n", 5}, dtype}, {eye(5, 5)});
  cell.add("wide", {{"n", 3}, {"m", 7}, dtype}, {eye(3, 7)});
  cell.add("tall", {{"n", 7}, {"m", 2}, dtype}, {eye(7, 2)});
  cell.add("no-rows", {{"n", 0}, {"m", 2}, dtype}, {eye(0, 2)});
  cell.add_error("negative-size", {{"n", -2}, dtype}, kInvalid, "-2");
  if (cell.large) cell.add(large_label(257), {{"n", 257}, dtype}, {eye(257, 257)});
}

void range_cases(Cell& cell) {
  const bool powers = cell.op == "logspace";
  const auto add = [&](const std::string& label, Number start, Number end, int64_t steps) -> Case& {
    Expected want(Array(cell.dtype, {steps}));
    const Real reach = std::max(std::abs(start), std::abs(end));
    for (int64_t i = 0; i < steps; ++i) {
      const Number at = start + (end - start) * Real(i) / Real(std::max<int64_t>(steps - 1, 1));
      const Number value =
          powers ? std::exp2(at.real()) * std::polar<Real>(1, at.imag() * M_LN2) : at;
      want.values.values[i] = value;
      // The step, its multiple and the sum are each rounded; a power turns that into a share.
      want.error[i] =
          working_roundoff(cell.dtype) * (powers ? (8 + 4 * reach) * std::abs(value) : 6 * reach);
    }
    const auto end_of = [&](const char* name, Number value) {
      if (value.imag() != 0) return Argument(name, value);
      return Argument(name, static_cast<double>(value.real()));
    };
    Arguments arguments{
        end_of("start", start), end_of("end", end), {"steps", steps}, {"dtype", cell.dtype}};
    if (powers) arguments.emplace_back("base", 2.0);
    return cell.add(label, arguments, {want});
  };
  add("whole-steps", 0, 6, 7);
  add("falling", 6, 2, 3);
  add("one-step", 3, 5, 1);
  add("no-steps", 0, 1, 0);
  cell.add_error("negative-steps", {{"start", 0}, {"end", 1}, {"steps", -1}, {"dtype", cell.dtype}},
                 kInvalid, "-1");
  if (is_exact(cell.dtype)) return;
  // PyTorch takes the steps in a half type itself, which a power then magnifies.
  const int roundings = powers ? 16 : 4;
  add("fractions", -1.25, 3.5, 38).torch_roundings = roundings;
  if (is_complex(cell.dtype))
    add("complex-ends", {1, -2}, {-0.5, 3}, 11).torch_roundings = roundings;
  if (!cell.large) return;
  for (const int64_t steps : kLongSizes)
    add(large_label(steps), -3, 5, steps).torch_roundings = roundings;
}

void random_cases(Cell& cell) {
  const bool normal = cell.op == "randn";
  const int parts = is_complex(cell.dtype) ? 2 : 1;
  const Real mean = normal ? 0 : 0.5;
  const Real variance = normal ? 1.0L / parts : 1 / 12.0L;
  // Each limit is six standard errors or more.
  const auto has_moments = [=](const Array& got) -> std::string {
    Real sum = 0, squares = 0, neighbours = 0, last = 0;
    for (int64_t i = 0; i < got.size() * parts; ++i) {
      const Real value = i % parts == 0 ? got.real(i / parts) : got.values[i / parts].imag();
      const bool possible = normal ? std::abs(value) < 7 : value >= 0 && value < 1;
      if (!possible) {
        return detail::message("element {} is {}", i / parts, static_cast<double>(value));
      }
      const Real standard = (value - mean) / std::sqrt(variance);
      sum += standard;
      squares += standard * standard - 1;
      neighbours += standard * std::exchange(last, standard);
    }
    const Real limit = 6 * std::sqrt(static_cast<Real>(got.size() * parts));
    if (std::abs(sum) > limit) return "the mean is wrong";
    if (std::abs(squares) > 1.5L * limit) return "the variance is wrong";
    return std::abs(neighbours) > limit ? "neighbouring values are correlated" : "";
  };
  const auto add = [&](const std::string& label, const Shape& size) {
    Arguments arguments{{"size", size}, {"seed", 20}, {"dtype", cell.dtype}};
    // A normal value is up to 7, after a logarithm, a root and a cosine.
    const Real drift = normal ? 64 * working_roundoff(cell.dtype) : 0;
    cell.add(label, arguments,
             {Expected::satisfying(cell.dtype, size, has_moments).same_everywhere(drift)});
  };
  add("moments", {3, 1001});
  add("no-elements", {0});
  if (cell.large) add(large_label(65537), {65537});
}

}  // namespace

std::vector<Tensor> invoke_array_op(const Invocation& call) {
  ops::Arguments arguments;
  for (const Argument& argument : call.arguments) {
    arguments.named.emplace_back(argument.name, value_of(argument, call));
  }
  for (const ops::Parameter& parameter : ops::signature(call.op).parameters) {
    if (parameter.kind == ops::Kind::device) arguments.named.emplace_back("device", call.device);
  }
  const ops::Value result = ops::call(call.op, arguments, call.context);
  if (const auto* flag = std::get_if<bool>(&result)) return {holding(*flag)};
  if (const auto* integer = std::get_if<int64_t>(&result)) return {holding(*integer)};
  if (const auto* real = std::get_if<double>(&result)) return {holding(*real)};
  if (const auto* number = std::get_if<std::complex<double>>(&result)) return {holding(*number)};
  const auto* one = std::get_if<Tensor>(&result);
  auto tensors = one != nullptr ? std::vector{*one} : std::get<std::vector<Tensor>>(result);
  for (const Tensor& tensor : tensors) {
    if (tensor.device() == call.device) continue;
    detail::fail<Error>(call.op, "a result is on {}", to_string(tensor.device()));
  }
  return tensors;
}

void declare_creation_cases(Catalog& catalog) {
  const auto declare = [&](std::initializer_list<const char*> ops, void (*cases)(Cell&)) {
    for (const char* op : ops) catalog[op] = {cases, invoke_array_op};
  };
  declare({"empty", "empty_permuted", "empty_strided"}, empty_cases);
  declare({"zeros", "ones", "full"}, fill_cases);
  declare({"scalar_tensor"}, scalar_tensor_cases);
  declare({"eye"}, eye_cases);
  declare({"linspace", "logspace"}, range_cases);
  declare({"randn", "rand"}, random_cases);
}

}  // namespace gunwale::parity
