// Cases for the ops on each element.
#include <cmath>

#include "parity/cases/array_ops.hpp"

namespace gunwale::parity {
namespace {

/// bool, integer, floating, complex.
int kind_of(Dtype dtype) {
  if (is_exact(dtype)) return dtype == Dtype::boolean ? 0 : 1;
  return is_complex(dtype) ? 3 : 2;
}

std::uint64_t bits_of(Number value) {
  return static_cast<std::uint64_t>(static_cast<int64_t>(value.real()));
}

/// input (op) alpha * other in `dtype`, for operands of one shape.
Expected arithmetic(char op, const Array& input, const Array& other, Dtype dtype,
                    Number alpha = 1) {
  Expected want(Array(dtype, input.shape));
  for (int64_t i = 0; i < input.size(); ++i) {
    const Number a = input.values[i];
    const Number b = other.values[i];
    Number& value = want.values.values[i];
    if (is_exact(dtype)) {
      const std::uint64_t term = bits_of(alpha) * bits_of(b);
      const std::uint64_t bits =
          op == 'm' ? bits_of(a) * term : bits_of(a) + (op == 'a' ? term : -term);
      value = static_cast<Real>(static_cast<int64_t>(bits));
      continue;
    }
    // Real operands stay real, since a complex product makes NaN of an infinity.
    const auto apply = [&](auto x, auto y, auto scale) -> Number {
      if (op == 'm' || op == 'd') return op == 'm' ? x * y : x / y;
      return op == 'a' ? x + scale * y : x - scale * y;
    };
    value = is_complex(dtype) ? apply(a, b, alpha) : apply(a.real(), b.real(), alpha.real());
    // An operand's conversion and the operation are rounded; a complex one has several steps.
    const Real size = op == 'm' || op == 'd' ? std::abs(value) : std::abs(a) + std::abs(alpha * b);
    want.error[i] = (is_complex(dtype) ? 8 : 3) * working_roundoff(dtype) * size;
  }
  if (is_exact(dtype)) want.values = want.values.to(dtype);
  return want;
}

/// Writes the cases of add, sub, mul and div, and of their forms in place.
class Binary {
 public:
  explicit Binary(Cell& cell) : cell_(cell), op_(cell.op[0]), in_place_(cell.op.ends_with('_')) {}

  void write() {
    if (!cell_.variant.empty()) return rounded_division_cases();
    const Array x = cell_.random({3, 37});
    const Array y = divisor({3, 37}, cell_.dtype);
    cell_.add_in_every_layout("sample", call(x, {"other", y}), {answer(x, y)});
    add("broadcast", cell_.random({2, in_place_ ? 3 : 1, 5}), divisor({3, 1}, cell_.dtype));
    add("no-axes", cell_.random({}), divisor({}, cell_.dtype));
    add("no-elements", cell_.random({0, 3}), divisor({3}, cell_.dtype));
    cell_.add_error("shapes-differ", call(x, {"other", divisor({5}, cell_.dtype)}), kInvalid, "37");
    if (in_place_) {
      cell_.add_error("would-grow", call(cell_.random({37}), {"other", y}), kInvalid, "37");
      cell_.add_error("overlaps-itself", call(cell_.random({37}).expanded({3, 37}), {"other", y}),
                      kInvalid, "memory");
    }
    promotion_cases();
    special_cases();
    if (cell_.large) large_cases();
  }

 private:
  /// No zeros, unless it is a bool that is not divided by.
  Array divisor(const Shape& shape, Dtype dtype) {
    const Array values = cell_.random(shape, dtype);
    return op_ != 'd' ? values : values.mapped([](Number v) { return v == Number{} ? 1 : v; });
  }

  [[nodiscard]] Arguments call(const Array& x, const Argument& other) const {
    return {{"input", in_place_ ? x.writable() : x}, other};
  }

  [[nodiscard]] Dtype result_of(Dtype met) const {
    return op_ == 'd' && is_exact(met) ? Dtype::float32 : met;
  }

  [[nodiscard]] Expected answer(const Array& x, const Array& y) const {
    return answer_in(result_of(promoted(x.dtype, y.dtype)), x, y);
  }

