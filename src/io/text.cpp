#include "io/text.hpp"

#include <algorithm>

namespace gunwale::io {
namespace {

using namespace std::string_view_literals;

constexpr char32_t kReplacement = 0xFFFD;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }
bool is_control(char byte) { return static_cast<unsigned char>(byte) < 0x20 || byte == 0x7F; }

/// The bytes of the first character, or 0 for NUL and for what RFC 3629 forbids: overlong forms,
/// surrogates and code points past U+10FFFF.
std::size_t character_length(std::string_view text) {
  const auto lead = load<std::uint8_t>(text, 0);
  if (lead < 0x80) return lead == 0 ? 0 : 1;
  const std::string_view bytes = text.substr(0, std::countl_one(lead));
  const bool whole = std::ssize(bytes) == std::countl_one(lead) &&
                     std::all_of(bytes.begin() + 1, bytes.end(), is_continuation);
  const auto within = [&](std::string_view low, std::string_view high) {
    return bytes >= low && bytes <= high;
  };
  const bool allowed = within("\u0080", "\u07FF") || within("\u0800", "\uD7FF") ||
                       within("\uE000", "\uFFFF") || within("\U00010000", "\U0010FFFF");
  return whole && allowed ? bytes.size() : 0;
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int tail = 1 + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
  text += static_cast<char>((0xFF80U >> tail) | (code >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i)
    text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
}

bool is_utf8(std::string_view text) {
  int expected = 0;
  for (const char byte : text) {
    if (is_continuation(byte) != (expected > 0)) return false;
    const auto code = static_cast<unsigned char>(byte);
    if (expected > 0) {
      --expected;
    } else if (code >= 0x80) {
      if (code < 0xC2 || code > 0xF4) return false;
      expected = std::countl_one(code) - 1;
    }
  }
  return expected == 0;
}

/// Whether most of the bytes at even (0) or odd (1) offsets are zero, as in UTF-16 of ASCII.
bool is_mostly_zero(std::string_view sample, std::size_t parity) {
  std::size_t zeros = 0;
  for (std::size_t i = parity; i < sample.size(); i += 2) zeros += sample[i] == '\0' ? 1 : 0;
  return zeros * 4 > sample.size();
}

}  // namespace

TextReader::TextReader(Bytes& bytes) : bytes_(bytes) {
  constexpr std::int64_t kSampleBytes = 4096;
  const std::string sample = bytes.start(kSampleBytes);
  if (sample.starts_with("\xFF\xFE\0\0"sv) || sample.starts_with("\0\0\xFE\xFF"sv)) {
    fail(bytes.name(), "UTF-32 is not supported; save the table as UTF-8");
  }
  if (sample.starts_with("\xEF\xBB\xBF")) {
    offset_ = 3;
  } else if (sample.starts_with("\xFF\xFE") || sample.starts_with("\xFE\xFF")) {
    offset_ = 2;
    encoding_ = sample[0] == '\xFF' ? Encoding::utf16_little : Encoding::utf16_big;
  } else if (is_mostly_zero(sample, 0) != is_mostly_zero(sample, 1)) {
    encoding_ = is_mostly_zero(sample, 1) ? Encoding::utf16_little : Encoding::utf16_big;
  } else {
    // Random bytes have 11% of such characters; text has a stray few.
    const auto odd = std::count_if(sample.begin(), sample.end(), [](char byte) {
      return is_control(byte) && "\t\n\r\x1B"sv.find(byte) == std::string_view::npos;
    });
    if (odd > 4 && odd * 16 > std::ssize(sample)) {
      fail(bytes.name(),
           "not a text table, nor a .npy, .npz, .safetensors, .fvecs, .bvecs or .ivecs file");
    }
  }
  if (encoding_ != Encoding::bytes && bytes.size() % 2 != 0) {
    fail(bytes.name(), "cut short or damaged: UTF-16 text with an odd number of bytes");
  }
}

void TextReader::append_to(std::string& text, std::int64_t count) {
  count = std::min(count + count % 2, bytes_.size() - offset_);
  if (encoding_ == Encoding::bytes) {
    text.resize(text.size() + count);
    bytes_.read(offset_, std::span(text).last(count));
  } else {
    append_utf16(text, bytes_.read(offset_, count));
  }
  offset_ += count;
}

void TextReader::append_utf16(std::string& text, std::string_view stored) {
  for (std::size_t i = 0; i < stored.size(); i += 2) {
    char32_t unit = load<std::uint16_t>(stored, i);
    if (encoding_ == Encoding::utf16_big) unit = (unit >> 8U) | ((unit & 0xFFU) << 8U);
    const bool high = (unit & 0xFC00U) == 0xD800;
    const bool low = (unit & 0xFC00U) == 0xDC00;
    if (low && pending_ != 0) {
      append_utf8(text, 0x10000 + ((pending_ & 0x3FFU) << 10U) + (unit & 0x3FFU));
    } else {
      if (pending_ != 0) append_utf8(text, kReplacement);
      if (!high) append_utf8(text, low ? kReplacement : unit);
    }
    pending_ = high ? unit : 0;
  }
}

std::string to_utf8(std::string_view text) {
  // Bytes 0x80 to 0x9F; the others have their own value as their code point.
  constexpr std::u16string_view kWindows1252 =
      u"€\uFFFD‚ƒ„…†‡ˆ‰Š‹Œ\uFFFDŽ\uFFFD\uFFFD‘’“”•–—˜™š›œ\uFFFDžŸ";
  static_assert(kWindows1252.size() == 32);
  if (is_utf8(text)) return std::string(text);
  std::string result;
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    append_utf8(result, code >= 0x80 && code < 0xA0 ? kWindows1252[code - 0x80] : code);
  }
  return result;
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

std::size_t utf8_length(std::string_view text) {
  constexpr std::size_t kBlock = 32;
  std::size_t at = 0;
  while (at < text.size()) {
    // Most text is ASCII, and this loop over a block becomes a few vector instructions.
    if (text.size() - at >= kBlock) {
      unsigned char others = 0;
      for (std::size_t i = 0; i < kBlock; ++i) others |= text[at + i] | (text[at + i] - 1);
      if (others < 0x80) {
        at += kBlock;
        continue;
      }
    }
    for (const std::size_t end = std::min(at + kBlock, text.size()); at < end;) {
      const std::size_t length = character_length(text.substr(at));
      if (length == 0) return at;
      at += length;
    }
  }
  return at;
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
