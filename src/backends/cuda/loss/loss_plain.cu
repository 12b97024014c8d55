// The passes over contiguous rows with a class for a target, no soft mass and no cap. Knowing that
// and the dtype, a kernel needs half the registers of loss_rows.cu's and runs at the memory's
// speed.
#include <numbers>

#include "backends/cuda/loss/loss.hpp"
#include "backends/cuda/loss/row_packs.cuh"
#include "backends/shared/loss/loss_math.hpp"

namespace gunwale::detail::cuda {
namespace {

/// Packs that a thread loads before it computes.
constexpr int kDepth = 4;
constexpr int64_t kLeastClasses = 64;

struct PlainView {
  loss::Targets<float> targets;
  StridedRows logits;
  int64_t first_class;
  int64_t count;
  int team;

  /// The targets, with what makes them plain written out for the compiler.
  __device__ loss::Targets<float> plain_targets() const {
    loss::Targets<float> plain = targets;
    plain.rule.normalises = true;
    plain.rule.smoothing = plain.rule.cap = 0;
    return plain;
  }
};

/// A row as aligned packs, and the few loose classes before and after them.
template <class Stored>
struct PlainRow {
  static constexpr int kCount = 16 / sizeof(Stored);
  using Pack = Packed<Stored, kCount>;

  __device__ explicit PlainRow(const Strided& row)
      : data(static_cast<const Stored*>(row.data)),
        head(-reinterpret_cast<std::uintptr_t>(data) % 16 / sizeof(Stored)),
        packs((row.count - head) / kCount),
        loose(row.count - packs * kCount) {}

  __device__ int64_t loose_column(int i) const { return i < head ? i : i + packs * kCount; }

  /// Which pack or loose class `column` is. Either is the work of the member with that number.
  __device__ int64_t place_of(int64_t column) const {
    if (column < head) return column;
    return column < head + packs * kCount ? (column - head) / kCount : column - packs * kCount;
  }

  /// Packs `first`, `first + step` and so on. Those past the end repeat the first.
  __device__ void load(Pack (&loaded)[kDepth], int64_t first, int step) const {
    const auto* from = reinterpret_cast<const Pack*>(data + head) + first;
#pragma unroll
    for (int d = 0; d < kDepth; ++d) loaded[d] = from[first + d * step < packs ? d * step : 0];
  }

  /// Passes over NaN. The half types compare two at a time.
  __device__ static float largest(const Pack (&loaded)[kDepth]) {
    using Word = std::conditional_t<std::is_same_v<Stored, __half>, __half2,
                                    std::conditional_t<sizeof(Stored) == 2, __nv_bfloat162, float>>;
    Word words[4 * kDepth];
    memcpy(words, loaded, sizeof(words));
    Word top = words[0];
    if constexpr (sizeof(Stored) == 2) {
#pragma unroll
      for (const Word word : words) top = __hmax2(top, word);
      return fmaxf(unpacked(top.x), unpacked(top.y));
    } else {
#pragma unroll
      for (const Word word : words) top = fmaxf(top, word);
      return top;
    }
  }

  /// The fast exponential is within 7e-6, which only half-precision results can spare.
  __device__ static float share(float logit, float max, float scale) {
    const float fall = (logit - max) * scale;
    return sizeof(Stored) == 2 ? __expf(fall) : std::exp(fall);
  }

  /// The same over kLowering, which leaves no subnormal results to take care of.
  static constexpr double kLowering = sizeof(Stored) == 2 ? 0x1p-24 : 1;
  __device__ static float raised_share(float logit, float max, float scale) {
    if (sizeof(Stored) == 4) return share(logit, max, scale);
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;"
        : "=f"(power)
        : "f"(fmaf(logit - max, scale * std::numbers::log2e_v<float>, 24)));
    return power;
  }

