// Cases for reductions, topk and products.
#include <cmath>

#include "parity/cases/array_ops.hpp"

namespace gunwale::parity {
namespace {

/// Whole numbers from -1 to 2, whose long sums are exact, so that one lost term shows.
Array small_whole_numbers(Cell& cell, const Shape& shape) {
  return cell.random(shape, Dtype::int8, cell.dtype == Dtype::uint8 ? 0 : -1, 2).to(cell.dtype);
}

Expected reduced(const std::string& op, const Array& x, const Shape& axes, bool keep) {
  Shape kept = x.shape;
  Shape shape;
  int64_t terms = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool goes =
        axes.empty() ||
        std::ranges::count(axes, axis) + std::ranges::count(axes, axis - x.rank()) > 0;
    if (goes) terms *= std::exchange(kept[axis], 1);
    if (keep || !goes) shape.push_back(kept[axis]);
  }
  const Dtype dtype = op == "sum" && is_exact(x.dtype) ? Dtype::int64 : x.dtype;
  Expected want(
      Array(dtype, shape, std::vector<Number>(count_of(shape), op == "amax" ? -kInfinity : 0)));
  bool whole_numbers = true;
  for (int64_t i = 0; i < x.size(); ++i) {
    const Shape index = index_of(i, x.shape);
    int64_t at = 0;
    for (int axis = 0; axis < x.rank(); ++axis) at = at * kept[axis] + index[axis] % kept[axis];
    Number& total = want.values.values[at];
    const Number value = x.values[i];
    if (op == "amax") {
      if (std::isnan(value.real()) || value.real() > total.real()) total = value;
      continue;
    }
    total += value;
    want.error[at] += std::abs(value);
    whole_numbers &= value == Number(std::round(value.real())) && std::abs(value) <= 2;
  }
  for (int64_t i = 0; i < want.values.size(); ++i) {
    // In any order a term is rounded fewer than `terms` times, and a mean twice more.
    want.error[i] *=
        working_roundoff(dtype) * ((whole_numbers ? 0 : terms) + (op == "mean" ? 2 : 0));
    if (op != "mean") continue;
    want.error[i] /= terms;
    want.values.values[i] /= static_cast<Real>(terms);
  }
  return want;
}

void reduction_cases(Cell& cell) {
  const std::string& op = cell.op;
  const auto call = [](const Array& x, const Shape& axes, bool keep = false) -> Arguments {
    if (axes.empty()) return {{"input", x}};
    return {{"input", x}, {"dim", axes}, {"keepdim", keep}};
  };
  const auto add = [&](const std::string& label, const Array& x, const Shape& axes,
                       bool keep = false) -> Case& {
    return cell.add(label, call(x, axes, keep), {reduced(op, x, axes, keep)});
  };
  const Array x = cell.random({3, 4, 19});
  cell.add_in_every_layout("last-axis", call(x, {-1}), {reduced(op, x, {-1}, false)});
  cell.add_in_every_layout("everything", call(x, {}), {reduced(op, x, {}, false)});
  add("first-axis", x, {0});
  add("two-axes-kept", x, {0, 2}, true);
  add("expanded", cell.random({3, 1}).expanded({3, 70}), {1});
  add("no-axes", cell.random({}), {});
  add("no-results", cell.random({0, 3}), {1});
  add("long", small_whole_numbers(cell, {2, 1031}), {1});
  cell.add_error("bad-axis", call(x, {3}), kOutOfRange, "3");
  cell.add_error("repeated-axis", call(x, {1, -2}), kInvalid, op);
  if (op == "amax") {
    cell.add_error("no-terms", call(cell.random({2, 0}), {1}), kInvalid, "amax");
    add("all-negative", cell.random({2, 5}, cell.dtype, cell.dtype == Dtype::uint8 ? 0 : -9, 0),
        {1});
  } else {
    add("no-terms", cell.random({2, 0}), {1});
    const Dtype wider = is_complex(cell.dtype) ? Dtype::complex64 : Dtype::float32;
    Arguments converting = call(x, {1});
    converting.emplace_back("dtype", wider);
    cell.add("with-dtype", converting, {reduced(op, x.to(wider), {1}, false)});
  }
  if (is_floating(cell.dtype)) {
    const Array odd =
        cell.array({4, 2}, {kNotANumber, 1, 1, kNotANumber, kInfinity, 1, -kInfinity, kInfinity});
    add("special-values", odd, {1});
  }
  if (op == "mean" && cell.dtype == Dtype::float16) {
    add("sum-passes-the-type", cell.random({40}, cell.dtype, 30000, 60000), {});
  }
  if (!cell.large) return;
  for (const int64_t size : kLongSizes) {
    Array row = small_whole_numbers(cell, {size});
    if (op == "amax") row.values.back() = largest_value(cell.dtype);
    add(large_label(size), row, {});
    add(large_label(size) + "-results", cell.random({2, size}), {0});
  }
  if (!takes_huge_cases(cell)) return;
  const Array period = cell.random({kPeriod, 4});
  for (const int64_t size : {kHugeSizes[1], kHugeSizes[3]}) {
    const int64_t repeats = size / 4 / kPeriod + 1;
    const Array huge = period.stretched(repeats * kPeriod);
    Expected want = reduced(op, period, op == "amax" ? Shape{1} : Shape{}, false);
    if (op == "amax") {
      cell.add(large_label(size), call(huge, {1}), {want.repeated({repeats * kPeriod})});
    } else {
      want.values.values[0] *= static_cast<Real>(repeats);
      // PyTorch first copies the input to int64, which takes 32 GiB.
      cell.add(large_label(size), call(huge, {}), {want}).ours_alone = true;
    }
  }
}

void topk_cases(Cell& cell) {
  const auto answer = [](const Array& x, int64_t k, bool largest) -> std::vector<Expected> {
    const std::vector<Real> exact(x.size());
    return {best_values(x, exact, k, largest), best_indices(x, exact, k, largest)};
  };
  const auto add = [&](const std::string& label, const Array& x, int64_t k, bool largest) {
    cell.add(label, {{"input", x}, {"k", k}, {"largest", largest}}, answer(x, k, largest));
  };
  const Array x = cell.random({3, 37});
  cell.add_in_every_layout("sample", {{"input", x}, {"k", 5}}, answer(x, 5, true));
  add("smallest", x, 4, false);
  add("every-element", x, 37, true);
  add("k=0", x, 0, true);
  add("no-rows", cell.random({0, 4}), 2, true);
  add("ties", small_whole_numbers(cell, {2, 50}), 20, true);
  add("special-values", cell.special_values(), 6, true);
  add("special-values-smallest", cell.special_values(), cell.special_values().size(), false);

  const Array column = cell.array({4, 1}, {0, 1, 0, 1});
  const Arguments down{{"input", column}, {"k", 3}, {"dim", 0}};
  cell.add("ties-by-lowest-index", down,
           {cell.array({3, 1}, {1, 1, 0}), Array(Dtype::int64, {3, 1}, {1, 3, 0})})
      .ours_alone = true;
  cell.add_error("k-too-large", {{"input", x}, {"k", 38}}, kInvalid, "38");
  cell.add_error("bad-axis", {{"input", x}, {"k", 1}, {"dim", 2}}, kOutOfRange, "2");
  if (!cell.large) return;
  for (const int64_t size : kLongSizes) {
    Array row = cell.random({size});
    row.values.back() = largest_value(cell.dtype);
    add(large_label(size), row, 9, true);
  }
}

/// Of arrays with the same batch axes and two more each.
Expected product(const Array& a, const Array& b, const Shape& shape, bool is_rounded = true) {
  const int64_t rows = a.shape.end()[-2];
  const int64_t terms = a.shape.back();
  const int64_t columns = b.shape.back();
  Expected want(Array(a.dtype, shape));
  for (int64_t at = 0; at < want.values.size(); ++at) {
    const int64_t row = at / columns;
    for (int64_t k = 0; k < terms; ++k) {
      const Number term =
          a.values[row * terms + k] * b.values[(row / rows * terms + k) * columns + at % columns];
      want.values.values[at] += term;
      if (is_rounded) want.error[at] += (terms + 3) * working_roundoff(a.dtype) * std::abs(term);
    }
  }
  if (is_exact(a.dtype)) want.values = want.values.to(a.dtype);
  return want;
}

Dtype another_dtype(const Cell& cell) {
  return cell.dtype == Dtype::float32 ? Dtype::int32 : Dtype::float32;
}

void dot_cases(Cell& cell) {
  const auto call = [](const Array& a, const Array& b) -> Arguments {
    return {{"input", a}, {"tensor", b}};
  };
  const auto answer = [](const Array& a, const Array& b, bool is_rounded = true) {
    return product(a.reshaped({1, a.size()}), b.reshaped({b.size(), 1}), {}, is_rounded);
  };
  const Array a = cell.random({37});
  const Array b = cell.random({37});
  cell.add_in_every_layout("sample", call(a, b), {answer(a, b)});
  cell.add("one-conjugated", call(a, b.in(Layout::conjugated)), {answer(a, b)});
  cell.add("no-elements", call(cell.random({0}), cell.random({0})), {Array(cell.dtype, {})});
  cell.add_error("lengths-differ", call(cell.random({5}), cell.random({10})), kInvalid, "10");
  cell.add_error("matrix", call(cell.random({10}), cell.random({10, 1})), kInvalid, "10 x 1");
  cell.add_error("dtypes-differ", call(a, b.to(another_dtype(cell))), kInvalid,
                 to_string(another_dtype(cell)));
  if (!cell.large) return;
  for (const int64_t size : kLongSizes) {
    const Array x = small_whole_numbers(cell, {size});
    const Array y = small_whole_numbers(cell, {size});
    cell.add(large_label(size), call(x, y), {answer(x, y, false)});
  }
}

void matmul_cases(Cell& cell) {
  const auto call = [](const Array& a, const Array& b) -> Arguments {
    return {{"input", a}, {"other", b}};
  };
  const auto add = [&](const std::string& label, int64_t rows, int64_t terms, int64_t columns) {
    const Array a = cell.random({rows, terms});
    const Array b = cell.random({terms, columns});
    cell.add(label, call(a, b), {product(a, b, {rows, columns})});
  };
  const Array a = cell.random({5, 7});
  const Array b = cell.random({7, 9});
  const Array vector = cell.random({7});
  cell.add_in_every_layout("sample", call(a, b), {product(a, b, {5, 9})});
  cell.add("one-adjoint", call(a, b.in(Layout::conjugated)), {product(a, b, {5, 9})});
  cell.add("matrix-vector", call(a, vector), {product(a, vector.reshaped({7, 1}), {5})});
  cell.add("vector-matrix", call(vector, b), {product(vector.reshaped({1, 7}), b, {9})});
  const Array left = cell.random({2, 1, 3, 4});
  const Array right = cell.random({3, 4, 2});
  cell.add("batches-broadcast", call(left, right),
           {product(left.broadcast({2, 3, 3, 4}), right.broadcast({2, 3, 4, 2}), {2, 3, 3, 2})});
  add("past-a-tile", 19, 35, 33);
  add("no-terms", 3, 0, 2);
  add("no-rows", 0, 3, 2);
  cell.add_error("sizes-differ", call(a, a), kInvalid, "7");
  cell.add_error("no-axes", call(cell.random({}), a), kInvalid, "matmul");
  cell.add_error("dtypes-differ", call(a, b.to(another_dtype(cell))), kInvalid,
                 to_string(another_dtype(cell)));
  if (!cell.large) return;
  for (const int64_t size : {kLongSizes[1], kLongSizes[3]}) {
    add(large_label(size) + "-rows", size, 2, 2);
    add(large_label(size) + "-columns", 2, 2, size);
    const Array x = cell.random({size, 1, 2});
    const Array y = cell.random({size, 2, 1});
    cell.add(large_label(size) + "-batches", call(x, y), {product(x, y, {size, 1, 1})});
  }
  if (cell.dtype != Dtype::float16) return;
  constexpr int64_t kBatches = 65537;
  const Array x = cell.random({3, 256, 4});
  const Array y = cell.random({3, 4, 256});
  cell.add("large-65537x256x256", call(x.stretched(kBatches), y.stretched(kBatches)),
           {product(x, y, {3, 256, 256}).repeated({kBatches, 256, 256})});
}

}  // namespace

void declare_reduction_cases(Catalog& catalog) {
  catalog["sum"] = catalog["mean"] = catalog["amax"] = {reduction_cases, invoke_array_op};
  catalog["topk"] = {topk_cases, invoke_array_op};
  catalog["dot"] = {dot_cases, invoke_array_op};
  catalog["matmul"] = {matmul_cases, invoke_array_op};
}

}  // namespace gunwale::parity
