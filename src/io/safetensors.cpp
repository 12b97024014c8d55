// .safetensors: the header's length, a JSON object with an entry per tensor, then the elements.
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/arithmetic.hpp"
#include "io/array_choice.hpp"
#include "io/formats.hpp"
#include "io/text.hpp"

namespace gunwale::io {
namespace {

constexpr std::int64_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::int64_t kMaxHeaderBytes = std::int64_t{16} << 20;
constexpr int kMaxDepth = 8;

struct TypeName {
  std::string_view name;
  Element element;
};

constexpr std::array<TypeName, 14> kTypeNames{{
    {"BOOL", {Dtype::boolean}},
    {"U8", {Dtype::uint8}},
    {"U16", {Dtype::int16, true}},
    {"U32", {Dtype::int32, true}},
    {"U64", {Dtype::int64, true}},
    {"I8", {Dtype::int8}},
    {"I16", {Dtype::int16}},
    {"I32", {Dtype::int32}},
    {"I64", {Dtype::int64}},
    {"F16", {Dtype::float16}},
    {"BF16", {Dtype::bfloat16}},
    {"F32", {Dtype::float32}},
    {"F64", {Dtype::float64}},
    {"C64", {Dtype::complex64}},
}};

struct Entry {
  std::string dtype;
  Shape shape;
  Shape data_offsets;
};

/// Keeps the chosen entry alone: a tree of the whole header would take many times its size.
class EntryFinder final : public nlohmann::json::json_sax_t {
 public:
  EntryFinder(std::string_view file, ArrayChoice& choice) : file_(file), choice_(choice) {}

  [[nodiscard]] const Entry& entry() const { return entry_; }

  bool key(std::string& text) override {
    if (depth_ == 1) chosen_ = text != "__metadata__" && choice_.offer(text);
    if (depth_ <= 2) field_ = depth_ == 2 ? text : "";
    return true;
  }

  bool string(std::string& text) override {
    if (chosen_ && depth_ == 2 && field_ == "dtype") entry_.dtype = text;
    return other_value();
  }

  bool number_unsigned(std::uint64_t value) override {
    Shape* sizes = current_sizes();
    if (sizes == nullptr || depth_ != 3 || std::cmp_greater(value, kUnlimited)) {
      return other_value();
    }
    if (sizes->size() == Tensor::kMaxRank) {
      fail(file_, message("the tensor has more than {} axes", Tensor::kMaxRank));
    }
    sizes->push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool null() override { return other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(std::int64_t /*value*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return other_value();
  }
  bool binary(binary_t& /*value*/) override { return other_value(); }
  bool start_object(std::size_t /*size*/) override { return descend(); }
  bool start_array(std::size_t /*size*/) override { return descend(); }
  bool end_object() override { return ascend(); }
  bool end_array() override { return ascend(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    fail(file_, message("the header is not valid JSON at its byte {}", position));
  }

 private:
  Shape* current_sizes() {
    if (chosen_ && field_ == "shape") return &entry_.shape;
    return chosen_ && field_ == "data_offsets" ? &entry_.data_offsets : nullptr;
  }

  bool other_value() {
    if (current_sizes() != nullptr) {
      fail(file_, message("the tensor's {} is not a list of sizes", field_));
    }
    return true;
  }

  bool descend() {
    if (++depth_ > kMaxDepth) {
      fail(file_, message("the header nests deeper than {} levels", kMaxDepth));
    }
    return true;
  }

  bool ascend() {
    --depth_;
    return true;
  }

  std::string_view file_;
  ArrayChoice& choice_;
  Entry entry_;
  int depth_ = 0;
  bool chosen_ = false;
  std::string field_;
};

Element element_named(std::string_view dtype, std::string_view name) {
  std::string supported;
  for (const TypeName& known : kTypeNames) {
    if (known.name == dtype) return known.element;
    supported += message(" {}", known.name);
  }
  fail(name, message("the dtype {} is not supported; these are:{}", excerpt(dtype), supported));
}

}  // namespace

std::string safetensors_header(const std::vector<NamedArray>& arrays) {
  nlohmann::json entries;
  std::int64_t end = 0;
  for (const NamedArray& array : arrays) {
    const auto* type = std::ranges::find_if(kTypeNames, [&](const TypeName& known) {
      return known.element.dtype == array.dtype && !known.element.is_unsigned;
    });
    const std::int64_t begin =
        std::exchange(end, end + detail::product_of(array.shape) * item_size(array.dtype));
    entries[array.name] = {
        {"dtype", type->name}, {"shape", array.shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = entries.dump();
  text.resize(detail::round_up(std::ssize(text), kLengthBytes), ' ');
  const std::uint64_t length = text.size();
  return std::string(bytes_of(&length)) + text;
}

StoredArray read_safetensors(const std::shared_ptr<Bytes>& bytes,
                             const std::optional<std::string>& name) {
  const auto length = load<std::uint64_t>(bytes->read(0, kLengthBytes), 0);
  if (length > kMaxHeaderBytes) {
    fail(bytes->name(), message("the .safetensors header claims {} bytes; the limit is {}", length,
                                format_bytes(kMaxHeaderBytes)));
  }
  const std::string header = bytes->read(kLengthBytes, static_cast<std::int64_t>(length));
  ArrayChoice choice(bytes->name(), name);
  EntryFinder finder(bytes->name(), choice);
  nlohmann::json::sax_parse(header, &finder);
  const std::string full_name = choice.confirm();

  const Entry& entry = finder.entry();
  StoredArray array{bytes, 0, entry.shape, element_named(entry.dtype, full_name)};
  const Shape& range = entry.data_offsets;
  if (range.size() != 2 || range[1] - range[0] != array.stored_bytes()) {
    fail(full_name, message("its data_offsets do not span {} elements of {}",
                            to_string(entry.shape), entry.dtype));
  }
  const std::int64_t data_start = kLengthBytes + std::ssize(header);
  bytes->require(data_start, range[1]);
  array.offset = data_start + range[0];
  return array;
}

}  // namespace gunwale::io
