// The k nearest of some of an index's rows.
#include "index/scanner.hpp"
#include "index/search.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale::detail {
namespace {

/// With fewer queries a scan that fails has cost little.
constexpr int64_t kManyQueries = 16;

class CodedNearest {
 public:
  CodedNearest(const Scanner& scanner, const Subset& rows, const Rows& queries, int64_t k,
               DistanceOptions options)
      : scanner_(scanner),
        job_(scanner.job()),
        rows_(rows),
        queries_(queries),
        k_(k),
        options_(std::move(options)) {
    options_.context.progress = nullptr;
  }

  Neighbors run() {
    Call call(job_.name(), job_.device, job_.context);
    return call.run([&] {
      const Shape shape{job_.rows(), k_};
      result_ = {call.allocate(shape, job_.result_dtype, job_.result_device),
                 call.allocate(shape, Dtype::int64, job_.result_device)};
      call.expect(job_.problem.whole.pairs());
      call.poll();
      for (int64_t first = 0; first < job_.rows(); first += scanner_.band_rows()) {
        const Band band{first, std::min(scanner_.band_rows(), job_.rows() - first)};
        if (!search(call, band)) {
          if (band.count >= kManyQueries) rows_.snapshot().schema->searches_to_skip = 15;
          return Neighbors{};
        }
        call.finish_tile(band.count * job_.columns());
      }
      call.finish();
      return result_;
    });
  }

 private:
  /// False if so many queries have failed that the engine should take them all.
  bool search(Call& call, Band band) const {
    SubsetBuilder candidates(rows_.snapshot());
    const std::vector<int64_t> failed = scanner_.measures()
                                            ? scanner_.keep(call, band, result_)
                                            : scanner_.list(call, band, 0, candidates);
    if (2 * std::ssize(failed) > band.count) return false;
    if (!scanner_.measures()) {
      const Neighbors found = by_engine(
          candidates.build(), queries_of(call, {queries_, nullptr, band.count}, band.first));
      band.of(result_.distances).copy_from(found.distances, call.context());
      band.of(result_.indices).copy_from(found.indices, call.context());
    }
    if (failed.empty()) return true;
    const Tensor all = queries_of(call, {queries_, nullptr, band.count}, band.first);
    const Neighbors found =
        by_engine(rows_, queries_of(call, {all, nullptr, std::ssize(failed), failed}, 0));
    for (int64_t i = 0; i < std::ssize(failed); ++i) {
      result_.distances.select(0, band.first + failed[i])
          .copy_from(found.distances.select(0, i), call.context());
      result_.indices.select(0, band.first + failed[i])
          .copy_from(found.indices.select(0, i), call.context());
    }
    return true;
  }

  /// A contiguous copy of `run.count` queries.
  [[nodiscard]] Tensor queries_of(const Call& call, const RowRun& run, int64_t first) const {
    Tensor copy = call.allocate({run.count, job_.features}, job_.x.dtype, run.rows.device());
    run.copy_to(copy, first, call.context());
    return copy;
  }

  [[nodiscard]] Neighbors by_engine(const Subset& rows, const Tensor& queries) const {
    return find_nearest({queries, {}, rows.lay_out(options_.context).rows}, k_, options_);
  }

  const Scanner& scanner_;
  const Job& job_;
  const Subset& rows_;
  const Rows& queries_;
  int64_t k_;
  DistanceOptions options_;
  Neighbors result_;
};

}  // namespace

Neighbors nearest_among(const Subset& rows, const Rows& queries, int64_t k,
                        const DistanceOptions& options) {
  std::atomic<int>& to_skip = rows.snapshot().schema->searches_to_skip;
  const auto scanner = k > 0 ? Scanner::plan(rows, queries, k, options) : std::nullopt;
  const bool skips = scanner && scanner->job().rows() >= kManyQueries && to_skip > 0;
  if (skips) --to_skip;
  if (scanner && !skips) {
    try {
      const Neighbors found = CodedNearest(*scanner, rows, queries, k, options).run();
      if (found.indices.defined()) return found;
    } catch (const OutOfMemory&) {
      // The engine can do with less, or else says what is lacking.
    }
  }
  return find_nearest({queries, {}, rows.lay_out(options.context).rows}, k, options);
}

}  // namespace gunwale::detail
