// The records around the stored members of a zip64 archive. libzip writes one member after another
// when an archive is closed, and a .npz result grows in two at once and may be resumed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace gunwale::io {

inline constexpr std::string_view kZipLocalHeader = "PK\3\4";

struct ZipEntry {
  std::string name{};
  std::int64_t header_offset = 0;
  std::int64_t size = 0;
  std::uint32_t crc = 0;
};

/// What precedes a member. Its length depends on the name alone.
std::string zip_local_header(const ZipEntry& entry);
/// What follows the last member, which ends at `offset`.
std::string zip_directory(std::span<const ZipEntry> entries, std::int64_t offset);

}  // namespace gunwale::io
