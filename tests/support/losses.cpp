#include "support/losses.hpp"

#include <numeric>

namespace gunwale::test {
namespace {

Tensor drawn(const Shape& shape, Dtype dtype, const std::function<double()>& draw) {
  std::vector<double> values(std::reduce(shape.begin(), shape.end(), 1L, std::multiplies<>()));
  std::generate(values.begin(), values.end(), draw);
  return tensor(values, shape, dtype);
}

}  // namespace

std::vector<Dtype> floating_dtypes(Device device) {
  std::vector dtypes{Dtype::float16, Dtype::bfloat16, Dtype::float32};
  if (device != kVulkan) dtypes.push_back(Dtype::float64);
  return dtypes;
}

std::vector<Placement> resident(std::vector<Placement> placements) {
  std::erase_if(placements, [](const Placement& each) { return each.device != each.home; });
  return placements;
}

Tensor random_values(const Shape& shape, Dtype dtype, double spread, double centre) {
  return drawn(shape, dtype, [&] { return centre + spread * normal(); });
}

LossCase::LossCase(int number, const Shape& logits, int class_axis, Dtype dtype, Device device) {
  begin_case("options " + std::to_string(number) + " on " + to_string(logits) + ' ' +
             to_string(dtype));
  const std::int64_t classes = logits[class_axis];
  Shape rows = logits;
  rows.erase(rows.begin() + class_axis);
  options.reduction = static_cast<Reduction>(number / 64);
  if ((number & 1) != 0) options.weight = drawn({classes}, dtype, [] { return 0.25 + uniform(); });
  if ((number & 2) != 0) options.label_smoothing = 0.1;
  if ((number & 4) != 0) options.softcap = 5;
  if ((number & 8) != 0) options.logit_scale = 0.3;
  if ((number & 16) != 0) options.z_loss = 0.01;
  if ((number & 32) != 0) {
    target = drawn(logits, dtype, [&] { return below(3) == 0 ? 0 : 3 * uniform() / classes; });
  } else {
    if (below(2) == 0) options.ignore_index = below(classes);
    target = drawn(rows, below(2) == 0 ? Dtype::int64 : Dtype::int32, [&] {
      return static_cast<double>(below(5) == 0 ? options.ignore_index : below(classes));
    });
  }
  target = target.to(device);
  upstream = random_values(options.reduction == Reduction::none ? rows : Shape{}, dtype).to(device);
}

Verdict meets(const Tensor& got, const parity::Bounded& want) {
  const std::vector<double> values = got.to_vector<double>();
  if (values.size() != want.values.size()) {
    return Verdict(false) << values.size() << " values, not " << want.values.size();
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (parity::is_within(values[i], want.values[i], want.errors[i], got.dtype())) continue;
    return Verdict(false) << "element " << i << " is " << values[i] << ", not within "
                          << want.errors[i] << " of " << want.values[i];
  }
  return Verdict(true);
}

}  // namespace gunwale::test
