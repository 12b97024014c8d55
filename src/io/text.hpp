// UTF-8 text: in a file, and in strings.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/bytes.hpp"

namespace gunwale::io {

/// A file as whole lines of UTF-8. Offsets are into that text.
class Text {
 public:
  static constexpr std::int64_t kMaxLineBytes = std::int64_t{8} << 20;

  /// `encoding` is one of iconv's names; without it, the bytes must be UTF-8.
  Text(std::shared_ptr<Bytes> bytes, const std::optional<std::string>& encoding,
       CancelCheck cancelled);

  [[nodiscard]] const std::string& name() const { return bytes_->name(); }
  [[nodiscard]] std::int64_t size() const { return bytes_->size(); }
  /// Lines from `offset` on: `least` bytes of them or more, or all that are left. They hold no NUL,
  /// are followed by one, and are valid until a call asks for bytes outside them.
  std::string_view lines(std::int64_t offset, std::int64_t least);
  /// The offset past any byte-order mark and the first `count` lines.
  std::int64_t skip_lines(std::int64_t count);
  /// Counts from 1. It reads the file from its start, and so is for messages.
  [[nodiscard]] std::int64_t line_at(std::int64_t offset) const;

 private:
  void load(std::int64_t offset, std::int64_t least);

  std::shared_ptr<Bytes> bytes_;
  CancelCheck cancelled_;
  std::string buffer_;
  std::int64_t start_ = 0;
};

inline constexpr std::size_t kNowhere = std::string_view::npos;
using Words = std::initializer_list<std::string_view>;

inline bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
inline bool ends_line(char byte) { return byte == '\n' || byte == '\r' || byte == '\0'; }
/// The place after the first line end at or after `from`, or else the size of the text.
std::size_t past_line_end(std::string_view text, std::size_t from);

/// Each takes what it names off the front of `text`, if that is there.
bool take_prefix(std::string_view& text, Words prefixes);
std::string_view take_digits(std::string_view& text);
/// Without any of `padding` at either end.
std::string_view trim(std::string_view text, Words padding);
/// ASCII letters only, whatever the locale.
std::string lowercase(std::string_view text);
/// In any letter case; `words` are in lower case.
bool is_among(std::string_view text, Words words);

/// Writes as \xNN the bytes that are not UTF-8, and control characters other than those `kept`.
std::string printable(std::string_view text, std::string_view kept = "");
/// Text from a file made fit for a message: quoted, shortened, and free of control characters.
std::string excerpt(std::string_view text, std::size_t max_bytes = 40);

}  // namespace gunwale::io