  [[nodiscard]] Expected answer_in(Dtype dtype, const Array& x, const Array& y,
                                   Number alpha = 1) const {
    Shape shape = x.rank() >= y.rank() ? x.shape : y.shape;
    for (int i = 1; i <= std::min(x.rank(), y.rank()); ++i) {
      if (y.shape.end()[-i] != 1) shape.end()[-i] = y.shape.end()[-i];
    }
    Expected want = arithmetic(op_, x.broadcast(shape), y.broadcast(shape), dtype, alpha);
    if (in_place_) {
      if (is_exact(x.dtype)) want.values = want.values.to(x.dtype);
      want.values.dtype = x.dtype;
    }
    return want.sharing(in_place_);
  }

  Case& add(const std::string& label, const Array& x, const Array& y) {
    return cell_.add(label, call(x, {"other", y}), {answer(x, y)});
  }

  /// In place, a result of a higher kind than the input is an error.
  void add_in(Dtype met, const std::string& label, const Array& x, const Array& y,
              const Argument& other) {
    const Dtype dtype = result_of(met);
    if (in_place_ && kind_of(dtype) > kind_of(x.dtype)) {
      cell_.add_error(label, call(x, other), kInvalid, to_string(x.dtype));
    } else {
      cell_.add(label, call(x, other), {answer_in(dtype, x, y)});
    }
  }

  void promotion_cases() {
    const Dtype own = cell_.dtype;
    const Array x = cell_.random({9});
    for (const Dtype dtype : all_dtypes()) {
      if (dtype == own || (op_ == 's' && dtype == Dtype::boolean)) continue;
      const Array y = divisor({9}, dtype);
      add_in(promoted(own, dtype), "with-" + to_string(dtype), x, y, {"other", y});
    }
    // A number, or a tensor with no axes, counts only if it is of a higher kind.
    const auto number = [](Number value) { return Array(Dtype::complex128, {}, {value}); };
    const Dtype as_complex = promoted(is_exact(own) ? Dtype::float32 : own, Dtype::complex32);
    add_in(kind_of(own) < 1 ? Dtype::int64 : own, "with-an-integer", x, number(3), {"other", 3});
    add_in(is_exact(own) ? Dtype::float32 : own, "with-a-real", x, number(1.5), {"other", 1.5});
    add_in(as_complex, "with-a-complex", x, number({1, 2}), {"other", Number(1, 2)});
    const Array lone(Dtype::float32, {}, {-0.75});
    add_in(is_exact(own) ? Dtype::float32 : own, "with-no-axes", x, lone, {"other", lone});
    if ((op_ != 'a' && op_ != 's') || own == Dtype::boolean) return;
    const Array y = cell_.random({9});
    Arguments scaled = call(x, {"other", y});
    scaled.push_back(is_complex(own) ? Argument("alpha", Number(0.5, -2)) : Argument("alpha", 3));
    // PyTorch rounds the product to complex32 before it adds.
    cell_.add("alpha", scaled, {answer_in(own, x, y, scaled.back().number)}).torch_roundings =
        own == Dtype::complex32 ? 4 : 0;
  }

  void special_cases() {
    if (is_complex(cell_.dtype)) {
      // The squared modulus overflows, though the quotient is near 1.
      const Real top = largest_value(cell_.dtype);
      if (op_ != 'd') return;
      add("near-overflow", cell_.random({9}, cell_.dtype, top / 16, top / 8),
          cell_.random({9}, cell_.dtype, top / 16, top / 8));
      return;
    }
    const Array values = cell_.special_values();
    const int64_t count = values.size();
    add("special-values", values.reshaped({count, 1}).broadcast({count, count}), values);
  }

