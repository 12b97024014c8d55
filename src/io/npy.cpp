#include "io/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "io/text.hpp"

namespace gunwale::io {
namespace {

constexpr std::int64_t kMaxHeaderBytes = std::int64_t{1} << 20;

struct TypeCode {
  std::string_view code;
  Element element;
};

constexpr std::array<TypeCode, 14> kTypeCodes{{
    {"b1", {Dtype::boolean}},
    {"u1", {Dtype::uint8}},
    {"u2", {Dtype::int16, true}},
    {"u4", {Dtype::int32, true}},
    {"u8", {Dtype::int64, true}},
    {"i1", {Dtype::int8}},
    {"i2", {Dtype::int16}},
    {"i4", {Dtype::int32}},
    {"i8", {Dtype::int64}},
    {"f2", {Dtype::float16}},
    {"f4", {Dtype::float32}},
    {"f8", {Dtype::float64}},
    {"c8", {Dtype::complex64}},
    {"c16", {Dtype::complex128}},
}};

/// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::string_view name) : rest_(text), name_(name) {}

  void parse(StoredArray& array) {
    bool has_type = false;
    bool has_order = false;
    bool has_shape = false;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        array.element = element();
        has_type = true;
      } else if (key == "fortran_order") {
        array.column_major = accept("True");
        if (!array.column_major) expect("False");
        has_order = true;
      } else if (key == "shape") {
        array.shape = shape();
        has_shape = true;
      } else {
        fail(name_, message("the .npy header has the unknown key {}", excerpt(key)));
      }
      if (!accept(",") && !rest_.starts_with('}')) refuse("a comma");
    }
    if (!has_type || !has_order || !has_shape) {
      fail(name_, "the .npy header lacks one of descr, fortran_order and shape");
    }
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(token);
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail(name_, message("the .npy header is damaged: expected {} at {}", wanted, excerpt(rest_)));
  }

  std::string_view quoted() {
    const std::string_view quote = accept("'") ? "'" : "\"";
    if (quote == "\"") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  Element element() {
    if (accept("[")) fail(name_, "the array has named fields; save a plain array of numbers");
    const std::string_view description = quoted();
    const std::string_view code =
        description.substr(std::min(description.find_first_not_of("<>|="), description.size()));
    if (code.starts_with('O')) {
      fail(name_, "the array holds pickled objects, which are never loaded; save it as numbers");
    }
    for (const TypeCode& known : kTypeCodes) {
      if (known.code == code) {
        return {known.element.dtype, known.element.is_unsigned, description.starts_with('>')};
      }
    }
    fail(name_, message("the dtype {} is not supported; use bool, an integer, float16 to "
                        "float64, complex64 or complex128",
                        excerpt(description)));
  }

  Shape shape() {
    Shape extents;
    expect("(");
    while (!accept(")")) {
      std::int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc{} || extent < 0) refuse("a size");
      if (extents.size() == Tensor::kMaxRank) {
        fail(name_, message("the array has more than {} axes", Tensor::kMaxRank));
      }
      extents.push_back(extent);
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2's long integers
      if (!accept(",") && !rest_.starts_with(')')) refuse("a comma");
    }
    return extents;
  }

  std::string_view rest_;
  std::string_view name_;
};

}  // namespace

StoredArray read_npy(std::shared_ptr<Bytes> bytes) {
  // The magic, two bytes of version, then the header's length: 16 bits in version 1, else 32.
  const std::string& name = bytes->name();
  if (bytes->start(std::ssize(kNpyMagic)) != kNpyMagic) {
    fail(name, "not a .npy file: it does not start with NumPy's signature");
  }
  const std::string lead = bytes->read(0, 12);
  const int version = load<std::uint8_t>(lead, 6);
  if (version < 1 || version > 3) {
    fail(name, message(".npy version {} is not supported; 1 to 3 are", version));
  }
  const std::int64_t start = version == 1 ? 10 : 12;
  const std::int64_t length =
      version == 1 ? load<std::uint16_t>(lead, 8) : load<std::uint32_t>(lead, 8);
  if (length > kMaxHeaderBytes) {
    fail(name, message("the .npy header is {} long; the limit is {}", format_bytes(length),
                       format_bytes(kMaxHeaderBytes)));
  }
  const std::string header = bytes->read(start, length);
  StoredArray array{std::move(bytes), start + length};
  HeaderParser(header, name).parse(array);
  // In an archive, this also makes sure that reading the array reaches the checksum.
  if (const std::int64_t held = array.bytes->size() - array.offset; held > array.stored_bytes()) {
    fail(name, message("damaged, or several arrays in one file: {} bytes follow the array of {}",
                       held - array.stored_bytes(), to_string(array.shape)));
  }
  return array;
}

std::string npy_header(const Shape& shape, Dtype dtype) {
  return npy_header(shape, message("<{}{}", is_floating(dtype) ? 'f' : 'i', item_size(dtype)));
}

std::string npy_header(const Shape& shape, std::string_view type) {
  constexpr std::size_t kLeadBytes = 10;
  constexpr std::size_t kAlignment = 64;
  std::string extents;
  for (const std::int64_t extent : shape) extents += message("{}, ", extent);
  std::string text =
      message("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", type, extents);
  text.append(kAlignment - 1 - (kLeadBytes + text.size()) % kAlignment, ' ');
  text += '\n';
  const auto length = static_cast<std::uint16_t>(text.size());
  return message("{}{}{}{}{}", kNpyMagic, '\1', '\0', bytes_of(&length), text);
}

}  // namespace gunwale::io
