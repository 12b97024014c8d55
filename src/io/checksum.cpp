#include "io/checksum.hpp"

#include <zlib.h>

namespace gunwale::io {

std::uint32_t extend_crc(std::uint32_t crc, std::string_view bytes) {
  if (bytes.empty()) return crc;  // zlib takes a null pointer to mean "start again"
  return static_cast<std::uint32_t>(
      crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::uint32_t checksum_part(std::int64_t offset, std::string_view bytes) {
  // The CRC of joined parts is the exclusive or of each part's, shifted by the bytes that follow
  // it. Shifts repeat with this period, so every file may be taken to end at a multiple of it.
  constexpr std::int64_t kPeriod = 0xFFFFFFFF;
  static_assert(sizeof(z_off_t) == sizeof(std::int64_t));
  const std::int64_t following = kPeriod - (offset + std::ssize(bytes)) % kPeriod;
  return static_cast<std::uint32_t>(crc32_combine(extend_crc(0, bytes), 0, following));
}

}  // namespace gunwale::io
