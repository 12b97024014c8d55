// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/pairs/byte_assign.hpp"

#include <bit>
#include <cstring>

#include "backends/cpu/simd/simd_targets.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pairs/byte_assign.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Words = hn::ScalableTag<std::int32_t>;
using Halves = hn::ScalableTag<std::int16_t>;
using scalar::Leader;

constexpr int64_t kLanes = 8;
constexpr int64_t kMostWidth = 1024;
/// In words. The padding keeps a tile's queries in different cache sets.
constexpr int64_t kQueryPitch = kMostWidth / 4 + 16;
/// A register tile is kRows queries by a panel of base rows.
constexpr int64_t kRows = 6;
constexpr int64_t kPanel = 2 * kLanes;
/// The bounds of so many queries and base rows are held at once.
constexpr int64_t kGroupRows = 2 * kRows;
constexpr int64_t kColumns = 1024;
constexpr int64_t kTaskRows = 16 * kGroupRows;
/// Covers every float32 rounding, as a share of the squared lengths.
constexpr float kRounding = 0x1p-10F;

/// Of a centred row r, and r' which is its bytes times `step`.
struct Rounded {
  float step;
  /// |r|, or NaN if that is out of range.
  float length;
  /// |r - r'|.
  float lost;
};

HWY_INLINE float total(hn::Vec<Floats> values) {
  return hn::GetLane(hn::SumOfLanes(Floats(), values));
}

/// Of each four features, the first two go to one 16-bit sum and the others to a second. Each such
/// half of a row is at most 181 long, so those sums end within range, though they wrap on the way.
/// Bytes are within `most`, and have `offset` added.
HWY_INLINE Rounded round_to_bytes(const float* row, int64_t width, float most, int offset,
                                  std::uint8_t* bytes) {
  const Floats d;
  auto squares = hn::Zero(d);
  auto sizes = hn::Zero(d);
  for (int64_t k = 0; k < width; k += kLanes) {
    const auto values = hn::LoadU(d, row + k);
    squares = hn::MulAdd(values, values, squares);
    sizes = hn::Max(sizes, hn::Abs(values));
  }
  std::array<float, kLanes> lanes{};
  hn::StoreU(squares, d, lanes.data());
  const float first = lanes[0] + lanes[1] + lanes[4] + lanes[5];
  const float second = lanes[2] + lanes[3] + lanes[6] + lanes[7];
  if (!(first + second < 0x1p60F)) return {0, NAN, 0};
  const float room = 180 - std::sqrt(static_cast<float>(width) / 8);
  const float step = std::max({std::sqrt(std::max(first, second)) / room,
                               hn::GetLane(hn::MaxOfLanes(d, sizes)) / most, 0x1p-50F});
  const hn::Rebind<std::uint8_t, Floats> narrow;
  auto lost = hn::Zero(d);
  for (int64_t k = 0; k < width; k += kLanes) {
    const auto values = hn::LoadU(d, row + k);
    const auto whole = hn::Round(hn::Mul(values, hn::Set(d, 1 / step)));
    const auto rest = hn::NegMulAdd(whole, hn::Set(d, step), values);
    lost = hn::MulAdd(rest, rest, lost);
    const auto shifted = hn::Add(hn::ConvertTo(Words(), whole), hn::Set(Words(), offset));
    hn::StoreU(hn::DemoteTo(narrow, hn::And(shifted, hn::Set(Words(), 255))), narrow, bytes + k);
  }
  return {step, std::sqrt(first + second), std::sqrt(total(lost))};
}

/// A panel is its words of four features, and then these lines of a value for each base row.
enum Line : std::uint8_t { kStart, kStep, kLength, kLost, kSquare, kLines };

