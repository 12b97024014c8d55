// What holds for all of an index's rows: their type, the metric, and how they are coded.
#pragma once

#include <atomic>

#include "index/kernels.hpp"
#include "pairs/engine/row_set.hpp"

namespace gunwale::detail {

class Schema {
 public:
  /// Checks the metric, and fixes from `base` what it leaves to be estimated.
  Schema(std::string_view op, const Rows& base, const DistanceOptions& given);

  /// The metric with its parameters, and the device.
  [[nodiscard]] const DistanceOptions& options() const { return options_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] const RowSet::Kind& kind() const { return kind_; }
  [[nodiscard]] int64_t row_bytes() const {
    return multiply_sizes(kind_.features, item_size(kind_.dtype));
  }
  /// True until there have been rows to choose the origin of a whitening from.
  [[nodiscard]] bool awaits_rows() const;

  /// Null if the rows have no codes.
  [[nodiscard]] const CodedMetric* coded() const { return coded_ ? &*coded_ : nullptr; }
  [[nodiscard]] const CodeKernels& kernels() const {
    return *built_backend(device_.type).kernels.codes;
  }
  [[nodiscard]] Device coding_device() const {
    return kernels().codes_on_device() ? device_ : Device::cpu();
  }
  /// Of one row; zeros if there are no codes.
  [[nodiscard]] std::array<int64_t, kPlanes> plane_bytes() const;

  /// The frame to code `rows` in: one of `known` if that is nearly as close to them as their own.
  [[nodiscard]] std::shared_ptr<const Frame> frame_for(
      const Call& call, const RowSet& rows,
      const std::vector<std::shared_ptr<const Frame>>& known) const;

  /// The next searches of many queries that should not try the codes, since those have just failed.
  mutable std::atomic<int> searches_to_skip = 0;

 private:
  void fix_constants(std::string_view op, const Rows& base, const Context& context);

  DistanceOptions options_;
  Device device_;
  RowSet::Kind kind_;
  std::optional<CodedMetric> coded_;
  MetricConstants host_constants_;
};

}  // namespace gunwale::detail
