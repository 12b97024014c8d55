// The writers that `create_distance_file` and its kin choose between.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "gunwale/io.hpp"
#include "io/output.hpp"

namespace gunwale::io {

/// Counts a result's values, so that one with some missing is never committed, and so that a later
/// run knows where to carry on.
class ResultWriter {
 protected:
  ResultWriter(const std::string& path, const WriteOptions& options) : output_(path, options) {}
  virtual ~ResultWriter() = default;

  /// Checks that the disk can take the values that are left, and gives the state to start from.
  const WriterState& start(const std::string& result, std::int64_t values, std::int64_t bytes_each);
  /// The parts of the file that `state` covers: all of it, unless it is written out of order.
  [[nodiscard]] virtual std::vector<Extent> written(const WriterState& state) const {
    return {{0, state.bytes}};
  }
  /// Throws unless `count` values from `position` on lie inside the result and, if `in_order`,
  /// follow the last ones.
  void add(std::int64_t position, std::int64_t count, bool in_order);
  void require_all() const;
  /// The file already holds the work of an earlier run, and so its header.
  [[nodiscard]] bool is_resumed() const { return start_.bytes > 0; }

  Output output_;
  WriterState start_;
  std::int64_t total_ = -1;
  std::int64_t done_ = 0;
};

/// A ResultWriter as a DistanceFile, a NeighborFile or a PairFile.
template <class Interface>
class Writer : public Interface, protected ResultWriter {
 public:
  Writer(const std::string& path, const WriteOptions& options) : ResultWriter(path, options) {}

  void reached(const Checkpoint& checkpoint) override { output_.checkpoint({checkpoint, done_}); }
  [[nodiscard]] Checkpoint resumes_from() const override { return start_.checkpoint; }
  [[nodiscard]] bool can_resume() const override { return output_.can_resume(); }

  void commit() override {
    require_all();
    output_.commit();
  }
};

/// "table of 3 x 4 float32". Records keep this, so it must not change.
std::string describe_result(std::string_view format, const Shape& shape, Dtype dtype);

std::unique_ptr<DistanceFile> create_npy(const std::string& path, const WriteOptions& options);
std::unique_ptr<NeighborFile> create_npz(const std::string& path, const WriteOptions& options);

/// These need `options.base` to be set if `options.queries` is.
std::unique_ptr<DistanceFile> create_distance_table(const std::string& path, char separator,
                                                    const WriteOptions& options);
std::unique_ptr<NeighborFile> create_neighbor_table(const std::string& path, char separator,
                                                    const WriteOptions& options);
std::unique_ptr<PairFile> create_pair_table(const std::string& path, char separator,
                                            const WriteOptions& options);

/// A table, or without a separator .npy.
std::unique_ptr<LabelFile> create_labels(const std::string& path, std::optional<char> separator,
                                         const WriteOptions& options);

}  // namespace gunwale::io
