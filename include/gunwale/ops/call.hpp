// The array ops by name, for bindings and for tests that visit every op.
#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "gunwale/tensor.hpp"

namespace gunwale::ops {

/// std::monostate is Python's None.
using Value = std::variant<std::monostate, bool, std::int64_t, double, std::complex<double>,
                           std::string, Dtype, Device, Shape, Tensor, std::vector<Tensor>>;

/// The values that a parameter takes. It also takes None if that is its default.
enum class Kind : std::uint8_t {
  flag,      ///< bool
  integer,   ///< int64
  real,      ///< int64 or double
  number,    ///< bool, int64, double or complex
  text,      ///< string
  dtype,     ///< Dtype, or its name
  device,    ///< Device, or its name
  integers,  ///< Shape, or one int64
  tensor,    ///< Tensor
  operand,   ///< Tensor or number
  tensors,   ///< list of Tensors
};

struct Parameter {
  std::string name;
  Kind kind;
  /// Nothing if the argument must be given.
  std::optional<Value> fallback;
};

/// Parameters are named and ordered as in PyTorch. A random op also has `seed`.
struct Signature {
  /// As in the op table: "add", "add_", "linalg.inv".
  std::string op;
  std::vector<Parameter> parameters;
};

struct Arguments {
  std::vector<Value> positional{};
  std::vector<std::pair<std::string, Value>> named{};
};

std::span<const Signature> signatures();
/// Throws InvalidArgument for an unknown op.
const Signature& signature(std::string_view op);

/// Returns a Tensor; a list of them for the splits, topk and linalg.qr; or a number for item.
/// Throws InvalidArgument for arguments that do not fit the signature.
///
/// The dtype that the op table lists is that of the result for an op that makes a tensor from
/// nothing, and otherwise that of the first tensor.
Value call(std::string_view op, const Arguments& arguments, const Context& context = {});

}  // namespace gunwale::ops
