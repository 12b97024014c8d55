// What the options of the output layers have in common.
#pragma once

#include "core/fail.hpp"

namespace gunwale::detail {

inline double checked_temperature(std::string_view op, double temperature) {
  if (!(temperature >= 1e-9 && temperature <= 1e9))
    fail(op, "temperature must be positive, from 1e-9 to 1e9, got {}", temperature);
  return temperature;
}

}  // namespace gunwale::detail
