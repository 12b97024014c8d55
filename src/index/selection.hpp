// The rows of a Selection's ids, kept up to date as an index changes.
#pragma once

#include "index/snapshot.hpp"

namespace gunwale::detail {

class Selected {
 public:
  explicit Selected(std::vector<int64_t> ids) : ids_(std::move(ids)) {}

  /// Any number of threads may ask.
  Subset in(const Snapshot& snapshot, const Context& context);

 private:
  /// What a segment was when its share was found.
  struct Seen {
    int64_t serial = 0;
    int64_t written = 0;
    int64_t removed = 0;
    Share share{};
  };

  static int64_t removed_since(const Seen& seen, const Segment& segment) {
    return segment.written - segment.live.count - seen.removed;
  }
  [[nodiscard]] Share updated(const Seen& seen, const Segment& segment, const Schema& schema,
                              const Context& context) const;

  std::mutex mutex_;
  std::vector<int64_t> ids_;
  bool is_sorted_ = false;
  std::vector<Seen> seen_;
};

}  // namespace gunwale::detail
