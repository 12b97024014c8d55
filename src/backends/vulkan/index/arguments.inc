// Part of arguments.inc: the scan of an index's codes.

/// A pair that its bounds do not rule out.
struct Survivor {
  float lower;
  float upper;
  int32_t query;
  int32_t row;
};

struct ScanArguments {
  uint64_t high;
  uint64_t low;
  uint64_t marks;
  uint64_t allowed;
  /// For each query: its bytes, its QueryMarks of shared/index/codes.hpp, and its limit.
  uint64_t query_bytes;
  uint64_t query_marks;
  uint64_t limits;
  uint64_t count;
  uint64_t survivors;
  int32_t first_row;
  int32_t rows;
  int32_t queries;
  int32_t depth;
};
