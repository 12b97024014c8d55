// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/index/code_loops.hpp"

#include <bit>

#include "backends/cpu/simd/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/index/code_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using scalar::CodeMarks;
using scalar::QueryMarks;

constexpr int kLanes = hn::MaxLanes(hn::ScalableTag<float>());
constexpr int kPanel = 2 * kLanes;
/// Unpacked rows come in tiles of so many, with 16 features of each in turn.
constexpr int kTileRows = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX3 ? 12 : 6;

#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4) || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)
#include "backends/cpu/index/nibble_products.inc"
#else

template <bool kFused, int kRows>
std::array<int, 4> plane_products(const std::array<const std::uint8_t*, kRows>& rows,
                                  const std::int8_t* query, int half) {
  std::array<int, 4> sums{};
  for (int r = 0; r < kRows; ++r) {
    for (int j = 0; j < half; ++j)
      sums[r] += (rows[r][j] & 15) * query[j] + (rows[r][j] >> 4) * query[half + j];
  }
  return sums;
}

template <bool kFused, int kBits, int kVectors>
void multiply_tile(const std::uint8_t* rows, const std::int8_t* panel, int depth,
                   std::int32_t* sums) {
  for (int at = 0; at < kTileRows * kPanel; ++at) {
    sums[at] = 0;
    for (int k = 0; k < depth; ++k) {
      sums[at] += rows[(k / 16 * kTileRows + at / kPanel) * 16 + k % 16] *
                  panel[(k / 4 * kPanel + at % kPanel) * 4 + k % 4];
    }
  }
}

#endif

HWY_FLATTEN CodeMarks code_one_row(const scalar::Coding& coding, double* room, std::uint8_t* high,
                                   std::uint8_t* low) {
  auto* values = reinterpret_cast<float*>(room + coding.depth);
  const scalar::Solo team;
  const scalar::Coding own = coding;
  return scalar::Coder(team, own, room, values, values + own.depth).code_row(high, low);
}

HWY_FLATTEN QueryMarks code_one_query(const scalar::Coding& coding, double* room,
                                      std::int8_t* bytes) {
  auto* values = reinterpret_cast<float*>(room + coding.depth);
  const scalar::Solo team;
  const scalar::Coding own = coding;
  return scalar::Coder(team, own, room, values, values + own.depth)
      .code_query([bytes](int k, std::int8_t byte) { bytes[k] = byte; });
}

template <bool kFused>
class Scan {
 public:
  Scan(const CodedQueries& queries, const CodeSpan& span, Candidates& candidates)
      : queries_(queries), span_(span), half_(queries.depth / 2), candidates_(candidates) {}

  /// One query at a time, which keeps up with memory.
  HWY_NOINLINE void by_rows() const {
    constexpr std::size_t kStep = 128;
    for (std::size_t first = 0; first < span_.rows.size(); first += kStep) {
      const std::size_t count = std::min(kStep, span_.rows.size() - first);
      for (int64_t query = 0; query < queries_.count; ++query)
        scan_rows<kStep>(query, first, count);
    }
  }

  /// A block of rows is unpacked once for all panels of queries: its high four bits, or else seven
  /// bits if four would leave so many pairs that those take longer.
  HWY_NOINLINE void by_panels(PanelRoom& room) const {
    const int64_t count = std::ssize(span_.rows);
    for (int64_t first = 0; first < count; first += kCodeBlockRows) {
      const auto rows = span_.rows.subspan(first, std::min<int64_t>(kCodeBlockRows, count - first));
      for (int64_t at = first + kCodeBlockRows; at < std::min(count, first + 2 * kCodeBlockRows);
           ++at) {
        prefetch(span_.high, span_.rows[at]);
        if (room.takes_seven_bits) prefetch(span_.low, span_.rows[at]);
      }
      const double share =
          room.takes_seven_bits ? scan_block<7>(rows, room.bytes) : scan_block<4>(rows, room.bytes);
      // Fused products take seven bits as fast as four, and only the reading is then at stake.
      room.takes_seven_bits = share > (kFused ? 0.5 / static_cast<double>(queries_.count) : 0.06);
    }
  }