/// Writes lower bounds on the squared distances, less each query's own square.
HWY_NOINLINE void bound_tile(const float* x, const Rounded* queries, const float* panel,
                             int64_t words, float* bounds) {
  const Floats d;
  const auto line = [end = panel + words * kPanel, d](Line which, int64_t c)
                        HWY_ATTR { return hn::LoadU(d, end + which * kPanel + c * kLanes); };
  hn::Vec<Halves> tile[kRows][2];
  HWY_UNROLL(6)
  for (auto& sums : tile) {
    sums[0] = hn::BitCast(Halves(), line(kStart, 0));
    sums[1] = hn::BitCast(Halves(), line(kStart, 1));
  }
  for (const float* const end = x + words; x < end; ++x, panel += kPanel) {
    const auto low = hn::BitCast(Halves(), hn::LoadU(d, panel));
    const auto high = hn::BitCast(Halves(), hn::LoadU(d, panel + kLanes));
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      const auto four = hn::BitCast(Halves(), hn::Set(d, x[r * kQueryPitch]));
      HWY_UNROLL(2)
      for (int c = 0; c < 2; ++c) {
        const hn::Vec<Halves> part{_mm256_maddubs_epi16(four.raw, (c == 0 ? low : high).raw)};
        tile[r][c] = hn::Add(tile[r][c], part);
        // Otherwise GCC gathers all the products before it adds any, and runs out of registers.
        asm("" : "+v"(tile[r][c].raw));
      }
    }
  }
  HWY_UNROLL(6)
  for (int64_t r = 0; r < kRows; ++r) {
    const auto [step, length, lost] = queries[r];
    HWY_UNROLL(2)
    for (int64_t c = 0; c < 2; ++c) {
      const hn::Vec<Words> product{_mm256_madd_epi16(tile[r][c].raw, _mm256_set1_epi16(1))};
      auto most = hn::Mul(hn::ConvertTo(d, product), hn::Mul(line(kStep, c), hn::Set(d, step)));
      most = hn::MulAdd(line(kLength, c), hn::Set(d, lost), most);
      most = hn::MulAdd(line(kLost, c), hn::Set(d, length + lost), most);
      hn::StoreU(hn::MulAdd(most, hn::Set(d, -2), line(kSquare, c)), d,
                 bounds + r * kColumns + c * kLanes);
    }
  }
}

/// T is the type of working rows.
template <class T>
class Assigner final : public ByteAssigner {
 public:
  Assigner(const PairProblem& problem, Workspace& workspace, TileShape tile)
      : pitch_(problem.pitch()),
        width_(round_up(pitch_, kLanes)),
        panel_size_((width_ / 4 + kLines) * kPanel),
        centre_(workspace.take(dtype_of<T>, {pitch_})),
        panels_(workspace.take(Dtype::float32, {ceil_div(tile.columns, kPanel), panel_size_})),
        scratch_(workspace.take(Dtype::int64, {workspace.threads(), sizeof(Scratch) / 8})) {}

  bool run(Call& call, const PairTile& tile, double scale, const Report& report) override {
    if (!(scale > 0x1p-60 && scale < 0x1p60)) return false;
    scale_ = static_cast<T>(scale);
    queries_ = address_of<T>(own(tile.queries).working);
    base_ = address_of<T>(own(tile.base).working);
    columns_ = tile.base.count;
    const int64_t rows = tile.queries.count;
    if (rows < kTaskRows || !pack_base()) return false;
    auto* scratch = address_of<Scratch>(scratch_);
    // A measurement costs what bytes save on a dozen pairs.
    constexpr int64_t kProbed = 2 * kGroupRows;
    if (lead(*scratch, 0, rows / kProbed, kProbed) > kProbed * columns_ / 16) return false;
    const int64_t step =
        kGroupRows * std::clamp<int64_t>((int64_t{1} << 32) / (kGroupRows * columns_ * width_), 1,
                                         kTaskRows / kGroupRows);
    parallel_for(call, ceil_div(rows, step), [&](int64_t task, int worker) {
      const int64_t count = std::min(step, rows - task * step);
      lead(scratch[worker], task * step, 1, count);
      for (int64_t i = 0; i < count; ++i) report(task * step + i, scratch[worker].leaders[i]);
      call.advance(count * columns_);
    });
    return true;
  }

