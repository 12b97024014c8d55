// Each family of ops declares its own rows of the op table, and registry.cpp lists the families.
#pragma once

#include <vector>

#include "gunwale/op_table.hpp"
#include "op_table/need.hpp"

namespace gunwale::detail {

/// Adds a row for each back end, with the dtypes that the op takes and that meet all its needs.
void add_rows(std::vector<OpSupport>& table, std::string_view op, std::string_view variant,
              bool (*takes)(Dtype), std::initializer_list<Need> needs);

std::vector<OpSupport> declare_all_ops();
void declare_array_ops(std::vector<OpSupport>& table);
void declare_pair_ops(std::vector<OpSupport>& table);
void declare_gradients(std::vector<OpSupport>& table);
void declare_knn_gradient(std::vector<OpSupport>& table);
void declare_farthest_points(std::vector<OpSupport>& table);
void declare_losses(std::vector<OpSupport>& table);
/// Comes last, since its rows follow from the others.
void declare_modules(std::vector<OpSupport>& table);
void declare_squareform(std::vector<OpSupport>& table);

}  // namespace gunwale::detail
