// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/pairs/bytes/byte_rows.hpp"

#include <atomic>
#include <bit>
#include <cstring>

#include "backends/cpu/simd/simd_targets.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pairs/bytes/byte_rows.cpp"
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
using Rounded = ByteRows::Rounded;

constexpr int64_t kLanes = 8;
/// A register tile is kRows queries by a panel of base rows.
constexpr int64_t kRows = 6;
constexpr int64_t kPanel = 2 * kLanes;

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
      const auto four = hn::BitCast(Halves(), hn::Set(d, x[r * ByteRows::kQueryPitch]));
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
                 bounds + r * ByteRows::kColumns + c * kLanes);
    }
  }
}

/// T is the type of working rows.
template <class T>
class Bytes final : public ByteRows {
 public:
  Bytes(const PairProblem& problem, Workspace& workspace, TileShape tile)
      : pitch_(problem.pitch()),
        width_(round_up(pitch_, kLanes)),
        panel_size_((width_ / 4 + kLines) * kPanel),
        centre_(workspace.take(dtype_of<T>, {pitch_})),
        panels_(workspace.take(Dtype::float32, {ceil_div(tile.columns, kPanel), panel_size_})),
        scratch_(workspace.take(Dtype::int64, {workspace.threads(), sizeof(Scratch) / 8})) {}

  bool start(Call& call, const PairTile& tile, double scale) override {
    if (tile.queries.count < kTaskRows || !(scale > 0x1p-60 && scale < 0x1p60)) return false;
    scale_ = static_cast<T>(scale);
    queries_ = address_of<T>(own(tile.queries).working);
    base_ = address_of<T>(own(tile.base).working);
    if (packed_for_ != own(tile.base).loads) is_in_range_ = pack_base(call, tile.base.count);
    packed_for_ = own(tile.base).loads;
    return is_in_range_;
  }

  [[nodiscard]] Scratch& scratch(int worker) const override {
    return address_of<Scratch>(scratch_)[worker];
  }

  void round_queries(Scratch& to, int64_t first, int64_t step, int64_t count) const override {
    for (int64_t at = 0; at < round_up(count, kGroupRows); ++at) {
      const T* query = queries_ + (first + std::min(at, count - 1) * step) * pitch_;
      to.rounded[at] = round(query, 127, 128, to.words[at]);
    }
  }

  void bound(Scratch& scratch, int64_t group, int64_t column, int64_t columns) const override {
    const float* panel = address_of<float>(panels_) + column / kPanel * panel_size_;
    for (int64_t at = 0; at < columns; at += kPanel, panel += panel_size_) {
      for (int64_t row = 0; row < kGroupRows; row += kRows) {
        bound_tile(scratch.words[group + row], scratch.rounded + group + row, panel, width_ / 4,
                   scratch.bounds[row] + at);
      }
    }
  }

  [[nodiscard]] float least(std::span<const float> bounds) const override {
    const Floats d;
    auto found = hn::Set(d, INFINITY);
    for (std::size_t at = 0; at < bounds.size(); at += kPanel) {
      found = hn::Min(found, hn::Min(hn::LoadU(d, bounds.data() + at),
                                     hn::LoadU(d, bounds.data() + at + kLanes)));
    }
    return hn::GetLane(hn::MinOfLanes(d, found));
  }

  int list_open(std::span<const float> bounds, float offset, float high, const float* highs,
                std::uint16_t* open) const override {
    const Floats d;
    const auto size = static_cast<int>(bounds.size());
    int count = 0;
    for (int first = 0; first < size; first += 64) {
      uint64_t closed = 0;
      HWY_UNROLL(8)
      for (int at = 0; at < 64; at += kLanes) {
        auto most = hn::Set(d, high);
        if (highs != nullptr) most = hn::Max(most, hn::LoadU(d, highs + first + at));
        const auto lower = hn::Add(hn::LoadU(d, bounds.data() + first + at), hn::Set(d, offset));
        closed |= static_cast<uint64_t>(_mm256_movemask_ps(hn::Gt(lower, most).raw)) << at;
      }
      for (uint64_t bits = ~closed & ~uint64_t{0} >> std::max(0, first + 64 - size); bits != 0;
           bits &= bits - 1)
        open[count++] = static_cast<std::uint16_t>(first + std::countr_zero(bits));
    }
    return count;
  }

