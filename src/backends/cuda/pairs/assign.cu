// The assignment of many queries to a small base. The filter's product keeps the two best scores of
// each panel, and a second kernel bounds the best of all from the other side. Nothing is measured.
#include "backends/cuda/pairs/kernels.hpp"
#include "backends/cuda/pairs/loops/product.cuh"
#include "backends/shared/pairs/leader.hpp"

namespace gunwale::detail::cuda {
namespace {

using scalar::Leader;

constexpr float kLeastScore = -std::numeric_limits<float>::max();
/// The scores of one launch.
constexpr int64_t kMostScores = int64_t{1} << 24;

/// The low seven bits of a score say which row of the panel it is for.
struct TopTwoEpilogue {
  using Sum = float;
  static constexpr int kSharedBytes = 0;

  MetricView metric;
  int64_t queries;
  int64_t columns;
  /// panels x queries.
  float2* scores;

  __device__ int depth() const { return filter_depth(metric); }
  static constexpr int period(int depth) { return depth; }
  __device__ static int64_t panel(int64_t visit) { return visit; }
  __device__ static bool skips(int64_t /*row*/, int64_t /*visit*/) { return false; }

  class Warp {
   public:
    __device__ Warp(const TopTwoEpilogue& epilogue, std::byte* /*shared*/) : epilogue_(epilogue) {}

    __device__ static void skip(int64_t /*row*/, int64_t /*visit*/) {}
    __device__ static void begin(int64_t /*row*/, int64_t /*visit*/) {}

    __device__ __forceinline__ void finish(int64_t row, int64_t visit,
                                           const WarpSums<Sum>& sums) const {
      const int64_t left = epilogue_.columns - visit * kPanel;
      left >= kPanel ? reduce<true>(row, visit, sums, 0)
                     : reduce<false>(row, visit, sums, left - warp_lane() % 4 * 32);
    }

   private:
    /// A row that could not be packed has scores that end up as NaN, which the comparisons pass
    /// over. It may make the best count twice, which only leaves the query undecided.
    template <bool kIsWhole>
    __device__ __forceinline__ void reduce(int64_t row, int64_t visit, const WarpSums<Sum>& sums,
                                           int inside) const {
      float2 kept{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float best = kLeastScore;
        float second = kLeastScore;
#pragma unroll
        for (int bit = 0; bit < 32; ++bit) {
          const unsigned sum = __float_as_uint(sums[i / 2][bit / 2 * 4 + i % 2 * 2 + bit % 2]);
          const float score =
              kIsWhole || bit < inside ? __uint_as_float((sum & ~127U) | bit) : kLeastScore;
          second = fmaxf(second, fminf(best, score));
          best = fmaxf(best, score);
        }
        best = __uint_as_float(__float_as_uint(best) | warp_lane() % 4 * 32);
#pragma unroll
        for (int gap = 1; gap < 4; gap *= 2) {
          const float other = __shfl_xor_sync(kWholeWarp, best, gap);
          second =
              fmaxf(fmaxf(second, __shfl_xor_sync(kWholeWarp, second, gap)), fminf(best, other));
          best = fmaxf(best, other);
        }
        if (warp_lane() % 4 == i) kept = {best, second};
      }
      const int64_t query = row + warp_lane() % 4 * 8 + warp_lane() / 4;
      if (query < epilogue_.queries) epilogue_.scores[visit * epilogue_.queries + query] = kept;
    }

