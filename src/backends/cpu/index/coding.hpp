// Codes whole matrices on the host's threads, for the CPU and for devices that do not code.
#pragma once

#include "backends/shared/index/candidates.hpp"

namespace gunwale::detail::cpu {

/// See CodeKernels::encode.
void code_rows(Call& call, const CodedMetric& metric, const Frame& frame, const Tensor& rows,
               const Planes& codes);

/// Fills queries x depth bytes, and fails the queries that cannot be coded.
void code_queries(Call& call, const CodedMetric& metric, const Frame& frame, const Tensor& queries,
                  std::int8_t* bytes, scalar::QueryMarks* marks, Candidates& candidates);

}  // namespace gunwale::detail::cpu