 private:
  /// The QueryMarks of consecutive queries, field by field.
  struct Panel {
    int64_t first;
    int64_t count;
    float step[kPanel];
    float base[kPanel];
    float slope[kPanel];
    float reach[kPanel];
    float loss[kPanel];
    float limit[kPanel];
    std::int32_t sum[kPanel];
  };

  using Sums = std::array<std::int32_t, kTileRows * kPanel>;
  /// A bit for each query, for each row of a tile.
  using Passed = std::array<unsigned, kTileRows>;

  [[nodiscard]] const std::int8_t* bytes_of(int64_t query) const {
    return queries_.bytes + query * queries_.depth;
  }

  [[nodiscard]] const std::uint8_t* row_in(const std::uint8_t* plane, int64_t row) const {
    return plane + row * half_;
  }

  HWY_INLINE void prefetch(const std::uint8_t* plane, int64_t row) const {
    for (int at = 0; at < half_; at += 64) __builtin_prefetch(row_in(plane, row) + at);
  }

  template <std::size_t kMost>
  HWY_INLINE void scan_rows(int64_t query, std::size_t first, std::size_t count) const {
    const QueryMarks own = queries_.marks[query];
    const float limit = candidates_.limit(query);
    const std::span<const std::int32_t> rows = span_.rows.subspan(first, count);
    std::array<int, kMost + 4> high;  // NOLINT(*-member-init): filled as far as it is read
    multiply_rows(bytes_of(query), first, count, query == 0, high.data());
    std::array<std::uint8_t, kMost> passed;  // NOLINT(*-member-init): the same
    std::size_t open = 0;
    for (std::size_t at = 0; at < count; ++at) {
      const CodeMarks& marks = span_.marks[rows[at]];
      passed[open] = static_cast<std::uint8_t>(at);
      open += own.lower(marks, own.coarse_product(high[at]), marks.coarse_loss()) <= limit ? 1 : 0;
    }
    for (const std::size_t at : std::span(passed).first(open)) prefetch(span_.low, rows[at]);
    for (const std::size_t at : std::span(passed).first(open)) refine(query, rows[at], high[at]);
  }

  /// `products` has room for whole fours.
  HWY_NOINLINE void multiply_rows(const std::int8_t* query, std::size_t first, std::size_t count,
                                  bool reads_ahead, int* products) const {
    const std::int32_t* rows = span_.rows.data();
    const std::size_t last = span_.rows.size() - 1;
    const std::size_t ahead = 3072 / half_ + 4;
    for (std::size_t at = first; at < first + count; at += 4, products += 4) {
      for (std::size_t next = at + ahead; reads_ahead && next < at + ahead + 4 && next <= last;
           ++next) {
        prefetch(span_.high, rows[next]);
        __builtin_prefetch(span_.marks + rows[next]);
      }
      const auto row = [&](std::size_t r) {
        return row_in(span_.high, rows[std::min(at + r, last)]);
      };
      std::ranges::copy(plane_products<kFused, 4>({row(0), row(1), row(2), row(3)}, query, half_),
                        products);
    }
  }

  HWY_NOINLINE void refine(int64_t query, int row, int high) const {
    const int low = plane_products<kFused, 1>({row_in(span_.low, row)}, bytes_of(query), half_)[0];
    offer(query, row, queries_.marks[query].fine_product(high, low));
  }

  HWY_NOINLINE void refine(int64_t query, int row) const {
    const auto sums = plane_products<kFused, 2>({row_in(span_.high, row), row_in(span_.low, row)},
                                                bytes_of(query), half_);
    offer(query, row, queries_.marks[query].fine_product(sums[0], sums[1]));
  }

  HWY_INLINE void offer(int64_t query, int row, int product) const {
    const QueryMarks& own = queries_.marks[query];
    const CodeMarks& marks = span_.marks[row];
    const float lower = own.lower(marks, product, marks.fine_loss());
    if (lower > candidates_.limit(query)) return;
    candidates_.offer(query, {lower, own.upper(marks, product), span_.first + row});
  }

