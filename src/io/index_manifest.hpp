// index.json, which says what an index's folder holds. docs/reference/files.md has the format.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gunwale/dtype.hpp"
#include "gunwale/metric.hpp"

namespace gunwale::io {

struct IndexManifest {
  /// A safetensors file of rows that were added or replaced, and of ids that were removed.
  struct Part {
    std::string stamp;
    std::int64_t bytes = 0;
    std::uint32_t checksum = 0;
    std::int64_t rows = 0;
    std::int64_t removed = 0;

    [[nodiscard]] std::string file() const { return "rows-" + stamp + ".safetensors"; }
    [[nodiscard]] std::int64_t entries() const { return rows + removed; }
  };

  std::int64_t features = 0;
  Dtype dtype = Dtype::float32;
  Metric metric = Metric::euclidean;
  double p = 2;
  bool packed = false;
  std::optional<Dtype> distance_dtype{};
  /// The metric's arrays in the first part.
  std::vector<std::string> parameters{};
  std::vector<std::string> feature_names{};
  std::int64_t rows = 0;
  std::int64_t next_id = 0;
  /// Oldest first, and at least one.
  std::vector<Part> parts{};

  /// Every save has its own.
  [[nodiscard]] const std::string& stamp() const { return parts.back().stamp; }
};

inline constexpr std::int64_t kMostManifestBytes = std::int64_t{16} << 20;

/// Sixteen random hexadecimal digits.
std::string new_stamp();
bool is_part_file(std::string_view name);

std::string write_manifest(const IndexManifest& manifest);
/// `name` is for messages.
IndexManifest read_manifest(std::string_view text, const std::string& name);

}  // namespace gunwale::io