  const Stored* data;
  int head;
  int64_t packs;
  int loose;
};

template <class Stored>
__device__ __forceinline__ void summarise(const RowTeam& team, const PlainRow<Stored>& row,
                                          const LossRule& rule, RowSummary& summary) {
  using Row = PlainRow<Stored>;
  const auto scale = static_cast<float>(rule.scale);
  auto max = static_cast<float>(summary.max);
  // `for_each` visits some logits, of which `largest` is the maximum.
  const auto add = [&](float largest, auto for_each) {
    if (largest > max) loss::raise_to(summary, rule, max = largest);
    float ties = 0;
    float below = 0;
    for_each([&](float logit) {
      const float share = Row::raised_share(logit, max, scale);
      logit == max ? ties += 1 : below += share;
    });
    summary.ties += ties;
    summary.below += below * Row::kLowering;
  };
  for (int64_t first = team.lane(); first < row.packs; first += kDepth * team.size()) {
    typename Row::Pack loaded[kDepth];
    row.load(loaded, first, team.size());
    add(Row::largest(loaded), [&](auto visit) {
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
        if (first + d * team.size() >= row.packs) break;
#pragma unroll
        for (const Stored logit : loaded[d].at) visit(unpacked(logit));
      }
    });
  }
  for (int i = team.lane(); i < row.loose; i += team.size()) {
    const float logit = unpacked(row.data[row.loose_column(i)]);
    add(logit, [logit](auto visit) { visit(logit); });
  }
  loss::raise_to(summary, rule, team.max(max));
  summary.ties = team.sum(summary.ties);
  summary.below = team.sum(summary.below);
}

template <class Stored>
__global__ void __launch_bounds__(RowTeam::kBlock, 4)
    summarise_plain_kernel(const __grid_constant__ PlainView view, RowSummary* summaries) {
  const RowTeam team(view.team);
  const loss::Targets<float> targets = view.plain_targets();
  for (int64_t at = team.first_row(); at < view.count; at += team.row_step()) {
    const bool leads = team.lane() == 0;
    RowSummary summary = leads && view.first_class > 0 ? summaries[at] : loss::empty_summary();
    summary.mass = summary.gap = 0;
    const int64_t index = targets.indices[at];
    const Strided logits = view.logits.at(at);
    const PlainRow<Stored> row(logits);
    const bool ignored = index == targets.rule.ignore_index;
    if (!ignored) summarise(team, row, targets.rule, summary);
    if (!leads) continue;
    if (!ignored && index >= 0 && logits.holds(index - view.first_class)) {
      summary.target = unpacked(row.data[index - view.first_class]);
    }
    summaries[at] = summary;
  }
}

/// The results' rows must meet their packs' boundaries at the same classes as the logits'.
template <class Stored, class Result>
__global__ void __launch_bounds__(RowTeam::kBlock, 4)
    gradient_plain_kernel(const __grid_constant__ PlainView view, loss::Pulls pulls,
                          Strided upstream, StridedRows results) {
  using Row = PlainRow<Stored>;
  using Results = Packed<Result, Row::kCount>;
  const RowTeam team(view.team);
  const loss::Targets<float> targets = view.plain_targets();
  const auto scale = static_cast<float>(targets.rule.scale);
  // The last rows come first, since the pass before has left them in the L2 cache.
  for (int64_t at = view.count - 1 - team.first_row(); at >= 0; at -= team.row_step()) {
    const double given = upstream.data != nullptr ? upstream.read(at) : 1;
    const loss::RowTarget target = targets.under(given, at);
    const Strided logits = view.logits.at(at);
    const Row row(logits);
    auto* out = static_cast<Result*>(results.at(at).data);
    auto* out_packs = reinterpret_cast<Results*>(out + row.head);
    if (target.ignored) {
      for (int64_t i = team.lane(); i < row.packs; i += team.size()) out_packs[i] = {};
      for (int i = team.lane(); i < row.loose; i += team.size())
        out[row.loose_column(i)] = Result{};
      continue;
    }
    const loss::RowSlopes slopes =
        loss::scaled(pulls.at(targets, target, at, given), *pulls.totals);
    // The member that writes the target's class reads it first and corrects it last, so the
    // results may be the logits.
    const int64_t column = target.index - view.first_class;
    const bool has_target = target.index >= 0 && logits.holds(column) &&
                            (row.place_of(column) & (team.size() - 1)) == team.lane();
    float at_target = 0;
    if (has_target) {
      at_target =
          loss::target_gradient(targets.rule, target, slopes, unpacked(row.data[column]), 0);
    }
    const auto gradient = [=, max = static_cast<float>(slopes.max),
                           lift = static_cast<float>(slopes.lift)](Stored logit) {
      return rounded_to<Result>(Row::share(unpacked(logit), max, scale) * lift * scale);
    };
    for (int64_t first = team.lane(); first < row.packs; first += kDepth * team.size()) {
      typename Row::Pack loaded[kDepth];
      row.load(loaded, first, team.size());
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
        Results pack;
#pragma unroll
        for (int i = 0; i < Row::kCount; ++i) pack.at[i] = gradient(loaded[d].at[i]);
        if (first + d * team.size() < row.packs) out_packs[first + d * team.size()] = pack;
      }
    }
    for (int i = team.lane(); i < row.loose; i += team.size()) {
      out[row.loose_column(i)] = gradient(row.data[row.loose_column(i)]);
    }
    if (has_target) out[column] = rounded_to<Result>(at_target);
  }
}

