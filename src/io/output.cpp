#include "io/output.hpp"

#include <fmt/core.h>

#include <random>

#include "gunwale/error.hpp"
#include "io/bytes.hpp"

namespace gunwale::io {
namespace {

namespace fs = std::filesystem;

/// A link keeps pointing at the result, even if the file that it names does not exist yet.
fs::path follow_links(const std::string& name) {
  constexpr int kMaxLinks = 40;
  fs::path path = name;
  for (int i = 0; i < kMaxLinks; ++i) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / next;
  }
  fail(name, "cannot write: too many levels of symbolic links");
}

}  // namespace

bool is_standard_output(const std::string& path) { return path == "-" || path == "/dev/stdout"; }

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return is_standard_output(path) || fs::is_other(fs::status(path, ignored));
}

Output::Output(const std::string& path, CancelCheck cancelled, Draft draft)
    : cancelled_(std::move(cancelled)) {
  buffer_.reserve(kBufferBytes);
  if (is_stream(path)) {
    file_ = is_standard_output(path) ? File::standard_output() : File::open_to_write(path);
    return;
  }
  target_ = follow_links(path);
  std::error_code error;
  const fs::file_status existing = fs::status(target_, error);
  if (existing.type() == fs::file_type::none) fail(path, "cannot write: " + error.message());
  if (fs::is_directory(existing)) fail(path, "cannot write: it is a directory");
  if (fs::exists(existing) && !File::is_writable(target_)) {
    fail(path, "cannot write: the file is read-only");
  }
  const fs::path directory = target_.has_parent_path() ? target_.parent_path() : ".";
  std::random_device random;
  draft_path_ = directory / fmt::format(".gunwale-{:08x}{:08x}.partial", random(), random());
  if (draft == Draft::unnamed) file_ = File::create_unnamed(directory, path);
  if (!file_) {
    file_ = File::create(draft_path_, path);
    draft_has_name_ = true;
  }
}

Output::~Output() {
  std::error_code ignored;
  if (draft_has_name_) fs::remove(draft_path_, ignored);
}

void Output::require_space(std::int64_t bytes) const {
  if (!sequential()) file_->require_space(bytes);
}

void Output::write_at(std::int64_t offset, std::string_view bytes) {
  if (offset != offset_ + std::ssize(buffer_)) {
    if (sequential()) throw InvalidArgument(name() + ": a stream must be written in order");
    flush();
    offset_ = offset;
  }
  if (std::ssize(buffer_) + std::ssize(bytes) > kBufferBytes) flush();
  if (std::ssize(bytes) >= kBufferBytes) {
    send(bytes);
  } else {
    buffer_ += bytes;
  }
}

void Output::commit() {
  flush();
  if (sequential()) return;
  // Without the sync, a crash could leave the new name on contents that never reached the disk.
  file_->sync();
  throw_if_cancelled(cancelled_, name());
  if (!draft_has_name_) file_->link(draft_path_);
  draft_has_name_ = true;
  std::error_code error;
  if (const fs::file_status old = fs::status(target_, error); fs::exists(old)) {
    fs::permissions(draft_path_, old.permissions(), error);
  }
  fs::rename(draft_path_, target_, error);
  if (error) fail(name(), "cannot replace it: " + error.message());
  draft_has_name_ = false;
}

void Output::flush() {
  send(buffer_);
  buffer_.clear();
}

void Output::send(std::string_view bytes) {
  constexpr std::size_t kBytesBetweenPolls = std::size_t{16} << 20;
  while (!bytes.empty()) {
    throw_if_cancelled(cancelled_, name());
    const std::string_view part = bytes.substr(0, kBytesBetweenPolls);
    if (sequential()) {
      file_->write(part, cancelled_);
    } else {
      file_->write_at(offset_, part);
    }
    offset_ += std::ssize(part);
    bytes.remove_prefix(part.size());
  }
}

}  // namespace gunwale::io
