// Where a result's bytes go: a file that appears only when complete, or a stream.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "io/file.hpp"

namespace gunwale::io {

/// "-", or another name of standard output.
bool is_standard_output(const std::string& path);
/// Standard output, a pipe or a device: something that is written in place and in order.
bool is_stream(const std::string& path);

class Output {
 public:
  /// How a file is kept until `commit`. One with no name vanishes even if the process is killed;
  /// where the file system has none, it is a hidden file next to the result.
  enum class Draft : std::uint8_t { unnamed, hidden };

  Output(const std::string& path, CancelCheck cancelled, Draft draft = Draft::unnamed);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  [[nodiscard]] const std::string& name() const { return file_->name(); }
  [[nodiscard]] bool sequential() const { return target_.empty(); }

  /// Throws unless the disk has room. Streams always pass.
  void require_space(std::int64_t bytes) const;
  void write_at(std::int64_t offset, std::string_view bytes);
  /// Continues where the last write ended.
  void append(std::string_view bytes) { write_at(offset_ + std::ssize(buffer_), bytes); }
  void commit();

 private:
  void flush();
  void send(std::string_view bytes);

  CancelCheck cancelled_;
  std::optional<File> file_;
  /// Both are empty for a stream.
  std::filesystem::path target_;
  std::filesystem::path draft_path_;
  bool draft_has_name_ = false;
  /// Consecutive writes gather here; they belong at `offset_`.
  std::string buffer_;
  std::int64_t offset_ = 0;
};

}  // namespace gunwale::io
