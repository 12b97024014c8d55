#include "index/part_file.hpp"

#include "io/checksum.hpp"
#include "io/formats.hpp"

namespace gunwale::detail {
namespace {

constexpr int64_t kBlockBytes = 4 * kMiB;

/// The format has too few complex types, so a complex row is stored as its parts in turn.
Shape stored_shape(int64_t rows, int64_t features, Dtype dtype) {
  return {rows, features * (is_complex(dtype) ? 2 : 1)};
}

std::string_view bytes_in(const Tensor& tensor) {
  return io::bytes_of(address_of<const char>(tensor), tensor.nbytes());
}

}  // namespace

void write_part(Call& call, const io::File& file, const IndexState& state, const Subset& rows,
                const std::vector<int64_t>& removed, bool with_parameters,
                io::IndexManifest::Part& part) {
  const Schema& schema = *rows.snapshot().schema;
  const std::shared_ptr<RowSet> set = rows.lay_out(call.context()).rows;
  part.rows = set->rows();
  part.removed = std::ssize(removed);
  std::vector<int64_t> ids(part.rows);
  set->read_ids(0, part.rows, ids.data());
  std::string labels;
  std::vector<int64_t> label_ends;
  for (int64_t row = 0, end = state.has_labels() ? part.rows : 0; row < end; ++row) {
    labels += state.label(ids[row]);
    label_ends.push_back(std::ssize(labels));
  }

  // The widest types come first, so that every array is aligned.
  std::vector<io::NamedArray> arrays{{"ids", Dtype::int64, {part.rows}},
                                     {"removed", Dtype::int64, {part.removed}},
                                     {"label_ends", Dtype::int64, {std::ssize(label_ends)}}};
  std::vector<std::string_view> contents{io::bytes_of(ids.data(), ids.size()),
                                         io::bytes_of(removed.data(), removed.size()),
                                         io::bytes_of(label_ends.data(), label_ends.size())};
  for (const auto& [name, member] : kParameters) {
    const Tensor& values = schema.options().*member;
    if (!with_parameters || !values.defined()) continue;
    arrays.push_back({std::string(name), Dtype::float64, values.shape()});
    contents.push_back(bytes_in(values));
  }
  arrays.push_back(
      {"rows", real_dtype(set->dtype()), stored_shape(part.rows, set->features(), set->dtype())});
  arrays.push_back({"labels", Dtype::uint8, {std::ssize(labels)}});

  const auto append = [&](std::string_view bytes) {
    file.write_at(part.bytes, bytes);
    part.bytes += std::ssize(bytes);
    part.checksum = io::extend_crc(part.checksum, bytes);
  };
  file.require_space(part.rows * (schema.row_bytes() + 8));
  append(io::safetensors_header(arrays));
  std::ranges::for_each(contents, append);
  const int64_t step = std::clamp<int64_t>(
      std::min(kBlockBytes, call.context().limits.memory / 2) / (schema.row_bytes() + 1), 1,
      part.rows + 1);
  const Tensor block = Tensor::empty({step, set->features()}, set->dtype());
  call.expect(part.rows);
  for (int64_t first = 0; first < part.rows; first += step) {
    const Tensor some = block.slice(0, 0, std::min(step, part.rows - first));
    set->read(first, some);
    append(bytes_in(some));
    file.start_sync();
    call.finish_tile(some.size(0));
  }
  append(labels);
  file.sync();
}

PartFile::PartFile(const std::string& path, io::IndexManifest::Part part) : part_(std::move(part)) {
  io::File file = io::File::open_to_read(path);
  const int64_t size = file.status().size;
  file_ = std::make_shared<SharedFile>(std::move(file), size);
  if (size != part_.bytes)
    refuse(message("it has {} bytes, and was saved with {}", size, part_.bytes));
}

void PartFile::refuse(std::string_view cause) const {
  io::fail(file_->name(), message("it is damaged: {}", cause));
}

void PartFile::verify(const Context& context) const {
  std::string block(std::min(kBlockBytes / 16, part_.bytes), '\0');
  std::uint32_t checksum = 0;
  for (int64_t at = 0; at < part_.bytes; at += std::ssize(block)) {
    io::throw_if_cancelled(context.cancelled, file_->name());
    block.resize(std::min(std::ssize(block), part_.bytes - at));
    file_->read(at, block);
    checksum = io::extend_crc(checksum, block);
  }
  if (checksum != part_.checksum) refuse("its checksum does not match");
}

io::StoredArray PartFile::locate(std::string_view name, Dtype dtype, const Shape& shape) const {
  io::StoredArray array = io::read_safetensors(file_, std::string(name));
  if (array.element.dtype != dtype || array.element.is_unsigned ||
      (!shape.empty() && array.shape != shape)) {
    refuse(message("its array {} is not what the manifest says", name));
  }
  return array;
}

Rows PartFile::rows(int64_t features, Dtype dtype) const {
  const int64_t offset =
      locate("rows", real_dtype(dtype), stored_shape(part_.rows, features, dtype)).offset;
  return std::make_shared<FileRows>(file_, offset, Shape{part_.rows, features}, dtype);
}

Tensor PartFile::read(std::string_view name, Dtype dtype, const Shape& shape) const {
  const io::StoredArray array = locate(name, dtype, shape);
  Tensor values = Tensor::empty(array.shape, dtype);
  file_->read(array.offset, {address_of<char>(values), static_cast<std::size_t>(values.nbytes())});
  return values;
}

std::vector<std::string> PartFile::labels() const {
  const auto ends = read("label_ends", Dtype::int64).to_vector<int64_t>();
  const Tensor text = read("labels", Dtype::uint8);
  std::vector<std::string> labels;
  int64_t begin = 0;
  for (const int64_t end : ends) {
    if (end < begin || end > text.numel()) refuse("its labels overlap");
    labels.emplace_back(bytes_in(text).substr(begin, end - begin));
    begin = end;
  }
  return labels;
}

}  // namespace gunwale::detail
