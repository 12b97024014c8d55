// The writers that `create_distance_file` and its kin choose between.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "gunwale/io.hpp"
#include "io/output.hpp"

namespace gunwale::io {

/// Counts a result's values, so that one with some missing is never committed.
class Completion {
 public:
  void begin(std::int64_t total) { total_ = total; }
  /// Throws unless `count` values from `position` on lie inside the result and, if `in_order`,
  /// follow the last ones.
  void add(const Output& output, std::int64_t position, std::int64_t count, bool in_order);
  void require_all(const Output& output) const;

 private:
  std::int64_t total_ = -1;
  std::int64_t done_ = 0;
};

std::unique_ptr<DistanceFile> create_npy(const std::string& path, const WriteOptions& options);
std::unique_ptr<NeighborFile> create_npz(const std::string& path, const WriteOptions& options);

/// These need `options.base` to be set if `options.queries` is.
std::unique_ptr<DistanceFile> create_distance_table(const std::string& path, char separator,
                                                    const WriteOptions& options);
std::unique_ptr<NeighborFile> create_neighbor_table(const std::string& path, char separator,
                                                    const WriteOptions& options);
std::unique_ptr<PairFile> create_pair_table(const std::string& path, char separator,
                                            const WriteOptions& options);

}  // namespace gunwale::io
