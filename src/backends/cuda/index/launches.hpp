// The kernels over an index's codes, by the file that holds them, and what they are passed.
#pragma once

#include "backends/cuda/pairs/launches.hpp"
#include "backends/shared/index/codes.hpp"

namespace gunwale::detail::cuda {

/// A CodedRun. Its rows are counted in panels of kPanel, which go on from the run before.
struct RunView {
  const std::uint8_t* high;
  const std::uint8_t* low;
  const scalar::CodeMarks* marks;
  const std::uint32_t* allowed;
  int64_t first_panel;
  int64_t count;
  Slot first;
};

struct QueriesView {
  int64_t count;
  /// In panels for tensor cores: chunk by chunk, and query by query within a chunk.
  std::int8_t* bytes;
  scalar::QueryMarks* marks;
};

/// Each query's candidates. A main loop appends raw ones: `lower` holds the bits of the product,
/// and `slot` the row's place among the panels. A count past the capacity marks a failed query.
struct Lists {
  int64_t k;
  int64_t capacity;
  scalar::Bounded* entries;
  int64_t* counts;
  /// How many are no longer raw.
  int64_t* settled;
  float* limits;
};

/// One round of a scan. Visit v of `visits` is to panel (first_visit + v) * step, modulo `panels`.
struct ScanView {
  int depth;
  QueriesView queries;
  Lists lists;
  const RunView* runs;
  int run_count;
  int64_t first_visit;
  int64_t visits;
  int64_t step;
  int64_t panels;

  [[nodiscard]] constexpr int64_t panel(int64_t visit) const {
    return (first_visit + visit) * step % panels;
  }
  /// It reads the device's memory.
  [[nodiscard]] constexpr const RunView& run_of(int64_t panel) const {
    int low = 0;
    for (int high = run_count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (runs[middle].first_panel <= panel ? low : high) = middle;
    }
    return runs[low];
  }
};

/// The bits of the 32 rows from `first` on that count.
constexpr std::uint32_t allowed_word(const RunView& run, int64_t first) {
  if (first >= run.count) return 0;
  const std::uint32_t inside = run.count - first >= 32 ? ~0U : (1U << (run.count - first)) - 1;
  return run.allowed != nullptr ? inside & run.allowed[first / 32] : inside;
}

// code.cu
void code_rows(const Launcher& launch, const scalar::Coding& coding, const Tensor& rows,
               const Planes& codes);
/// With a limit, it also empties the lists and starts them under that.
void code_queries(const Launcher& launch, const scalar::Coding& coding, const Tensor& queries,
                  const QueriesView& coded, const Lists& lists, std::optional<float> limit);

// nibble_scan.cu, which reads the low four bits only of the rows that need them
void scan_nibbles(const Launcher& launch, const ScanView& scan);

// byte_scan.cu, which first joins the round's codes into panels of bytes
int64_t joined_panel_bytes(int depth);
void scan_bytes(const Launcher& launch, const ScanView& scan, std::byte* room);

// settle.cu
/// Bounds the raw candidates, lowers each limit to the k-th upper bound, and drops what is past it.
void tighten(const Launcher& launch, const ScanView& scan);

struct SegmentView {
  const void* rows;
  const int64_t* ids;
};

/// Replaces each list with Candidates, at least the k nearest, and puts their number in `settled`.
/// Rows and queries are contiguous and real, with float32 as their working type.
void measure_lists(const Launcher& launch, const PairProblem& problem, const Tensor& queries,
                   const SegmentView* segments, Dtype dtype, const Lists& lists);

}  // namespace gunwale::detail::cuda