 private:
  struct Scratch {
    float bounds[kGroupRows][kColumns];
    float words[kTaskRows][kQueryPitch];
    Rounded rounded[kTaskRows];
    Leader leaders[kTaskRows];
  };

  Rounded round(const T* row, float most, int offset, void* bytes) const {
    std::array<float, kMostWidth> centred;  // NOLINT(*-member-init): filled as far as it is read
    const T* centre = address_of<T>(centre_);
    std::fill_n(centred.data() + width_ - kLanes, kLanes, 0.0F);
    for (int64_t k = 0; k < pitch_; ++k)
      centred[k] = static_cast<float>((row[k] - centre[k]) * scale_);
    return round_to_bytes(centred.data(), width_, most, offset, static_cast<std::uint8_t*>(bytes));
  }

  /// Base bytes are within 64, so that two products with a query's unsigned ones cannot saturate.
  [[nodiscard]] bool pack_base() const {
    T* centre = address_of<T>(centre_);
    std::fill_n(centre, pitch_, T{0});
    for (int64_t row = 0; row < columns_; ++row) {
      for (int64_t k = 0; k < pitch_; ++k)
        centre[k] += base_[row * pitch_ + k] / static_cast<T>(columns_);
    }
    std::array<std::int8_t, kMostWidth> bytes{};
    for (int64_t row = 0; row < round_up(columns_, kPanel); ++row) {
      const Rounded rounded =
          round(base_ + std::min(row, columns_ - 1) * pitch_, 64, 0, bytes.data());
      if (std::isnan(rounded.length)) return false;
      float* to = address_of<float>(panels_) + row / kPanel * panel_size_ + row % kPanel;
      // The sums start by taking off the queries' offset.
      std::array<std::uint16_t, 2> start{};
      for (int64_t k = 0; k < width_; k += 4, to += kPanel) {
        std::memcpy(to, bytes.data() + k, 4);
        for (int i = 0; i < 4; ++i) start[i / 2] -= 128 * bytes[k + i];
      }
      std::memcpy(to + kStart * kPanel, start.data(), 4);
      to[kStep * kPanel] = rounded.step;
      to[kLength * kPanel] = rounded.length;
      to[kLost * kPanel] = rounded.lost;
      to[kSquare * kPanel] =
          row < columns_ ? rounded.length * rounded.length * (1 - kRounding) : INFINITY;
    }
    return true;
  }

  /// Finds the leaders of `count` queries that are `step` apart. Returns the pairs it measured.
  int64_t lead(Scratch& scratch, int64_t first, int64_t step, int64_t count) const {
    const auto query = [&](int64_t i) {
      return queries_ + (first + std::min(i, count - 1) * step) * pitch_;
    };
    for (int64_t i = 0; i < round_up(count, kGroupRows); ++i) {
      scratch.rounded[i] = round(query(i), 127, 128, scratch.words[i]);
      scratch.leaders[i] =
          std::isnan(scratch.rounded[i].length) ? Leader{.rival = -kInfinity} : Leader{};
    }
    int64_t measured = 0;
    for (int64_t column = 0; column < columns_; column += kColumns) {
      const int64_t columns = round_up(std::min(kColumns, columns_ - column), kPanel);
      for (int64_t group = 0; group < count; group += kGroupRows) {
        for (int64_t at = 0; at < columns; at += kPanel) {
          const float* panel = address_of<float>(panels_) + (column + at) / kPanel * panel_size_;
          for (int64_t row = 0; row < kGroupRows; row += kRows) {
            bound_tile(scratch.words[group + row], scratch.rounded + group + row, panel, width_ / 4,
                       scratch.bounds[row] + at);
          }
        }
        for (int64_t i = group; i < std::min(count, group + kGroupRows); ++i) {
          if (std::isnan(scratch.rounded[i].length)) continue;
          measured += settle(query(i), scratch.rounded[i].length,
                             {scratch.bounds[i - group], static_cast<std::size_t>(columns)}, column,
                             scratch.leaders[i]);
        }
      }
    }
    return measured;
  }

