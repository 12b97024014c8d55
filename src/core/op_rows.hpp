// Each op family declares its own rows of the op table.
#pragma once

#include <vector>

#include "gunwale/op_table.hpp"

namespace gunwale::detail {

/// Adds the same dtypes for the CPU and for CUDA, and those of them that Vulkan takes.
void add_rows(std::vector<OpSupport>& table, std::string_view op, std::string_view variant,
              bool (*takes)(Dtype));
bool vulkan_takes(std::string_view op, std::string_view variant, Dtype dtype);

void declare_array_ops(std::vector<OpSupport>& table);
void declare_metric_ops(std::vector<OpSupport>& table);
void declare_gradients(std::vector<OpSupport>& table);
void declare_losses(std::vector<OpSupport>& table);
/// Comes last, since its rows follow from the others.
void declare_modules(std::vector<OpSupport>& table);
void declare_squareform(std::vector<OpSupport>& table);

}  // namespace gunwale::detail
