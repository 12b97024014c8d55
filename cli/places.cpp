#include "places.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "arguments.hpp"
#include "io/text.hpp"
#include "io/wrapped_input.hpp"

namespace gunwale::cli {
namespace {

class RadianInput final : public io::WrappedInput {
 public:
  using WrappedInput::WrappedInput;

  [[nodiscard]] Dtype dtype() const override { return Dtype::float64; }

  void read(std::int64_t first, const Tensor& block) override {
    const Tensor stored = Tensor::empty(block.shape(), file_->dtype());
    file_->read(first, stored);
    block.copy_from(stored);
    auto* values = block.data<double>();
    for (std::int64_t at = 0; at < block.numel(); ++at) {
      if (features() == 2 && at % 2 == 0 && std::abs(values[at]) > 90) {
        throw IoError(
            fmt::format("{}: row {} has a latitude of {} degrees; the latitude comes first", path(),
                        first + at / 2, values[at]));
      }
      values[at] *= std::numbers::pi / 180;
    }
  }
};

void require_latitude_first(const io::InputFile& file) {
  const std::vector<std::string> names = file.feature_names();
  if (names.size() != 2 || io::lowercase(names[0]).find("lat") != std::string::npos ||
      io::lowercase(names[1]).find("lat") == std::string::npos)
    return;
  throw IoError(fmt::format("{}: haversine takes the latitude first; give --columns {},{}",
                            file.path(), names[1], names[0]));
}

}  // namespace

std::shared_ptr<io::InputFile> as_places(std::shared_ptr<io::InputFile> file, Metric metric,
                                         bool degrees) {
  if (degrees && metric != Metric::haversine)
    throw UsageError("--degrees goes with --metric haversine");
  if (!file || metric != Metric::haversine) return file;
  require_latitude_first(*file);
  return degrees && !is_complex(file->dtype()) ? std::make_shared<RadianInput>(std::move(file))
                                               : file;
}

}  // namespace gunwale::cli
