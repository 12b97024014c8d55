#include "parity/cases/pairs.hpp"

#include "parity/reference.hpp"

namespace gunwale::parity {

Dtype distance_dtype(Dtype rows) {
  if (!is_exact(rows)) return real_dtype(rows);
  return item_size(rows) <= 2 ? Dtype::float32 : Dtype::float64;
}

bool is(const Cell& cell, Metric metric) { return cell.variant == to_string(metric); }

bool estimates(const Cell& cell) {
  return is(cell, Metric::seuclidean) || is(cell, Metric::mahalanobis);
}

bool counts_features(const Cell& cell) {
  return is(cell, Metric::jaccard) || is(cell, Metric::dice) || is(cell, Metric::rogerstanimoto) ||
         is(cell, Metric::russellrao) || is(cell, Metric::sokalsneath) || is(cell, Metric::yule);
}

Array rows(Cell& cell, const Shape& shape) {
  if (is(cell, Metric::haversine)) {
    Shape places = shape;
    places.back() = 2;
    return cell.random(places, cell.dtype, cell.dtype == Dtype::uint8 ? 0 : -1, 1);
  }
  const bool is_share = is(cell, Metric::jensenshannon);
  Array values = is_share ? cell.random(shape, cell.dtype, 0, 9) : cell.random(shape);
  if (shape.empty() || shape.back() < 3) return values;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (counts_features(cell) || is(cell, Metric::hamming) || is(cell, Metric::canberra)) {
      if (cell.uniform(0, 1) < 0.4) values.values[i] = 0;
    }
    if (is_share && i % shape.back() == i / shape.back() % 3) values.values[i] = 1;
  }
  return values;
}

Expected all_pairs(const Cell& cell, const Array& x, const Array* y, double p) {
  const Tensor first = to_tensor(x);
  const Reference reference(first, y != nullptr ? to_tensor(*y) : first,
                            {.metric = parse_metric(cell.variant), .p = p},
                            y != nullptr ? Sample::both_inputs : Sample::second_input);
  const Dtype dtype = distance_dtype(cell.dtype);
  Expected result(Array(dtype, {reference.rows(), reference.columns()}));
  for (int64_t at = 0; at < result.values.size(); ++at) {
    const int64_t i = at / reference.columns();
    const int64_t j = at % reference.columns();
    const Real distance = reference.distance(i, j);
    result.values.values[at] = distance;
    result.error[at] = reference.error_bound(i, j, distance, dtype);
  }
  return result;
}

Expected picked(const Expected& all, const std::vector<int64_t>& positions, const Shape& shape) {
  Expected result(Array(all.values.dtype, shape));
  for (std::size_t i = 0; i < positions.size(); ++i) {
    result.values.values[i] = all.values.values[positions[i]];
    result.error[i] = all.error[positions[i]];
  }
  return result;
}

Expected condensed(const Expected& square) {
  const int64_t n = square.values.shape[0];
  std::vector<int64_t> positions;
  for (int64_t at = 0; at < n * n; ++at) {
    if (at % n > at / n) positions.push_back(at);
  }
  return picked(square, positions, {std::ssize(positions)});
}

Array with_nan(Array x) {
  x.values[x.shape[1] + 1] = kNotANumber;
  return x;
}

Array with_copy(Array x, const Array& source) {
  std::copy_n(source.values.begin(), x.shape[1], x.values.end() - x.shape[1]);
  return x;
}

double clear_radius(const Expected& all, double share) {
  const int64_t size = all.values.size();
  const Expected sorted = best_values(all.values.reshaped({size}), all.error, size, false);
  for (auto i = static_cast<int64_t>(share * static_cast<double>(size)); i + 1 < size; ++i) {
    const Real low = sorted.values.real(i);
    const Real high = sorted.values.real(i + 1);
    if (high - low > 4 * (sorted.error[i] + sorted.error[i + 1]) && high - low > 1e-9L) {
      return static_cast<double>((low + high) / 2);
    }
  }
  return 1e6;
}

DistanceOptions options_of(const Invocation& call) {
  return {.metric = parse_metric(call.variant),
          .p = call.variant == "minkowski" ? call.real("p", 2) : 2,
          .context = call.context};
}

}  // namespace gunwale::parity
