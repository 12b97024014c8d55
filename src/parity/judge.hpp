// Decides what a worker's reply means for a case.
#pragma once

#include "parity/protocol.hpp"

namespace gunwale::parity {

struct Evidence {
  const Reply& reply;
  bool is_torch = false;
  /// What the CPU answered to the same call; null if it was not asked or gave no answer.
  const Reply* baseline = nullptr;
  std::string baseline_name{};
  bool baseline_is_torch = false;
};

/// Sets the outcome, failure, message, baseline and error share.
void judge(const Case& test, const Evidence& evidence, Result& result);

}  // namespace gunwale::parity
