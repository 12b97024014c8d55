// Takes proposed pairs to a rule. Those that it no longer wants are not measured.
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/visitors/proposed.cuh"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cuda {
namespace {

template <class T>
__global__ void reaches_kernel(const __grid_constant__ SearchView search, Form form,
                               const __grid_constant__ PairRule rule) {
  for (int64_t query = grid_thread(); query < search.queries.count; query += grid_threads()) {
    write_bounds<T>(search, form, query, scalar::key_of(rule.reach(search.queries.name(query))));
  }
}

template <class T>
__global__ void __launch_bounds__(kQueryThreads, 6)
    apply_kernel(const __grid_constant__ SearchView search, const __grid_constant__ PairRule rule) {
  for_each_query(search.queries.count, [&](int64_t query) {
    const int64_t own = search.queries.name(query);
    for_each_proposed<T>(
        search, query, true,
        [&](scalar::Candidate found) {
          if (found < scalar::Candidate::last()) rule.offer(own, found.index, found.ordinal);
          __syncwarp();
        },
        [&](int64_t column) {
          return rule.limit(own, search.base.name(column)) != scalar::kNoKey;
        });
  });
}

}  // namespace

void set_reaches(const Launcher& launch, const SearchView& search, Form form,
                 const PairRule& rule) {
  launch(
      search.metric.wide && form == Form::direct ? reaches_kernel<double> : reaches_kernel<float>,
      {ceil_div(search.queries.count, 256), 256}, search, form, rule);
}

void apply_to_proposed(const Launcher& launch, const SearchView& search, const PairRule& rule) {
  visit_exact_path(search, [&]<class T>(T) {
    launch(apply_kernel<T>, {ceil_div(search.queries.count, kQueryWarps), kQueryThreads}, search,
           rule);
  });
}

}  // namespace gunwale::detail::cuda
