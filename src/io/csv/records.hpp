// Splits a text table into records and cells.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/text.hpp"

namespace gunwale::io::csv {

/// As a separator, any run of spaces and tabs.
inline constexpr char kSpaces = ' ';
inline constexpr std::size_t kMaxLineBytes = std::size_t{8} << 20;
inline constexpr std::size_t kMaxColumns = std::size_t{1} << 18;

struct Record {
  /// Where it starts, from 1. A quoted cell may span lines.
  std::int64_t line = 0;
  /// Unquoted and trimmed; valid until the next record is read.
  std::vector<std::string_view> cells;
  /// The cells up to the last one that is not empty.
  std::size_t filled = 0;
  bool starts_with_quote = false;

  /// It starts with '#', as comments and some labels do.
  [[nodiscard]] bool is_hashed() const {
    return filled > 0 && !starts_with_quote && cells[0].starts_with('#');
  }
};

class RecordReader {
 public:
  RecordReader(Bytes& bytes, char separator);

  /// False at the end. Blank lines are records with nothing filled.
  bool next(Record& record);

  /// Up to `most` of the next lines that end in LF or CRLF, unsplit. They stop at an empty one and
  /// at the end of the buffer, and are valid until `next` is called.
  void peek_lines(std::size_t most, std::vector<std::string_view>& lines) const;
  /// Passes over the first of those, which must be one whole record, and returns its number.
  std::int64_t skip_line(std::string_view line);

 private:
  /// Each of these takes the position in the buffer, and gives the next one, or null if the
  /// buffer ends too soon to tell. The buffer's terminating zero makes `*end()` readable.
  const char* split(const char* at, Record& record);
  const char* plain_cell(const char* at, Record& record) const;
  const char* quoted_cell(const char* at, Record& record);
  const char* skip_blanks(const char* at) const;

  [[nodiscard]] bool ends_cell(const char* at) const;
  [[nodiscard]] const char* end() const { return buffer_.data() + buffer_.size(); }
  void finish(Record& record);
  void refill();

  std::string name_;
  TextReader text_;
  char separator_;
  std::string buffer_;
  std::size_t start_ = 0;
  std::int64_t refills_ = 0;
  std::int64_t line_ = 1;
  /// Of the record being split: its line breaks inside quotes, and its cells with doubled quotes.
  std::int64_t inner_lines_ = 0;
  std::vector<std::size_t> escaped_;
};

}  // namespace gunwale::io::csv
