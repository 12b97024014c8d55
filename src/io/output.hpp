// Where a result's bytes go: a file that appears only when complete, or a stream.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "io/file.hpp"
#include "io/saved_work.hpp"

namespace gunwale::io {

/// "-", or another name of standard output.
bool is_standard_output(const std::string& path);
/// Standard output, a pipe or a device: something that is written in place and in order.
bool is_stream(const std::string& path);

class Output {
 public:
  /// How a file that cannot be resumed is kept until `commit`. One with no name vanishes even if
  /// the process is killed; where the file system has none, it is a hidden file next to the result.
  enum class Draft : std::uint8_t { unnamed, hidden };

  Output(const std::string& path, const WriteOptions& options, Draft draft = Draft::unnamed);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  [[nodiscard]] const std::string& name() const { return file().name(); }
  [[nodiscard]] bool sequential() const { return target_.empty(); }
  [[nodiscard]] bool can_resume() const { return saved_ && saved_->can_resume(); }

  /// The state of the stopped run that this one continues, if any. `result` describes the result.
  std::optional<WriterState> find_saved(const std::string& result, const WrittenExtents& written);
  /// Throws unless the disk has room for `bytes` more; streams always pass. Appending then starts
  /// at the end of what was saved.
  void begin(std::int64_t bytes);
  /// No byte may be written twice.
  void write_at(std::int64_t offset, std::string_view bytes);
  /// Continues where the last write ended.
  void append(std::string_view bytes) { write_at(offset_ + std::ssize(buffer_), bytes); }
  /// Saves the work so far, if that is due. The file's length and checksum are filled in here.
  void checkpoint(WriterState state);
  void commit();

 private:
  [[nodiscard]] const File& file() const { return saved_ ? saved_->draft() : *file_; }
  void copy_permissions() const;
  void flush();
  void send(std::string_view bytes);
  void keep_disk_busy(std::int64_t written);

  CancelCheck cancelled_;
  /// One of the two is set.
  std::optional<File> file_;
  std::optional<SavedWork> saved_;
  /// Both are empty for a stream.
  std::filesystem::path target_;
  std::filesystem::path draft_path_;
  bool draft_has_name_ = false;
  /// Consecutive writes gather here; they belong at `offset_`.
  std::string buffer_;
  std::int64_t offset_ = 0;
  std::int64_t length_ = 0;
  /// Of all that has been sent to a draft that can be resumed.
  std::uint32_t checksum_ = 0;
  std::int64_t unsynced_ = 0;
};

}  // namespace gunwale::io
