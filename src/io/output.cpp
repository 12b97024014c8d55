#include "io/output.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "gunwale/error.hpp"
#include "io/bytes.hpp"
#include "io/checksum.hpp"

namespace gunwale::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kBytesBetweenPolls = std::int64_t{4} << 20;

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

Output::Output(const std::string& path, const WriteOptions& options, Draft draft)
    : cancelled_(options.cancelled) {
  buffer_.reserve(kBufferBytes);
  if (is_stream(path)) {
    if (options.resume && options.resume->continues) {
      throw InvalidArgument(path + ": only a regular file can be resumed");
    }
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
  if (options.resume) {
    draft_path_ = saved_.emplace(target_, path, options).draft_path();
    return;
  }
  const fs::path directory = target_.has_parent_path() ? target_.parent_path() : ".";
  std::random_device random;
  draft_path_ = directory / message(".gunwale-{:08x}{:08x}.partial", random(), random());
  if (draft == Draft::unnamed) file_ = File::create_unnamed(directory, path);
  if (!file_) {
    file_ = File::create(draft_path_, path);
    draft_has_name_ = true;
  }
}

Output::~Output() {
  if (draft_has_name_) File::discard(draft_path_.c_str());
}

std::optional<WriterState> Output::find_saved(const std::string& result,
                                              const WrittenExtents& written) {
  const std::optional<WriterState> state = saved_ ? saved_->find(result, written) : std::nullopt;
  if (state) {
    offset_ = length_ = state->bytes;
    checksum_ = state->checksum;
  }
  return state;
}

void Output::begin(std::int64_t bytes) {
  if (sequential()) return;
  // Before the draft is emptied, so that a job too large for the disk discards no earlier work.
  file().require_space(bytes - (can_resume() ? 0 : file().status().stored));
  if (saved_) saved_->begin();
  copy_permissions();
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

void Output::checkpoint(WriterState state) {
  if (!saved_ || !saved_->is_due()) return;
  flush();
  state.bytes = length_;
  state.checksum = checksum_;
  saved_->save(state);
  unsynced_ = 0;
}

void Output::commit() {
  flush();
  if (sequential()) return;
  // Without the sync, a crash could leave the new name on contents that never reached the disk.
  file().sync();
  throw_if_cancelled(cancelled_, name());
  if (saved_) saved_->require_intact(length_, checksum_);
  if (!saved_ && !draft_has_name_) {
    file().link(draft_path_);
    draft_has_name_ = true;
  }
  copy_permissions();
  File::rename(draft_path_, target_, name());
  draft_has_name_ = false;
  if (saved_) saved_->finish();
}

/// A draft that has a name is no more public than the file that it will replace.
void Output::copy_permissions() const {
  std::error_code ignored;
  if (const fs::file_status old = fs::status(target_, ignored); fs::exists(old)) {
    fs::permissions(draft_path_, old.permissions(), ignored);
  }
}

void Output::flush() {
  send(buffer_);
  buffer_.clear();
}

void Output::send(std::string_view bytes) {
  while (!bytes.empty()) {
    throw_if_cancelled(cancelled_, name());
    const std::string_view part = bytes.substr(0, kBytesBetweenPolls);
    if (sequential()) {
      file().write(part, cancelled_);
    } else {
      file().write_at(offset_, part);
      if (saved_) checksum_ ^= checksum_part(offset_, part);
      keep_disk_busy(std::ssize(part));
    }
    offset_ += std::ssize(part);
    length_ = std::max(length_, offset_);
    bytes.remove_prefix(part.size());
  }
}

/// Nothing interrupts a sync, so little may be left for one if stopping is to be prompt.
void Output::keep_disk_busy(std::int64_t written) {
  constexpr std::int64_t kMostUnsynced = std::int64_t{64} << 20;
  const std::int64_t before = std::exchange(unsynced_, unsynced_ + written);
  if (unsynced_ >= kMostUnsynced) {
    file().sync();
    unsynced_ = 0;
  } else if (unsynced_ / kBytesBetweenPolls != before / kBytesBetweenPolls) {
    file().start_sync();
  }
}

}  // namespace gunwale::io