bool is_plain(const Tensor& rows) {
  return rows.dtype() != Dtype::float64 && rows.stride(2) == 1 && !rows.is_neg();
}

bool is_plain(const LossRows& rows) {
  const LossRule& rule = rows.rule;
  return rule.normalises && rule.smoothing == 0 && rule.cap == 0 && rows.indices.defined() &&
         rows.working == Dtype::float32 && is_plain(rows.logits) &&
         rows.logits.size(2) >= kLeastClasses;
}

/// Whether every row of both starts at the same place within a pack of the logits.
bool packs_agree(const Tensor& logits, const Tensor& out) {
  const int64_t count = 16 / item_size(logits.dtype());
  const auto start = [](const Tensor& rows) {
    return reinterpret_cast<std::intptr_t>(rows.raw_data()) / item_size(rows.dtype());
  };
  const auto step_agrees = [&](int axis) {
    return logits.size(axis) == 1 || (logits.stride(axis) - out.stride(axis)) % count == 0;
  };
  return (start(logits) - start(out)) % count == 0 && step_agrees(0) && step_agrees(1);
}

PlainView view_of(const LossRows& rows) {
  return {loss::Targets<float>::of(rows), StridedRows::of(rows.logits), rows.first_class,
          rows.count, RowTeam::size_for(rows.logits)};
}

}  // namespace

bool summarise_plain_rows(const Launcher& launch, const LossRows& rows, const Tensor& summaries) {
  if (!is_plain(rows)) return false;
  const PlainView view = view_of(rows);
  visit_floating(rows.logits.dtype(), [&]<class Stored>(Stored) {
    if constexpr (sizeof(Stored) <= 4) {
      launch(summarise_plain_kernel<Stored>, RowTeam::grid(view.count, view.team), view,
             address_of<RowSummary>(summaries));
    }
  });
  return true;
}

bool gradient_plain_rows(const Launcher& launch, const LossRows& rows, const RowPulls& pulls,
                         const Tensor& out) {
  if (!is_plain(rows) || !is_plain(out) || !packs_agree(rows.logits, out)) return false;
  // A linear layer's logits are float32 whatever its dtype.
  const bool narrows = rows.logits.dtype() != out.dtype();
  if (narrows && rows.logits.dtype() != Dtype::float32) return false;
  const PlainView view = view_of(rows);
  visit_floating(out.dtype(), [&]<class Result>(Result) {
    if constexpr (sizeof(Result) <= 4) {
      launch(narrows ? gradient_plain_kernel<float, Result> : gradient_plain_kernel<Result, Result>,
             RowTeam::grid(view.count, view.team), view, loss::Pulls::of(rows, pulls),
             Strided::of(pulls.upstream), StridedRows::of(out));
    }
  });
  return true;
}

}  // namespace gunwale::detail::cuda
