// The parts of the zip format that .npz files use, zip64 included.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "io/bytes.hpp"

namespace gunwale::io {

inline constexpr std::string_view kZipLocalHeader = "PK\3\4";
inline constexpr std::string_view kZipDirectoryEntry = "PK\1\2";
inline constexpr std::string_view kZipEnd = "PK\5\6";
inline constexpr std::string_view kZip64End = "PK\6\6";
inline constexpr std::string_view kZip64Locator = "PK\6\7";
/// A 32-bit field with this value has its real one in the zip64 extra field.
inline constexpr std::uint32_t kSeeZip64 = 0xFFFFFFFF;
inline constexpr std::uint16_t kZip64ExtraId = 1;
inline constexpr std::uint16_t kZipStored = 0;
inline constexpr std::uint16_t kZipDeflated = 8;

struct ZipEntry {
  std::string name{};
  std::int64_t header_offset = 0;
  std::int64_t size = 0;
  std::int64_t compressed_size = 0;
  std::uint32_t crc = 0;
  std::uint16_t method = kZipStored;
  bool encrypted = false;
};

std::uint32_t extend_crc(std::uint32_t crc, std::string_view bytes);

void for_each_zip_entry(Bytes& archive, const std::function<void(const ZipEntry&)>& visit);
/// Inflates on demand, and checks the CRC when the last byte is first read.
std::shared_ptr<Bytes> open_zip_member(const std::shared_ptr<Bytes>& archive, const ZipEntry& entry,
                                       std::string name);

/// What precedes a stored member. Its length depends on the name alone.
std::string zip_local_header(const ZipEntry& entry);
/// What follows the last member, which ends at `offset`.
std::string zip_directory(std::span<const ZipEntry> entries, std::int64_t offset);

}  // namespace gunwale::io
