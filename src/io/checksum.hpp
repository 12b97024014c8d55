// CRC-32.
#pragma once

#include <cstdint>
#include <string_view>

namespace gunwale::io {

std::uint32_t extend_crc(std::uint32_t crc, std::string_view bytes);

/// What `bytes` at `offset` add, by exclusive or, to the checksum of a file. The total depends on
/// neither the order of the parts nor where they were divided.
std::uint32_t checksum_part(std::int64_t offset, std::string_view bytes);

}  // namespace gunwale::io
