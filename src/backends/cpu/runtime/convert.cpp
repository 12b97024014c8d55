// A conversion gathers stored elements into a chunk, changes their dtype there in SIMD loops, and
// scatters them. Each step is left out where it has nothing to do.
#include "backends/cpu/runtime/convert.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/runtime/convert_loops.hpp"
#include "backends/shared/array/stored_bits.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

/// Calls `visitor` with a std::integral_constant that holds an element's size.
template <class Visitor>
void visit_size(int64_t item, const Visitor& visitor) {
  // clang-format off
  switch (item) {
    case 1: return visitor(std::integral_constant<int64_t, 1>());
    case 2: return visitor(std::integral_constant<int64_t, 2>());
    case 4: return visitor(std::integral_constant<int64_t, 4>());
    case 8: return visitor(std::integral_constant<int64_t, 8>());
    default: return visitor(std::integral_constant<int64_t, 16>());
  }
  // clang-format on
}

void move_elements(void* to, int64_t to_stride, const void* from, int64_t from_stride,
                   int64_t count, int64_t item) {
  auto* target = static_cast<std::byte*>(to);
  const auto* source = static_cast<const std::byte*>(from);
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(target, source, count * item);
    return;
  }
  visit_size(item, [=](auto size) {
    if (to_stride == 1 && from_stride == 0) {
      std::array<std::byte, size> value{};
      std::memcpy(value.data(), source, size);
      for (int64_t i = 0; i < count; ++i) std::memcpy(target + i * size, value.data(), size);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(target + i * to_stride * size, source + i * from_stride * size, size);
    }
  });
}

/// Applies the lazy flags of `run` to adjacent elements of its dtype, by flipping sign bits.
void apply_flags(const Run& run, void* to, const void* from, int64_t count) {
  const bool complex = is_complex(run.dtype);
  visit_bits(real_dtype(run.dtype), [=]<class Bits>(Bits) {
    constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
    const Bits even = run.neg ? kSign : 0;
    const Bits odd = run.neg != run.conj ? kSign : 0;
    const auto flip = [=](int64_t at, Bits mask) {
      Bits bits = 0;
      std::memcpy(&bits, static_cast<const Bits*>(from) + at, sizeof(Bits));
      bits ^= mask;
      std::memcpy(static_cast<Bits*>(to) + at, &bits, sizeof(Bits));
    };
    const int64_t parts = complex ? 2 * count : count;
    for (int64_t i = 0; i < parts / 2; ++i) {
      flip(2 * i, even);
      flip(2 * i + 1, odd);
    }
    if (parts % 2 != 0) flip(parts - 1, even);
  });
}

/// Changes the dtype of adjacent elements that fit in a chunk.
void change_dtype(void* to, Dtype to_dtype, const void* from, Dtype from_dtype, int64_t count) {
  const Dtype to_part = real_dtype(to_dtype);
  const Dtype from_part = real_dtype(from_dtype);
  const bool to_complex = to_part != to_dtype;
  if (to_complex == (from_part != from_dtype)) {
    return convert_reals(to, to_part, from, from_part, to_complex ? 2 * count : count);
  }
  Chunk parts;
  if (to_complex) {
    convert_reals(parts.bytes, to_part, from, from_part, count);
    std::memset(to, 0, count * item_size(to_dtype));
    move_elements(to, 2, parts.bytes, 1, count, item_size(to_part));
  } else if (to_dtype == Dtype::boolean) {
    convert_reals(parts.bytes, to_dtype, from, from_part, 2 * count);
    for (int64_t i = 0; i < count; ++i) {
      static_cast<std::byte*>(to)[i] = parts.bytes[2 * i] | parts.bytes[2 * i + 1];
    }
  } else {
    move_elements(parts.bytes, 1, from, 2, count, item_size(from_part));
    convert_reals(to, to_part, parts.bytes, from_part, count);
  }
}

bool has_flags(const Run& run) { return run.conj || run.neg; }

int64_t chunk_length(Dtype a, Dtype b) {
  return Chunk::kBytes / std::max(item_size(a), item_size(b));
}

