// Signatures, and the binding of arguments to them.
#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "array/catalogue.hpp"
#include "core/fail.hpp"

namespace gunwale {
namespace detail {
namespace {

using ops::Kind;
using ops::Value;

template <class... Types>
bool holds(const Value& value) {
  return (std::holds_alternative<Types>(value) || ...);
}

struct KindRow {
  std::string_view name;
  std::string_view description;
  bool (*takes)(const Value&);
};

using std::int64_t;
using Complex = std::complex<double>;

/// In the order of Kind.
constexpr std::array<KindRow, 11> kKinds{{
    {"flag", "a bool", holds<bool>},
    {"integer", "an integer", holds<int64_t>},
    {"real", "a real number", holds<int64_t, double>},
    {"number", "a number", holds<bool, int64_t, double, Complex>},
    {"text", "a string", holds<std::string>},
    {"dtype", "a dtype", holds<Dtype, std::string>},
    {"device", "a device", holds<Device, std::string>},
    {"integers", "an integer or a list of them", holds<int64_t, Shape>},
    {"tensor", "a tensor", holds<Tensor>},
    {"operand", "a tensor or a number", holds<Tensor, bool, int64_t, double, Complex>},
    {"tensors", "a list of tensors", holds<std::vector<Tensor>>},
}};

/// In the order of Value.
constexpr std::array<std::string_view, std::variant_size_v<Value>> kValueNames{
    "None",    "a bool",   "an integer",         "a float",  "a complex number", "a string",
    "a dtype", "a device", "a list of integers", "a tensor", "a list of tensors"};

/// Takes the text before `separator` off the front of `text`, or all of it.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::size_t end = text.find(separator);
  const std::string_view front = text.substr(0, end);
  text.remove_prefix(end == std::string_view::npos ? text.size() : end + separator.size());
  return front;
}

Value parse_default(std::string_view text, Kind kind) {
  if (text == "None") return {};
  if (kind == Kind::flag) return text == "True";
  if (kind == Kind::text) return std::string(text);
  if (kind != Kind::real) return int64_t{std::stoll(std::string(text))};
  // Not std::stod, which follows the locale.
  const double whole = std::stoi(std::string(take_until(text, ".")));
  return text.empty() ? whole : whole + std::stoi(std::string(text)) / std::pow(10, text.size());
}

ops::Signature parse_signature(const ArrayOp& op) {
  ops::Signature signature{std::string(op.name), {}};
  for (std::string_view rest = op.parameters; !rest.empty();) {
    std::string_view text = take_until(rest, ", ");
    const std::string_view name = take_until(text, ": ");
    const auto kind = static_cast<Kind>(
        std::ranges::find(kKinds, take_until(text, " = "), &KindRow::name) - kKinds.begin());
    signature.parameters.push_back({std::string(name), kind, {}});
    if (!text.empty()) signature.parameters.back().fallback = parse_default(text, kind);
  }
  return signature;
}

}  // namespace

Bound::Bound(const ops::Signature& signature, const ops::Arguments& arguments,
             const Context& context)
    : context(context), signature_(signature) {
  const std::string& op = signature.op;
  const std::vector<ops::Parameter>& parameters = signature.parameters;
  if (arguments.positional.size() > parameters.size()) {
    fail(op, "it takes at most {} arguments, got {}", parameters.size(),
         arguments.positional.size());
  }
  values_.resize(parameters.size());
  for (std::size_t i = 0; i < arguments.positional.size(); ++i)
    values_[i] = &arguments.positional[i];
  for (const auto& [name, value] : arguments.named) {
    const auto found = std::ranges::find(parameters, name, &ops::Parameter::name);
    if (found == parameters.end()) fail(op, "it has no parameter '{}'", name);
    if (std::exchange(values_[found - parameters.begin()], &value) != nullptr) {
      fail(op, "{} was given twice", name);
    }
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, kind, fallback] = parameters[i];
    if (values_[i] == nullptr && fallback) values_[i] = &*fallback;
    if (values_[i] == nullptr) fail(op, "{} is missing", name);
    const Value& value = *values_[i];
    const KindRow& row = kKinds[static_cast<std::size_t>(kind)];
    const bool none_is_default = value.index() == 0 && fallback && fallback->index() == 0;
    if (!none_is_default && !row.takes(value)) {
      fail(op, "{} must be {}, got {}", name, row.description, kValueNames[value.index()]);
    }
  }
}

bool Bound::is_single(int at) const { return holds<int64_t>(*values_[at]); }
const Tensor& Bound::tensor(int at) const { return std::get<Tensor>(*values_[at]); }
bool Bound::flag(int at) const { return std::get<bool>(*values_[at]); }
int64_t Bound::integer(int at) const { return std::get<int64_t>(*values_[at]); }

const std::vector<Tensor>& Bound::tensors(int at) const {
  return std::get<std::vector<Tensor>>(*values_[at]);
}

ops::Operand Bound::operand(int at) const {
  return holds<Tensor>(*values_[at]) ? ops::Operand(tensor(at)) : ops::Operand(number(at));
}

ops::Scalar Bound::number(int at) const {
  const Value& value = *values_[at];
  if (holds<bool>(value)) return flag(at);
  if (holds<int64_t>(value)) return integer(at);
  if (holds<double>(value)) return std::get<double>(value);
  return std::get<Complex>(value);
}

std::optional<int64_t> Bound::integer_if_given(int at) const {
  return given(at) ? std::optional(integer(at)) : std::nullopt;
}

Shape Bound::integers(int at) const {
  if (!given(at)) return {};
  return is_single(at) ? Shape{integer(at)} : std::get<Shape>(*values_[at]);
}

std::optional<Dtype> Bound::dtype(int at) const {
  if (!given(at)) return {};
  const auto* name = std::get_if<std::string>(values_[at]);
  return name != nullptr ? parse_dtype(*name) : std::get<Dtype>(*values_[at]);
}

std::optional<Device> Bound::device(int at) const {
  if (!given(at)) return {};
  const auto* name = std::get_if<std::string>(values_[at]);
  return name != nullptr ? parse_device(*name) : std::get<Device>(*values_[at]);
}

int Bound::choice(int at, std::initializer_list<std::string_view> names) const {
  const std::string text = given(at) ? std::get<std::string>(*values_[at]) : "None";
  const auto* found = std::ranges::find(names, text);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string known;
  for (const std::string_view name : names)
    known += (known.empty() ? "" : ", ") + std::string(name);
  fail(signature_.op, "{} must be one of {}; got '{}'", signature_.parameters[at].name, known,
       text);
}

ops::CreateOptions Bound::creation() const {
  const auto last = static_cast<int>(values_.size()) - 1;
  return {dtype(last - 1), device(last).value_or(Device::cpu()), context};
}

}  // namespace detail

std::span<const ops::Signature> ops::signatures() {
  static const std::vector<Signature> all = [] {
    std::vector<Signature> parsed;
    for (const detail::ArrayOp& op : detail::array_ops())
      parsed.push_back(detail::parse_signature(op));
    return parsed;
  }();
  return all;
}

const ops::Signature& ops::signature(std::string_view op) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Signature*> all;
    for (const Signature& each : signatures()) all[each.op] = &each;
    return all;
  }();
  const auto found = by_name.find(op);
  if (found == by_name.end()) detail::fail("call", "there is no op '{}'", op);
  return *found->second;
}

ops::Value ops::call(std::string_view op, const Arguments& arguments, const Context& context) {
  const Signature& found = signature(op);
  return detail::array_ops()[&found - signatures().data()].run({found, arguments, context});
}

}  // namespace gunwale
