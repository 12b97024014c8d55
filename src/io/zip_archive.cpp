#include "io/zip_archive.hpp"

#include <zip.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <new>
#include <utility>

#include "core/arithmetic.hpp"

namespace gunwale::io {

/// An open archive whose bytes libzip gets from a `Bytes`.
class ZipArchive::Handle {
 public:
  explicit Handle(std::shared_ptr<Bytes> bytes) : bytes_(std::move(bytes)) {
    zip_source_t* source = zip_source_function_create(serve, this, &error_);
    if (source != nullptr) zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error_));
    if (zip_) return;
    zip_source_free(source);
    refuse(bytes_->name(), &error_);
  }

  [[nodiscard]] zip_t* get() const { return zip_.get(); }
  [[nodiscard]] const Bytes& bytes() const { return *bytes_; }

  [[noreturn]] void refuse(const std::string& name, zip_error_t* error) {
    if (fault_) std::rethrow_exception(std::exchange(fault_, nullptr));
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY) throw std::bad_alloc();
    const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> text_owner(error, zip_error_fini);
    fail(name, message("the zip archive is cut short or damaged: {}", zip_error_strerror(error)));
  }

 private:
  /// No exception may pass through libzip, so one is kept until libzip has reported its failure.
  static zip_int64_t serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    Handle& handle = *static_cast<Handle*>(self);
    try {
      return handle.answer(data, length, command);
    } catch (...) {
      handle.fault_ = std::current_exception();
      zip_error_set(&handle.error_, ZIP_ER_READ, 0);
      return -1;
    }
  }

  zip_int64_t answer(void* data, zip_uint64_t length, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = bytes_->size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_READ:
        length = std::min<zip_uint64_t>(length, bytes_->size() - offset_);
        bytes_->read(offset_, std::span(static_cast<char*>(data), length));
        offset_ += static_cast<std::int64_t>(length);
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t offset =
            zip_source_seek_compute_offset(offset_, bytes_->size(), data, length, &error_);
        if (offset < 0) return -1;
        offset_ = offset;
        return 0;
      }
      case ZIP_SOURCE_TELL: return offset_;
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&error_, data, length);
      default: return 0;
    }
  }

  std::shared_ptr<Bytes> bytes_;
  std::int64_t offset_ = 0;
  zip_error_t error_{};
  std::exception_ptr fault_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
};

namespace {

/// Deflate spends at least two bits on a run of 258 bytes.
constexpr std::int64_t kMaxDeflateRatio = 1032;

class Member final : public Bytes {
 public:
  Member(const std::string& name, std::shared_ptr<ZipArchive::Handle> archive,
         const zip_stat_t& entry)
      : Bytes(name),
        archive_(std::move(archive)),
        file_(zip_fopen_index(archive_->get(), entry.index, 0), zip_fclose),
        size_(static_cast<std::int64_t>(entry.size)) {
    if (!file_) archive_->refuse(name, zip_get_error(archive_->get()));
    if (entry.comp_method != ZIP_CM_STORE) inflated_.emplace(name);
  }

  [[nodiscard]] std::int64_t size() const override { return size_; }

 private:
  void read_inside(std::int64_t offset, std::span<char> into) override {
    const std::int64_t end = offset + std::ssize(into);
    // Reading the header alone, as a plan does, needs no room on disk.
    if (inflated_ && end > reached_ && std::cmp_greater(end, Spool::kHeldBytes)) {
      inflated_->expect(size_);
    }
    // libzip sums the bytes that it gives in order, so none may be passed over.
    for (std::string part; reached_ < (inflated_ ? end : offset);) {
      part.resize(std::min(kBufferBytes, (inflated_ ? size_ : offset) - reached_));
      read_member(reached_, part);
      if (inflated_) inflated_->append(part);
    }
    inflated_ ? inflated_->read(offset, into) : read_member(offset, into);
  }

  void read_member(std::int64_t offset, std::span<char> into) {
    const std::int64_t end = offset + std::ssize(into);
    // Asking for a byte past the last has libzip compare the CRC.
    char beyond = 0;
    if ((!inflated_ && zip_fseek(file_.get(), offset, SEEK_SET) != 0) ||
        zip_fread(file_.get(), into.data(), into.size()) != std::ssize(into) ||
        (end == size_ && zip_fread(file_.get(), &beyond, 1) != 0)) {
      zip_error_t* error = zip_file_get_error(file_.get());
      if (zip_error_code_zip(error) == ZIP_ER_OK) zip_error_set(error, ZIP_ER_INCONS, 0);
      archive_->refuse(name(), error);
    }
    reached_ = std::max(reached_, end);
  }

  std::shared_ptr<ZipArchive::Handle> archive_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
  std::int64_t size_;
  /// Every byte before this one has been read.
  std::int64_t reached_ = 0;
  std::optional<Spool> inflated_;
};

}  // namespace

ZipArchive::ZipArchive(std::shared_ptr<Bytes> bytes)
    : handle_(std::make_shared<Handle>(std::move(bytes))) {}

std::size_t ZipArchive::members() const { return zip_get_num_entries(handle_->get(), 0); }

std::string_view ZipArchive::member_name(std::size_t member) const {
  const char* name = zip_get_name(handle_->get(), member, ZIP_FL_ENC_RAW);
  if (name == nullptr) handle_->refuse(handle_->bytes().name(), zip_get_error(handle_->get()));
  return name;
}

std::shared_ptr<Bytes> ZipArchive::open(std::size_t member, const std::string& name) const {
  zip_stat_t entry;
  if (zip_stat_index(handle_->get(), member, 0, &entry) != 0) {
    handle_->refuse(name, zip_get_error(handle_->get()));
  }
  if (entry.encryption_method != ZIP_EM_NONE) fail(name, "the array is encrypted");
  const bool stored = entry.comp_method == ZIP_CM_STORE;
  if (!stored && entry.comp_method != ZIP_CM_DEFLATE) {
    fail(name,
         message("zip compression method {} is not supported; deflate is", entry.comp_method));
  }
  const auto held =
      static_cast<std::int64_t>(std::min<zip_uint64_t>(entry.comp_size, handle_->bytes().size()));
  if (std::cmp_greater(entry.size, detail::multiply_sizes(held, stored ? 1 : kMaxDeflateRatio))) {
    fail(name, message("damaged: it promises {} bytes, which its {} stored bytes cannot hold",
                       entry.size, held));
  }
  return std::make_shared<Member>(name, handle_, entry);
}

}  // namespace gunwale::io
