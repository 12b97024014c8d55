// An index at one moment. A change makes a new snapshot, which shares all that it leaves alone.
#pragma once

#include "index/id_table.hpp"
#include "index/schema.hpp"

namespace gunwale::detail {

/// A bit for each row that a segment has room for.
struct Mask {
  std::vector<std::uint32_t> words;
  /// On the index's device, for a scan of codes.
  Tensor copy{};

  Mask(int64_t rows, bool value) : words(ceil_div(rows, 32), value ? ~0U : 0) {}
  [[nodiscard]] bool has(int64_t row) const { return (words[row / 32] >> row % 32 & 1) != 0; }
  /// Returns whether that changed the bit.
  bool set(int64_t row, bool value) {
    if (has(row) == value) return false;
    words[row / 32] ^= 1U << row % 32;
    return true;
  }
  /// Makes the copy, after which the words may not change.
  void publish(const Schema& schema, const Context& context);
};

/// Room for a segment's rows. Each is written once, before a snapshot counts it.
struct Storage {
  /// No other storage in the process has it, unless the same rows have been moved there.
  int64_t serial = 0;
  int64_t capacity = 0;
  /// These are tensors on the index's device or on the host, or FileRows.
  Rows rows;
  std::array<Rows, kPlanes> codes;
  /// On the host, and beside the rows if those are on a GPU.
  Tensor ids;
  Tensor device_ids;
  std::shared_ptr<const Frame> frame;
};

inline bool lies_on(const Rows& rows, Device device) {
  return rows.tensor().defined() && rows.device() == device;
}

/// Some rows of a segment.
struct Share {
  /// Null for all that have been written.
  std::shared_ptr<const Mask> mask;
  int64_t count = 0;

  [[nodiscard]] bool has(int64_t row) const { return count > 0 && (!mask || mask->has(row)); }
};

struct Segment {
  /// Null for a number that is not in use.
  std::shared_ptr<const Storage> storage;
  int64_t written = 0;
  /// Those that have not been removed. Its bits are set past `written`.
  Share live;
  bool ids_rise = true;

  [[nodiscard]] const int64_t* ids() const { return address_of<int64_t>(storage->ids); }
  [[nodiscard]] RowRun run_of(const Share& share) const;
};

struct Snapshot {
  std::shared_ptr<const Schema> schema;
  /// In no order. A segment keeps its number for as long as it has rows.
  std::vector<Segment> segments{};
  /// The number of the segment that takes the next few rows, or -1, and the process that may write
  /// it.
  int64_t open = -1;
  int64_t writer = 0;
  int64_t size = 0;
  /// Above every id that there has ever been.
  int64_t next_id = 0;
  bool has_wide_integers = false;
  /// Built by the first lookup.
  std::shared_ptr<IdTable> table = std::make_shared<IdTable>();

  /// -1 for an id that is not there.
  [[nodiscard]] Slot find(int64_t id) const;
  [[nodiscard]] const Segment& segment(Slot slot) const { return segments[segment_of(slot)]; }
};

/// Some of a snapshot's rows.
class Subset {
 public:
  /// All that are live.
  explicit Subset(const Snapshot& snapshot);
  Subset(const Snapshot& snapshot, std::vector<Share> shares)
      : snapshot_(&snapshot), shares_(std::move(shares)) {}

  [[nodiscard]] const Snapshot& snapshot() const { return *snapshot_; }
  /// One for each segment.
  [[nodiscard]] const std::vector<Share>& shares() const { return shares_; }
  [[nodiscard]] int64_t size() const;
  [[nodiscard]] bool has(Slot slot) const {
    return slot >= 0 && shares_[segment_of(slot)].has(row_of_slot(slot));
  }

  /// As the engine takes them, and where each lies there.
  struct Layout {
    std::shared_ptr<RowSet> rows;
    std::vector<int64_t> run_of_segment;

    [[nodiscard]] int64_t position(Slot slot) const {
      return rows->position(run_of_segment[segment_of(slot)], row_of_slot(slot));
    }
  };
  [[nodiscard]] Layout lay_out(const Context& context) const;

 private:
  const Snapshot* snapshot_;
  std::vector<Share> shares_;
};

/// Collects slots, in any order and with repeats.
class SubsetBuilder {
 public:
  explicit SubsetBuilder(const Snapshot& snapshot)
      : snapshot_(snapshot), masks_(snapshot.segments.size()), shares_(snapshot.segments.size()) {}

  /// Passes over -1.
  void add(Slot slot);
  /// For a subset that codes are scanned for.
  void publish(const Context& context) const;
  [[nodiscard]] Subset build() const { return {snapshot_, shares_}; }

 private:
  const Snapshot& snapshot_;
  std::vector<std::shared_ptr<Mask>> masks_;
  std::vector<Share> shares_;
};

/// One axis of integers, on the host.
std::vector<int64_t> read_ids(std::string_view op, std::string_view name, const Tensor& ids,
                              const Context& context);

}  // namespace gunwale::detail
