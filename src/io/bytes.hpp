// Bytes that can be read at any offset: what every parser reads from.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "io/file.hpp"

namespace gunwale::io {

static_assert(std::endian::native == std::endian::little, "the formats are read as little-endian");

/// The size of the buffers between files and parsers or sinks.
inline constexpr std::int64_t kBufferBytes = std::int64_t{256} << 10;

class Bytes {
 public:
  explicit Bytes(std::string name) : name_(std::move(name)) {}
  virtual ~Bytes() = default;

  /// What messages call them.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] virtual std::int64_t size() const = 0;

  /// Throws unless the range lies inside; call it before allocating for a size that a file states.
  void require(std::int64_t offset, std::int64_t count) const;
  void read(std::int64_t offset, std::span<char> into);
  std::string read(std::int64_t offset, std::int64_t count);
  /// The first `count` bytes, or all if there are fewer.
  std::string start(std::int64_t count);

 private:
  virtual void read_inside(std::int64_t offset, std::span<char> into) = 0;

  std::string name_;
};

/// Bytes made while reading. They move to a temporary file once they outgrow `kHeldBytes`.
class Spool final : public Bytes {
 public:
  static constexpr std::size_t kHeldBytes = std::size_t{1} << 20;

  using Bytes::Bytes;
  [[nodiscard]] std::int64_t size() const override { return spilled_ + std::ssize(held_); }
  /// Throws unless there is room to grow to `total` bytes.
  void expect(std::int64_t total);
  void append(std::string_view bytes);

 private:
  void read_inside(std::int64_t offset, std::span<char> into) override;
  const File& file();

  std::optional<File> file_;
  /// The file has the first `spilled_` bytes, and `held_` the rest.
  std::int64_t spilled_ = 0;
  std::string held_;
};

/// Reads a regular file in place, and anything else, such as a pipe, through a spool.
std::shared_ptr<Bytes> open_bytes(File file, const CancelCheck& cancelled);

/// The value whose bytes start at `offset`, which the caller has checked.
template <class T>
T load(std::string_view bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

template <class T>
std::string_view bytes_of(const T* values, std::size_t count = 1) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

}  // namespace gunwale::io
