// CRC-32.
#pragma once

#include <cstdint>
#include <string_view>

namespace gunwale::io {

std::uint32_t extend_crc(std::uint32_t crc, std::string_view bytes);

}  // namespace gunwale::io
