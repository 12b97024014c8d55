// Cases for dense linear algebra, with textbook references.
#include <cmath>

#include "parity/cases/array_ops.hpp"

namespace gunwale::parity {
namespace {

Number& at(Array& matrix, int64_t row, int64_t column) {
  return matrix.values[row * matrix.shape[1] + column];
}

Array identity(Dtype dtype, int64_t n) {
  Array result(dtype, {n, n});
  for (int64_t i = 0; i < n; ++i) at(result, i, i) = 1;
  return result;
}

Array transposed(const Array& a) {
  return a.gathered({a.shape[1], a.shape[0]}, [](const Shape& i) { return Shape{i[1], i[0]}; });
}

Array adjoint(const Array& a) {
  return transposed(a).mapped([](Number value) { return std::conj(value); });
}

/// Gauss-Jordan elimination with row pivoting: `b` becomes the solution. Returns the determinant.
Number eliminate(Array a, Array& b) {
  const int64_t n = a.shape[0];
  Number determinant = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k; i < n; ++i) {
      if (std::abs(at(a, i, k)) > std::abs(at(a, pivot, k))) pivot = i;
    }
    const Number head = at(a, pivot, k);
    determinant *= pivot == k ? head : -head;
    for (Array* side : {&a, &b}) {
      for (int64_t j = 0; j < side->shape[1]; ++j) {
        std::swap(at(*side, k, j), at(*side, pivot, j));
        at(*side, k, j) /= head;
      }
    }
    for (int64_t i = 0; i < n; ++i) {
      const Number factor = i == k ? 0 : at(a, i, k);
      for (Array* side : {&a, &b}) {
        for (int64_t j = 0; j < side->shape[1]; ++j) at(*side, i, j) -= factor * at(*side, k, j);
      }
    }
  }
  return determinant;
}

Array cholesky(Array a) {
  Array lower(a.dtype, a.shape);
  for (int64_t i = 0; i < a.shape[0]; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      Number rest = at(a, i, j);
      for (int64_t k = 0; k < j; ++k) rest -= at(lower, i, k) * std::conj(at(lower, j, k));
      at(lower, i, j) = i == j ? std::sqrt(rest.real()) : rest / at(lower, j, j);
    }
  }
  return lower;
}

/// Householder reflections: `r` becomes triangular, and the square Q is returned. Each diagonal
/// value is real and has the sign opposite to that of the value it replaces, as in LAPACK.
Array factor_qr(Array& r) {
  const int64_t m = r.shape[0];
  Array q_adjoint = identity(r.dtype, m);
  for (int64_t k = 0; k < std::min(m, r.shape[1]); ++k) {
    const Number head = at(r, k, k);
    Real below = 0;
    for (int64_t i = k + 1; i < m; ++i) below += std::norm(at(r, i, k));
    if (below == 0 && head.imag() == 0) continue;
    const Real beta = -std::copysign(std::sqrt(below + std::norm(head)), head.real());
    std::vector<Number> v(m);
    for (int64_t i = k; i < m; ++i) v[i] = i == k ? 1 : at(r, i, k) / (head - beta);
    for (Array* side : {&r, &q_adjoint}) {
      for (int64_t j = 0; j < side->shape[1]; ++j) {
        Number along = 0;
        for (int64_t i = k; i < m; ++i) along += std::conj(v[i]) * at(*side, i, j);
        along *= std::conj((beta - head) / beta);
        for (int64_t i = k; i < m; ++i) at(*side, i, j) -= v[i] * along;
      }
    }
    for (int64_t i = k; i < m; ++i) at(r, i, k) = i == k ? beta : 0;
  }
  return adjoint(q_adjoint);
}

/// Every row and column has one value at least twice the sum of the others, so the condition number
/// is below 4. With `shift`, those values are off the diagonal, and elimination must swap rows.
Array dominant(Cell& cell, int64_t rows, int64_t columns, int64_t shift) {
  Array a = cell.random({rows, columns}, cell.dtype, -1, 1);
  const int64_t n = std::min(rows, columns);
  const Real lead = 3.0L * std::max(rows, columns);
  for (int64_t i = 0; i < n; ++i) at(a, (i + shift) % n, i) += i % 2 == 0 ? lead : -lead;
  return a.to(cell.dtype);
}

/// A stable factorisation of order n errs by a few n roundings, times the condition number, of the
/// largest value.
Expected within_norm(const Array& values, int64_t n) {
  Real largest = 0;
  for (const Number value : values.values) largest = std::max(largest, std::abs(value));
  return {values, std::vector<Real>(values.size(), 4 * 4 * n * roundoff(values.dtype) * largest)};
}

Array stacked(const Array& first, const Array& second) {
  Shape shape = first.shape;
  shape.insert(shape.begin(), 2);
  Array both = first.broadcast(shape);
  std::ranges::copy(second.values, both.values.begin() + first.size());
  return both;
}

Array solved(const Array& a, Array b) {
  eliminate(a, b);
  return b;
}

Array singular(Cell& cell) { return cell.array({3, 3}, {1, 2, 4, 0, 0, 0, 2, 1, 8}); }

