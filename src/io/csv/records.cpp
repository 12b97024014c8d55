#include "io/csv/records.hpp"

#include <algorithm>
#include <utility>

#include "gunwale/limits.hpp"

namespace gunwale::io::csv {
namespace {

bool is_line_end(char byte) { return byte == '\n' || byte == '\r'; }
bool is_padding(char byte) { return byte == ' ' || byte == '\t' || byte == '\0'; }

std::string_view trimmed(const char* begin, const char* end) {
  while (begin != end && is_padding(*begin)) ++begin;
  while (begin != end && is_padding(end[-1])) --end;
  return {begin, static_cast<std::size_t>(end - begin)};
}

/// Skips bytes that are neither `separator` nor a control character up to '\r', eight at a time.
/// (x - n) & ~x sets the top bit of the first byte of x that is below n, and of none before it.
const char* skip_ordinary(const char* at, const char* end, char separator) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  for (; end - at >= 8; at += 8) {
    const auto word = load<std::uint64_t>({at, 8}, 0);
    const std::uint64_t apart = word ^ (kOnes * static_cast<unsigned char>(separator));
    const std::uint64_t stops =
        (((apart - kOnes) & ~apart) | ((word - kOnes * ('\r' + 1)) & ~word)) & (kOnes << 7U);
    if (stops != 0) return at + std::countr_zero(stops) / 8;
  }
  return at;
}

}  // namespace

RecordReader::RecordReader(Bytes& bytes, char separator)
    : name_(bytes.name()), text_(bytes), separator_(separator) {}

bool RecordReader::next(Record& record) {
  while (start_ != buffer_.size() || !text_.finished()) {
    const char* begin = buffer_.data() + start_;
    const char* after = split(begin, record);
    if (std::cmp_greater((after == nullptr ? end() : after) - begin, kMaxLineBytes)) {
      fail(name_, message("line {} is longer than the limit of {}, or opens a quote that is "
                          "never closed",
                          line_, format_bytes(kMaxLineBytes)));
    }
    if (after != nullptr) {
      start_ = after - buffer_.data();
      finish(record);
      return true;
    }
    refill();
  }
  return false;
}

void RecordReader::peek_lines(std::size_t most, std::vector<std::string_view>& lines) const {
  lines.clear();
  std::string_view rest = std::string_view(buffer_).substr(start_, kMaxLineBytes);
  while (lines.size() < most) {
    const std::size_t length = rest.find('\n');
    if (length == 0 || length == std::string_view::npos || rest.starts_with('\r')) return;
    lines.push_back(rest.substr(0, rest[length - 1] == '\r' ? length - 1 : length));
    rest.remove_prefix(length + 1);
  }
}

std::int64_t RecordReader::skip_line(std::string_view line) {
  start_ += line.size();
  start_ += buffer_[start_] == '\r' ? 2 : 1;
  return line_++;
}

const char* RecordReader::split(const char* at, Record& record) {
  record.cells.clear();
  escaped_.clear();
  inner_lines_ = 0;
  at = skip_blanks(at);
  record.starts_with_quote = *at == '"';
  while (true) {
    if (record.cells.size() == kMaxColumns) {
      fail(name_, message("line {} has more than the limit of {} columns", line_, kMaxColumns));
    }
    at = *at == '"' ? quoted_cell(at, record) : plain_cell(at, record);
    if (at == nullptr) return nullptr;
    at = skip_blanks(at);
    if (at == end() || is_line_end(*at)) break;
    if (separator_ != kSpaces) at = skip_blanks(at + 1);
  }
  // A carriage return at the buffer's end may be half of a line end.
  if (end() - at < 2 && !text_.finished()) return nullptr;
  if (at == end()) return at;
  return at + (at[0] == '\r' && at[1] == '\n' ? 2 : 1);
}

const char* RecordReader::plain_cell(const char* at, Record& record) const {
  const char* begin = at;
  at = skip_ordinary(at, end(), separator_);
  while (!ends_cell(at)) ++at;
  record.cells.emplace_back() = trimmed(begin, at);
  return at;
}

const char* RecordReader::quoted_cell(const char* at, Record& record) {
  // A quote is only a character where it cannot open a cell: as a word of its own between spaces,
  // unclosed in a comment, or closed in the middle of a cell as in `"Best" runs`.
  const char* open = at;
  if (separator_ == kSpaces && ends_cell(open + 1)) return plain_cell(open, record);
  const bool in_comment = !record.cells.empty() && record.cells[0].starts_with('#');
  std::int64_t lines = 0;
  bool escaped = false;
  for (++at; at != end() && (at[0] != '"' || at[1] == '"'); ++at) {
    if (*at == '"') {
      escaped = true;
      ++at;
    } else if (is_line_end(*at)) {
      if (in_comment) return plain_cell(open, record);
      lines += at[0] == '\r' && at[1] == '\n' ? 0 : 1;
    }
  }
  if (at == end() && !text_.finished()) return nullptr;
  if (at != end() && (ends_cell(at + 1) || ends_cell(skip_blanks(at + 1)))) {
    if (escaped) escaped_.push_back(record.cells.size());
    inner_lines_ += lines;
    record.cells.push_back(trimmed(open + 1, at));
    return at + 1;
  }
  if (in_comment || (at != end() && lines == 0)) return plain_cell(open, record);
  fail(name_, message("line {}, column {}: the quote is never closed", line_ + inner_lines_,
                      record.cells.size() + 1));
}

const char* RecordReader::skip_blanks(const char* at) const {
  while (*at == ' ' || (*at == '\t' && separator_ != '\t')) ++at;
  return at;
}

bool RecordReader::ends_cell(const char* at) const {
  if (*at == separator_) return true;
  return static_cast<unsigned char>(*at) <= '\r' &&
         (is_line_end(*at) || at == end() || (*at == '\t' && separator_ == kSpaces));
}

void RecordReader::finish(Record& record) {
  // Only now, since a record that was cut by the buffer's end is split again.
  for (const std::size_t column : escaped_) {
    const std::string_view cell = record.cells[column];
    char* kept = buffer_.data() + (cell.data() - buffer_.data());
    std::size_t length = 0;
    for (std::size_t i = 0; i < cell.size(); ++i) {
      if (cell[i] == '"') ++i;
      kept[length++] = cell[i];
    }
    record.cells[column] = cell.substr(0, length);
  }
  record.filled = record.cells.size();
  while (record.filled > 0 && record.cells[record.filled - 1].empty()) --record.filled;
  record.line = line_;
  line_ += 1 + inner_lines_;
}

void RecordReader::refill() {
  // Doubling keeps the work linear when a long record is split again after each refill.
  buffer_.erase(0, start_);
  start_ = 0;
  // A long file comes in pieces large enough to share among threads.
  const std::int64_t piece = ++refills_ > 8 ? 4 * kBufferBytes : kBufferBytes;
  text_.append_to(buffer_, std::max<std::int64_t>(piece, std::ssize(buffer_)));
}

}  // namespace gunwale::io::csv
