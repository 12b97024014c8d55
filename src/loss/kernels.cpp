#include "loss/kernels.hpp"

#include "core/fail.hpp"

namespace gunwale::detail {

OutOfRange BadTarget::error(std::string_view op) const {
  return OutOfRange{message("{}: target {} in row {} is outside [0, {})", op, value, row, classes)};
}

}  // namespace gunwale::detail
