// Reads a zip archive with libzip.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "io/bytes.hpp"

namespace gunwale::io {

class ZipArchive {
 public:
  explicit ZipArchive(std::shared_ptr<Bytes> bytes);

  [[nodiscard]] std::size_t members() const;
  [[nodiscard]] std::string_view member_name(std::size_t member) const;
  /// A stored member is read in place, and a compressed one is inflated once, on demand. Its CRC
  /// is checked when its last byte is first read. Messages call it `name`.
  [[nodiscard]] std::shared_ptr<Bytes> open(std::size_t member, const std::string& name) const;

  class Handle;

 private:
  std::shared_ptr<Handle> handle_;
};

}  // namespace gunwale::io
