#include "cluster/linking.hpp"

#include <cmath>
#include <numeric>

#include "core/fail.hpp"

namespace gunwale::detail {
namespace {

/// The group that most of a sample of the rows are in.
int64_t commonest_group(std::span<const int64_t> groups, std::span<const int64_t> rows) {
  std::vector<int64_t> sample;
  for (std::size_t at = 0; at < rows.size(); at += rows.size() / 256 + 1)
    sample.push_back(groups[rows[at]]);
  return *std::ranges::max_element(
      sample, {}, [&](int64_t group) { return std::ranges::count(sample, group); });
}

}  // namespace

void flatten(std::span<int64_t> parents) {
  for (int64_t& parent : parents) parent = parents[parent];
}

Linking::Linking(Job described, const DistanceOptions& options, std::string_view what,
                 double radius, int64_t row_bytes)
    : Reducer(std::move(described)),
      radius_{scalar::ordinal_of(radius * job.metric.recipe.sign())} {
  if (!job.self) fail(job.name(), "it takes one input");
  if (options.dtype) fail(job.name(), "it takes no dtype, since it returns no distances");
  if (std::isnan(radius) || (radius < 0 && job.metric.recipe.sign() > 0)) {
    fail(job.name(), "{} must be 0 or more, got {}", what, radius);
  }
  job.picks_rows = job.problem.visits = true;
  outline = {
      {job.rows()}, cost_by_rows(1, 8, row_bytes), epilogue::Visit{}, job.problem.whole.pairs()};
}

void Linking::take_buffers(Workspace& workspace, TileShape /*tile*/) {
  groups_ = Mirror::at_home(workspace, Dtype::int64, {job.rows()});
  order_ = workspace.take_host(Dtype::int64, {job.rows()});
}

std::span<int64_t> Linking::all_rows() const {
  const std::span rows(address_of<int64_t>(order_), job.rows());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

/// The queries come in bands that grow. After each, settled rows may move to the end, where they
/// are no longer queries. A million equal rows thus cost one short band.
void Linking::sweep_pairs(PairRun& run, std::span<int64_t> rows, const PairRule& rule,
                          const FindSettled& find_settled) const {
  const Rows& x = job.inputs.x;
  RowStack stack = std::ssize(rows) == job.rows() ? RowStack(x) : RowStack(x, rows);
  int64_t done = 0;
  int64_t queries = std::ssize(rows);
  for (int64_t step = 64; done < queries; step = multiply_sizes(step, 8)) {
    const Band band{done, std::min(step, queries - done)};
    run.sweep_all({stack, stack, SelfRule::skip_up_to_same}, band, rule);
    done += band.count;
    if (done == queries) return;
    const std::span rest = rows.subspan(done);
    const auto is_open = std::not_fn(find_settled(rest));
    const int64_t open = std::ranges::count_if(rest, is_open);
    if (open > (queries - done) / 8 * 7) continue;
    // A file is read faster in order.
    const auto settled = std::partition(rest.begin(), rest.end(), is_open);
    std::sort(rest.begin(), settled);
    std::sort(settled, rest.end());
    rows = rest;
    stack = RowStack(x, rows);
    done = 0;
    queries = open;
  }
}

void Linking::link(PairRun& run, std::span<int64_t> rows) {
  const auto fetch = [&] {
    groups_.download(run.call(), {job.rows()});
    flatten(groups());
  };
  std::iota(groups().begin(), groups().end(), 0);
  const scalar::Forest sets{address_of<int64_t>(groups_.upload(run.call(), {job.rows()}))};
  sweep_pairs(run, rows, {rule::Link{radius_, sets}}, [&](std::span<const int64_t> rest) {
    fetch();
    return [own = groups(), largest = commonest_group(groups(), rest)](int64_t row) {
      return own[row] == largest;
    };
  });
  fetch();
}

}  // namespace gunwale::detail
