// Rows that stay in a file, and are read when they are needed.
#pragma once

#include "gunwale/tiles.hpp"
#include "io/bytes.hpp"

namespace gunwale::detail {

/// Any number of threads may read it.
class SharedFile final : public io::Bytes {
 public:
  SharedFile(io::File file, int64_t size)
      : Bytes(file.name()), file_(std::move(file)), size_(size) {}

  [[nodiscard]] int64_t size() const override { return size_; }
  [[nodiscard]] const io::File& file() const { return file_; }

 private:
  void read_inside(int64_t offset, std::span<char> into) override {
    while (!into.empty()) {
      const std::size_t count = file_.read_some_at(offset, into);
      if (count == 0) io::fail(name(), "it has been cut short since it was opened");
      offset += static_cast<int64_t>(count);
      into = into.subspan(count);
    }
  }

  io::File file_;
  int64_t size_;
};

/// A row-major matrix from `offset` on.
class FileRows final : public RowSource {
 public:
  FileRows(std::shared_ptr<SharedFile> file, int64_t offset, Shape shape, Dtype dtype)
      : file_(std::move(file)), offset_(offset), shape_(std::move(shape)), dtype_(dtype) {}

  [[nodiscard]] int64_t rows() const override { return shape_[0]; }
  [[nodiscard]] int64_t features() const override { return shape_[1]; }
  [[nodiscard]] Dtype dtype() const override { return dtype_; }

  void read(int64_t first, const Tensor& block) override {
    file_->read(offset_of(first),
                {static_cast<char*>(block.raw_data()), static_cast<std::size_t>(block.nbytes())});
  }
  /// `block` is as for `read`.
  void write(int64_t first, const Tensor& block) const {
    file_->file().write_at(
        offset_of(first), io::bytes_of(static_cast<const char*>(block.raw_data()), block.nbytes()));
  }

  [[nodiscard]] std::shared_ptr<FileRows> slice(int64_t first, int64_t count) const {
    return std::make_shared<FileRows>(file_, offset_of(first), Shape{count, features()}, dtype_);
  }

 private:
  [[nodiscard]] int64_t offset_of(int64_t row) const {
    return offset_ + row * features() * item_size(dtype_);
  }

  std::shared_ptr<SharedFile> file_;
  int64_t offset_;
  Shape shape_;
  Dtype dtype_;
};

}  // namespace gunwale::detail
