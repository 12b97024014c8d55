// Results as .npy and .npz. Every size is known at the start, so values go straight to their place.
#include <iconv.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/arithmetic.hpp"
#include "io/checksum.hpp"
#include "io/npy.hpp"
#include "io/sinks.hpp"
#include "io/text.hpp"
#include "io/zip_records.hpp"

namespace gunwale::io {
namespace {

/// NumPy has no bfloat16; float32 holds each of its values exactly.
Dtype stored_dtype(Dtype dtype) { return dtype == Dtype::bfloat16 ? Dtype::float32 : dtype; }

/// Gives `take` the bytes of `values` as they are stored, in one or more parts.
template <class Take>
void for_stored_bytes(const Tensor& values, Take&& take) {
  if (values.dtype() != Dtype::bfloat16) {
    take(bytes_of(static_cast<const char*>(values.raw_data()), values.nbytes()));
    return;
  }
  constexpr std::int64_t kPart = 4096;
  std::array<std::uint32_t, kPart> wide{};
  const BFloat16* narrow = values.data<BFloat16>();
  for (std::int64_t first = 0; first < values.numel(); first += kPart) {
    const std::int64_t count = std::min(kPart, values.numel() - first);
    std::transform(narrow + first, narrow + first + count, wide.begin(),
                   [](BFloat16 value) { return std::uint32_t{value.bits} << 16U; });
    take(bytes_of(wide.data(), count));
  }
}

/// The rows that have this many pairs.
std::int64_t rows_of_condensed(std::int64_t pairs) {
  return detail::largest_passing(1, std::int64_t{1} << 32, [&](std::int64_t rows) {
    return detail::pair_count(rows) <= pairs;
  });
}

class NpyFile final : public Writer<DistanceFile> {
 public:
  using Writer::Writer;

  void begin(const Shape& shape, Dtype dtype) override {
    const std::string header = npy_header(shape, stored_dtype(dtype));
    shape_ = shape;
    header_bytes_ = std::ssize(header);
    item_ = item_size(stored_dtype(dtype));
    start(describe_result("array", shape, dtype), detail::product_of(shape), item_);
    if (!is_resumed()) output_.append(header);
  }

  void write(std::int64_t position, const Tensor& values) override {
    add(position, values.numel(), sequential());
    output_.write_at(header_bytes_ + position * item_, {});
    for_stored_bytes(values, [&](std::string_view bytes) { output_.append(bytes); });
  }

  [[nodiscard]] bool sequential() const override { return output_.sequential(); }

 private:
  /// The header and the finished rows, then the finished columns of each row of the band.
  [[nodiscard]] std::vector<Extent> written(const WriterState& state) const override {
    const bool condensed = shape_.size() != 2;
    const std::int64_t columns =
        condensed ? rows_of_condensed(detail::product_of(shape_)) : shape_.back();
    const auto position = [&](std::int64_t row, std::int64_t column) {
      if (!condensed) return row * columns + column;
      return detail::condensed_origin(columns, row) + std::max(column, row + 1);
    };
    const auto [first, band_rows, band_columns] = state.checkpoint;
    if (band_rows > (condensed ? columns : shape_[0]) - first || band_columns > columns) return {};
    std::vector<Extent> extents{{0, header_bytes_ + position(first, 0) * item_}};
    for (std::int64_t row = first; row < first + band_rows; ++row) {
      extents.push_back({header_bytes_ + position(row, 0) * item_,
                         (position(row, band_columns) - position(row, 0)) * item_});
    }
    return extents;
  }

  Shape shape_;
  std::int64_t header_bytes_ = 0;
  std::int64_t item_ = 0;
};

/// A file's labels as NumPy's strings, which are UTF-32 padded with zeros to one length.
class WideLabels {
 public:
  explicit WideLabels(InputFile& file)
      : file_(file), converter_(::iconv_open("UTF-32LE", "UTF-8"), ::iconv_close) {
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    for (std::int64_t row = 0; row < file.rows(); ++row) {
      length_ =
          std::max<std::int64_t>(length_, std::ranges::count_if(file.label(row), starts_character));
    }
  }

  [[nodiscard]] std::string type() const { return message("<U{}", length_); }
  [[nodiscard]] std::int64_t item() const { return 4 * length_; }

  [[nodiscard]] std::string at(std::int64_t row) const {
    std::string label = file_.label(row);
    std::string wide(item(), '\0');
    char* from = label.data();
    char* to = wide.data();
    std::size_t left = label.size();
    std::size_t room = wide.size();
    ::iconv(static_cast<iconv_t>(converter_.get()), &from, &left, &to, &room);
    if (left > 0) fail(file_.path(), message("the label {} is not UTF-8", excerpt(label)));
    return wide;
  }

 private:
  InputFile& file_;
  std::shared_ptr<void> converter_;
  std::int64_t length_ = 1;
};

class NpzFile final : public Writer<NeighborFile> {
 public:
  NpzFile(const std::string& path, const WriteOptions& options) : Writer(path, options) {
    if (options.base && options.base->has_ids()) {
      index_ = options.base;
      queries_ = options.queries;
      if (index_->has_labels()) labels_.emplace(*index_);
    }
    if (output_.sequential())
      fail(path, "a .npz result needs a regular file; use CSV for a stream");
  }

