// Copies between any dtypes and strides on the host.
#pragma once

#include <cstddef>

#include "core/call.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::cpu {

/// Evenly spaced elements.
struct Run {
  void* data;
  Dtype dtype;
  int64_t stride = 1;
  bool conj = false;
  bool neg = false;

  /// Along the last axis of `tensor`, from `offset` elements past its origin.
  static Run along(const Tensor& tensor, int64_t offset);
};

void convert_run(const Run& to, const Run& from, int64_t count);
void convert(const Tensor& to, const Tensor& from);
/// The same on the call's threads.
void convert(Call& call, const Tensor& to, const Tensor& from);

/// Room for the elements that are worked on at once. A few of these fit in the nearest cache.
struct alignas(64) Chunk {
  static constexpr int64_t kBytes = 4096;
  std::byte bytes[kBytes];
};

/// Some axes of a tensor, as a row-major sequence that is read and written a piece at a time. A
/// piece must fit in a Chunk, both as stored and as converted.
class Elements {
 public:
  explicit Elements(const Tensor& tensor) : Elements(tensor, 0, tensor.rank()) {}
  Elements(const Tensor& tensor, int first_axis, int end_axis);

  /// `count` elements from number `start`, in the walk that begins `offset` elements past the
  /// tensor's origin.
  struct Piece {
    int64_t start;
    int64_t count;
    int64_t offset = 0;
  };

  [[nodiscard]] int64_t offset_of(int64_t index) const {
    return layout_.shape.size() == 1 ? index * row_.stride : layout_.offset_of(0, index);
  }

  /// The tensor's own memory if it holds the piece as an array of `dtype`, else null. This piece
  /// may be of any size.
  [[nodiscard]] void* in_place(Dtype dtype, Piece piece) const;
  /// The piece as an array of `dtype`: in place, or else in `buffer`.
  const void* read(Dtype dtype, Piece piece, void* buffer) const;
  void write(Dtype dtype, Piece piece, const void* values) const;

 private:
  /// The stored bytes, if they are adjacent.
  [[nodiscard]] void* adjacent(Piece piece) const;
  void move(Piece piece, std::byte* packed, bool storing) const;

  JointLayout layout_;
  Run row_;
  int64_t item_;
};

/// Runs `body(begin, end)` over [0, count) on the call's threads. Ranges begin at multiples of
/// Chunk::kBytes, so their chunks are the same for any number of threads.
void for_ranges(Call& call, int64_t count, const std::function<void(int64_t, int64_t)>& body);

}  // namespace gunwale::detail::cpu
