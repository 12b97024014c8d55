// The fields are those of PKWARE's APPNOTE, section 4.3.
#include "io/zip_records.hpp"

#include <algorithm>

#include "io/bytes.hpp"

namespace gunwale::io {
namespace {

using std::int64_t;
using std::uint16_t;
using std::uint32_t;

constexpr std::string_view kZipDirectoryEntry = "PK\1\2";
constexpr std::string_view kZipEnd = "PK\5\6";
constexpr std::string_view kZip64End = "PK\6\6";
constexpr std::string_view kZip64Locator = "PK\6\7";
constexpr int64_t kEnd64Bytes = 56;
/// A 32-bit field with this value has its real one in the zip64 extra field.
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;
constexpr uint16_t kZip64ExtraId = 1;
constexpr uint16_t kZipStored = 0;
constexpr uint16_t kZip64Version = 45;
/// 1 January 1980, so that equal results are equal files.
constexpr uint16_t kDate = 0x21;

template <class... Fields>
std::string pack(Fields... fields) {
  std::string bytes;
  (bytes.append(bytes_of(&fields)), ...);
  return bytes;
}

/// From the version needed to the name's length: the same in both kinds of header.
std::string common_fields(const ZipEntry& entry) {
  return pack(kZip64Version, uint16_t{0}, kZipStored, uint16_t{0}, kDate, entry.crc, kSeeZip64,
              kSeeZip64, static_cast<uint16_t>(entry.name.size()));
}

}  // namespace

std::string zip_local_header(const ZipEntry& entry) {
  const std::string extra = pack(kZip64ExtraId, uint16_t{16}, entry.size, entry.size);
  return message("{}{}{}{}{}", kZipLocalHeader, common_fields(entry),
                 pack(static_cast<uint16_t>(extra.size())), entry.name, extra);
}

std::string zip_directory(std::span<const ZipEntry> entries, int64_t offset) {
  std::string bytes;
  for (const ZipEntry& entry : entries) {
    const std::string extra =
        pack(kZip64ExtraId, uint16_t{24}, entry.size, entry.size, entry.header_offset);
    // The zeros are the comment's length, the disk and the two kinds of attributes.
    bytes += message("{}{}{}{}{}{}", kZipDirectoryEntry, pack(kZip64Version), common_fields(entry),
                     pack(static_cast<uint16_t>(extra.size()), uint16_t{0}, uint16_t{0},
                          uint16_t{0}, uint32_t{0}, kSeeZip64),
                     entry.name, extra);
  }
  const int64_t size = std::ssize(bytes);
  const int64_t count = std::ssize(entries);
  const auto short_count = static_cast<uint16_t>(count);
  bytes += kZip64End;
  bytes += pack(kEnd64Bytes - 12, kZip64Version, kZip64Version, uint32_t{0}, uint32_t{0}, count,
                count, size, offset);
  bytes += kZip64Locator;
  bytes += pack(uint32_t{0}, offset + size, uint32_t{1});
  bytes += kZipEnd;
  bytes += pack(uint16_t{0}, uint16_t{0}, short_count, short_count, static_cast<uint32_t>(size),
                static_cast<uint32_t>(std::min<int64_t>(offset, kSeeZip64)), uint16_t{0});
  return bytes;
}

}  // namespace gunwale::io