    const TopTwoEpilogue& epilogue_;
  };
};

struct AssignJob {
  MetricView metric;
  RowsView queries;
  RowsView base;
  /// The queries of this launch.
  int64_t first;
  int64_t count;
  const float2* scores;
  /// Carried from one tile of the base to the next.
  Leader* leaders;
  bool is_first;
  bool is_last;
  scalar::Assignment assignment;
};

/// In scaled squares. docs/internals/accuracy.md derives the upper bound.
__device__ Leader lead_by_scores(const AssignJob& job, int64_t query) {
  float best = kLeastScore;
  float second = kLeastScore;
  int64_t panel = 0;
  for (int64_t visit = 0; visit < ceil_div(job.base.count, kPanel); ++visit) {
    const float2 scores = __ldcs(job.scores + visit * job.count + (query - job.first));
    second = fmaxf(fmaxf(second, scores.y), fminf(best, scores.x));
    if (scores.x > best) best = scores.x, panel = visit;
  }
  if (!(best > kLeastScore / 2 && best < kInfinity)) return {.rival = -kInfinity};
  const int64_t column = panel * kPanel + __float_as_uint(best) % kPanel;
  const FilterMarks a = static_cast<const FilterMarks*>(job.queries.marks)[query];
  const FilterMarks b = static_cast<const FilterMarks*>(job.base.marks)[column];
  const Fit& fit = *job.metric.fit;
  const double apart = sqrt(fit.between[a.pivot][b.pivot]) * fit.scale;
  const double rounding = 0x1p-9 + job.metric.depth * 0x1p-22;
  const auto gap = [&](const FilterMarks& row) {
    const double term = (row.reach + apart) * (row.reach + apart) + apart * apart;
    return a.pivot == b.pivot ? row.own_gap : row.gap + (term + row.gap) * rounding + 0x1p-14;
  };
  const auto lower = [](double score) { return -2 * score - 0x1p-14 * fabs(score) - 0x1p-100; };
  // Rows that could not be packed are at least this far.
  const double beyond = fmax(0.0, sqrt(kMostFilterSquare) - a.reach);
  return {lower(best), -2.0 * best + 0x1p-14 * fabs(best) + 0x1p-100 + gap(a) + gap(b),
          fmin(lower(second), beyond * beyond), job.base.first + column};
}

/// In squares, for rows that tensor cores do not take.
template <class T>
__device__ Leader lead_directly(const AssignJob& job, int64_t query) {
  using Pack = Packed<T>;
  const int packs = job.metric.pitch / Pack::kCount;
  const Pack* own = static_cast<const Pack*>(job.queries.working) + query * packs;
  const Pack* other = static_cast<const Pack*>(job.base.working);
  constexpr T kMost = std::numeric_limits<T>::max();
  T best = kMost;
  T second = kMost;
  int64_t leader = 0;
  for (int64_t column = 0; column < job.base.count; ++column, other += packs) {
    T sum = 0;
    for (int at = 0; at < packs; ++at) {
      const Pack a = own[at];
      const Pack b = other[at];
#pragma unroll
      for (int k = 0; k < Pack::kCount; ++k) sum = fma(a.at[k] - b.at[k], a.at[k] - b.at[k], sum);
    }
    second = fmin(second, fmax(best, sum));
    if (sum < best) best = sum, leader = column;
  }
  const double share = 2 * (job.metric.pitch + 4) * kRoundoff<T>;
  return {best * (1 - share) - kSafeSum<T>, best * (1 + share) + kSafeSum<T>,
          second * (1 - share) - kSafeSum<T>, job.base.first + leader};
}

template <Leader (*kLead)(const AssignJob&, int64_t)>
__global__ void __launch_bounds__(128) decide_kernel(const __grid_constant__ AssignJob job) {
  for (int64_t at = grid_thread(); at < job.count; at += grid_threads()) {
    const int64_t query = job.first + at;
    Leader leader = job.is_first ? Leader{} : job.leaders[query];
    leader.merge(kLead(job, query));
    if (!job.is_last) {
      job.leaders[query] = leader;
      continue;
    }
    job.assignment.decide(query, leader, job.scores != nullptr ? job.metric.fit->scale : 1,
                          [](double square) { return square; });
  }
}

class AssignWorker final : public PairWorker {
 public:
  explicit AssignWorker(const WorkerRequest& request)
      : metric_(request.metric),
        group_(request.tile.rows),
        leaders_(request.workspace.take(Dtype::int64, {request.tile.rows, sizeof(Leader) / 8})) {
    if (request.form != Form::filter) return;
    const int64_t panels = ceil_div(request.tile.columns, kPanel);
    const int64_t room =
        std::min(multiply_sizes(group_, panels), std::max(kMostScores, panels * kTileRows));
    scores_ = request.workspace.take(Dtype::int64, {room});
    if (room / panels < group_) group_ = room / panels / kTileRows * kTileRows;
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const Launcher launch(call);
    auto* scores = address_of<float2>(scores_);
    AssignJob job{metric_,
                  view_of(tile.queries),
                  view_of(tile.base),
                  0,
                  0,
                  scores,
                  address_of<Leader>(leaders_),
                  tile.is_first,
                  tile.is_last,
                  scalar::Assignment::of(std::get<epilogue::Assign>(chosen))};
    auto* decide =
        metric_.wide ? decide_kernel<lead_directly<double>> : decide_kernel<lead_directly<float>>;
    for (; job.first < tile.queries.count; job.first += group_) {
      job.count = std::min(group_, tile.queries.count - job.first);
      if (scores != nullptr) {
        launch_product(launch, metric_.depth,
                       static_cast<std::byte*>(job.queries.packed) + job.first * metric_.depth * 2,
                       job.count, job.base.packed, ceil_div(job.base.count, kPanel),
                       TopTwoEpilogue{metric_, job.count, job.base.count, scores});
      }
      launch(scores != nullptr ? decide_kernel<lead_by_scores> : decide,
             {ceil_div(job.count, 128), 128}, job);
    }
  }

 private:
  const MetricView& metric_;
  /// The queries of one launch.
  int64_t group_;
  Tensor leaders_;
  Tensor scores_;
};

}  // namespace

std::unique_ptr<PairWorker> WorkerRequest::operator()(const epilogue::Assign& /*like*/) const {
  return std::make_unique<AssignWorker>(*this);
}

}  // namespace gunwale::detail::cuda
