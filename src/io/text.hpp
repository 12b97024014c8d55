// Text in the encodings that people save it in.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/bytes.hpp"

namespace gunwale::io {

/// Reads a file from its start, dropping a byte-order mark and turning UTF-16 into UTF-8. Other
/// text passes as it is: digits and separators are ASCII in it, and `to_utf8` settles the rest.
class TextReader {
 public:
  /// Refuses bytes that are not text.
  explicit TextReader(Bytes& bytes);

  /// Appends the text of about `count` more bytes.
  void append_to(std::string& text, std::int64_t count);
  [[nodiscard]] bool finished() const { return offset_ == bytes_.size(); }

 private:
  enum class Encoding : std::uint8_t { bytes, utf16_little, utf16_big };

  void append_utf16(std::string& text, std::string_view stored);

  Bytes& bytes_;
  Encoding encoding_ = Encoding::bytes;
  std::int64_t offset_ = 0;
  /// A high surrogate that waits for its low half, or 0.
  char32_t pending_ = 0;
};

/// The text itself if it is valid UTF-8, or else its reading as Windows-1252.
std::string to_utf8(std::string_view text);
/// ASCII letters only, whatever the locale.
std::string lowercase(std::string_view text);
/// The length of the longest start of `text` that is UTF-8 and has no NUL.
std::size_t utf8_length(std::string_view text);
/// Writes as \xNN the bytes that are not UTF-8, and control characters other than those `kept`.
std::string printable(std::string_view text, std::string_view kept = "");
/// Text from a file made fit for a message: quoted, shortened, and free of control characters.
std::string excerpt(std::string_view text, std::size_t max_bytes = 40);

}  // namespace gunwale::io
