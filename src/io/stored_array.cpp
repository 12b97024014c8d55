#include "io/stored_array.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace gunwale::io {
namespace {

constexpr std::int64_t kCountBytes = sizeof(std::int32_t);

/// Goes backwards, so that no wide value lands on a narrow one that is yet to be read.
template <class Narrow, class Wide>
void widen_in_place(char* data, std::int64_t count) {
  for (std::int64_t i = count - 1; i >= 0; --i) {
    Narrow narrow;
    std::memcpy(&narrow, data + i * sizeof(Narrow), sizeof(Narrow));
    const auto wide = static_cast<Wide>(narrow);
    std::memcpy(data + i * sizeof(Wide), &wide, sizeof(Wide));
  }
}

void decode_in_place(const Element& element, char* data, std::int64_t count) {
  if (element.big_endian) {
    const std::int64_t part = item_size(real_dtype(element.dtype));
    const char* end = data + count * item_size(element.dtype);
    for (char* at = data; at != end; at += part) std::reverse(at, at + part);
  }
  if (element.dtype == Dtype::boolean) widen_in_place<std::uint8_t, bool>(data, count);
  if (!element.is_unsigned) return;
  if (element.dtype == Dtype::int16) widen_in_place<std::uint16_t, float>(data, count);
  if (element.dtype == Dtype::int32) widen_in_place<std::uint32_t, std::int64_t>(data, count);
}

/// Writes `columns`, each `height` elements long, as rows that lie `row_bytes` apart.
template <std::int64_t kItem>
void transpose(const char* columns, std::int64_t height, std::int64_t width, char* rows,
               std::int64_t row_bytes) {
  for (std::int64_t i = 0; i < height; ++i) {
    for (std::int64_t j = 0; j < width; ++j) {
      std::memcpy(rows + i * row_bytes + j * kItem, columns + (j * height + i) * kItem, kItem);
    }
  }
}

auto transpose_for(std::int64_t item) {
  if (item == 1) return transpose<1>;
  if (item == 2) return transpose<2>;
  if (item == 4) return transpose<4>;
  return item == 8 ? transpose<8> : transpose<16>;
}

}  // namespace

void Labels::append(std::string_view label) {
  text_.append(label);
  const std::int64_t end = text_.size();
  ends_.append(bytes_of(&end));
}

std::string Labels::at(std::int64_t row) {
  constexpr std::int64_t kEndBytes = sizeof(std::int64_t);
  const std::string range = ends_.read(row * kEndBytes, 2 * kEndBytes);
  const auto begin = load<std::int64_t>(range, 0);
  return text_.read(begin, load<std::int64_t>(range, kEndBytes) - begin);
}

std::int64_t StoredArray::stored_bytes() const {
  return detail::multiply_sizes(detail::product_of(shape), item_size(element.dtype));
}

ArrayInput::ArrayInput(std::string path, StoredArray array)
    : path_(std::move(path)), array_(std::move(array)) {
  if (array_.shape.size() != 2) {
    fail(array_.bytes->name(),
         message("the array needs two axes, rows x features, but its shape is {}",
                 to_string(array_.shape)));
  }
  array_.bytes->require(array_.offset, array_.stored_bytes());
}

Dtype ArrayInput::dtype() const {
  if (!array_.element.is_unsigned) return array_.element.dtype;
  return array_.element.dtype == Dtype::int16 ? Dtype::float32 : Dtype::int64;
}

std::vector<std::string> ArrayInput::feature_names() const {
  return is_text() ? array_.table->names : InputFile::feature_names();
}

std::string ArrayInput::label(std::int64_t row) {
  if (row < 0 || row >= rows()) {
    throw OutOfRange(message("{}: row {} is outside [0, {})", path(), row, rows()));
  }
  return has_labels() ? array_.table->labels->at(row) : InputFile::label(row);
}

void ArrayInput::read(std::int64_t first, const Tensor& block) {
  const std::string& name = array_.bytes->name();
  if (block.rank() != 2 || block.size(1) != features() || block.dtype() != dtype() ||
      !block.device().is_cpu() || !block.is_contiguous()) {
    throw InvalidArgument(
        message("{}: rows are read into a contiguous host matrix of {} with {} columns", name,
                to_string(dtype()), features()));
  }
  const std::int64_t count = block.size(0);
  if (first < 0 || first > rows() - count) {
    throw OutOfRange(
        message("{}: {} rows from row {} are outside [0, {})", name, count, first, rows()));
  }
  if (block.numel() == 0) return;

  auto* data = static_cast<char*>(block.raw_data());
  if (array_.column_major) {
    read_columns(first, count, data);
  } else if (array_.counted_rows) {
    read_counted_rows(first, count, data);
  } else {
    const std::int64_t row_bytes = features() * item_size(array_.element.dtype);
    array_.bytes->read(array_.offset + first * row_bytes, {data, data + count * row_bytes});
  }
  decode_in_place(array_.element, data, block.numel());
  if (!array_.element.is_unsigned || array_.element.dtype != Dtype::int64) return;
  const std::span values(block.data<std::int64_t>(), block.numel());
  const auto wrapped = std::ranges::find_if(values, [](std::int64_t value) { return value < 0; });
  if (wrapped != values.end()) {
    fail(name, message("row {} holds {}, which int64 cannot; save the array as float64 to round it",
                       first + (wrapped - values.begin()) / features(),
                       static_cast<std::uint64_t>(*wrapped)));
  }
}

void ArrayInput::read_columns(std::int64_t first, std::int64_t count, char* into) const {
  constexpr std::int64_t kPanelWidth = 16;
  const std::int64_t item = item_size(array_.element.dtype);
  const std::int64_t row_bytes = features() * item;
  const std::int64_t panel_height = std::min(count, kBufferBytes / (kPanelWidth * item));
  std::string panel(panel_height * kPanelWidth * item, '\0');
  for (std::int64_t column = 0; column < features(); column += kPanelWidth) {
    const std::int64_t width = std::min(kPanelWidth, features() - column);
    for (std::int64_t row = 0; row < count; row += panel_height) {
      const std::int64_t height = std::min(panel_height, count - row);
      for (std::int64_t j = 0; j < width; ++j) {
        array_.bytes->read(array_.offset + ((column + j) * rows() + first + row) * item,
                           std::span(panel).subspan(j * height * item, height * item));
      }
      transpose_for(item)(panel.data(), height, width, into + row * row_bytes + column * item,
                          row_bytes);
    }
  }
}

void ArrayInput::read_counted_rows(std::int64_t first, std::int64_t count, char* into) const {
  const std::int64_t row_bytes = features() * item_size(array_.element.dtype);
  const std::int64_t stride = kCountBytes + row_bytes;
  const std::int64_t step = std::max<std::int64_t>(1, kBufferBytes / stride);
  for (std::int64_t row = 0; row < count; row += step) {
    const std::int64_t height = std::min(step, count - row);
    const std::string stored =
        array_.bytes->read(array_.offset + (first + row) * stride, height * stride);
    for (std::int64_t i = 0; i < height; ++i) {
      const auto length = load<std::int32_t>(stored, i * stride);
      if (length != features()) {
        fail(array_.bytes->name(), message("row {} has {} features, but row 0 has {}",
                                           first + row + i, length, features()));
      }
      stored.copy(into + (row + i) * row_bytes, row_bytes, i * stride + kCountBytes);
    }
  }
}

}  // namespace gunwale::io
