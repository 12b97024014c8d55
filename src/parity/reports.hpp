// What the reports of a run share.
#pragma once

#include <cstdint>
#include <string>

#include "parity/parity.hpp"

namespace gunwale::parity {

/// "failed (wrong_value)" or "crashed".
std::string verdict_of(const Result& result);
std::int64_t count_on(const Run& run, const Target& target, Outcome outcome);

}  // namespace gunwale::parity
