#include "io/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "gunwale/io.hpp"

namespace gunwale::io {
namespace {

constexpr mode_t kNewFileMode = 0666;  // before the umask
constexpr std::int64_t kStatBlockBytes = 512;
constexpr int kPollMilliseconds = 100;

std::string descriptor_path(int descriptor) { return message("/proc/self/fd/{}", descriptor); }

std::int64_t modified_nanoseconds(const struct stat& facts) {
#ifdef __APPLE__
  const timespec time = facts.st_mtimespec;
#else
  const timespec time = facts.st_mtim;
#endif
  return time.tv_sec % 1'000'000'000 * 1'000'000'000 + time.tv_nsec;
}

[[noreturn]] void fail_with_errno(std::string_view name, std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  fail(name, message("cannot {}: {}", action, cause));
}

bool should_retry() { return errno == EINTR || errno == EAGAIN; }

}  // namespace

void fail(std::string_view name, std::string_view cause) {
  throw IoError(message("{}: {}", name, cause));
}

void throw_if_cancelled(const CancelCheck& cancelled, std::string_view name) {
  if (cancelled && cancelled()) throw Cancelled(message("{}: cancelled", name));
}

File::File(int descriptor, std::string name, std::string_view action)
    : descriptor_(descriptor), name_(std::move(name)) {
  if (descriptor_ < 0) fail_to(action);
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::standard_input() {
  return {::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "standard input", "read"};
}

File File::standard_output() {
  return {::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "standard output", "write"};
}

File File::open_to_read(std::string path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  return {descriptor, std::move(path), "open"};
}

File File::open_to_write(std::string path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  return {descriptor, std::move(path), "write"};
}

File File::create(const std::string& path, std::string name) {
  return {::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode),
          std::move(name), "create"};
}

std::optional<File> File::create_unnamed([[maybe_unused]] const std::string& directory,
                                         [[maybe_unused]] std::string name) {
#ifdef O_TMPFILE
  const int descriptor = ::open(directory.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, kNewFileMode);
  if (descriptor >= 0) {
    File file(descriptor, std::move(name), "create");
    if (::access(descriptor_path(descriptor).c_str(), F_OK) == 0) return file;
  }
#endif
  return std::nullopt;
}

File File::open_locked(const std::string& path, std::string name) {
  File file(::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, kNewFileMode),
            std::move(name), "create");
  // A file system without locks fails in other ways, and is used without one.
  const bool held = ::flock(file.descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  // The lock's last holder may have renamed or removed the file since it was opened here.
  if (held || !file.is_at(path.c_str())) fail(file.name_, "another run is writing it");
  return file;
}

File File::temporary() {
  const char* directory = std::getenv("TMPDIR");
  if (directory == nullptr || *directory == '\0') {
    directory = is_writable("/var/tmp") ? "/var/tmp" : "/tmp";
  }
  std::string path = message("{}/gunwale-XXXXXX", directory);
  std::string name = message("temporary file in {} (TMPDIR moves it)", directory);
  File file(::mkostemp(path.data(), O_CLOEXEC), std::move(name), "create");
  ::unlink(path.c_str());
  return file;
}

bool File::is_writable(const std::string& path) { return ::access(path.c_str(), W_OK) == 0; }

bool File::exists(const char* path) noexcept { return ::access(path, F_OK) == 0; }

void File::discard(const char* path) noexcept { ::unlink(path); }

void File::remove_for_good(const std::string& path) {
  if (::unlink(path.c_str()) != 0) fail_with_errno(path, "remove it");
  open_to_read(path.substr(0, path.rfind('/') + 1) + '.').sync();
}

void File::rename(const std::string& from, const std::string& to, std::string_view name) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_with_errno(name, "replace it");
}

File::Status File::status() const {
  struct stat facts {};
  if (::fstat(descriptor_, &facts) != 0) fail_to("inspect");
  return {S_ISREG(facts.st_mode) && ::lseek(descriptor_, 0, SEEK_CUR) == 0, facts.st_size,
          modified_nanoseconds(facts), facts.st_blocks * kStatBlockBytes};
}

bool File::is_at(const char* path) const noexcept {
  struct stat opened {};
  struct stat named {};
  return ::fstat(descriptor_, &opened) == 0 && ::lstat(path, &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

void File::require_space(std::int64_t bytes) const {
  struct statvfs disk {};
  // Some network file systems report no size at all; their writes fail when they are full.
  if (::fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0) return;
  const std::uint64_t room = static_cast<std::uint64_t>(disk.f_bavail) * disk.f_frsize;
  if (std::cmp_greater(bytes, room)) {
    fail(name_, message("not enough disk space: it needs at least {}, and {} is free",
                        format_bytes(bytes), format_bytes(static_cast<std::int64_t>(room))));
  }
}

std::size_t File::read_some(std::span<char> into, const CancelCheck& cancelled) const {
  while (true) {
    wait_until_ready(POLLIN, cancelled);
    const ssize_t count = ::read(descriptor_, into.data(), into.size());
    if (count >= 0) return static_cast<std::size_t>(count);
    if (!should_retry()) fail_to("read");
  }
}

std::size_t File::read_some_at(std::int64_t offset, std::span<char> into) const {
  while (true) {
    const ssize_t count = ::pread(descriptor_, into.data(), into.size(), offset);
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EINTR) fail_to("read");
  }
}

void File::write(std::string_view bytes, const CancelCheck& cancelled) const {
  while (!bytes.empty()) {
    wait_until_ready(POLLOUT, cancelled);
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EPIPE) {
      throw ClosedPipe(message("{}: the pipe was closed", name_));
    } else if (!should_retry()) {
      fail_to("write");
    }
  }
}

void File::write_at(std::int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
      offset += count;
    } else if (errno != EINTR) {
      fail_to("write");
    }
  }
}

void File::truncate(std::int64_t size) const {
  if (::ftruncate(descriptor_, size) != 0) fail_to("write");
}

void File::start_sync() const {
#ifdef SYNC_FILE_RANGE_WRITE
  ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);  // `sync` reports any fault
#endif
}

void File::sync() const {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to("write");
}

void File::link(const std::string& path) const {
  const std::string self = descriptor_path(descriptor_);
  if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    fail_to("create");
  }
}

void File::fail_to(std::string_view action) const { fail_with_errno(name_, action); }

void File::wait_until_ready(short event, const CancelCheck& cancelled) const {
  pollfd watch{descriptor_, event, 0};
  while (true) {
    throw_if_cancelled(cancelled, name_);
    const int ready = ::poll(&watch, 1, kPollMilliseconds);
    if (ready > 0) return;
    if (ready < 0 && !should_retry()) fail_to("wait for it");
  }
}

}  // namespace gunwale::io
