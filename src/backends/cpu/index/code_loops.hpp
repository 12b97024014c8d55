// Making and scanning codes, in SIMD loops.
#pragma once

#include "backends/shared/index/candidates.hpp"

namespace gunwale::detail::cpu {

/// `room` has 2 * depth doubles, and starts with the row's features.
scalar::CodeMarks code_row(const scalar::Coding& coding, double* room, std::uint8_t* high,
                           std::uint8_t* low);
scalar::QueryMarks code_query(const scalar::Coding& coding, double* room, std::int8_t* bytes);

/// The rows that are unpacked at once, which the register tile divides.
inline constexpr int kCodeBlockRows = 48;
/// The most queries in a panel, on any instruction set.
inline constexpr int kMostPanelQueries = 32;

struct CodedQueries {
  int64_t count;
  int depth;
  /// count x depth.
  const std::int8_t* bytes;
  const scalar::QueryMarks* marks;
  /// Null, or the same bytes in panels of panel_queries(): four features of each query in turn.
  const std::int8_t* panels;
};

int panel_queries();

/// Some rows of a run.
struct CodeSpan {
  const std::uint8_t* high;
  const std::uint8_t* low;
  const scalar::CodeMarks* marks;
  Slot first;
  std::span<const std::int32_t> rows;
};

/// A thread's own, for a scan with panels.
struct alignas(64) PanelRoom {
  /// kCodeBlockRows x depth.
  std::uint8_t* bytes = nullptr;
  /// What the last block has shown to be faster.
  bool takes_seven_bits = true;
};

void scan_codes(const CodedQueries& queries, const CodeSpan& span, PanelRoom& room,
                Candidates& candidates);

}  // namespace gunwale::detail::cpu
