#include "io/text.hpp"

#include <iconv.h>

#include <utility>

#include "gunwale/limits.hpp"

namespace gunwale::io {
namespace {

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }
bool is_control(char byte) { return static_cast<unsigned char>(byte) < 0x20 || byte == 0x7F; }

/// The bytes of the first character, or 0 for NUL and for what RFC 3629 forbids: overlong forms,
/// surrogates and code points past U+10FFFF.
std::size_t character_length(std::string_view text) {
  const auto lead = load<std::uint8_t>(text, 0);
  if (lead < 0x80) return lead == 0 ? 0 : 1;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if (!is_continuation(text[i])) return 0;
    code = code << 6U | (text[i] & 0x3FU);
  }
  const char32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  return code >= least && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF) ? length : 0;
}

/// The length of the longest start of `text` that is UTF-8 and has no NUL.
std::size_t utf8_length(std::string_view text) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  std::size_t at = 0;
  while (at < text.size()) {
    // Most text is ASCII, which is passed eight bytes at a time.
    for (; text.size() - at > 8; at += 8) {
      const auto word = load<std::uint64_t>(text, at);
      const std::uint64_t others = (word | (word - kOnes)) & (kOnes << 7U);
      if (others == 0) continue;
      at += std::countr_zero(others) / 8;
      break;
    }
    const std::size_t length = character_length(text.substr(at));
    if (length == 0) break;
    at += length;
  }
  return at;
}

std::shared_ptr<Bytes> as_utf8(Bytes& bytes, const std::string& encoding,
                               const CancelCheck& cancelled) {
  iconv_t opened = ::iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(opened) == -1) {
    throw InvalidArgument(
        message("no encoding is named {}; iconv -l lists them", excerpt(encoding)));
  }
  const std::shared_ptr<void> owner(opened, ::iconv_close);
  auto text = std::make_shared<Spool>(bytes.name());
  std::string converted(kBufferBytes, '\0');
  for (std::int64_t offset = 0; offset < bytes.size();) {
    throw_if_cancelled(cancelled, bytes.name());
    std::string stored = bytes.read(offset, std::min(kBufferBytes / 4, bytes.size() - offset));
    char* from = stored.data();
    char* to = converted.data();
    std::size_t left = stored.size();
    std::size_t room = converted.size();
    // It stops before a character that is cut or wrong; only a wrong one stops the next call too.
    ::iconv(opened, &from, &left, &to, &room);
    if (from == stored.data()) {
      fail(bytes.name(), message("byte {} is not {}; pass another --encoding", offset, encoding));
    }
    offset += from - stored.data();
    // Encodings with combining marks hold the last letter back.
    if (offset == bytes.size()) ::iconv(opened, nullptr, nullptr, &to, &room);
    text->append({converted.data(), to});
  }
  return text;
}

}  // namespace

Text::Text(std::shared_ptr<Bytes> bytes, const std::optional<std::string>& encoding,
           CancelCheck cancelled)
    : bytes_(encoding ? as_utf8(*bytes, *encoding, cancelled) : std::move(bytes)),
      cancelled_(std::move(cancelled)) {}

std::string_view Text::lines(std::int64_t offset, std::int64_t least) {
  throw_if_cancelled(cancelled_, name());
  least = std::min(least, size() - offset);
  if (offset < start_ || offset + least > start_ + std::ssize(buffer_)) load(offset, least);
  return std::string_view(buffer_).substr(offset - start_);
}

void Text::load(std::int64_t offset, std::int64_t least) {
  constexpr std::int64_t kStepBytes = 32 << 10;
  start_ = offset;
  const std::int64_t inside =
      std::max<std::int64_t>(std::min(std::max(least, kStepBytes), size() - offset) - 1, 0);
  std::int64_t held = 0;
  std::int64_t end = inside;
  // A line that ends with the buffer may go on, or have the other half of a CRLF to come.
  while (end >= held && offset + held < size() && end - inside <= kMaxLineBytes) {
    buffer_.resize(std::min(end + (end - inside) + kStepBytes, size() - offset));
    bytes_->read(offset + held, std::span(buffer_).subspan(held));
    held = std::ssize(buffer_);
    end = static_cast<std::int64_t>(past_line_end(buffer_, inside));
  }
  buffer_.resize(end);
  if (const std::size_t valid = utf8_length(buffer_); valid < buffer_.size()) {
    fail(name(), message("line {} is not UTF-8 text at {}; if the file is a text table, name its "
                         "encoding, as in --encoding windows-1252 or --encoding utf-16",
                         line_at(offset + static_cast<std::int64_t>(valid)),
                         excerpt(std::string_view(buffer_).substr(valid), 8)));
  }
  if (end - inside > kMaxLineBytes) {
    fail(name(), message("line {} is longer than the limit of {}", line_at(offset + inside),
                         format_bytes(kMaxLineBytes)));
  }
}

std::int64_t Text::skip_lines(std::int64_t count) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  std::int64_t offset = bytes_->start(3) == kByteOrderMark ? 3 : 0;
  for (; count > 0 && offset < size(); --count) {
    offset += static_cast<std::int64_t>(past_line_end(lines(offset, 1), 0));
  }
  return offset;
}

std::int64_t Text::line_at(std::int64_t offset) const {
  std::int64_t line = 1;
  char last = 0;
  for (std::int64_t at = 0; at < offset; at += kBufferBytes) {
    throw_if_cancelled(cancelled_, name());
    for (const char byte : bytes_->read(at, std::min(kBufferBytes, offset - at))) {
      if (byte == '\r' || (byte == '\n' && last != '\r')) ++line;
      last = byte;
    }
  }
  return line;
}

std::size_t past_line_end(std::string_view text, std::size_t from) {
  while (from < text.size() && !ends_line(text[from])) ++from;
  return std::min(text.size(), from + (text.substr(from).starts_with("\r\n") ? 2 : 1));
}

bool take_prefix(std::string_view& text, Words prefixes) {
  const auto* found = std::ranges::find_if(prefixes, [&](auto p) { return text.starts_with(p); });
  if (found != prefixes.end()) text.remove_prefix(found->size());
  return found != prefixes.end();
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, is_digit));
  text.remove_prefix(digits.size());
  return digits;
}

std::string_view trim(std::string_view text, Words padding) {
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view pad : padding) {
      if (!text.empty() && text[0] == pad[0] && text.starts_with(pad))
        text.remove_prefix(pad.size());
      if (!text.empty() && text.back() == pad.back() && text.ends_with(pad))
        text.remove_suffix(pad.size());
    }
  }
  return text;
}

bool is_among(std::string_view text, Words words) {
  return std::ranges::count(words, std::string_view(lowercase(text))) > 0;
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

std::string printable(std::string_view text, std::string_view kept) {
  std::string result;
  while (!text.empty()) {
    const std::string_view next = text.substr(0, character_length(text));
    const bool shown = !next.empty() && next != "\uFFFE" && next != "\uFFFF" &&
                       (!is_control(next[0]) || kept.find(next[0]) != std::string_view::npos);
    result += shown ? std::string(next) : message("\\x{:02x}", load<std::uint8_t>(text, 0));
    text.remove_prefix(shown ? next.size() : 1);
  }
  return result;
}

std::string excerpt(std::string_view text, std::size_t max_bytes) {
  std::size_t end = std::min(text.size(), max_bytes);
  while (end > 0 && end < text.size() && is_continuation(text[end])) --end;
  return message("\"{}{}\"", printable(text.substr(0, end)), end < text.size() ? "..." : "");
}

}  // namespace gunwale::io
