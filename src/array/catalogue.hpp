// The list of array ops, from which their signatures and their rows of the op table come.
#pragma once

#include "gunwale/ops.hpp"
#include "op_table/need.hpp"

namespace gunwale::detail {

/// A call's arguments in the signature's order, each in the one form that its kind is read in.
class Bound {
 public:
  Bound(const ops::Signature& signature, const ops::Arguments& arguments, const Context& context);

  [[nodiscard]] bool given(int at) const { return values_[at]->index() != 0; }
  /// For Kind::integers: whether one integer was given, and not a list.
  [[nodiscard]] bool is_single(int at) const;

  [[nodiscard]] const Tensor& tensor(int at = 0) const;
  [[nodiscard]] const std::vector<Tensor>& tensors(int at) const;
  [[nodiscard]] ops::Operand operand(int at) const;
  [[nodiscard]] ops::Scalar number(int at) const;
  [[nodiscard]] bool flag(int at) const;
  [[nodiscard]] std::int64_t integer(int at) const;
  [[nodiscard]] std::optional<std::int64_t> integer_if_given(int at) const;
  /// Empty for None.
  [[nodiscard]] Shape integers(int at) const;
  [[nodiscard]] std::optional<Dtype> dtype(int at) const;
  [[nodiscard]] std::optional<Device> device(int at) const;
  /// Which of `names` the text is; None counts as "None".
  [[nodiscard]] int choice(int at, std::initializer_list<std::string_view> names) const;
  /// From the last two parameters.
  [[nodiscard]] ops::CreateOptions creation() const;

  const Context& context;

 private:
  const ops::Signature& signature_;
  /// In the arguments or the signature, which outlive this.
  std::vector<const ops::Value*> values_;
};

struct ArrayOp {
  std::string_view name;
  Need need;
  /// "name: kind" or "name: kind = default", separated by commas.
  std::string_view parameters;
  bool (*takes)(Dtype);
  ops::Value (*run)(const Bound&);
};

std::span<const ArrayOp> array_ops();

}  // namespace gunwale::detail
