// Results as text tables.
#include "io/sinks.hpp"

#include "core/arithmetic.hpp"
#include "io/text_results/writer.hpp"

namespace gunwale::io {
namespace {

/// A digit and a separator: the least that a cell takes on disk.
constexpr std::int64_t kMinCellBytes = 2;

template <class Interface>
class Table : public Writer<Interface> {
 public:
  Table(const std::string& path, char separator, const WriteOptions& options)
      : Writer<Interface>(path, options),
        cells_(this->output_, separator),
        queries_(options.queries),
        base_(options.base) {}

 protected:
  CellWriter cells_;
  std::shared_ptr<InputFile> queries_;
  std::shared_ptr<InputFile> base_;
};

/// cdist's matrix, or pdist's distances one to a line. Labels add the rows' names to either.
class DistanceTable final : public Table<DistanceFile> {
 public:
  using Table::Table;

  void begin(const Shape& shape, Dtype dtype) override {
    start(describe_result("table", shape, dtype), detail::product_of(shape), kMinCellBytes);
    labelled_ = (queries_ && queries_->has_labels()) || (base_ && base_->has_labels());
    condensed_ = shape.size() != 2;
    columns_ = condensed_ ? 1 : shape[1];
    if (is_resumed()) return skip_finished();
    if (!labelled_) return;
    if (condensed_) {
      cells_.header({"first", "second", "distance"});
      return;
    }
    cells_.text("");
    for (std::int64_t column = 0; column < columns_; ++column) cells_.row_name(base_.get(), column);
    cells_.end_line();
  }

  void write(std::int64_t position, const Tensor& values) override {
    const std::int64_t count = values.numel();
    add(position, count, true);
    const Floats distances(values);
    for (std::int64_t i = 0; i < count; ++i) {
      if (column_ == 0 && labelled_) name_line();
      cells_.number(distances, i);
      if (++column_ == columns_) {
        cells_.end_line();
        column_ = 0;
      }
    }
  }

  [[nodiscard]] bool sequential() const override { return true; }

 private:
  void skip_finished() {
    if (done_ == 0) return;
    column_ = done_ % columns_;
    if (column_ > 0) cells_.continue_line();
    if (!condensed_) {
      row_ = detail::ceil_div(done_, columns_);
    } else if (labelled_) {
      const std::int64_t rows = base_->rows();
      row_ = detail::largest_passing(0, rows - 2, [&](std::int64_t row) {
        return detail::condensed_origin(rows, row) + row + 1 < done_;
      });
      partner_ = done_ - 1 - detail::condensed_origin(rows, row_);
    }
  }

  void name_line() {
    if (!condensed_) {
      cells_.row_name(queries_.get(), row_++);
      return;
    }
    if (++partner_ == base_->rows()) partner_ = ++row_ + 1;
    cells_.row_name(base_.get(), row_);
    cells_.row_name(base_.get(), partner_);
  }

  bool labelled_ = false;
  bool condensed_ = false;
  std::int64_t columns_ = 0;
  std::int64_t column_ = 0;
  std::int64_t row_ = 0;
  /// The second row of pdist's latest pair.
  std::int64_t partner_ = 0;
};

class NeighborTable final : public Table<NeighborFile> {
 public:
  using Table::Table;

  void begin(std::int64_t queries, std::int64_t k, Dtype dtype) override {
    const Shape shape{queries, k};
    start(describe_result("neighbors", shape, dtype), detail::product_of(shape), 4 * kMinCellBytes);
    k_ = k;
    if (!is_resumed()) cells_.header({"query", "rank", "neighbor", "distance"});
  }

  void write(std::int64_t first_query, const Tensor& distances, const Tensor& indices) override {
    const std::int64_t count = distances.numel();
    add(first_query * k_, count, true);
    const Floats values(distances);
    const std::int64_t* neighbors = indices.data<std::int64_t>();
    for (std::int64_t i = 0; i < count; ++i) {
      cells_.row_name(queries_.get(), first_query + i / k_);
      cells_.integer(i % k_ + 1);
      cells_.row_name(base_.get(), neighbors[i]);
      cells_.number(values, i);
      cells_.end_line();
    }
  }

 private:
  std::int64_t k_ = 0;
};

class PairTable final : public Table<PairFile> {
 public:
  using Table::Table;

  void begin(Dtype dtype) override {
    start("pairs of " + to_string(dtype), 0, 0);  // any number of pairs is a whole result
    if (!is_resumed()) cells_.header({"query", "neighbor", "distance"});
  }

  void write(std::int64_t first_query, const Tensor& offsets, const Tensor& indices,
             const Tensor& distances) override {
    const Floats values(distances);
    const std::int64_t* starts = offsets.data<std::int64_t>();
    const std::int64_t* neighbors = indices.data<std::int64_t>();
    const std::int64_t queries = offsets.numel() - 1;
    for (std::int64_t query = 0; query < queries; ++query) {
      for (std::int64_t i = starts[query]; i < starts[query + 1]; ++i) {
        cells_.row_name(queries_.get(), first_query + query);
        cells_.row_name(base_.get(), neighbors[i]);
        cells_.number(values, i);
        cells_.end_line();
      }
    }
  }
};

}  // namespace

std::unique_ptr<DistanceFile> create_distance_table(const std::string& path, char separator,
                                                    const WriteOptions& options) {
  return std::make_unique<DistanceTable>(path, separator, options);
}

std::unique_ptr<NeighborFile> create_neighbor_table(const std::string& path, char separator,
                                                    const WriteOptions& options) {
  return std::make_unique<NeighborTable>(path, separator, options);
}

std::unique_ptr<PairFile> create_pair_table(const std::string& path, char separator,
                                            const WriteOptions& options) {
  return std::make_unique<PairTable>(path, separator, options);
}

}  // namespace gunwale::io