void convert_range(const Elements& to, Dtype to_dtype, const Elements& from, Dtype from_dtype,
                   int64_t begin, int64_t end) {
  void* whole_target = to.in_place(to_dtype, {begin, end - begin});
  const void* whole_source = from.in_place(to_dtype, {begin, end - begin});
  if (whole_target != nullptr && whole_source != nullptr) {
    std::memcpy(whole_target, whole_source, (end - begin) * item_size(to_dtype));
    return;
  }
  const int64_t length = chunk_length(to_dtype, from_dtype);
  Chunk buffer;
  for (int64_t start = begin; start < end; start += length) {
    const Elements::Piece piece{start, std::min(length, end - start)};
    void* target = to.in_place(to_dtype, piece);
    const void* values = from.read(to_dtype, piece, target != nullptr ? target : buffer.bytes);
    if (values != target) to.write(to_dtype, piece, values);
  }
}

/// Reorders a copy whose sides are fastest along different axes into square blocks, so that each
/// cache line is used up while it is held. Returns false, having done nothing, for any other copy.
bool convert_in_blocks(Call& call, const Tensor& to, const Tensor& from) {
  constexpr int64_t kSide = 32;
  const JointLayout joint = JointLayout{to.shape(), {to.strides(), from.strides()}}.merged();
  const Shape& steps = joint.strides[1];
  const std::size_t last = steps.size() - 1;
  const std::size_t across = std::ranges::find(steps, 1) - steps.begin();
  if (across >= last || steps[last] == 0 || steps.size() + 2 > Tensor::kMaxRank) return false;
  if (joint.shape[across] < kSide || joint.shape[last] <= kSide) return false;

  const auto rows = static_cast<int>(across);
  const int64_t height = joint.shape[across] / kSide * kSide;
  const int64_t width = joint.shape[last] / kSide * kSide;
  const auto split = [&](const Tensor& tensor, const Shape& strides) {
    Shape block_shape = joint.shape;
    Shape block_strides = strides;
    for (const std::size_t axis : {across, last}) {
      block_shape[axis] /= kSide;
      block_strides[axis] *= kSide;
      block_shape.push_back(kSide);
      block_strides.push_back(strides[axis]);
    }
    const Tensor whole = restrided(tensor, joint.shape, strides);
    return std::array{restrided(tensor, block_shape, block_strides),
                      whole.slice(rows, height, joint.shape[across]),
                      whole.slice(rows, 0, height).slice(-1, width, joint.shape[last])};
  };
  const auto targets = split(to, joint.strides[0]);
  const auto sources = split(from, steps);
  // The blocks, and the two edges that they leave. None of the three is split again.
  for (std::size_t part = 0; part < targets.size(); ++part)
    convert(call, targets[part], sources[part]);
  return true;
}

}  // namespace

Run Run::along(const Tensor& tensor, int64_t offset) {
  return {static_cast<std::byte*>(tensor.raw_data()) + offset * item_size(tensor.dtype()),
          tensor.dtype(), tensor.rank() > 0 ? tensor.stride(-1) : 1, tensor.is_conj(),
          tensor.is_neg()};
}

Elements::Elements(const Tensor& tensor, int first_axis, int end_axis)
    : row_(Run::along(tensor, 0)), item_(item_size(tensor.dtype())) {
  const auto part = [&](const Shape& all) {
    return Shape(all.begin() + first_axis, all.begin() + end_axis);
  };
  layout_ = JointLayout{part(tensor.shape()), {part(tensor.strides())}}.merged();
  row_.stride = layout_.strides[0].back();
}

void* Elements::adjacent(Piece piece) const {
  const int64_t length = layout_.shape.back();
  if (row_.stride != 1) return nullptr;
  if (layout_.shape.size() > 1 && piece.start % length + piece.count > length) return nullptr;
  return static_cast<std::byte*>(row_.data) + (piece.offset + offset_of(piece.start)) * item_;
}

void* Elements::in_place(Dtype dtype, Piece piece) const {
  return dtype == row_.dtype && !has_flags(row_) ? adjacent(piece) : nullptr;
}

