#include "pairs/reducers/collected_pairs.hpp"

#include <bit>

#include "pairs/reducers/home_distances.hpp"

namespace gunwale::detail {
namespace {

int bits_for(int64_t count) { return static_cast<int>(std::bit_width<uint64_t>(count - 1)); }

}  // namespace

int64_t CollectedPairs::capacity_for(const Job& job) {
  // A tree finds the pairs again in less time than they take to sort.
  if (job.problem.by_tree) return 0;
  // An index names its rows by ids, which may need all 64 bits of a place.
  if (job.inputs.held != nullptr || bits_for(job.rows()) + bits_for(job.columns()) > 63) return 0;
  const Limits& limits = job.context.limits;
  const int64_t usual = job.device.is_cpu() ? 768 * kMiB : 4 * kGiB;
  const int64_t budget =
      std::min(limits.memory != kUnlimited ? limits.memory : usual, limits.available);
  if (job.delivery == Delivery::array && job.rows() > budget / 64) return 0;
  // Keeping and sorting more pairs than this would take longer than the sweep that it saves.
  const int64_t repaid = multiply_sizes(job.problem.whole.pairs(), job.problem.width + 32) / 4096;
  // A pair takes 32 bytes, and they get a quarter of the budget.
  const int64_t capacity =
      std::min({repaid, budget / 128, limits.max_buffer / 8, limits.max_elements,
                std::max(multiply_sizes(job.rows(), 1024), int64_t{1} << 20)});
  return capacity >= 256 ? capacity : 0;
}

void CollectedPairs::take_buffers(Workspace& workspace, TileShape tile) {
  indices_ = distances_ = Tensor();
  counts_ = take_at_home(workspace, Dtype::int64,
                         {job_.delivery == Delivery::array ? job_.rows() : tile.rows});
  cursor_ = take_at_home(workspace, Dtype::int64, {1});
  pairs_ = SortBuffers(workspace, std::min(most_, tile.pairs()));
}

void CollectedPairs::begin(const Call& call, int64_t first_query) {
  indices_ = distances_ = Tensor();
  first_query_ = first_query;
  clear(call, counts_);
  clear(call, cursor_);
}

void CollectedPairs::sweep(PairRun& run, Band band, const Tensor& counts) {
  // The pairs with earlier rows have been counted by those rows' sweeps.
  const bool mirrors = job_.self_rule == SelfRule::skip_same && job_.delivery == Delivery::array &&
                       !job_.exclude.offsets.defined();
  const rule::Collect collect{{scalar::ordinal_of(radius_ * job_.metric.recipe.sign())},
                              first_query_,
                              address_of<int64_t>(counts_),
                              mirrors,
                              pairs_.keys[0].numel(),
                              address_of<int64_t>(cursor_),
                              bits_for(job_.columns()),
                              address_of<uint64_t>(pairs_.keys[0]),
                              address_of<uint64_t>(pairs_.values[0])};
  run.sweep_all({RowStack(job_.inputs.x), RowStack(job_.self ? job_.inputs.x : job_.inputs.y),
                 mirrors ? SelfRule::skip_up_to_same : job_.self_rule},
                band, {collect});
  counts.copy_from(Band{band.first - first_query_, band.count}.of(counts_), job_.context);
}

void CollectedPairs::finish(Call& call, int64_t first, int64_t end) {
  const int64_t count = end - first;
  if (count > pairs_.keys[0].numel()) return;
  const StepKernels& steps = steps_on(counts_.device());
  const int shift = bits_for(job_.columns());
  steps.sort(call, pairs_, count, shift + bits_for(counts_.numel()));
  const HomeDistances distances{job_, pairs_.values[1], pairs_.keys[1]};
  steps.run(call,
            {step::FinishPair{address_of<uint64_t>(pairs_.keys[0]), shift,
                              address_of<uint64_t>(pairs_.values[0]), distances.target()}},
            count);
  first_pair_ = first;
  indices_ = front_of(pairs_.keys[0], {count});
  distances_ = distances.rounded({count});
}

void CollectedPairs::copy(int64_t first, const Tensor& indices, const Tensor& distances) const {
  const Band part{first - first_pair_, indices.numel()};
  indices.copy_from(part.of(indices_), job_.context);
  distances.copy_from(part.of(distances_), job_.context);
}

}  // namespace gunwale::detail
