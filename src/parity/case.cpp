#include "parity/case.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"

namespace gunwale::parity {

const Catalog& catalog() {
  static const Catalog families = [] {
    Catalog all;
    declare_cloud_cases(all);
    declare_cluster_cases(all);
    declare_creation_cases(all);
    declare_distance_cases(all);
    declare_elementwise_cases(all);
    declare_head_cases(all);
    declare_layout_cases(all);
    declare_linalg_cases(all);
    declare_loss_cases(all);
    declare_module_cases(all);
    declare_reduction_cases(all);
    return all;
  }();
  return families;
}

Argument::Argument(const char* name, bool value)
    : name(name), kind(Kind::flag), number(value ? 1 : 0) {}
Argument::Argument(const char* name, int value) : Argument(name, int64_t{value}) {}
Argument::Argument(const char* name, int64_t value)
    : name(name), kind(Kind::integer), number(static_cast<Real>(value)) {}
Argument::Argument(const char* name, double value) : name(name), kind(Kind::real), number(value) {}
Argument::Argument(const char* name, Number value)
    : name(name), kind(Kind::complex), number(value) {}
Argument::Argument(const char* name, const char* value)
    : name(name), kind(Kind::text), text(value) {}
Argument::Argument(const char* name, Dtype value)
    : name(name), kind(Kind::dtype), text(to_string(value)) {}
Argument::Argument(const char* name, Shape value)
    : name(name), kind(Kind::integers), integers(std::move(value)) {}
Argument::Argument(const char* name, Array value)
    : name(name), kind(Kind::array), arrays{std::move(value)} {}
Argument::Argument(const char* name, std::vector<Array> value)
    : name(name), kind(Kind::arrays), arrays(std::move(value)) {}
Argument::Argument(const Argument&) = default;
Argument& Argument::operator=(const Argument&) = default;
Argument::~Argument() = default;

Expected::Expected(Array values) : values(std::move(values)), error(this->values.size()) {}
Expected::Expected(Array values, std::vector<Real> error)
    : values(std::move(values)), error(std::move(error)) {}
Expected::Expected(const Expected&) = default;
Expected& Expected::operator=(const Expected&) = default;
Expected::~Expected() = default;

Expected Expected::relative(const Array& values, Real share) {
  Expected result(values);
  for (int64_t i = 0; i < values.size(); ++i) result.error[i] = share * std::abs(values.values[i]);
  return result;
}

Expected Expected::satisfying(Dtype dtype, Shape shape,
                              std::function<std::string(const Array&)> check) {
  Expected result(Array(dtype, std::move(shape)), {});
  result.check = std::move(check);
  return result;
}

Expected Expected::sharing(bool shares) const {
  Expected result = *this;
  // An empty array has no address to share.
  if (values.size() > 0) result.shares_storage = shares;
  return result;
}

Expected Expected::with_strides(Shape required) const {
  Expected result = *this;
  result.strides = std::move(required);
  return result;
}

Expected Expected::repeated(Shape whole) const {
  Expected result = *this;
  result.whole_shape = std::move(whole);
  return result;
}

Expected Expected::same_everywhere(Real absolute) const {
  Expected result = *this;
  result.error.assign(values.size(), absolute);
  return result;
}

Cell::Cell(std::string op, std::string variant, Dtype dtype, bool large)
    : op(std::move(op)), variant(std::move(variant)), dtype(dtype), large(large) {
  for (const char letter : name()) state_ = state_ * 1099511628211U + letter;
}

std::string Cell::name() const {
  return op + (variant.empty() ? "" : ":") + variant + "/" + to_string(dtype);
}

Real Cell::uniform(Real low, Real high) {
  // SplitMix64, written out because the standard distributions differ between libraries.
  std::uint64_t bits = state_ += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return low + (high - low) * static_cast<Real>((bits ^ (bits >> 31)) >> 11) * 0x1p-53L;
}

Array Cell::random(const Shape& shape) { return random(shape, dtype); }

Array Cell::random(const Shape& shape, Dtype type) {
  return is_exact(type) ? random(shape, type, -9, 9) : random(shape, type, -2, 2);
}

Array Cell::random(const Shape& shape, Dtype type, Real low, Real high) {
  if (type == Dtype::uint8) low = std::max<Real>(low, 0);
  const auto part = [&] {
    if (type == Dtype::boolean) return low > 0 ? 1 : std::floor(uniform(0, 2));
    return is_exact(type) ? std::floor(uniform(std::ceil(low), high + 1)) : uniform(low, high);
  };
  Array result(type, shape);
  for (Number& value : result.values) value = {part(), is_complex(type) ? part() : 0};
  return result.to(type);
}

Array Cell::special_values() const {
  const Real top = largest_value(dtype);
  const Real tiny = smallest_normal(dtype);
  std::vector<Number> values{0, 1, -1, top, -top, -top - 1, 2};
  if (!is_exact(dtype)) {
    values = {0, -0.0L, 1, -1, top, -top, tiny, -tiny / 4, kInfinity, -kInfinity, kNotANumber};
  }
  if (is_complex(dtype)) {
    for (const Real part : {1.0L, -top, tiny, kInfinity, kNotANumber}) values.emplace_back(0, part);
    for (const Real part : {top / 2, tiny, kInfinity}) values.emplace_back(part, -part);
  }
  return array({std::ssize(values)}, values);
}

Array Cell::array(Shape shape, std::vector<Number> values) const {
  return Array(dtype, std::move(shape), std::move(values)).to(dtype);
}

Case& Cell::add(std::string label, Arguments arguments, std::vector<Expected> outputs) {
  for (const Case& other : cases) {
    if (other.label == label) detail::fail(name(), "two cases are labelled {}", label);
  }
  cases.push_back({std::move(label), std::move(arguments), std::move(outputs)});
  return cases.back();
}

void Cell::add_in_every_layout(const std::string& label, const Arguments& arguments,
                               const std::vector<Expected>& outputs) {
  add(label, arguments, outputs);
  static constexpr std::pair<Layout, const char*> kLayouts[] = {{Layout::strided, "-strided"},
                                                                {Layout::transposed, "-transposed"},
                                                                {Layout::reversed, "-reversed"},
                                                                {Layout::conjugated, "-conjugated"},
                                                                {Layout::negated, "-negated"}};
  for (const auto& [layout, suffix] : kLayouts) {
    Arguments moved = arguments;
    bool differs = false;
    for (Argument& argument : moved) {
      // Flags on every input would cancel in a product, and so hide an op that ignores them.
      if (differs && layout == Layout::negated) break;
      for (Array& array : argument.arrays) {
        array = array.in(layout);
        const Placement& place = array.placement;
        differs |= place.conj || place.neg || place.strides != strides_of(array.shape);
      }
    }
    // PyTorch has no negative strides.
    if (differs) add(label + suffix, moved, outputs).ours_alone = layout == Layout::reversed;
  }
}

Case& Cell::add_error(std::string label, Arguments arguments, std::string type, std::string words) {
  Case& added = add(std::move(label), std::move(arguments), {});
  added.error_type = std::move(type);
  added.error_words = std::move(words);
  return added;
}

Expected finite_differences(const Array& x, const std::function<Array(const Array&)>& function,
                            const Array& upstream, Real share) {
  constexpr Real kStep = 0x1p-12L;
  // The step's fourth power, for derivatives that grow some tenfold with each order, and what
  // rounding loses where long double is no wider than double.
  constexpr Real kOwnError = 1e-10L + 16 * std::numeric_limits<Real>::epsilon() / kStep;
  Array gradient(x.dtype, x.shape);
  std::vector<Real> steepest(upstream.size());
  for (int64_t i = 0; i < x.size(); ++i) {
    for (const Number direction : {Number{1, 0}, Number{0, 1}}) {
      if (direction.imag() != 0 && !is_complex(x.dtype)) continue;
      const auto at = [&](Real steps) {
        Array moved = x;
        moved.values[i] += direction * (steps * kStep);
        return function(moved).values;
      };
      const auto up = at(1), down = at(-1), far_up = at(2), far_down = at(-2);
      for (int64_t j = 0; j < upstream.size(); ++j) {
        const Number slope = (8.0L * (up[j] - down[j]) - (far_up[j] - far_down[j])) / (12 * kStep);
        gradient.values[i] += direction * (std::conj(upstream.values[j]) * slope).real();
        steepest[j] = std::max(steepest[j], std::abs(upstream.values[j] * slope));
      }
    }
  }
  const Real magnitude = std::accumulate(steepest.begin(), steepest.end(), Real{0});
  return {gradient, std::vector<Real>(x.size(), (share + kOwnError) * magnitude)};
}

namespace {

/// The positions in `keys` of each row's k best, in order.
std::vector<int64_t> best_positions(const Array& keys, int64_t k, bool largest) {
  const int64_t length = keys.shape.back();
  const auto below = [&](int64_t a, int64_t b) {
    return keys.real(a) < keys.real(b) || (std::isnan(keys.real(b)) && !std::isnan(keys.real(a)));
  };
  std::vector<int64_t> best;
  std::vector<int64_t> row(length);
  for (int64_t start = 0; start < keys.size(); start += length) {
    std::iota(row.begin(), row.end(), start);
    std::sort(row.begin(), row.end(),
              [&](int64_t a, int64_t b) { return largest ? below(b, a) : below(a, b); });
    best.insert(best.end(), row.begin(), row.begin() + std::min(k, length));
  }
  return best;
}

}  // namespace

Expected best_values(const Array& keys, const std::vector<Real>& error, int64_t k, bool largest) {
  Shape shape = keys.shape;
  shape.back() = k;
  Expected result(Array(keys.dtype, shape));
  int64_t next = 0;
  for (const int64_t position : best_positions(keys, k, largest)) {
    result.values.values[next] = keys.values[position];
    result.error[next++] = error[position];
  }
  return result;
}

Expected best_indices(const Array& keys, const std::vector<Real>& error, int64_t k, bool largest) {
  const Expected best = best_values(keys, error, k, largest);
  return Expected::satisfying(Dtype::int64, best.values.shape, [=](const Array& got) {
    const int64_t length = keys.shape.back();
    for (int64_t i = 0; i < got.size(); ++i) {
      const auto index = static_cast<int64_t>(got.real(i));
      const auto wrong = [&](const char* why) {
        return detail::message("index {} in place {} of row {} {}", index, i % k, i / k, why);
      };
      if (index < 0 || index >= length) return wrong("is out of range");
      const auto here = got.values.begin() + i;
      if (std::find(here - i % k, here, *here) != here) return wrong("is there twice");
      const int64_t position = i / k * length + index;
      const Real key = keys.real(position);
      const Real due = best.values.real(i);
      const bool ties = key == due || (std::isnan(key) && std::isnan(due)) ||
                        std::abs(key - due) <= error[position] + best.error[i];
      if (!ties) return wrong("neither belongs there nor ties with what does");
    }
    return std::string();
  });
}

const Argument* Invocation::find(std::string_view name) const {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  return found == arguments.end() ? nullptr : &*found;
}

Tensor Invocation::tensor(const std::string& name) const {
  return tensors.contains(name) ? tensors.at(name).at(0) : Tensor();
}

double Invocation::real(std::string_view name, double otherwise) const {
  const Argument* given = find(name);
  return given != nullptr ? static_cast<double>(given->number.real()) : otherwise;
}

int64_t Invocation::integer(std::string_view name, int64_t otherwise) const {
  const Argument* given = find(name);
  return given != nullptr ? static_cast<int64_t>(given->number.real()) : otherwise;
}

}  // namespace gunwale::parity
