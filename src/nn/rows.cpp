// The modules' rows of the op table. They have no kernels, so their rows follow from those of the
// ops that they call.
#include <algorithm>

#include "core/array_terms.hpp"
#include "ops/op_rows.hpp"

namespace gunwale::detail {
namespace {

using Names = std::vector<std::string_view>;

bool any_dtype(Dtype /*dtype*/) { return true; }
bool inexact(Dtype dtype) { return is_floating(real_dtype(dtype)); }

struct Needs {
  std::string_view module;
  bool (*trains)(Dtype);
  bool (*evaluates)(Dtype);
  Names ops;
};

bool has_cell(const std::vector<OpSupport>& table, std::string_view op, Dtype dtype,
              DeviceType device) {
  return std::ranges::any_of(table, [&](const OpSupport& row) {
    return row.device == device && row.op == op && std::ranges::count(row.dtypes, dtype) > 0;
  });
}

bool has_all(const std::vector<OpSupport>& table, const Names& ops, Dtype dtype,
             DeviceType device) {
  return std::ranges::all_of(ops, [&](std::string_view op) {
    return has_cell(table, op, dtype, device) && has_cell(table, op, work_dtype(dtype), device);
  });
}

}  // namespace

void declare_modules(std::vector<OpSupport>& table) {
  const Names shared{"to", "clone", "reshape", "flatten", "ones", "zeros", "add_", "mul", "mul_"};
  const Names normalizing{"add", "sub",  "sub_", "div",  "div_",   "abs",    "sqrt",
                          "sum", "mean", "amax", "item", "matmul", "permute"};
  const Needs modules[] = {
      {"nn.Linear", inexact, inexact, {"matmul", "sum", "rand", "sub_", "conj", "t"}},
      {"nn.BatchNorm1d", is_floating, is_floating, normalizing},
      {"nn.LayerNorm", is_floating, is_floating, normalizing},
      {"nn.Dropout", is_floating, any_dtype, {}},
      {"nn.FeatureAlphaDropout", is_floating, any_dtype, {"feature_alpha_dropout", "full"}},
      {"nn.LogSoftmax", is_floating, is_floating, {"log_softmax", "log_softmax_backward"}},
      {"nn.NLLLoss", is_floating, is_floating, {"nll_loss", "nll_loss_backward"}},
      {"nn.CrossEntropyLoss",
       is_floating,
       is_floating,
       {"cross_entropy", "cross_entropy_backward"}}};
  for (const Needs& needs : modules) {
    for (const DeviceType device : {DeviceType::cpu, DeviceType::cuda, DeviceType::vulkan}) {
      OpSupport train{std::string(needs.module), "train", device, {}};
      OpSupport eval{train.op, "eval", device, {}};
      for (const Dtype dtype : all_dtypes()) {
        if (!has_all(table, shared, dtype, device)) continue;
        if (!has_all(table, needs.ops, dtype, device)) continue;
        if (needs.trains(dtype)) train.dtypes.push_back(dtype);
        if (needs.evaluates(dtype)) eval.dtypes.push_back(dtype);
      }
      if (!train.dtypes.empty()) table.push_back(std::move(train));
      if (!eval.dtypes.empty()) table.push_back(std::move(eval));
    }
  }
}

}  // namespace gunwale::detail
