#include "support/streaming.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/data.hpp"

namespace gunwale::test {
namespace {

void require(bool condition, const char* rule) {
  if (!condition) throw std::logic_error(std::string("broken contract: ") + rule);
}

/// The rules that all sources and sinks share.
class Endpoint {
 public:
  void begin() {
    require(!begun_, "begin comes once");
    begun_ = true;
  }

  void require_begun() const { require(begun_, "begin comes first"); }

  void accept(const Tensor& block, Dtype dtype) const {
    require_begun();
    require(std::this_thread::get_id() == caller_, "calls run on the calling thread");
    require(block.device().is_cpu() && block.is_contiguous(), "blocks are contiguous, on the host");
    require(block.dtype() == dtype, "blocks have the announced dtype");
  }

 private:
  std::thread::id caller_ = std::this_thread::get_id();
  bool begun_ = false;
};

template <class T>
void append(std::vector<T>& values, const Tensor& block) {
  const std::vector<T> more = block.to_vector<T>();
  values.insert(values.end(), more.begin(), more.end());
}

class MatrixSource : public RowSource {
 public:
  MatrixSource(Tensor matrix, std::function<void()> before_read)
      : matrix_(std::move(matrix)), before_read_(std::move(before_read)) {
    endpoint_.begin();
  }

  [[nodiscard]] std::int64_t rows() const override { return matrix_.size(0); }
  [[nodiscard]] std::int64_t features() const override { return matrix_.size(1); }
  [[nodiscard]] Dtype dtype() const override { return matrix_.dtype(); }

  void read(std::int64_t first, const Tensor& block) override {
    if (before_read_) before_read_();
    endpoint_.accept(block, dtype());
    require(first >= 0 && first + block.size(0) <= rows(), "reads stay inside the source");
    block.copy_from(matrix_.slice(0, first, first + block.size(0)));
  }

 private:
  Endpoint endpoint_;
  Tensor matrix_;
  std::function<void()> before_read_;
};

struct RunCollector : TileSink {
  void begin(const Shape& shape, Dtype dtype) override {
    endpoint.begin();
    result = Tensor::empty(shape, dtype);
    written.assign(result.numel(), 0);
  }

  void write(std::int64_t position, const Tensor& values) override {
    endpoint.accept(values, result.dtype());
    require(!in_order || position == end, "a sequential sink gets its runs in order");
    end = position + values.numel();
    require(values.rank() == 1 && position >= 0 && end <= result.numel(), "runs stay inside");
    for (std::int64_t i = position; i < end; ++i) require(written[i]++ == 0, "no element twice");
    result.view({result.numel()}).slice(0, position, end).copy_from(values);
  }

  [[nodiscard]] bool sequential() const override { return in_order; }

  Endpoint endpoint;
  bool in_order = false;
  std::int64_t end = 0;
  Tensor result;
  std::vector<char> written;
};

struct NeighborCollector : NeighborSink {
  void begin(std::int64_t queries, std::int64_t k, Dtype dtype) override {
    endpoint.begin();
    result = {Tensor::empty({queries, k}, dtype), Tensor::empty({queries, k}, Dtype::int64)};
  }

  void write(std::int64_t first_query, const Tensor& distances, const Tensor& indices) override {
    endpoint.accept(distances, result.distances.dtype());
    endpoint.accept(indices, Dtype::int64);
    require(first_query == end, "queries come in order");
    end += distances.size(0);
    result.distances.slice(0, first_query, end).copy_from(distances);
    result.indices.slice(0, first_query, end).copy_from(indices);
  }

  Endpoint endpoint;
  std::int64_t end = 0;
  Neighbors result;
};

struct PairCollector : PairSink {
  void begin(Dtype announced) override {
    endpoint.begin();
    dtype = announced;
  }

  void write(std::int64_t first_query, const Tensor& offsets, const Tensor& indices,
             const Tensor& distances) override {
    endpoint.accept(offsets, Dtype::int64);
    endpoint.accept(indices, Dtype::int64);
    endpoint.accept(distances, dtype);
    const auto starts = offsets.to_vector<std::int64_t>();
    require(
        starts.at(0) == 0 && starts.back() == indices.numel() && starts.back() == distances.numel(),
        "the offsets span the entries");
    for (std::size_t i = 1; i < starts.size(); ++i) {
      if (starts[i] == starts[i - 1]) continue;
      require(first_query + i >= last_slot, "pairs are ordered by query");
      last_slot = first_query + i;
      counts.at(last_slot) += starts[i] - starts[i - 1];
    }
    append(rows, indices);
    append(values, distances);
  }

  Endpoint endpoint;
  Dtype dtype = Dtype::float32;
  // Slot i + 1 counts the pairs of query i.
  std::vector<std::int64_t> counts;
  std::size_t last_slot = 0;
  std::vector<std::int64_t> rows;
  std::vector<double> values;
};

}  // namespace

std::shared_ptr<RowSource> source_of(const Tensor& matrix, std::function<void()> before_read) {
  return std::make_shared<MatrixSource>(matrix.to(Device::cpu()), std::move(before_read));
}

Tensor collect_runs(bool sequential, const std::function<void(TileSink&)>& call) {
  RunCollector sink;
  sink.in_order = sequential;
  call(sink);
  sink.endpoint.require_begun();
  require(std::count(sink.written.begin(), sink.written.end(), 0) == 0, "every element is written");
  return sink.result;
}

Neighbors collect_neighbors(const std::function<void(NeighborSink&)>& call) {
  NeighborCollector sink;
  call(sink);
  sink.endpoint.require_begun();
  require(sink.result.indices.numel() == 0 || sink.end == sink.result.indices.size(0),
          "every query is written");
  return sink.result;
}

RadiusNeighbors collect_pairs(std::int64_t queries, const std::function<void(PairSink&)>& call) {
  PairCollector sink;
  sink.counts.resize(queries + 1);
  call(sink);
  sink.endpoint.require_begun();
  std::partial_sum(sink.counts.begin(), sink.counts.end(), sink.counts.begin());
  return {indices(sink.counts), indices(sink.rows),
          tensor(sink.values, {sink.counts.back()}, sink.dtype)};
}

Tensor collect_tiles(CdistTiles tiles, std::int64_t rows, std::int64_t columns, Dtype dtype,
                     std::int64_t* tile_count) {
  Tensor result = Tensor::empty({rows, columns}, dtype);
  std::int64_t row = 0;
  std::int64_t column = 0;
  std::int64_t band_end = 0;
  std::int64_t count = 0;
  for (; const auto tile = tiles.next(); ++count) {
    const Tensor& values = tile->values;
    require(tile->row == row && tile->column == column, "tiles come in row-major order");
    require(values.dtype() == dtype, "tiles have the result's dtype");
    if (column == 0) band_end = row + values.size(0);
    result.slice(0, row, band_end).slice(1, column, column + values.size(1)).copy_from(values);
    column += values.size(1);
    if (column == columns) {
      row = band_end;
      column = 0;
    }
  }
  require(result.numel() == 0 || row == rows, "tiles cover the matrix");
  require(!tiles.next(), "nothing follows the last tile");
  if (tile_count != nullptr) *tile_count = count;
  return result;
}

}  // namespace gunwale::test
