// The folder of an index as an input of a command.
#pragma once

#include "arguments.hpp"
#include "gunwale/neighbors.hpp"

namespace gunwale::cli {

/// Its rows by rising id. A row with no label goes by its id.
class IndexInput final : public io::InputFile {
 public:
  IndexInput(std::string folder, Index index);

  [[nodiscard]] const std::string& path() const override { return folder_; }
  [[nodiscard]] std::int64_t rows() const override { return ids_.numel(); }
  [[nodiscard]] std::int64_t features() const override { return index_.features(); }
  [[nodiscard]] Dtype dtype() const override { return index_.dtype(); }
  [[nodiscard]] std::vector<std::string> feature_names() const override {
    return index_.feature_names();
  }
  [[nodiscard]] bool has_labels() const override {
    return index_.has_labels() || (rows() > 0 && id(rows() - 1) >= rows());
  }
  [[nodiscard]] bool has_ids() const override { return true; }
  [[nodiscard]] std::int64_t id(std::int64_t row) const override {
    return ids_.data<std::int64_t>()[row];
  }
  std::string label(std::int64_t row) override;
  void read(std::int64_t first, const Tensor& block) override;

  [[nodiscard]] const Index& index() const { return index_; }

  // These give the sinks rows, as the searches of any other file do.
  void knn(const Rows& queries, std::int64_t k, NeighborSink& sink,
           const DistanceOptions& options) const;
  void radius_neighbors(const Rows& queries, double radius, PairSink& sink,
                        const DistanceOptions& options) const;

 private:
  std::string folder_;
  Index index_;
  Tensor ids_;
};

/// On the device of the arguments, or on the CPU if they name none or `auto` finds none that can.
Index open_index(const std::string& folder, const Arguments& arguments);

/// Throws UsageError if the arguments name another metric than that of the index in `folder`.
void require_same_metric(const Arguments& arguments, const std::string& folder, const Index& index);

}  // namespace gunwale::cli
