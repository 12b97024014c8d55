// The first pass of a search: plans a scan of the codes, and brings it those that are elsewhere.
#pragma once

#include "gunwale/neighbors.hpp"
#include "index/snapshot.hpp"
#include "pairs/engine/job.hpp"
#include "pairs/engine/run.hpp"

namespace gunwale::detail {

class Scanner {
 public:
  /// Nothing if codes cannot serve these queries, would not be faster, or do not fit the limits.
  /// `k` is 0 for a search under a fixed limit.
  static std::optional<Scanner> plan(const Subset& rows, const Rows& queries, int64_t k,
                                     const DistanceOptions& options);

  /// From the shapes alone.
  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] int64_t band_rows() const { return shape_.queries; }
  /// Whether `keep` can be used.
  [[nodiscard]] bool measures() const { return measures_; }

  // Each of these holds its scratch only while it runs, and returns the band's queries that failed.

  /// Writes the others' neighbours to their rows of `result`.
  std::vector<int64_t> keep(Call& call, Band band, const Neighbors& result) const;
  /// Adds the others' candidates. `radius` is for a search with no k.
  std::vector<int64_t> list(Call& call, Band band, double radius, SubsetBuilder& candidates) const;

 private:
  struct Scratch;

  Scanner(const Subset& rows, Rows queries, Job job);
  [[nodiscard]] bool fit_to_limits();
  void scan(Call& call, Scratch& scratch, Band band, float limit) const;
  void stream(Call& call, Scratch& scratch, int64_t number) const;
  [[nodiscard]] bool reads_queries_in_place() const;
  [[nodiscard]] const Schema& schema() const { return *rows_->snapshot().schema; }

  const Subset* rows_;
  Rows queries_;
  Job job_;
  CodedMetric metric_;
  ScanShape shape_;
  bool measures_ = false;
  /// The rows whose codes are brought to the device at once; 0 if all are there.
  int64_t streamed_rows_ = 0;
};

}  // namespace gunwale::detail
