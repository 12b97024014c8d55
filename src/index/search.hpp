// A search of one snapshot. Codes rule out most rows where they can, and the engine does the rest.
#pragma once

#include "gunwale/neighbors.hpp"
#include "index/selection.hpp"

namespace gunwale::detail {

class Search {
 public:
  /// `only` may be null.
  Search(std::string_view op, std::shared_ptr<const Snapshot> snapshot, const SearchOptions& given,
         Selected* only);
  /// Waits for the device, since the snapshot's memory may go with it.
  ~Search();
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  [[nodiscard]] Neighbors nearest(const Rows& queries, int64_t k) const;
  void nearest(const Rows& queries, int64_t k, NeighborSink& sink);
  [[nodiscard]] RadiusNeighbors within(const Rows& queries, double radius) const;
  void within(const Rows& queries, double radius, PairSink& sink);
  [[nodiscard]] Ranks ranks(const Rows& queries, const Tensor& targets) const;

 private:
  /// Each query's excluded rows among those searched, in compressed rows and without repeats.
  struct Lists {
    std::vector<int64_t> offsets;
    std::vector<Slot> slots;
    int64_t longest = 0;
  };

  void read_exclusions(const Exclusions& exclude);
  void require_lists_for(const Rows& queries) const;
  /// The options for the engine, with the exclusions as positions among `rows`.
  [[nodiscard]] DistanceOptions excluding(const Subset& rows, const Subset::Layout& layout) const;
  [[nodiscard]] Neighbors drop_and_pad(const Neighbors& found, int64_t k) const;
  /// Calls `search(first, queries)` for bands of so many, with the lists and the progress of each.
  void for_each_band(const Rows& queries, int64_t band_rows, Sink& sink,
                     const std::function<void(int64_t, const Tensor&)>& search);

  std::string_view op_;
  std::shared_ptr<const Snapshot> snapshot_;
  DistanceOptions options_;
  bool is_filtered_;
  Subset rows_;
  Lists lists_;
};

// nearest.cpp
/// `k` must be from 0 to the number of rows, and `options` exclude none.
Neighbors nearest_among(const Subset& rows, const Rows& queries, int64_t k,
                        const DistanceOptions& options);

}  // namespace gunwale::detail
