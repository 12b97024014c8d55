// Finds the slot of an id, in eight bytes an entry.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "index/kernels.hpp"

namespace gunwale::detail {

/// Entries are only hints, which the reader checks against its own snapshot. So none is ever taken
/// out, and readers need no lock while one writer inserts.
class IdTable {
 public:
  /// The low half of a slot has room for a few bits of the id's hash beside the row.
  static constexpr int kRowBits = 20;

  /// The first call makes room for more than `rows` entries, and lets `fill` insert them.
  template <class Fill>
  void build_once(int64_t rows, Fill fill) {
    if (is_built_) return;
    const std::lock_guard lock(mutex_);
    if (is_built_) return;
    entries_ = std::vector<std::atomic<uint64_t>>(rows + rows * 3 / 5 + 64);
    fill();
    is_built_ = true;
  }

  /// Whether it is built, has room for `more` entries, and is not far too large for so many rows.
  [[nodiscard]] bool suits(int64_t rows, int64_t more) const {
    return is_built_ && used_ + more < std::ssize(entries_) / 8 * 7 &&
           std::ssize(entries_) < 3 * rows + 1024;
  }

  void insert(int64_t id, Slot slot) {
    std::size_t at = place_of(id);
    while (entries_[at].load(std::memory_order_relaxed) != 0) at = next(at);
    entries_[at].store(tag_of(id) | static_cast<uint64_t>(slot), std::memory_order_relaxed);
    ++used_;
  }

  /// The first hinted slot that `holds` the id, or -1.
  template <class Holds>
  [[nodiscard]] Slot find(int64_t id, Holds holds) const {
    for (std::size_t at = place_of(id);; at = next(at)) {
      const uint64_t entry = entries_[at].load(std::memory_order_relaxed);
      if (entry == 0) return -1;
      const auto slot = static_cast<Slot>(entry & ~kTagMask);
      if ((entry & kTagMask) == tag_of(id) && holds(slot)) return slot;
    }
  }

 private:
  static constexpr uint64_t kTagMask = 0xffffffffU >> kRowBits << kRowBits;

  static uint64_t hash_of(int64_t id) {
    const uint64_t mixed = static_cast<uint64_t>(id) * 0x9e3779b97f4a7c15U;
    return (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93U;
  }
  /// Never 0, which marks a free place.
  static uint64_t tag_of(int64_t id) { return (hash_of(id) & kTagMask) | uint64_t{1} << kRowBits; }
  [[nodiscard]] std::size_t place_of(int64_t id) const {
    return static_cast<std::size_t>(static_cast<__uint128_t>(hash_of(id)) * entries_.size() >> 64);
  }
  [[nodiscard]] std::size_t next(std::size_t at) const {
    return at + 1 < entries_.size() ? at + 1 : 0;
  }

  std::mutex mutex_;
  std::atomic<bool> is_built_ = false;
  std::vector<std::atomic<uint64_t>> entries_;
  int64_t used_ = 0;
};

}  // namespace gunwale::detail
