// Inputs and results that need not fit in memory. All methods run on the calling thread.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>

#include "gunwale/tensor.hpp"

namespace gunwale {

/// A matrix that is read a range of rows at a time, in any order and more than once.
class RowSource {
 public:
  virtual ~RowSource() = default;
  [[nodiscard]] virtual std::int64_t rows() const = 0;
  [[nodiscard]] virtual std::int64_t features() const = 0;
  [[nodiscard]] virtual Dtype dtype() const = 0;
  /// Fills `block`, a contiguous host tensor of count x features, from row `first` on.
  virtual void read(std::int64_t first, const Tensor& block) = 0;
};

/// An input of a distance op: a tensor, a source, or nothing where an op allows that.
class Rows {
 public:
  Rows() = default;
  Rows(Tensor tensor) : tensor_(std::move(tensor)) {}
  template <std::derived_from<RowSource> Source>
  Rows(std::shared_ptr<Source> source) : source_(std::move(source)) {}

  [[nodiscard]] bool defined() const { return source_ != nullptr || tensor_.defined(); }
  [[nodiscard]] Shape shape() const {
    return source_ ? Shape{source_->rows(), source_->features()} : tensor_.shape();
  }
  [[nodiscard]] Dtype dtype() const { return source_ ? source_->dtype() : tensor_.dtype(); }
  [[nodiscard]] Device device() const { return tensor_.device(); }
  /// Undefined for a source.
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  /// Null for a tensor.
  [[nodiscard]] RowSource* source() const { return source_.get(); }

 private:
  Tensor tensor_;
  std::shared_ptr<RowSource> source_;
};

/// How far a result has come: its first `rows` rows or queries are finished, and so are the first
/// `band_columns` columns of the next `band_rows` rows. It does not depend on the size of the
/// tiles.
struct Checkpoint {
  std::int64_t rows = 0;
  std::int64_t band_rows = 0;
  std::int64_t band_columns = 0;
};

/// What lets a sink that keeps its values continue a call that was stopped.
class Sink {
 public:
  virtual ~Sink() = default;
  /// All that `checkpoint` covers has been written, nothing else has, and more is to come.
  virtual void reached(const Checkpoint& /*checkpoint*/) {}
  /// Asked once, after `begin`: a checkpoint of an earlier call with the same inputs and options.
  /// What it covers is neither computed nor written, nor counted in progress or `max_pairs`.
  [[nodiscard]] virtual Checkpoint resumes_from() const { return {}; }
};

/// Takes a dense result as runs of consecutive elements, each element once.
///
/// Like the sinks below, it is given contiguous host tensors that are valid during the call only,
/// and `begin` comes once, after the arguments and the plan have been accepted.
class TileSink : public Sink {
 public:
  /// `shape` is rows x columns for cdist and one axis for pdist.
  virtual void begin(const Shape& shape, Dtype dtype) = 0;
  /// `values` has one axis and belongs at element `position` of the row-major result.
  virtual void write(std::int64_t position, const Tensor& values) = 0;
  /// True if each run must start where the last one ended, as on a pipe.
  [[nodiscard]] virtual bool sequential() const { return false; }
};

/// Takes the result of `knn` in query order.
class NeighborSink : public Sink {
 public:
  virtual void begin(std::int64_t queries, std::int64_t k, Dtype dtype) = 0;
  /// Both are count x k; `indices` is int64.
  virtual void write(std::int64_t first_query, const Tensor& distances, const Tensor& indices) = 0;
};

/// Takes the result of `radius_neighbors`, ordered by query and then by neighbour.
class PairSink : public Sink {
 public:
  virtual void begin(Dtype dtype) = 0;
  /// Query `first_query + i` owns entries `offsets[i]` to `offsets[i + 1]`, and `offsets[0]` is 0.
  /// A query with very many neighbours comes in several calls; one with none may come in none.
  virtual void write(std::int64_t first_query, const Tensor& offsets, const Tensor& indices,
                     const Tensor& distances) = 0;
};

}  // namespace gunwale