  void rounded_division_cases() {
    // Halves, so that no quotient is within a rounding of a whole number that it is not.
    const auto halves = [&](const Array& x) {
      return x.mapped([&](Number v) { return is_exact(cell_.dtype) ? v : v / 2.0L; })
          .to(cell_.dtype);
    };
    const Dtype drawn = is_exact(cell_.dtype) ? cell_.dtype : Dtype::int8;
    const Array x = halves(cell_.random({41}, drawn));
    const Array y = halves(divisor({41}, drawn));
    Array want = x;
    for (int64_t i = 0; i < want.size(); ++i) {
      const Real quotient = x.real(i) / y.real(i);
      want.values[i] = cell_.variant == "floor" ? std::floor(quotient) : std::trunc(quotient);
    }
    const auto rounding = [&](const Array& input, const Array& other) {
      Arguments arguments = call(input, {"other", other});
      arguments.emplace_back("rounding_mode", cell_.variant.c_str());
      return arguments;
    };
    cell_.add_in_every_layout("sample", rounding(x, y), {Expected(want).sharing(in_place_)});
    if (is_floating(cell_.dtype)) {
      cell_.add("by-zero", rounding(cell_.array({3}, {1, -1, 0}), Array(cell_.dtype, {3})),
                {cell_.array({3}, {kInfinity, -kInfinity, kNotANumber})});
    } else if (cell_.dtype != Dtype::uint8) {
      // The one quotient that does not fit traps on x86, and does so in PyTorch.
      const Array least = cell_.array({1}, {-largest_value(cell_.dtype) - 1});
      cell_.add("least-by-minus-one", rounding(least, cell_.array({1}, {-1})), {least}).ours_alone =
          true;
    }
  }

  void large_cases() {
    for (const int64_t size : kLongSizes) {
      add(large_label(size), cell_.random({size}), divisor({size}, cell_.dtype));
    }
    if (!takes_huge_cases(cell_) || op_ == 'd' || op_ == 's') return;
    const Array period = cell_.random({kPeriod});
    const Array three(cell_.dtype, {1}, {3});
    for (const int64_t size : {kHugeSizes[1], kHugeSizes[3]}) {
      cell_.add(large_label(size), call(period.stretched(size), {"other", three}),
                {answer(period, three).repeated({size})});
    }
  }

