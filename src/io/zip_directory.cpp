// Reads and writes a zip archive's records. Offsets are those of PKWARE's APPNOTE, section 4.3.
#include <algorithm>

#include "io/zip.hpp"

namespace gunwale::io {
namespace {

using std::int64_t;
using std::uint16_t;
using std::uint32_t;

constexpr int64_t kEndBytes = 22;
constexpr int64_t kEnd64Bytes = 56;
constexpr int64_t kLocatorBytes = 20;
constexpr int64_t kEntryBytes = 46;
constexpr int64_t kMaxCommentBytes = 0xFFFF;
constexpr uint16_t kZip64Version = 45;
/// 1 January 1980, so that equal results are equal files.
constexpr uint16_t kDate = 0x21;

struct Directory {
  int64_t offset;
  int64_t size;
};

[[noreturn]] void refuse(const Bytes& archive, std::string_view cause) {
  fail(archive.name(), message("the zip archive is cut short or damaged: {}", cause));
}

Directory find_directory(Bytes& archive) {
  const int64_t length = std::min(archive.size(), kLocatorBytes + kEndBytes + kMaxCommentBytes);
  const std::string tail = archive.read(archive.size() - length, length);
  const std::size_t end =
      length < kEndBytes ? std::string::npos : tail.rfind(kZipEnd, length - kEndBytes);
  if (end == std::string::npos) refuse(archive, "it has no directory");
  if (end < kLocatorBytes || tail.compare(end - kLocatorBytes, 4, kZip64Locator) != 0) {
    return {load<uint32_t>(tail, end + 16), load<uint32_t>(tail, end + 12)};
  }
  const std::string end64 = archive.read(load<int64_t>(tail, end - kLocatorBytes + 8), kEnd64Bytes);
  if (!end64.starts_with(kZip64End)) refuse(archive, "its zip64 directory is missing");
  return {load<int64_t>(end64, 48), load<int64_t>(end64, 40)};
}

void apply_zip64_sizes(const Bytes& archive, std::string_view extra, ZipEntry& entry) {
  while (extra.size() >= 4) {
    std::string_view values = extra.substr(4, load<uint16_t>(extra, 2));
    const bool is_zip64 = load<uint16_t>(extra, 0) == kZip64ExtraId;
    extra.remove_prefix(4 + values.size());
    if (!is_zip64) continue;
    for (int64_t* field : {&entry.size, &entry.compressed_size, &entry.header_offset}) {
      if (*field != kSeeZip64) continue;
      if (values.size() < sizeof(int64_t) || load<int64_t>(values, 0) < 0) {
        refuse(archive, "a zip64 size is missing");
      }
      *field = load<int64_t>(values, 0);
      values.remove_prefix(sizeof(int64_t));
    }
  }
}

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

void for_each_zip_entry(Bytes& archive, const std::function<void(const ZipEntry&)>& visit) {
  const Directory directory = find_directory(archive);
  archive.require(directory.offset, directory.size);
  for (int64_t offset = directory.offset; offset < directory.offset + directory.size;) {
    const std::string fixed = archive.read(offset, kEntryBytes);
    if (!fixed.starts_with(kZipDirectoryEntry)) {
      refuse(archive, message("no directory entry at offset {}", offset));
    }
    const int64_t name_bytes = load<uint16_t>(fixed, 28);
    const std::string rest =
        archive.read(offset + kEntryBytes, name_bytes + load<uint16_t>(fixed, 30));
    ZipEntry entry{.name = rest.substr(0, name_bytes),
                   .header_offset = load<uint32_t>(fixed, 42),
                   .size = load<uint32_t>(fixed, 24),
                   .compressed_size = load<uint32_t>(fixed, 20),
                   .crc = load<uint32_t>(fixed, 16),
                   .method = load<uint16_t>(fixed, 10),
                   .encrypted = (load<uint16_t>(fixed, 8) & 1U) != 0};
    apply_zip64_sizes(archive, std::string_view(rest).substr(name_bytes), entry);
    visit(entry);
    offset += kEntryBytes + std::ssize(rest) + load<uint16_t>(fixed, 32);
  }
}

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
