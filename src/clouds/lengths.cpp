#include "clouds/lengths.hpp"

#include "core/fail.hpp"
#include "pairs/engine/row_filter.hpp"

namespace gunwale::detail {

void require_per_cloud(std::string_view op, std::string_view name, const Tensor& given,
                       const Shape& batch) {
  if (!given.defined()) return;
  require_integers(op, name, given);
  if (given.shape() != batch) {
    fail(op, "{} must have the shape of the batch, {}, got {}", name, to_string(batch),
         to_string(given.shape()));
  }
}

void read_per_cloud(std::string_view op, std::string_view name, const Tensor& given,
                    int64_t otherwise, int64_t most, const Tensor& to, const Context& context) {
  const bool shares =
      given.defined() && context.stream && context.stream->device() == given.device();
  const std::vector<int64_t> values =
      given.defined() ? given.to_vector<int64_t>({.stream = shares ? context.stream : std::nullopt})
                      : std::vector<int64_t>(to.numel(), otherwise);
  for (int64_t cloud = 0; cloud < to.numel(); ++cloud) {
    if (values[cloud] < 0 || values[cloud] > most) {
      fail<OutOfRange>(op, "{} must be from 0 to {}, got {} for cloud {}", name, most,
                       values[cloud], cloud);
    }
    address_of<int64_t>(to)[cloud * to.stride(0)] = values[cloud];
  }
}

}  // namespace gunwale::detail
