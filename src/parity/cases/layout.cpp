// Cases for views, and for copies into other layouts.
#include "parity/cases/array_ops.hpp"

namespace gunwale::parity {
namespace {

Expected view_of(const Array& values) { return Expected(values).sharing(true); }
Expected copy_of(const Array& values) { return Expected(values).sharing(false); }

Array sliced(const Array& x, int axis, int64_t start, int64_t count, int64_t step = 1) {
  Shape shape = x.shape;
  shape[axis] = count;
  return x.gathered(shape, [&](Shape index) {
    index[axis] = start + index[axis] * step;
    return index;
  });
}

Array permuted(const Array& x, const Shape& axes) {
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(x.shape[axis]);
  return x.gathered(shape, [&](const Shape& index) {
    Shape source(index.size());
    for (std::size_t i = 0; i < axes.size(); ++i) source[axes[i]] = index[i];
    return source;
  });
}

/// The ops that keep the elements in order and change only the shape.
void shape_cases(Cell& cell) {
  const std::string& op = cell.op;
  const bool may_copy = op.starts_with("reshape") || op == "flatten" || op == "ravel";
  const auto call = [&](const Array& x, Arguments rest) {
    rest.insert(rest.begin(), {"input", x});
    return rest;
  };
  const auto add = [&](const char* label, const Shape& from, const Arguments& rest,
                       const Shape& to) {
    const Array x = cell.random(from);
    if (cell.cases.empty()) {
      const Expected want(x.reshaped(to));
      cell.add_in_every_layout(label, call(x, rest), {may_copy ? want : want.sharing(true)});
    } else {
      cell.add(label, call(x, rest), {view_of(x.reshaped(to))});
    }
  };
  const auto refuse = [&](const char* label, const Arguments& rest, const char* type,
                          const char* words) {
    cell.add_error(label, call(cell.random({2, 3, 4}), rest), type, words);
  };
  if (op.starts_with("atleast_")) {
    const int axes = op[8] - '0';
    add("matrix", {2, 3}, {}, axes == 3 ? Shape{2, 3, 1} : Shape{2, 3});
    add("vector", {4}, {}, axes == 1 ? Shape{4} : axes == 2 ? Shape{1, 4} : Shape{1, 4, 1});
    add("no-axes", {}, {}, Shape(axes, 1));
    add("no-elements", {2, 0, 1}, {}, {2, 0, 1});
  } else if (op == "squeeze") {
    add("every-axis", {1, 3, 1, 2}, {}, {3, 2});
    add("one-axis", {1, 3, 1, 2}, {{"dim", -2}}, {1, 3, 2});
    add("several-axes", {1, 3, 1, 1}, {{"dim", Shape{0, 1, 3}}}, {3, 1});
    add("no-axes", {}, {{"dim", 0}}, {});
    refuse("bad-axis", {{"dim", 3}}, kOutOfRange, "3");
    refuse("repeated-axis", {{"dim", Shape{1, -2}}}, kInvalid, "squeeze");
  } else if (op == "unsqueeze") {
    add("middle", {2, 3}, {{"dim", 1}}, {2, 1, 3});
    add("last", {2, 0}, {{"dim", -1}}, {2, 0, 1});
    add("no-axes", {}, {{"dim", 0}}, {1});
    refuse("bad-axis", {{"dim", -5}}, kOutOfRange, "-5");
  } else if (op == "unflatten") {
    add("inferred", {2, 12}, {{"dim", -1}, {"sizes", Shape{3, -1}}}, {2, 3, 4});
    add("no-elements", {0, 6}, {{"dim", 1}, {"sizes", Shape{2, 3}}}, {0, 2, 3});
    refuse("bad-sizes", {{"dim", 2}, {"sizes", Shape{3, 2}}}, kInvalid, "unflatten");
  } else if (op == "flatten" || op == "ravel") {
    add("sample", {2, 3, 4}, {}, {24});
    add("is-a-view", {3, 2}, {}, {6});
    add("no-axes", {}, {}, {1});
    add("no-elements", {3, 0}, {}, {0});
    if (op == "ravel") return;
    add("some-axes", {2, 3, 4, 2}, {{"start_dim", 1}, {"end_dim", -2}}, {2, 12, 2});
    refuse("axes-reversed", {{"start_dim", 2}, {"end_dim", 0}}, kInvalid, "flatten");
  } else {
    const auto as = [&](const Shape& shape) -> Arguments {
      if (op.ends_with("_as")) return {{"other", Array(Dtype::float32, shape)}};
      return {{op == "view" ? "size" : "shape", shape}};
    };
    // Splitting an axis is a view of any layout, and joining two is not.
    add("split-axis", {3, 8}, as({3, 2, 4}), {3, 2, 4});
    add("join-axes", {2, 3, 4}, as({6, 4}), {6, 4});
    add("no-elements", {2, 0}, as({0, 5}), {0, 5});
    refuse("bad-size", as({5, 5}), kInvalid, op.c_str());
    if (!op.ends_with("_as")) {
      add("inferred", {2, 6}, as({-1, 4}), {3, 4});
      refuse("two-inferred", as({-1, -1}), kInvalid, "-1");
    }
    const Array across = cell.random({3, 4}).in(Layout::transposed);
    if (may_copy) {
      cell.add("needs-a-copy", call(across, as({2, 6})), {copy_of(across.reshaped({2, 6}))});
    } else {
      cell.add_error("needs-a-copy", call(across, as({2, 6})), kInvalid, "view");
    }
  }
}

void axis_cases(Cell& cell) {
  const Array x = cell.random({3, 7, 2});
  const Argument input{"input", x};
  if (cell.op == "t") {
    const Array matrix = cell.random({3, 5});
    const Array vector = cell.random({4});
    cell.add_in_every_layout("matrix", {{"input", matrix}}, {view_of(permuted(matrix, {1, 0}))});
    cell.add("vector", {{"input", vector}}, {view_of(vector)});
    cell.add_error("three-axes", {input}, kInvalid, "3");
  } else if (cell.op == "permute") {
    cell.add_in_every_layout("sample", {input, {"dims", Shape{-1, 0, 1}}},
                             {view_of(permuted(x, {2, 0, 1}))});
    cell.add_error("repeated-axis", {input, {"dims", Shape{0, 1, 1}}}, kInvalid, "permute");
    cell.add_error("bad-axis", {input, {"dims", Shape{0, 1, 3}}}, kOutOfRange, "3");
  } else {
    const auto range = [&](int start, int end, int step) -> Arguments {
      return {input, {"dim", 1}, {"start", start}, {"end", end}, {"step", step}};
    };
    cell.add_in_every_layout("sample", range(1, -1, 2), {view_of(sliced(x, 1, 1, 3, 2))});
    cell.add("past-the-ends", range(-20, 20, 3), {view_of(sliced(x, 1, 0, 3, 3))});
    cell.add("no-elements", range(5, 2, 1), {sliced(x, 1, 0, 0)});
    cell.add("backwards", range(5, 0, -2), {view_of(sliced(x, 1, 5, 3, -2))}).ours_alone = true;
    cell.add_error("step-zero", range(0, 3, 0), kInvalid, "step");
  }
}

void split_cases(Cell& cell) {
  const Array x = cell.random({6, 5});
  const Argument input{cell.op == "split" ? "tensor" : "input", x};
  const auto pieces = [&](int axis, const Shape& sizes) {
    std::vector<Expected> views;
    int64_t start = 0;
    for (const int64_t size : sizes) {
      views.push_back(view_of(sliced(x, axis, std::exchange(start, start + size), size)));
    }
    return views;
  };
  if (cell.op == "vsplit") {
    const char* how = "indices_or_sections";
    cell.add_in_every_layout("sections", {input, {how, 3}}, pieces(0, {2, 2, 2}));
    cell.add("indices", {input, {how, Shape{1, 4, 9}}}, pieces(0, {1, 3, 2, 0}));
    cell.add_error("uneven", {input, {how, 4}}, kInvalid, "4");
    cell.add_error("vector", {{"input", cell.random({6})}, {how, 2}}, kInvalid, "vsplit");
    return;
  }
  const char* how = cell.op == "split" ? "split_size_or_sections" : "split_size";
  cell.add_in_every_layout("short-last", {input, {how, 2}, {"dim", -1}}, pieces(1, {2, 2, 1}));
  cell.add("one-piece", {input, {how, 9}}, pieces(0, {6}));
  cell.add_error("size-zero", {input, {how, 0}}, kInvalid, "0");
  if (cell.op == "unsafe_split") {
    // PyTorch's makes a copy of an input that has a lazy flag.
    for (Case& test : cell.cases) {
      const Placement& place = test.arguments[0].arrays[0].placement;
      test.ours_alone |= place.conj || place.neg;
    }
    return;
  }
  cell.add("sections", {input, {how, Shape{1, 0, 5}}}, pieces(0, {1, 0, 5}));
  cell.add_error("bad-sum", {input, {how, Shape{1, 2}}}, kInvalid, "6");
}

/// The ops on the parts of complex numbers and on the lazy flags.
void part_cases(Cell& cell) {
  const std::string& op = cell.op;
  const auto answer = [&](const Array& x) {
    Array result = x.mapped([&](Number value) -> Number {
      if (op == "real" || op == "imag") return op == "real" ? value.real() : value.imag();
      return op == "conj" ? std::conj(value) : value;
    });
    if (op == "real" || op == "imag") result.dtype = real_dtype(x.dtype);
    return result;
  };
  const Array x = cell.random({3, 5});
  const bool resolves = op.starts_with("resolve_");
  cell.add_in_every_layout("sample", {{"input", x}}, {resolves ? answer(x) : view_of(answer(x))});
  cell.add("special-values", {{"input", cell.special_values()}},
           {view_of(answer(cell.special_values()))});
  cell.add("no-elements", {{"input", cell.random({0, 2})}}, {answer(cell.random({0, 2}))});
  const Array flagged = x.in(op == "resolve_conj" ? Layout::conjugated : Layout::negated);
  if (resolves && (flagged.placement.conj || flagged.placement.neg)) {
    cell.add("copies", {{"input", flagged}}, {copy_of(x)});
  }
}

void pair_view_cases(Cell& cell) {
  const bool to_real = cell.op == "view_as_real";
  const Dtype part = real_dtype(cell.dtype);
  const Dtype whole = promoted(part, Dtype::complex32);
  const Array pairs = cell.random({3, 4, 2}, part);
  Array numbers(whole, {3, 4});
  for (int64_t i = 0; i < 12; ++i) numbers.values[i] = {pairs.real(2 * i), pairs.real(2 * i + 1)};
  if (to_real) {
    cell.add("sample", {{"input", numbers.to(cell.dtype)}}, {view_of(pairs)});
    cell.add("strided", {{"input", numbers.in(Layout::strided)}}, {view_of(pairs)});
    cell.add_error("conjugated", {{"input", numbers.in(Layout::conjugated)}}, kInvalid, "conj");
    return;
  }
  cell.add("sample", {{"input", pairs.to(cell.dtype)}}, {view_of(numbers)});
  Array spaced = pairs;
  spaced.placement = {{2, 8, 1}, 4};
  cell.add("strided", {{"input", spaced}}, {view_of(numbers)});
  cell.add_error("last-axis-3", {{"input", cell.random({2, 3})}}, kInvalid, "2");
  cell.add_error("parts-apart", {{"input", pairs.in(Layout::transposed)}}, kInvalid, "stride");
}

void copy_cases(Cell& cell) {
  const bool clones = cell.op == "clone";
  const Array x = cell.random({3, 2, 19});
  const Array wide = cell.random({1, 5}).expanded({4, 5});
  cell.add_in_every_layout("sample", {{"input", x}},
                           {clones ? copy_of(x) : Expected(x).with_strides({38, 19, 1})});
  cell.add("expanded", {{"input", wide}}, {copy_of(wide)});
  cell.add("special-values", {{"input", cell.special_values()}},
           {Expected(cell.special_values()).sharing(!clones)});
  cell.add("no-elements", {{"input", cell.random({2, 0})}}, {cell.random({2, 0})});
  if (clones) {
    cell.add("keeps-the-order", {{"input", x.in(Layout::transposed)}},
             {copy_of(x).with_strides({1, 3, 6})});
  }
  if (!cell.large) return;
  for (const int64_t size : kLongSizes) {
    const Array tall = cell.random({size, 2}).in(Layout::transposed);
    cell.add(large_label(size), {{"input", tall}}, {copy_of(tall)});
  }
  if (!takes_huge_cases(cell) || !clones) return;
  const Array period = cell.random({kPeriod});
  for (const int64_t size : kHugeSizes) {
    cell.add(large_label(size), {{"input", period.stretched(size)}},
             {copy_of(period).repeated({size})});
  }
}

void to_cases(Cell& cell) {
  const Array x = cell.random({3, 13});
  const Dtype other = cell.dtype == Dtype::complex64 ? Dtype::complex128 : Dtype::complex64;
  cell.add_in_every_layout("sample", {{"input", x}, {"dtype", other}}, {x.to(other)});
  for (const Dtype dtype : all_dtypes()) {
    // A float that its new type cannot hold has no defined integer.
    const bool truncates = is_exact(dtype) && !is_exact(cell.dtype);
    Array values = truncates ? cell.random({37}, cell.dtype, dtype == Dtype::uint8 ? 0 : -99, 99)
                             : cell.special_values();
    if (is_complex(cell.dtype)) values.values[0] = {0, 1};
    cell.add("to-" + to_string(dtype), {{"input", values}, {"dtype", dtype}},
             {Expected(values.to(dtype)).sharing(dtype == cell.dtype)});
  }
  cell.add("copy", {{"input", x}, {"dtype", cell.dtype}, {"copy", true}}, {copy_of(x)});
  if (!takes_huge_cases(cell)) return;
  const Array period = cell.random({kPeriod});
  cell.add(large_label(kHugeSizes[3]),
           {{"input", period.stretched(kHugeSizes[3])}, {"dtype", Dtype::uint8}},
           {Expected(period.to(Dtype::uint8)).repeated({kHugeSizes[3]})});
}

void cat_cases(Cell& cell) {
  const Array whole = cell.random({3, 9});
  const auto call = [](std::vector<Array> parts, int dim) -> Arguments {
    return {{"tensors", std::move(parts)}, {"dim", dim}};
  };
  cell.add_in_every_layout(
      "columns", call({sliced(whole, 1, 0, 2), sliced(whole, 1, 2, 0), sliced(whole, 1, 2, 7)}, -1),
      {copy_of(whole)});
  cell.add("rows", call({sliced(whole, 0, 0, 1), sliced(whole, 0, 1, 2)}, 0), {copy_of(whole)});
  cell.add("one-part", call({whole}, 0), {copy_of(whole)});
  Array mixed = whole.to(promoted(cell.dtype, Dtype::float32));
  const Array tail = cell.random({1, 9}, Dtype::float32);
  std::copy_n(tail.values.begin(), 9, mixed.values.begin() + 18);
  cell.add("promotes", call({sliced(whole, 0, 0, 2), tail}, 0), {mixed});
  cell.add_error("sizes-differ", call({whole, cell.random({2, 4})}, 0), kInvalid, "4");
  cell.add_error("bad-axis", call({whole, whole}, 2), kOutOfRange, "2");
  if (!takes_huge_cases(cell)) return;
  const Array period = cell.random({kPeriod});
  const int64_t half = (kHugeSizes[1] / kPeriod + 1) * kPeriod;
  cell.add(large_label(2 * half), call({period.stretched(half), period.stretched(half)}, 0),
           {Expected(period).repeated({2 * half})});
}

void item_cases(Cell& cell) {
  Dtype wide = is_complex(cell.dtype) ? Dtype::complex128 : Dtype::float64;
  if (is_exact(cell.dtype)) wide = cell.dtype == Dtype::boolean ? Dtype::boolean : Dtype::int64;
  const Array x = cell.random({1, 1}, cell.dtype, 1, 9);
  cell.add_in_every_layout("sample", {{"input", x}}, {x.reshaped({}).to(wide)});
  const Array top = cell.array({}, {largest_value(cell.dtype)});
  cell.add("largest", {{"input", top}}, {top.to(wide)});
  cell.add_error("two-elements", {{"input", cell.random({2})}}, kInvalid, "2");
}

void unfold_cases(Cell& cell) {
  const auto patches = [&](const Array& x, Shape kernel, Shape dilation, Shape padding,
                           Shape stride) {
    const int64_t channels = x.shape[1];
    Shape places(2);
    for (int i = 0; i < 2; ++i) {
      places[i] =
          (x.shape[2 + i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) / stride[i] + 1;
    }
    Array result(cell.dtype, {x.shape[0], channels * count_of(kernel), count_of(places)});
    for (int64_t i = 0; i < result.size(); ++i) {
      const Shape at =
          index_of(i, {x.shape[0] * channels, kernel[0], kernel[1], places[0], places[1]});
      const int64_t row = at[3] * stride[0] + at[1] * dilation[0] - padding[0];
      const int64_t column = at[4] * stride[1] + at[2] * dilation[1] - padding[1];
      if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) continue;
      result.values[i] = x.values[(at[0] * x.shape[2] + row) * x.shape[3] + column];
    }
    return result;
  };
  const Array x = cell.random({2, 2, 4, 5});
  cell.add_in_every_layout("every-option",
                           {{"input", x},
                            {"kernel_size", Shape{2, 3}},
                            {"dilation", Shape{2, 1}},
                            {"padding", Shape{1, 2}},
                            {"stride", Shape{1, 3}}},
                           {patches(x, {2, 3}, {2, 1}, {1, 2}, {1, 3})});
  const Array one = cell.random({1, 2, 3, 4});
  cell.add("no-batch", {{"input", one.reshaped({2, 3, 4})}, {"kernel_size", 2}},
           {patches(one, {2, 2}, {1, 1}, {0, 0}, {1, 1}).reshaped({8, 6})});
  cell.add("no-images", {{"input", cell.random({0, 2, 3, 4})}, {"kernel_size", 2}},
           {Array(cell.dtype, {0, 8, 6})});
  cell.add_error("kernel-too-large", {{"input", x}, {"kernel_size", 5}}, kInvalid, "unfold");
  cell.add_error("stride-zero", {{"input", x}, {"kernel_size", 2}, {"stride", 0}}, kInvalid,
                 "stride");
}

}  // namespace

void declare_layout_cases(Catalog& catalog) {
  const auto declare = [&](std::initializer_list<const char*> ops, void (*cases)(Cell&)) {
    for (const char* op : ops) catalog[op] = {cases, invoke_array_op};
  };
  declare({"atleast_1d", "atleast_2d", "atleast_3d", "squeeze", "unsqueeze", "unflatten", "flatten",
           "ravel", "view", "view_as", "reshape", "reshape_as"},
          shape_cases);
  declare({"t", "permute", "slice"}, axis_cases);
  declare({"split", "unsafe_split", "vsplit"}, split_cases);
  declare({"positive", "conj", "real", "imag", "resolve_conj", "resolve_neg"}, part_cases);
  declare({"view_as_real", "view_as_complex"}, pair_view_cases);
  declare({"clone", "contiguous"}, copy_cases);
  declare({"to"}, to_cases);
  declare({"cat"}, cat_cases);
  declare({"item"}, item_cases);
  declare({"unfold"}, unfold_cases);
}

}  // namespace gunwale::parity
