// Whether a search goes through a spatial tree. Results have the same bits either way.
#pragma once

#include "pairs/engine/job.hpp"

namespace gunwale::detail {

/// For a job whose metric is settled. Throws if a tree is asked for and cannot serve it.
/// `neighbors` is the k of a search for the nearest, or else 0.
bool chooses_tree(const Job& job, Algorithm asked, int64_t neighbors);

}  // namespace gunwale::detail
