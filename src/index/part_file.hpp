// One safetensors file of an index's folder.
#pragma once

#include "index/file_rows.hpp"
#include "index/state.hpp"
#include "io/index_manifest.hpp"
#include "io/stored_array.hpp"

namespace gunwale::detail {

/// The metric's arrays, by their names in a file.
inline constexpr std::array<std::pair<std::string_view, Tensor DistanceOptions::*>, 5> kParameters{{
    {"w", &DistanceOptions::weights},
    {"V", &DistanceOptions::variances},
    {"VI", &DistanceOptions::inverse_covariance},
    {"period", &DistanceOptions::period},
    {"statistics", &DistanceOptions::statistics},
}};

/// Writes the rows with their ids and labels into a new file, and has it on the disk on return.
/// `part` needs its stamp, and gains the rest.
void write_part(Call& call, const io::File& file, const IndexState& state, const Subset& rows,
                const std::vector<int64_t>& removed, bool with_parameters,
                io::IndexManifest::Part& part);

class PartFile {
 public:
  /// Opens it, and reads nothing yet.
  PartFile(const std::string& path, io::IndexManifest::Part part);

  /// Reads it all. Throws IoError unless it is what was written.
  void verify(const Context& context) const;

  [[nodiscard]] Rows rows(int64_t features, Dtype dtype) const;
  [[nodiscard]] Tensor ids() const { return read("ids", Dtype::int64, {part_.rows}); }
  [[nodiscard]] Tensor removed() const { return read("removed", Dtype::int64, {part_.removed}); }
  /// One for each row, or none.
  [[nodiscard]] std::vector<std::string> labels() const;
  /// With no shape given, any will do.
  [[nodiscard]] Tensor read(std::string_view name, Dtype dtype, const Shape& shape = {}) const;

 private:
  [[noreturn]] void refuse(std::string_view cause) const;
  [[nodiscard]] io::StoredArray locate(std::string_view name, Dtype dtype,
                                       const Shape& shape) const;

  io::IndexManifest::Part part_;
  std::shared_ptr<SharedFile> file_;
};

}  // namespace gunwale::detail