  Cell& cell_;
  /// The op's first letter.
  char op_;
  bool in_place_;
};

Number unary_value(const std::string& op, Number z, bool complex) {
  const Real x = z.real();
  if (op == "zero_") return 0;
  if (op == "neg") return -z;
  if (op == "abs") return std::abs(z);
  if (op == "isfinite") return std::isfinite(x) && std::isfinite(z.imag()) ? 1 : 0;
  if (op == "isinf") return std::isinf(x) || std::isinf(z.imag()) ? 1 : 0;
  if (op == "isreal") return z.imag() == 0 ? 1 : 0;
  if (op == "sgn" && complex) return z == Number{} ? z : z / std::abs(z);
  if (op == "sgn") return x > 0 ? 1 : x < 0 ? -1 : 0;
  if (op == "exp") return complex ? std::exp(z) : std::exp(x);
  if (op == "log") return complex ? std::log(z) : std::log(x);
  return complex ? std::sqrt(z) : std::sqrt(x);
}

Expected unary_answer(const std::string& op, const Array& x) {
  const bool complex = is_complex(x.dtype);
  const bool is_function = op == "exp" || op == "log" || op == "sqrt";
  Dtype dtype = op == "abs" ? real_dtype(x.dtype) : x.dtype;
  if (op.starts_with("is")) dtype = Dtype::boolean;
  if (is_function && is_exact(dtype)) dtype = Dtype::float32;
  Array values = x.mapped([&](Number z) { return unary_value(op, z, complex); });
  values.dtype = dtype;
  if (is_exact(dtype)) values = values.to(dtype);
  const bool rounds = is_function || (complex && (op == "abs" || op == "sgn"));
  // Four units in the last place, which is what vector libraries and GPUs promise.
  Expected want = Expected::relative(values, rounds ? 8 * working_roundoff(dtype) : 0);
  // The logarithm of a modulus near 1 keeps that modulus's own rounding.
  if (complex && op == "log") {
    for (Real& error : want.error) error += 4 * working_roundoff(dtype);
  }
  return op == "zero_" ? want.sharing(true) : want;
}

void unary_cases(Cell& cell) {
  const std::string& op = cell.op;
  const auto call = [&](const Array& x) -> Arguments {
    return {{"input", op == "zero_" ? x.writable() : x}};
  };
  const auto add = [&](const std::string& label, const Array& x) {
    cell.add(label, call(x), {unary_answer(op, x)});
  };
  const Array x = cell.random({3, 37});
  cell.add_in_every_layout("sample", call(x), {unary_answer(op, x)});
  add("no-axes", cell.random({}));
  add("no-elements", cell.random({2, 0}));
  Array special = cell.special_values();
  if (is_complex(cell.dtype) && (op == "sgn" || op == "exp" || op == "log" || op == "sqrt")) {
    // Libraries differ on which part of such a result is NaN, and a huge angle has no right sine.
    std::erase_if(special.values, [&](Number z) {
      return !std::isfinite(std::abs(z)) || (op == "exp" && std::abs(z) > 10);
    });
    special.shape = {special.size()};
  }
  add("special-values", special);
  if (op != "zero_") add("expanded", cell.random({5, 1}).expanded({2, 5, 3}));
  if (is_floating(cell.dtype)) add("wide-range", cell.random({67}, cell.dtype, -10, 80));
  if (!cell.large) return;
  for (const int64_t size : kLongSizes) add(large_label(size), cell.random({size}));
  if (!takes_huge_cases(cell) || (op != "neg" && op != "zero_")) return;
  const Array period = cell.random({kPeriod});
  for (const int64_t size : kHugeSizes) {
    cell.add(large_label(size), call(period.stretched(size)),
             {unary_answer(op, period).repeated({size})});
  }
}

void dropout_cases(Cell& cell) {
  constexpr double kChance = 0.4;
  constexpr int64_t kLength = 3;
  const Array x = cell.random({4, 16, kLength});
  const auto call = [&](double p, bool training) -> Arguments {
    return {{"input", x}, {"p", p}, {"training", training}, {"seed", 7}};
  };
  if (cell.variant == "eval") {
    cell.add_in_every_layout("sample", call(kChance, false), {Expected(x).sharing(true)});
    cell.add_error("p-above-1", call(1.5, false), kInvalid, "1.5");
    return;
  }
  // SELU's floor, and the scale and shift that keep the mean and the variance.
  const Real floor = -1.7580993408473766L;
  const Real scale = 1 / std::sqrt((floor * floor * kChance + 1) * (1 - kChance));
  const Real shift = -scale * floor * kChance;
  // Each of a few steps may be rounded to the type, and no term is above 2.
  const Real error = 12 * roundoff(cell.dtype);
  const auto drops_channels = [=](const Array& got) -> std::string {
    int64_t dropped = 0;
    for (int64_t start = 0; start < x.size(); start += kLength) {
      bool is_kept = true;
      bool is_dropped = true;
      for (int64_t i = start; i < start + kLength; ++i) {
        is_kept &= std::abs(got.real(i) - (scale * x.real(i) + shift)) <= error;
        is_dropped &= std::abs(got.real(i) - (scale * floor + shift)) <= error;
      }
      if (!is_kept && !is_dropped) {
        return detail::message("channel {} is neither kept nor dropped", start / kLength);
      }
      dropped += is_kept ? 0 : 1;
    }
    return dropped >= 6 && dropped <= 46 ? ""
                                         : detail::message("{} of 64 channels dropped", dropped);
  };
  cell.add_in_every_layout(
      "sample", call(kChance, true),
      {Expected::satisfying(cell.dtype, x.shape, drops_channels).same_everywhere(error)});
  cell.add("p=0", call(0, true), {x});
  cell.add("p=1", call(1, true), {Array(cell.dtype, x.shape)});
}

}  // namespace

Dtype promoted(Dtype a, Dtype b) {
  if (kind_of(a) < kind_of(b)) std::swap(a, b);
  if (is_complex(a)) {
    const Dtype part = promoted(real_dtype(a), real_dtype(b));
    if (part == Dtype::float16) return Dtype::complex32;
    return part == Dtype::float64 ? Dtype::complex128 : Dtype::complex64;
  }
  if (a == b || kind_of(a) > kind_of(b)) return a;
  if (item_size(a) != item_size(b)) return item_size(a) > item_size(b) ? a : b;
  return is_exact(a) ? Dtype::int16 : Dtype::float32;
}

void declare_elementwise_cases(Catalog& catalog) {
  for (const char* op : {"add", "sub", "mul", "div", "add_", "sub_", "mul_", "div_"}) {
    catalog[op] = {[](Cell& cell) { Binary(cell).write(); }, invoke_array_op};
  }
  for (const char* op :
       {"zero_", "neg", "abs", "sgn", "exp", "log", "sqrt", "isfinite", "isinf", "isreal"}) {
    catalog[op] = {unary_cases, invoke_array_op};
  }
  catalog["feature_alpha_dropout"] = {dropout_cases, invoke_array_op};
}

}  // namespace gunwale::parity
