#pragma once

#include "gunwale/io.hpp"

namespace gunwale::io {

/// Another file, for a class that changes some of what it says.
class WrappedInput : public InputFile {
 public:
  explicit WrappedInput(std::shared_ptr<InputFile> file) : file_(std::move(file)) {}

  [[nodiscard]] const std::string& path() const override { return file_->path(); }
  [[nodiscard]] std::int64_t rows() const override { return file_->rows(); }
  [[nodiscard]] std::int64_t features() const override { return file_->features(); }
  [[nodiscard]] Dtype dtype() const override { return file_->dtype(); }
  [[nodiscard]] bool is_text() const override { return file_->is_text(); }
  [[nodiscard]] std::vector<std::string> feature_names() const override {
    return file_->feature_names();
  }
  [[nodiscard]] bool has_labels() const override { return file_->has_labels(); }
  std::string label(std::int64_t row) override { return file_->label(row); }
  [[nodiscard]] bool has_ids() const override { return file_->has_ids(); }
  [[nodiscard]] std::int64_t id(std::int64_t row) const override { return file_->id(row); }

 protected:
  std::shared_ptr<InputFile> file_;
};

}  // namespace gunwale::io
