// One change to an index: a draft of its next snapshot. Nothing that a reader can see is written.
#pragma once

#include "index/placement.hpp"

namespace gunwale::detail {

class Change {
 public:
  Change(Call& call, const Budget& budget, const Snapshot& before)
      : call_(call), before_(before), draft_(before), placement_(call, budget, draft_) {}

  void require_room(int64_t rows) const { placement_.require_room(rows); }
  /// Returns the ids that were there. It must come before `add`.
  std::vector<int64_t> remove(std::span<const int64_t> ids);
  /// None of the ids may be there. `later_rows` are yet to come, in other changes.
  void add(const Rows& rows, std::span<const int64_t> ids, int64_t later_rows);
  void reserve_ids(int64_t next_id) { draft_.next_id = std::max(draft_.next_id, next_id); }

  /// Rewrites the segments that have grown wasteful or many, and waits for the device.
  Snapshot finish();

 private:
  void append_to_open(const RowRun& run);
  void close_open();
  /// A segment with room for `capacity` rows, coded in a frame that suits `sample`.
  [[nodiscard]] Segment new_segment(int64_t capacity, const RowSet& sample, int64_t later_rows,
                                    const Rows& stored = {});
  int64_t insert(Segment segment);
  void append(Segment& segment, const RowRun& run, int64_t first, int64_t count,
              bool with_rows = true);
  void encode(const Storage& storage, int64_t first, const Tensor& rows) const;
  [[nodiscard]] Tensor in_own_dtype(const Tensor& rows) const;
  [[nodiscard]] std::shared_ptr<const Frame> frame_for(const RowSet& rows) const;

  void tidy();
  [[nodiscard]] std::vector<int64_t> next_to_rewrite() const;
  void rewrite(const std::vector<int64_t>& numbers);
  void update_table();

  Call& call_;
  const Snapshot& before_;
  Snapshot draft_;
  Placement placement_;
  /// Full segments whose rows have drifted from the frame that they were opened with.
  std::vector<int64_t> drifted_;
  bool needs_tidying_ = false;
};

}  // namespace gunwale::detail
