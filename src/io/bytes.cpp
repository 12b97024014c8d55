#include "io/bytes.hpp"

#include <algorithm>
#include <utility>

#include "gunwale/limits.hpp"

namespace gunwale::io {
namespace {

void read_exactly(const File& file, std::int64_t offset, std::span<char> into,
                  const CancelCheck& cancelled) {
  constexpr std::size_t kBytesBetweenPolls = std::size_t{16} << 20;
  while (!into.empty()) {
    throw_if_cancelled(cancelled, file.name());
    const std::size_t count =
        file.read_some_at(offset, into.first(std::min(into.size(), kBytesBetweenPolls)));
    if (count == 0) {
      fail(file.name(),
           message("the file shrank while it was being read: byte {} is gone", offset));
    }
    into = into.subspan(count);
    offset += static_cast<std::int64_t>(count);
  }
}

class FileBytes final : public Bytes {
 public:
  FileBytes(File file, CancelCheck cancelled)
      : Bytes(file.name()),
        file_(std::move(file)),
        opened_(file_.status()),
        cancelled_(std::move(cancelled)) {}

  [[nodiscard]] std::int64_t size() const override { return opened_.size; }

 private:
  void read_inside(std::int64_t offset, std::span<char> into) override {
    read_exactly(file_, offset, into, cancelled_);
    // Rows are read more than once, so a file saved again in place would mix two versions.
    const File::Status now = file_.status();
    if (now.size < opened_.size) fail(name(), "the file shrank while it was being read");
    if (now.modified_nanoseconds != opened_.modified_nanoseconds) {
      fail(name(), "the file changed while it was being read");
    }
  }

  File file_;
  File::Status opened_;
  CancelCheck cancelled_;
};

}  // namespace

void Bytes::require(std::int64_t offset, std::int64_t count) const {
  if (offset < 0 || count < 0 || offset > size() || count > size() - offset) {
    fail(name_,
         message("cut short or damaged: it promises {} bytes at offset {}, but holds {} in all",
                 count, offset, size()));
  }
}

void Bytes::read(std::int64_t offset, std::span<char> into) {
  require(offset, std::ssize(into));
  if (!into.empty()) read_inside(offset, into);
}

std::string Bytes::read(std::int64_t offset, std::int64_t count) {
  require(offset, count);
  std::string result(static_cast<std::size_t>(count), '\0');
  read(offset, result);
  return result;
}

std::string Bytes::start(std::int64_t count) { return read(0, std::min(count, size())); }

void Spool::expect(std::int64_t total) {
  if (std::cmp_greater(total, kHeldBytes)) file().require_space(total - spilled_);
}

void Spool::append(std::string_view bytes) {
  if (held_.size() + bytes.size() <= kHeldBytes) {
    held_.reserve(kHeldBytes);
    held_ += bytes;
    return;
  }
  file().write_at(spilled_, held_);
  file().write_at(size(), bytes);
  spilled_ = size() + std::ssize(bytes);
  held_.clear();
}

void Spool::read_inside(std::int64_t offset, std::span<char> into) {
  if (offset < spilled_) {
    const std::int64_t count = std::min<std::int64_t>(std::ssize(into), spilled_ - offset);
    read_exactly(file(), offset, into.first(count), {});
    into = into.subspan(count);
    offset = spilled_;
  }
  std::copy_n(held_.begin() + (offset - spilled_), into.size(), into.begin());
}

const File& Spool::file() {
  if (!file_) file_ = File::temporary();
  return *file_;
}

std::shared_ptr<Bytes> open_bytes(File file, const CancelCheck& cancelled) {
  if (file.status().seekable) return std::make_shared<FileBytes>(std::move(file), cancelled);
  auto spool = std::make_shared<Spool>(file.name());
  std::string buffer(kBufferBytes, '\0');
  while (const std::size_t count = file.read_some(buffer, cancelled)) {
    spool->append({buffer.data(), count});
  }
  return spool;
}

}  // namespace gunwale::io