void Elements::move(Piece piece, std::byte* packed, bool storing) const {
  const Shape& shape = layout_.shape;
  const Shape& strides = layout_.strides[0];
  const std::size_t last = shape.size() - 1;
  std::array<int64_t, Tensor::kMaxRank> at;  // NOLINT(*-member-init): filled as far as it is read
  int64_t offset = piece.offset;
  int64_t rest = piece.start;
  for (std::size_t axis = last; axis > 0; --axis) {
    at[axis] = rest % shape[axis];
    rest /= shape[axis];
  }
  at[0] = rest;
  for (std::size_t axis = 0; axis <= last; ++axis) offset += at[axis] * strides[axis];

  for (int64_t left = piece.count; left > 0;) {
    const int64_t count = std::min(left, shape[last] - at[last]);
    std::byte* stored = static_cast<std::byte*>(row_.data) + offset * item_;
    if (storing) {
      move_elements(stored, row_.stride, packed, 1, count, item_);
    } else {
      move_elements(packed, 1, stored, row_.stride, count, item_);
    }
    packed += count * item_;
    left -= count;
    offset -= at[last] * row_.stride;
    at[last] = 0;
    for (std::size_t axis = last; axis-- > 0;) {
      offset += strides[axis];
      if (++at[axis] < shape[axis]) break;
      offset -= shape[axis] * strides[axis];
      at[axis] = 0;
    }
  }
}

const void* Elements::read(Dtype dtype, Piece piece, void* buffer) const {
  if (dtype != row_.dtype) {
    Chunk staging;
    change_dtype(buffer, dtype, read(row_.dtype, piece, staging.bytes), row_.dtype, piece.count);
    return buffer;
  }
  const void* stored = adjacent(piece);
  if (stored == nullptr) {
    move(piece, static_cast<std::byte*>(buffer), false);
    stored = buffer;
  }
  if (!has_flags(row_)) return stored;
  apply_flags(row_, buffer, stored, piece.count);
  return buffer;
}

void Elements::write(Dtype dtype, Piece piece, const void* values) const {
  Chunk staging;
  auto* stored = static_cast<std::byte*>(adjacent(piece));
  std::byte* packed = stored != nullptr ? stored : staging.bytes;
  if (dtype != row_.dtype) {
    change_dtype(packed, row_.dtype, values, dtype, piece.count);
    values = packed;
  }
  if (has_flags(row_)) {
    apply_flags(row_, packed, values, piece.count);
    values = packed;
  }
  if (values != stored) move(piece, static_cast<std::byte*>(const_cast<void*>(values)), true);
}

void convert_run(const Run& to, const Run& from, int64_t count) {
  const int64_t to_item = item_size(to.dtype);
  const int64_t from_item = item_size(from.dtype);
  const int64_t length = chunk_length(to.dtype, from.dtype);
  Chunk gathered;
  Chunk changed;
  for (int64_t start = 0; start < count; start += length) {
    const int64_t some = std::min(length, count - start);
    void* values = static_cast<std::byte*>(from.data) + start * from.stride * from_item;
    void* target = static_cast<std::byte*>(to.data) + start * to.stride * to_item;
    void* packed = to.stride == 1 ? target : changed.bytes;
    if (from.stride != 1) {
      move_elements(gathered.bytes, 1, std::exchange(values, gathered.bytes), from.stride, some,
                    from_item);
    }
    if (has_flags(from))
      apply_flags(from, gathered.bytes, std::exchange(values, gathered.bytes), some);
    if (to.dtype != from.dtype) {
      change_dtype(packed, to.dtype, std::exchange(values, packed), from.dtype, some);
    }
    if (has_flags(to)) apply_flags(to, packed, std::exchange(values, packed), some);
    if (values != target) move_elements(target, to.stride, values, 1, some, to_item);
  }
}

void convert(const Tensor& to, const Tensor& from) {
  if (to.numel() == 0) return;
  convert_range(Elements(to), to.dtype(), Elements(from), from.dtype(), 0, to.numel());
}

void convert(Call& call, const Tensor& to, const Tensor& from) {
  if (to.numel() == 0 || (to.numel() > Chunk::kBytes && convert_in_blocks(call, to, from))) return;
  const Elements target(to);
  const Elements source(from);
  for_ranges(call, to.numel(), [&](int64_t begin, int64_t end) {
    convert_range(target, to.dtype(), source, from.dtype(), begin, end);
  });
}

void for_ranges(Call& call, int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  // Less than the shortest does not repay waking a thread. The longest spans whole huge pages, so
  // that two threads do not fault on the same one.
  constexpr uint64_t kShortest = 64 * kKiB;
  constexpr uint64_t kLongest = 2 * kMiB;
  const auto length = static_cast<int64_t>(
      std::bit_floor(std::clamp<uint64_t>(count / (4 * call.threads()), kShortest, kLongest)));
  if (count <= length) return body(0, count);
  parallel_for(call, ceil_div(count, length), [&](int64_t task, int /*worker*/) {
    body(task * length, std::min(count, (task + 1) * length));
  });
}

}  // namespace gunwale::detail::cpu