void solve_cases(Cell& cell) {
  const Array a = dominant(cell, 5, 5, 1);
  const Array other = dominant(cell, 5, 5, 2);
  const Array b = cell.random({5, 3});
  const Array vector = cell.random({5});
  cell.add_in_every_layout("sample", {{"A", a}, {"B", b}}, {within_norm(solved(a, b), 5)});
  cell.add("vector", {{"A", a}, {"B", vector}},
           {within_norm(solved(a, vector.reshaped({5, 1})).reshaped({5}), 5)});
  cell.add("from-the-right", {{"A", a}, {"B", transposed(b)}, {"left", false}},
           {within_norm(transposed(solved(transposed(a), b)), 5)});
  cell.add("batch", {{"A", stacked(a, other)}, {"B", b}},
           {within_norm(stacked(solved(a, b), solved(other, b)), 5)});
  const Array big = dominant(cell, 35, 35, 3);
  const Array sides = cell.random({35, 2});
  cell.add("order-35", {{"A", big}, {"B", sides}}, {within_norm(solved(big, sides), 35)});
  cell.add("no-columns", {{"A", a}, {"B", cell.random({5, 0})}}, {Array(cell.dtype, {5, 0})});
  cell.add_error("singular", {{"A", singular(cell)}, {"B", cell.random({3})}}, kInvalid,
                 "singular");
  cell.add_error("sizes-differ", {{"A", a}, {"B", cell.random({4, 2})}}, kInvalid, "4");
}

void square_cases(Cell& cell) {
  const bool factors = cell.op == "linalg.cholesky";
  const auto input = [&](int64_t n) {
    Array a = dominant(cell, n, n, factors ? 0 : 1);
    for (int64_t i = 0; factors && i < n * n; ++i) {
      if (i % n > i / n) a.values[i] = std::conj(at(a, i % n, i / n));
      if (i % n == i / n) a.values[i] = std::abs(a.real(i));
    }
    return a;
  };
  const auto answer = [&](const Array& a) {
    if (factors) return cholesky(a);
    Array inverse = identity(cell.dtype, a.shape[0]);
    const Number determinant = eliminate(a, inverse);
    return cell.op == "linalg.det" ? Array(cell.dtype, {}, {determinant}) : inverse;
  };
  const auto add = [&](const std::string& label, int64_t n) {
    const Array a = input(n);
    cell.add(label, {{"A", a}}, {within_norm(answer(a), n)});
  };
  const Array a = input(5);
  const Array other = input(5);
  cell.add_in_every_layout("sample", {{"A", a}}, {within_norm(answer(a), 5)});
  cell.add("batch", {{"A", stacked(a, other)}},
           {within_norm(stacked(answer(a), answer(other)), 5)});
  add("order-0", 0);
  add("order-1", 1);
  add("order-2", 2);
  add("order-18", 18);
  cell.add_error("not-square", {{"A", cell.random({2, 3})}}, kInvalid, "2 x 3");
  if (factors) {
    cell.add("upper", {{"A", a}, {"upper", true}}, {within_norm(adjoint(answer(a)), 5)});
    cell.add_error("indefinite", {{"A", cell.array({2, 2}, {1, 2, 2, 1})}}, kInvalid, "positive");
  } else if (cell.op == "linalg.det") {
    cell.add("singular", {{"A", singular(cell)}}, {Array(cell.dtype, {})});
  } else {
    cell.add_error("singular", {{"A", singular(cell)}}, kInvalid, "singular");
  }
  if (!cell.large) return;
  const Array small = input(2);
  const Array value = answer(small);
  Shape shape = value.shape;
  shape.insert(shape.begin(), kLongSizes[3]);
  cell.add(large_label(kLongSizes[3]), {{"A", small.broadcast({kLongSizes[3], 2, 2})}},
           {within_norm(value.broadcast(shape), 2)});
}

void qr_cases(Cell& cell) {
  const auto answer = [&](Array r, bool complete) -> std::vector<Expected> {
    const int64_t m = r.shape[0];
    const int64_t kept = complete ? m : std::min(m, r.shape[1]);
    const Array q = factor_qr(r);
    const auto same = [](const Shape& index) { return index; };
    return {within_norm(q.gathered({m, kept}, same), m),
            within_norm(r.gathered({kept, r.shape[1]}, same), m)};
  };
  const Array tall = dominant(cell, 6, 4, 0);
  const Array wide = dominant(cell, 3, 5, 0);
  const Array square = dominant(cell, 18, 18, 0);
  cell.add_in_every_layout("tall", {{"A", tall}}, answer(tall, false));
  cell.add("wide", {{"A", wide}}, answer(wide, false));
  cell.add("order-18", {{"A", square}}, answer(square, false));
  cell.add("complete", {{"A", tall}, {"mode", "complete"}}, answer(tall, true));
  cell.add("r-alone", {{"A", tall}, {"mode", "r"}},
           {Array(cell.dtype, {0}), answer(tall, false)[1]});
  cell.add("no-columns", {{"A", cell.random({3, 0})}}, answer(cell.random({3, 0}), false));
  const Array other = dominant(cell, 6, 4, 0);
  const auto both = [&](int i) {
    return within_norm(stacked(answer(tall, false)[i].values, answer(other, false)[i].values), 6);
  };
  cell.add("batch", {{"A", stacked(tall, other)}}, {both(0), both(1)});
  cell.add_error("vector", {{"A", cell.random({3})}}, kInvalid, "qr");
  cell.add_error("bad-mode", {{"A", tall}, {"mode", "thin"}}, kInvalid, "thin");
}

}  // namespace

void declare_linalg_cases(Catalog& catalog) {
  catalog["linalg.solve"] = {solve_cases, invoke_array_op};
  for (const char* op : {"linalg.inv", "linalg.det", "linalg.cholesky"}) {
    catalog[op] = {square_cases, invoke_array_op};
  }
  catalog["linalg.qr"] = {qr_cases, invoke_array_op};
}

}  // namespace gunwale::parity
