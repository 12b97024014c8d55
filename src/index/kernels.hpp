// The seam between an index and a back end, which turns rows into short codes and scans those.
// shared/index/codes.hpp says what a code is.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "gunwale/options.hpp"
#include "gunwale/tiles.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail {

/// A row's segment in the high half, and its place there in the low.
using Slot = int64_t;
GUNWALE_HOST_DEVICE constexpr Slot slot_of(int64_t segment, int64_t row) {
  return segment << 32 | row;
}
GUNWALE_HOST_DEVICE constexpr int64_t segment_of(Slot slot) { return slot >> 32; }
GUNWALE_HOST_DEVICE constexpr int64_t row_of_slot(Slot slot) { return slot & 0xffffffff; }

/// A metric of real rows that comes down to a product.
struct CodedMetric {
  PairProblem problem;
  /// On the device that codes.
  MetricConstants constants;

  /// The features of a code, of which a byte of each plane holds two.
  [[nodiscard]] int64_t depth() const { return round_up(problem.width, 32); }
};

/// The centre that some segments' rows are measured from, after the metric's change.
struct Frame {
  std::vector<double> centre;
  /// On the device that codes.
  Tensor copy;
  double length = 0;
};

/// Matrices of bytes: the high four bits of each feature, the low four, and a CodeMarks.
inline constexpr int kPlanes = 3;
using Planes = std::array<Tensor, kPlanes>;

/// The first `count` rows of some planes on the device.
struct CodedRun {
  std::array<const Tensor*, kPlanes> planes;
  /// If defined, int32 words with a bit for each row that counts.
  const Tensor* allowed;
  int64_t count;
  Slot first;
};

/// A segment's rows, and their ids on the device that has the rows.
struct HeldRows {
  /// Null for a segment that has none.
  const Tensor* rows;
  /// For rows that are in no tensor.
  RowSource* source;
  const int64_t* ids;
};

struct ScanShape {
  int64_t queries = 0;
  /// 0 for a search under a fixed limit.
  int64_t k = 0;
  /// The rows that count.
  int64_t rows = 0;
  /// The candidates that one query may have at a time.
  int64_t capacity = 0;
};

/// Lists each query's candidates: the rows that bounds from their codes cannot rule out. A query
/// fails if it has too many of them, or values that no code can stand for.
class CodeScan {
 public:
  virtual ~CodeScan() = default;

  /// `queries` is a contiguous matrix on the device that codes. `limit` is in a bound's units.
  virtual void begin(Call& call, const Tensor& queries, float limit) = 0;
  /// On return the planes may be overwritten, in the order of the call's stream.
  virtual void scan(Call& call, const Frame& frame, std::span<const CodedRun> runs) = 0;

  // One of these two ends a scan. Both return the queries that failed, in rising order.

  virtual std::vector<int64_t> list(Call& call, const std::function<void(Slot)>& take) = 0;
  /// Measures the candidates, with the bits of any other search. See CodeKernels::measures.
  virtual std::vector<int64_t> keep(Call& call, std::span<const HeldRows> segments,
                                    const epilogue::Keep& nearest) = 0;
};

class CodeKernels {
 public:
  virtual ~CodeKernels() = default;

  /// False if the host codes rows and queries for this device.
  [[nodiscard]] virtual bool codes_on_device() const { return true; }
  /// `rows` is a contiguous matrix. It and `codes` are on the device that codes.
  virtual void encode(Call& call, const CodedMetric& metric, const Frame& frame, const Tensor& rows,
                      const Planes& codes) const = 0;

  /// Whether `keep` can be used.
  [[nodiscard]] virtual bool measures(const CodedMetric& metric, bool rows_are_on_device) const = 0;
  /// The queries to take at a time, and their capacity. Nothing if preparing the rows is faster.
  [[nodiscard]] virtual std::optional<ScanShape> prefer(ScanShape whole,
                                                        bool rows_are_on_device) const = 0;
  /// `metric` must outlive the scan.
  [[nodiscard]] virtual std::unique_ptr<CodeScan> make_scan(Workspace& workspace,
                                                            const CodedMetric& metric,
                                                            ScanShape shape) const = 0;
};

}  // namespace gunwale::detail
