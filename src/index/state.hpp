// What the copies of an Index share: the current snapshot, and what only its writers touch.
#pragma once

#include <map>
#include <thread>
#include <unordered_map>

#include "gunwale/neighbors.hpp"
#include "index/placement.hpp"

namespace gunwale::detail {

/// What a save needs to know of the earlier ones.
struct SavedState {
  /// For each folder that was opened or saved, the stamp that it had then.
  std::map<std::string, std::string> stamps;
  /// The last of those, and the ids that have changed since. Empty if all must be written.
  std::string last_stamp;
  std::vector<int64_t> changed;
};

struct IndexState {
  IndexState(std::string_view op, const Rows& base, const DistanceOptions& metric,
             const IndexOptions& options);

  [[nodiscard]] std::shared_ptr<const Snapshot> snapshot() const;

  /// Runs `body` as the only writer, in the order of the context's stream.
  void write(std::string_view op, const Context& context, const std::function<void(Call&)>& body);
  // These two are for such a body. Automatic ids start at `next_id` at the earliest.
  std::vector<int64_t> add(Call& call, const Rows& rows, const RowNames& names,
                           int64_t later_rows = 0);
  int64_t remove(Call& call, std::span<const int64_t> ids, int64_t next_id = 0);

  [[nodiscard]] std::string label(int64_t id) const;
  [[nodiscard]] bool has_labels() const;

  Budget budget;
  std::vector<std::string> feature_names;
  SavedState saved;

 private:
  void publish(Snapshot next, std::span<const int64_t> changed);

  /// Held only while the snapshot or the labels are read or replaced.
  mutable std::mutex mutex_;
  std::shared_ptr<const Snapshot> current_;
  std::unordered_map<int64_t, std::string> labels_;
  std::mutex writer_mutex_;
  std::atomic<std::thread::id> writer_;
};

// folder.cpp
void save_index(IndexState& state, const std::string& folder, const SaveOptions& options);
std::shared_ptr<IndexState> open_index(const std::string& folder, const OpenOptions& options);

}  // namespace gunwale::detail