  void prefetch(int64_t column) const override {
    for (int64_t k = 0; k < pitch_; k += 64 / sizeof(T))
      __builtin_prefetch(base_ + column * pitch_ + k);
  }

  [[nodiscard]] Interval measure(int64_t number, int64_t column) const override {
    const hn::ScalableTag<T> d;
    constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(d));
    const T* query = queries_ + number * pitch_;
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
    return {sum * (1 - share) - 0x1p-100, sum * (1 + share) + 0x1p-100};
  }

 private:
  Rounded round(const T* row, float most, int offset, void* bytes) const {
    std::array<float, kMostWidth> centred;  // NOLINT(*-member-init): filled as far as it is read
    const T* centre = address_of<T>(centre_);
    std::fill_n(centred.data() + width_ - kLanes, kLanes, 0.0F);
    for (int64_t k = 0; k < pitch_; ++k)
      centred[k] = static_cast<float>((row[k] - centre[k]) * scale_);
    return round_to_bytes(centred.data(), width_, most, offset, static_cast<std::uint8_t*>(bytes));
  }

  bool pack_base(Call& call, int64_t count) const {
    T* centre = address_of<T>(centre_);
    std::fill_n(centre, pitch_, T{0});
    const int64_t step = ceil_div(count, 256);
    const T share = 1 / static_cast<T>(ceil_div(count, step));
    for (int64_t row = 0; row < count; row += step) {
      for (int64_t k = 0; k < pitch_; ++k) centre[k] += base_[row * pitch_ + k] * share;
    }
    std::atomic<bool> is_in_range = true;
    constexpr int64_t kRowsOfATask = 16 * kPanel;
    parallel_for(call, ceil_div(count, kRowsOfATask), [&](int64_t task, int /*worker*/) HWY_ATTR {
      const int64_t end = std::min(round_up(count, kPanel), (task + 1) * kRowsOfATask);
      for (int64_t row = task * kRowsOfATask; row < end; ++row) {
        if (!pack_row(row, count)) is_in_range = false;
      }
    });
    return is_in_range;
  }

  /// Base bytes are within 64, so that two products with a query's unsigned ones cannot saturate.
  [[nodiscard]] bool pack_row(int64_t row, int64_t count) const {
    std::array<std::int8_t, kMostWidth> bytes{};
    const Rounded rounded = round(base_ + std::min(row, count - 1) * pitch_, 64, 0, bytes.data());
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
    to[kSquare * kPanel] = row < count ? rounded.lowered_square() : INFINITY;
    return !std::isnan(rounded.length);
  }

  int64_t pitch_;
  /// Padded to whole vectors.
  int64_t width_;
  int64_t panel_size_;
  /// The mean of a sample of the base, from which all rows are measured.
  Tensor centre_;
  Tensor panels_;
  Tensor scratch_;
  // Of the tile that is running.
  T scale_ = 1;
  const T* queries_ = nullptr;
  const T* base_ = nullptr;
  int64_t packed_for_ = 0;
  bool is_in_range_ = false;
};

ByteRows* new_bytes(const PairProblem& problem, Dtype working, Workspace& workspace,
                    TileShape tile) {
  if (problem.recipe.formula != Formula::squares || problem.width < 64 ||
      problem.width > ByteRows::kMostWidth || tile.columns < 256 ||
      tile.rows < 4 * ByteRows::kTaskRows) {
    return nullptr;
  }
  if (working == Dtype::float32) return new Bytes<float>(problem, workspace, tile);
  return new Bytes<double>(problem, workspace, tile);
}

#else

ByteRows* new_bytes(const PairProblem& /*problem*/, Dtype /*working*/, Workspace& /*workspace*/,
                    TileShape /*tile*/) {
  return nullptr;
}

#endif

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(new_bytes);

std::unique_ptr<ByteRows> make_byte_rows(const PairProblem& problem, Dtype working,
                                         Workspace& workspace, TileShape tile) {
  return std::unique_ptr<ByteRows>(
      HWY_DYNAMIC_DISPATCH(new_bytes)(problem, working, workspace, tile));
}

}  // namespace gunwale::detail::cpu
#endif