  void begin(std::int64_t queries, std::int64_t k, Dtype dtype) override {
    const Shape shape{queries, k};
    const std::int64_t count = detail::product_of(shape);
    const std::int64_t bytes_each =
        item_size(stored_dtype(dtype)) + item_size(Dtype::int64) + (labels_ ? labels_->item() : 0);
    if (detail::multiply_sizes(count, bytes_each) > kUnlimited / 2) {
      fail(output_.name(), "the result is larger than any file");
    }
    k_ = k;
    add_member("distances.npy",
               {npy_header(shape, stored_dtype(dtype)), item_size(stored_dtype(dtype))}, count);
    add_member("indices.npy", {npy_header(shape, Dtype::int64), 8}, count);
    if (labels_)
      add_member("labels.npy", {npy_header(shape, labels_->type()), labels_->item()}, count);
    start(describe_result("archive", shape, dtype), count, bytes_each);
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (is_resumed()) {
        members_[i].filled = members_[i].bytes_with(done_);
        entries_[i].crc = start_.member_crcs.at(i);
      } else {
        extend_member(i, members_[i].header);
      }
    }
  }

  void write(std::int64_t first_query, const Tensor& distances, const Tensor& indices) override {
    add(first_query * k_, distances.numel(), true);
    for_stored_bytes(distances, [&](std::string_view bytes) { extend_member(0, bytes); });
    if (!index_)
      return for_stored_bytes(indices, [&](std::string_view bytes) { extend_member(1, bytes); });
    const std::span rows(indices.data<std::int64_t>(), indices.numel());
    for (const std::int64_t row : rows) {
      const std::int64_t id = index_->id(row);
      extend_member(1, bytes_of(&id));
    }
    for (std::size_t i = 0; labels_ && i < rows.size(); ++i) extend_member(2, labels_->at(rows[i]));
  }

  void reached(const Checkpoint& checkpoint) override {
    output_.checkpoint({checkpoint,
                        done_,
                        0,
                        0,
                        {entries_[0].crc, entries_[1].crc, labels_ ? entries_[2].crc : 0}});
  }

  void commit() override {
    require_all();
    if (queries_ && queries_->has_labels()) add_query_labels();
    // The headers hold the checksums, so they are written last.
    for (const ZipEntry& entry : entries_) {
      output_.write_at(entry.header_offset, zip_local_header(entry));
    }
    output_.write_at(end_, zip_directory(entries_, end_));
    output_.commit();
  }

 private:
  struct Member {
    std::string header;
    std::int64_t item = 0;
    /// Where its header goes, and how many of its bytes have been written.
    std::int64_t offset = 0;
    std::int64_t filled = 0;

    [[nodiscard]] std::int64_t bytes_with(std::int64_t values) const {
      return std::ssize(header) + values * item;
    }
  };

  void add_query_labels() {
    const WideLabels labels(*queries_);
    add_member("query_labels.npy", {npy_header({queries_->rows()}, labels.type()), labels.item()},
               queries_->rows());
    extend_member(members_.size() - 1, members_.back().header);
    for (std::int64_t row = 0; row < queries_->rows(); ++row)
      extend_member(members_.size() - 1, labels.at(row));
  }

  void add_member(std::string name, Member given, std::int64_t values) {
    Member& member = members_.emplace_back(std::move(given));
    const ZipEntry& entry =
        entries_.emplace_back(ZipEntry{std::move(name), end_, member.bytes_with(values)});
    member.offset = end_ + std::ssize(zip_local_header(entry));
    end_ = member.offset + entry.size;
  }

  void extend_member(std::size_t index, std::string_view bytes) {
    Member& member = members_[index];
    output_.write_at(member.offset + member.filled, bytes);
    member.filled += std::ssize(bytes);
    entries_[index].crc = extend_crc(entries_[index].crc, bytes);
  }

  [[nodiscard]] std::vector<Extent> written(const WriterState& state) const override {
    std::vector<Extent> extents;
    extents.reserve(members_.size());
    for (const Member& member : members_)
      extents.push_back({member.offset, member.bytes_with(state.values)});
    return extents;
  }

  /// These are set if the base has ids.
  std::shared_ptr<InputFile> index_;
  std::shared_ptr<InputFile> queries_;
  std::optional<WideLabels> labels_;
  std::int64_t k_ = 0;
  std::vector<Member> members_;
  std::vector<ZipEntry> entries_;
  /// Where the last member ends.
  std::int64_t end_ = 0;
};

}  // namespace

std::unique_ptr<DistanceFile> create_npy(const std::string& path, const WriteOptions& options) {
  return std::make_unique<NpyFile>(path, options);
}

std::unique_ptr<NeighborFile> create_npz(const std::string& path, const WriteOptions& options) {
  return std::make_unique<NpzFile>(path, options);
}

}  // namespace gunwale::io