  /// The places past the last query have a base that passes no limit.
  [[nodiscard]] Panel panel_at(int64_t first) const {
    Panel panel;  // NOLINT(*-member-init): filled here
    panel.first = first;
    panel.count = std::min<int64_t>(kPanel, queries_.count - first);
    for (int i = 0; i < kPanel; ++i) {
      const int64_t query = std::min(first + i, queries_.count - 1);
      const QueryMarks& own = queries_.marks[query];
      panel.step[i] = own.step;
      panel.base[i] = query == first + i ? own.base : static_cast<float>(kNaN);
      panel.slope[i] = own.slope;
      panel.reach[i] = own.reach;
      panel.loss[i] = own.loss;
      panel.limit[i] = candidates_.limit(query);
      panel.sum[i] = own.sum;
    }
    return panel;
  }

  /// The highest kBits of each byte. The last row is repeated to the end of its tile.
  template <int kBits>
  void unpack(std::span<const std::int32_t> rows, std::uint8_t* to) const {
    const hn::CappedTag<std::uint8_t, 16> d;
    const int half = half_;
    for (int at = 0; at < round_up(std::ssize(rows), kTileRows); ++at) {
      const int row = rows[std::min<std::size_t>(at, rows.size() - 1)];
      const std::uint8_t* high = row_in(span_.high, row);
      const std::uint8_t* low = row_in(span_.low, row);
      std::uint8_t* line = to + at / kTileRows * kTileRows * 2 * half + at % kTileRows * 16;
      for (int j = 0; j < half; j += hn::MaxLanes(d)) {
        const auto pairs = hn::LoadU(d, high + j);
        auto first = hn::And(pairs, hn::Set(d, 15));
        auto second = hn::ShiftRight<4>(pairs);
        if constexpr (kBits == 7) {
          const auto rest = hn::LoadU(d, low + j);
          first = hn::Or(hn::ShiftLeft<3>(first), hn::And(hn::ShiftRight<1>(rest), hn::Set(d, 7)));
          second = hn::Or(hn::ShiftLeft<3>(second), hn::ShiftRight<5>(rest));
        }
        std::uint8_t* place = line + j / 16 * 16 * kTileRows + j % 16;
        hn::StoreU(first, d, place);
        hn::StoreU(second, d, place + half * kTileRows);
      }
    }
  }

  template <int kBits>
  HWY_NOINLINE void multiply(const std::uint8_t* rows, const Panel& panel, Sums& sums) const {
    const std::int8_t* queries = queries_.panels + panel.first * queries_.depth;
    panel.count > kLanes
        ? multiply_tile<kFused, kBits, 2>(rows, queries, queries_.depth, sums.data())
        : multiply_tile<kFused, kBits, 1>(rows, queries, queries_.depth, sums.data());
  }

  /// QueryMarks::lower against the limits, for rows that have lost `losses`.
  template <int kBits>
  HWY_INLINE static int screen(const CodeMarks* marks, const float* losses, std::size_t rows,
                               const Panel& panel, const Sums& sums, Passed& passed) {
    const hn::ScalableTag<float> d;
    const hn::RebindToSigned<decltype(d)> words;
    passed = {};
    for (int c = 0; c < panel.count; c += kLanes) {
      // Seven bits stand for the point between two bytes, which is half a step from each.
      const auto offset =
          hn::Mul(hn::LoadU(words, panel.sum + c), hn::Set(words, kBits == 7 ? 255 : 240));
      const auto own = [&](const float* field) HWY_ATTR { return hn::LoadU(d, field + c); };
      const auto half_step = hn::Mul(own(panel.step), hn::Set(d, 0.5F));
      for (std::size_t r = 0; r < rows; ++r) {
        const auto sum = hn::LoadU(words, sums.data() + r * kPanel + c);
        const auto twice = hn::ConvertTo(d, hn::Sub(hn::ShiftLeft<9 - kBits>(sum), offset));
        auto lower = hn::MulAdd(own(panel.slope), hn::Set(d, marks[r].term), own(panel.base));
        lower = hn::NegMulAdd(half_step, hn::Mul(hn::Set(d, marks[r].step), twice), lower);
        lower = hn::NegMulAdd(own(panel.reach), hn::Set(d, losses[r]), lower);
        lower = hn::NegMulAdd(own(panel.loss), hn::Set(d, marks[r].length), lower);
        std::uint8_t bytes[8] = {};
        hn::StoreMaskBits(d, hn::Le(lower, own(panel.limit)), bytes);
        passed[r] |= (bytes[0] | static_cast<unsigned>(bytes[1]) << 8) << c;
      }
    }
    int count = 0;
    for (const unsigned bits : passed) count += std::popcount(bits);
    return count;
  }

