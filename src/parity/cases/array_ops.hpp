// What the cases of the array ops share.
#pragma once

#include "core/fail.hpp"
#include "parity/case.hpp"

namespace gunwale::parity {

inline constexpr const char* kInvalid = "InvalidArgument";
inline constexpr const char* kOutOfRange = "OutOfRange";

/// The length that huge arrays repeat after: a prime, so that an index that wraps lands elsewhere.
inline constexpr int64_t kPeriod = 251;

/// Calls an op of gunwale::ops by name. A number comes back as a tensor with no axes.
std::vector<Tensor> invoke_array_op(const Invocation& call);

/// PyTorch's table, written apart from the library's.
Dtype promoted(Dtype a, Dtype b);

inline std::string large_label(int64_t size) { return detail::message("large-{}", size); }

/// Huge cases take gigabytes, so each op has them in one narrow dtype.
inline bool takes_huge_cases(const Cell& cell) { return cell.large && cell.dtype == Dtype::int8; }

}  // namespace gunwale::parity
