// Brings rows to the device that computes, from wherever they are, and prepares them.
#pragma once

#include <array>
#include <span>

#include "pairs/engine/job.hpp"
#include "pairs/engine/mirror.hpp"
#include "pairs/engine/row_set.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail {

/// Rows of batch x count x features: a tensor with three axes, or a source, repeated.
class RowStack {
 public:
  /// A tensor with two axes is a batch of one.
  explicit RowStack(const Rows& rows, int64_t repeats = 1);
  /// The rows of a matrix that `picks` names, in that order. A screen calls them by those names.
  /// The picks must not change while this is in use. It needs Job::picks_rows.
  RowStack(const Rows& rows, std::span<const int64_t> picks);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] int64_t batch() const { return source_ != nullptr ? repeats_ : tensor_.size(0); }
  [[nodiscard]] const int64_t* picks() const { return picks_.data(); }
  [[nodiscard]] int64_t count() const {
    if (picks() != nullptr) return std::ssize(picks_);
    return source_ != nullptr ? source_->rows() : tensor_.size(1);
  }
  /// True if both stand for the same elements.
  [[nodiscard]] bool same_as(const RowStack& other) const;

  /// Fills the contiguous host tensor `block`, which has three axes and the rows' dtype, or is
  /// complex128 for int64s that are to be split.
  void read(const Call& call, int64_t element, int64_t first, const Tensor& block) const;

 private:
  Tensor tensor_;
  RowSource* source_;
  int64_t repeats_;
  std::span<const int64_t> picks_;
  /// What the picks are from. Its address also tells these picks from later ones in their place.
  std::shared_ptr<const Rows> picked_from_;
};

/// A second queue of a GPU, for copies that overlap its kernels. Buffers that it uses must be
/// declared before it, since it waits for its copies as it is destroyed.
class CopyLane {
 public:
  CopyLane() = default;
  ~CopyLane();
  CopyLane(const CopyLane&) = delete;
  CopyLane& operator=(const CopyLane&) = delete;

  DeviceQueue& queue(const Call& call);

 private:
  std::shared_ptr<DeviceQueue> queue_;
};

/// What one side's rows may be.
struct RowSupply {
  const Operand& operand;
  /// Given if the rows are those of a RowSet.
  const RowSet* held = nullptr;
  bool has_picks = false;
};

/// Gives kernels a tensor of rows on their device.
class RowTransport {
 public:
  RowTransport(Workspace& workspace, RowSupply supply, int64_t batch, int64_t count);

  /// Loads rows [first, first + count) of every element into `prepared`, and returns them.
  Tensor load(Call& call, const PairKernels& kernels, const RowStack& rows, int64_t first,
              int64_t count, PreparedRows& prepared);

 private:
  Tensor bring(Call& call, const RowStack& rows, int64_t first, int64_t count);
  void upload(Call& call, const RowStack& rows, int64_t first, const Tensor& target);
  /// The held rows as 1 x count x features, in `raw_` unless they lie side by side.
  Tensor collect(Call& call, const RowStack& rows, int64_t first, int64_t count);

  bool resident_;
  const RowSet* held_;
  Mirror ids_;
  int64_t features_;
  int64_t chunk_rows_ = 0;
  Tensor raw_;
  /// One is filled on the host while the other is on its way.
  std::array<Tensor, 2> chunks_;
  std::array<std::shared_ptr<Event>, 2> chunk_sent_;
  std::size_t next_chunk_ = 0;
  std::shared_ptr<Event> raw_consumed_;
  CopyLane lane_;
};

/// One side's prepared rows, loaded again only when other rows are asked for.
class RowFeed {
 public:
  RowFeed(Workspace& workspace, const PairKernels& kernels, RowSupply supply, Side side,
          int64_t batch, int64_t count)
      : kernels_(kernels),
        prepared_(kernels.make_rows(workspace, side, batch, count)),
        transport_(workspace, supply, batch, count) {}

  const PreparedRows& get(Call& call, const RowStack& rows, int64_t first, int64_t count);
  /// Those rows as they were given, on the device.
  [[nodiscard]] const Tensor& given() const { return given_; }
  /// For when the rows have changed, or the kernels have been fitted anew.
  void forget() { held_.reset(); }

 private:
  const PairKernels& kernels_;
  std::unique_ptr<PreparedRows> prepared_;
  RowTransport transport_;
  std::optional<RowStack> held_;
  Tensor given_;
};

}  // namespace gunwale::detail
