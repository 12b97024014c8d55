// Where an index's segments go, and how large they are.
#pragma once

#include "index/snapshot.hpp"

namespace gunwale::detail {

/// The limits that an index keeps to for as long as it lives.
struct Budget {
  /// Bytes of rows and codes on the device.
  int64_t resident = kUnlimited;
  /// Of these, only the sizes of one array count.
  Limits limits{};
};

/// Codes have the first claim on the budget, since every search reads them. Rows take what is left.
/// The rest goes to the host or, if that is the device, to a temporary file.
class Placement {
 public:
  /// It moves rows of `draft` off the device as codes need their room.
  Placement(const Call& call, const Budget& budget, Snapshot& draft)
      : call_(call), budget_(budget), draft_(draft) {}

  /// Of one segment, in an index that will have `total` rows.
  [[nodiscard]] int64_t most_rows(int64_t total) const;
  /// Throws OutOfMemory if so many more rows would have to fit on the device, and do not.
  void require_room(int64_t rows) const;

  /// Without a frame. `later_rows` are yet to come, and `stored` is left where it is, in place of a
  /// copy off the device, unless it is undefined.
  [[nodiscard]] Storage allocate(int64_t capacity, int64_t later_rows,
                                 const Rows& stored = {}) const;

 private:
  [[nodiscard]] const Schema& schema() const { return *draft_.schema; }
  [[nodiscard]] int64_t code_bytes() const;
  /// With its id, on a GPU.
  [[nodiscard]] int64_t row_bytes() const;
  [[nodiscard]] int64_t held(bool with_rows) const;
  void move_rows_off(Segment& segment) const;

  const Call& call_;
  const Budget& budget_;
  Snapshot& draft_;
};

/// Overwrites rows of a Storage's array from `first` on with `from`, which has its dtype.
void write_rows(const Rows& to, int64_t first, const Tensor& from, const Context& context);

}  // namespace gunwale::detail
