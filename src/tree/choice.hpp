// Whether a search goes through a spatial tree. Results have the same bits either way.
#pragma once

#include "pairs/engine/job.hpp"

namespace gunwale::detail {

/// For a job whose metric is settled. Throws if a tree is asked for and cannot serve it.
bool chooses_tree(const Job& job, Algorithm asked);

}  // namespace gunwale::detail
