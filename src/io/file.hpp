// An open file. All of the library's POSIX file calls are behind this class.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/fail.hpp"

namespace gunwale::io {

using detail::message;
using CancelCheck = std::function<bool()>;

/// Throws IoError as "name: cause".
[[noreturn]] void fail(std::string_view name, std::string_view cause);
void throw_if_cancelled(const CancelCheck& cancelled, std::string_view name);

class File {
 public:
  struct Status {
    /// A regular file that is open at its start, so that offsets can be used.
    bool seekable = false;
    std::int64_t size = 0;
    std::int64_t modified_nanoseconds = 0;
    /// What it takes on disk, which leaves out holes.
    std::int64_t stored = 0;
  };

  static File standard_input();
  static File standard_output();
  /// Closes the descriptor in the end.
  static File adopt(int descriptor, std::string name) {
    return {descriptor, std::move(name), "open"};
  }
  static File open_to_read(std::string path);
  /// Opens a pipe or a device; creates and truncates nothing.
  static File open_to_write(std::string path);
  /// Fails if `path` exists. Messages call the file `name`.
  static File create(const std::string& path, std::string name);
  /// A file that vanishes with the process unless it is given to `link`. Nothing where the file
  /// system has no such files.
  static std::optional<File> create_unnamed(const std::string& directory, std::string name);
  /// Opens or creates a file to read and write. Fails if another `open_locked` of it is still open.
  static File open_locked(const std::string& path, std::string name);
  /// An unlinked file in TMPDIR, or else in /var/tmp, which unlike /tmp is rarely held in memory.
  static File temporary();
  static bool is_writable(const std::string& path);
  static bool exists(const char* path) noexcept;
  /// For cleaning up: it ignores every fault.
  static void discard(const char* path) noexcept;
  /// Removes a file so that no crash brings it back.
  static void remove_for_good(const std::string& path);
  static void rename(const std::string& from, const std::string& to, std::string_view name);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Status status() const;
  /// Whether `path` names this very file.
  [[nodiscard]] bool is_at(const char* path) const noexcept;
  /// Throws unless the file system has room for `bytes` more.
  void require_space(std::int64_t bytes) const;

  /// Both return the bytes read, and 0 at the end of the file.
  [[nodiscard]] std::size_t read_some(std::span<char> into, const CancelCheck& cancelled) const;
  [[nodiscard]] std::size_t read_some_at(std::int64_t offset, std::span<char> into) const;
  void write(std::string_view bytes, const CancelCheck& cancelled) const;
  void write_at(std::int64_t offset, std::string_view bytes) const;
  void truncate(std::int64_t size) const;
  /// Has the disk start on what was written, where the system can, and does not wait.
  void start_sync() const;
  void sync() const;
  void link(const std::string& path) const;

 private:
  /// A negative descriptor throws, with `action` and errno.
  File(int descriptor, std::string name, std::string_view action);
  [[noreturn]] void fail_to(std::string_view action) const;
  void wait_until_ready(short event, const CancelCheck& cancelled) const;

  int descriptor_;
  std::string name_;
};

}  // namespace gunwale::io
