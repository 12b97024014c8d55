// One member of a zip archive, as bytes that can be read in any order.
#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include "core/arithmetic.hpp"
#include "io/zip.hpp"

namespace gunwale::io {
namespace {

constexpr std::int64_t kLocalHeaderBytes = 30;
/// Deflate spends at least two bits on a run of 258 bytes.
constexpr std::int64_t kMaxDeflateRatio = 1032;

class Member : public Bytes {
 public:
  Member(std::string name, std::shared_ptr<Bytes> archive, std::int64_t start, ZipEntry entry)
      : Bytes(std::move(name)),
        archive_(std::move(archive)),
        start_(start),
        entry_(std::move(entry)) {}

  [[nodiscard]] std::int64_t size() const override { return entry_.size; }

 protected:
  void read_stored(std::int64_t offset, std::span<char> into) {
    archive_->read(start_ + offset, into);
  }
  [[nodiscard]] std::int64_t stored_size() const { return entry_.compressed_size; }

  /// The CRC covers this many bytes from the start.
  [[nodiscard]] std::int64_t summed() const { return summed_; }
  void sum(std::string_view next) {
    crc_ = extend_crc(crc_, next);
    summed_ += std::ssize(next);
  }
  void check_sum_if_complete() const {
    if (summed_ == size() && crc_ != entry_.crc) fail(name(), "damaged: its checksum is wrong");
  }

 private:
  std::shared_ptr<Bytes> archive_;
  std::int64_t start_;
  ZipEntry entry_;
  std::int64_t summed_ = 0;
  std::uint32_t crc_ = 0;
};

class StoredMember final : public Member {
 public:
  using Member::Member;

 private:
  void read_inside(std::int64_t offset, std::span<char> into) override {
    while (summed() < offset) {
      std::string skipped(std::min(kBufferBytes, offset - summed()), '\0');
      read_stored(summed(), skipped);
      sum(skipped);
    }
    read_stored(offset, into);
    if (summed() < offset + std::ssize(into)) {
      sum(std::string_view(into.data(), into.size()).substr(summed() - offset));
    }
    check_sum_if_complete();
  }
};

class DeflatedMember final : public Member {
 public:
  DeflatedMember(const std::string& name, std::shared_ptr<Bytes> archive, std::int64_t start,
                 ZipEntry entry)
      : Member(name, std::move(archive), start, std::move(entry)), inflated_(name) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  DeflatedMember(const DeflatedMember&) = delete;
  DeflatedMember& operator=(const DeflatedMember&) = delete;
  ~DeflatedMember() override { inflateEnd(&stream_); }

 private:
  void read_inside(std::int64_t offset, std::span<char> into) override {
    const std::int64_t end = offset + std::ssize(into);
    // Reading the header alone, as a plan does, needs no room on disk.
    if (end > summed() && std::cmp_greater(end, Spool::kHeldBytes)) inflated_.expect(size());
    while (summed() < end) inflate_more();
    check_sum_if_complete();
    inflated_.read(offset, into);
  }

  void inflate_more() {
    if (stream_.avail_in == 0) {
      input_.resize(std::min(kBufferBytes, stored_size() - consumed_));
      read_stored(consumed_, input_);
      consumed_ += std::ssize(input_);
      stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
      stream_.avail_in = static_cast<uInt>(input_.size());
    }
    output_.resize(std::min(kBufferBytes, size() - summed()));
    stream_.next_out = reinterpret_cast<Bytef*>(output_.data());
    stream_.avail_out = static_cast<uInt>(output_.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    const std::string_view fresh(output_.data(), output_.size() - stream_.avail_out);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && (status != Z_STREAM_END || fresh.empty())) {
      fail(name(), message("the compressed data is cut short or damaged after {} of {} bytes",
                           summed(), size()));
    }
    inflated_.append(fresh);
    sum(fresh);
  }

  z_stream stream_{};
  std::int64_t consumed_ = 0;
  std::string input_;
  std::string output_;
  Spool inflated_;
};

}  // namespace

std::uint32_t extend_crc(std::uint32_t crc, std::string_view bytes) {
  if (bytes.empty()) return crc;  // zlib takes a null pointer to mean "start again"
  return static_cast<std::uint32_t>(
      crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::shared_ptr<Bytes> open_zip_member(const std::shared_ptr<Bytes>& archive, const ZipEntry& entry,
                                       std::string name) {
  if (entry.encrypted) fail(name, "the array is encrypted");
  if (entry.method != kZipStored && entry.method != kZipDeflated) {
    fail(name, message("zip compression method {} is not supported; deflate is", entry.method));
  }
  const std::string header = archive->read(entry.header_offset, kLocalHeaderBytes);
  if (!header.starts_with(kZipLocalHeader)) fail(name, "damaged: its zip header is missing");
  const std::int64_t start = entry.header_offset + kLocalHeaderBytes +
                             load<std::uint16_t>(header, 26) + load<std::uint16_t>(header, 28);
  archive->require(start, entry.compressed_size);
  const bool stored = entry.method == kZipStored;
  if (entry.size > detail::multiply_sizes(entry.compressed_size, stored ? 1 : kMaxDeflateRatio)) {
    fail(name, message("damaged: it promises {} bytes, which its {} stored bytes cannot hold",
                       entry.size, entry.compressed_size));
  }
  if (stored) return std::make_shared<StoredMember>(std::move(name), archive, start, entry);
  return std::make_shared<DeflatedMember>(name, archive, start, entry);
}

}  // namespace gunwale::io