  /// Measures the base rows whose bounds do not put them clearly behind the leader, starting with
  /// the likeliest.
  int64_t settle(const T* query, float length, std::span<float> bounds, int64_t first,
                 Leader& leader) const {
    const Floats d;
    const double square = static_cast<double>(length) * length;
    const auto rivals_from = [&] { return leader.upper * (1 + 0x1p-8) + square * 0x1p-10; };
    const auto limit = [&] {
      return static_cast<float>(rivals_from() - square * (1 - 2 * kRounding) + 0x1p-100);
    };
    auto least = hn::Set(d, INFINITY);
    for (std::size_t at = 0; at < bounds.size(); at += kLanes)
      least = hn::Min(least, hn::LoadU(d, &bounds[at]));
    int64_t measured = 0;
    for (const float ceiling : {hn::GetLane(hn::MinOfLanes(d, least)), 0x1p100F}) {
      float most = std::min(ceiling, limit());
      for (std::size_t at = 0; at < bounds.size(); at += kLanes) {
        const auto is_open = hn::Le(hn::LoadU(d, &bounds[at]), hn::Set(d, most));
        for (unsigned bits = _mm256_movemask_ps(is_open.raw); bits != 0; bits &= bits - 1) {
          const auto column = static_cast<int64_t>(at) + std::countr_zero(bits);
          bounds[column] = INFINITY;
          leader.merge(measure(query, first + column));
          most = std::min(ceiling, limit());
          ++measured;
        }
      }
    }
    leader.rival = std::min(leader.rival, rivals_from());
    return measured;
  }

  [[nodiscard]] Leader measure(const T* query, int64_t column) const {
    const hn::ScalableTag<T> d;
    constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(d));
    const T* row = base_ + column * pitch_;
    hn::Vec<decltype(d)> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    int64_t k = 0;
    while (k + 4 * kCount <= pitch_) {
      for (auto& sum : sums) {
        const auto gap =
            hn::Mul(hn::Sub(hn::LoadU(d, query + k), hn::LoadU(d, row + k)), hn::Set(d, scale_));
        sum = hn::MulAdd(gap, gap, sum);
        k += kCount;
      }
    }
    T sum = hn::GetLane(
        hn::SumOfLanes(d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))));
    for (; k < pitch_; ++k) sum += (query[k] - row[k]) * scale_ * ((query[k] - row[k]) * scale_);
    const double share = (static_cast<double>(pitch_) / 16 + 48) * kRoundoff<T>;
    return {sum * (1 - share) - 0x1p-100, sum * (1 + share) + 0x1p-100, kInfinity, column};
  }

  int64_t pitch_;
  /// Padded to whole vectors.
  int64_t width_;
  int64_t panel_size_;
  /// The mean of the base, from which all rows are measured.
  Tensor centre_;
  Tensor panels_;
  Tensor scratch_;
  // Of the tile that is running.
  T scale_ = 1;
  const T* queries_ = nullptr;
  const T* base_ = nullptr;
  int64_t columns_ = 0;
};

ByteAssigner* new_assigner(const PairProblem& problem, Dtype working, Workspace& workspace,
                           TileShape tile) {
  if (problem.width < 64 || problem.width > kMostWidth || tile.columns < 256 ||
      tile.rows < 4 * kTaskRows) {
    return nullptr;
  }
  if (working == Dtype::float32) return new Assigner<float>(problem, workspace, tile);
  return new Assigner<double>(problem, workspace, tile);
}

#else

ByteAssigner* new_assigner(const PairProblem& /*problem*/, Dtype /*working*/,
                           Workspace& /*workspace*/, TileShape /*tile*/) {
  return nullptr;
}

#endif

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(new_assigner);

std::unique_ptr<ByteAssigner> make_byte_assigner(const PairProblem& problem, Dtype working,
                                                 Workspace& workspace, TileShape tile) {
  return std::unique_ptr<ByteAssigner>(
      HWY_DYNAMIC_DISPATCH(new_assigner)(problem, working, workspace, tile));
}

}  // namespace gunwale::detail::cpu
#endif
