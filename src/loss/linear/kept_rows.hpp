// Leaves a job's ignored rows out of its products.
#pragma once

#include "loss/linear/job.hpp"

namespace gunwale::detail {

/// Fills the results from a copy of the rows that count, in no more than `scratch` bytes. It
/// returns false, and leaves them alone, if that would gain too little or does not fit. Once it has
/// found the targets good, the job need not wait for their check.
bool run_on_kept_rows(Call& call, LinearJob& job, int64_t scratch, LinearResults& results);

}  // namespace gunwale::detail