  /// Returns about the share of the pairs that four bits leave.
  template <int kBits>
  HWY_INLINE double scan_block(std::span<const std::int32_t> rows, std::uint8_t* unpacked) const {
    std::array<CodeMarks, kCodeBlockRows> marks;  // NOLINT(*-member-init): filled here
    std::array<float, kCodeBlockRows> coarse{};
    std::array<float, kCodeBlockRows> finer{};
    const float half_steps = 0.5001F * std::sqrt(static_cast<float>(queries_.depth));
    for (std::size_t r = 0; r < rows.size(); ++r) {
      marks[r] = span_.marks[rows[r]];
      coarse[r] = marks[r].coarse_loss();
      finer[r] = marks[r].fine_loss() + half_steps * marks[r].step;
    }
    unpack<kBits>(rows, unpacked);

    int64_t left = 0;
    int64_t tried = 0;
    for (int64_t query = 0; query < queries_.count; query += kPanel) {
      Panel panel = panel_at(query);
      for (std::size_t top = 0; top < rows.size(); top += kTileRows) {
        const std::size_t height = std::min<std::size_t>(kTileRows, rows.size() - top);
        Sums sums;      // NOLINT(*-member-init): the product fills it
        Passed passed;  // NOLINT(*-member-init): the screen fills it
        multiply<kBits>(unpacked + top * queries_.depth, panel, sums);
        int count = 0;
        if (kBits == 4 || top == 0) {
          left += count = screen<kBits>(&marks[top], &coarse[top], height, panel, sums, passed);
          tried += static_cast<int64_t>(height) * panel.count;
        }
        if (kBits == 7)
          count = screen<kBits>(&marks[top], &finer[top], height, panel, sums, passed);
        for (std::size_t r = 0; count > 0; ++r) {
          for (unsigned bits = passed[r]; bits != 0; bits &= bits - 1, --count) {
            const int i = std::countr_zero(bits);
            kBits == 4 ? refine(query + i, rows[top + r], sums[r * kPanel + i])
                       : refine(query + i, rows[top + r]);
            panel.limit[i] = candidates_.limit(query + i);
          }
        }
      }
    }
    return static_cast<double>(left) / static_cast<double>(tried);
  }

  const CodedQueries queries_;
  const CodeSpan span_;
  const int half_;
  Candidates& candidates_;
};

void scan_span(const CodedQueries& queries, const CodeSpan& span, PanelRoom& room,
               Candidates& candidates) {
  const auto run = [&](const auto& scan) {
    queries.panels != nullptr ? scan.by_panels(room) : scan.by_rows();
  };
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) return run(Scan<true>(queries, span, candidates));
#endif
#ifdef __ARM_FEATURE_DOTPROD
  run(Scan<true>(queries, span, candidates));
#else
  run(Scan<false>(queries, span, candidates));
#endif
}

int queries_in_a_panel() { return kPanel; }

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(code_one_row);
HWY_EXPORT(code_one_query);
HWY_EXPORT(scan_span);
HWY_EXPORT(queries_in_a_panel);

scalar::CodeMarks code_row(const scalar::Coding& coding, double* room, std::uint8_t* high,
                           std::uint8_t* low) {
  return HWY_DYNAMIC_DISPATCH(code_one_row)(coding, room, high, low);
}

scalar::QueryMarks code_query(const scalar::Coding& coding, double* room, std::int8_t* bytes) {
  return HWY_DYNAMIC_DISPATCH(code_one_query)(coding, room, bytes);
}

void scan_codes(const CodedQueries& queries, const CodeSpan& span, PanelRoom& room,
                Candidates& candidates) {
  HWY_DYNAMIC_DISPATCH(scan_span)(queries, span, room, candidates);
}

int panel_queries() { return HWY_DYNAMIC_DISPATCH(queries_in_a_panel)(); }

}  // namespace gunwale::detail::cpu
#endif
