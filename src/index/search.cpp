#include "index/search.hpp"

#include <numeric>

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "index/scanner.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale::detail {
namespace {

DistanceOptions options_for(std::string_view op, const Schema& schema, const SearchOptions& given) {
  require_valid_context(op, schema.device(), given.context);
  DistanceOptions options = schema.options();
  if (given.dtype) options.dtype = given.dtype;
  options.max_pairs = given.max_pairs;
  options.memory = given.memory;
  options.context = given.context;
  // A search that fails by codes starts again, and its progress must not fall.
  if (given.context.progress) {
    options.context.progress = [report = given.context.progress,
                                most = std::make_shared<int64_t>(0)](int64_t done, int64_t total) {
      *most = std::max(*most, done);
      report(std::min(*most, total), total);
    };
  }
  return options;
}

Tensor host_tensor(const std::vector<int64_t>& values) {
  return Tensor::from_values(values, {std::ssize(values)});
}

/// Puts each query's pairs in the order of their ids.
void sort_by_id(const RadiusNeighbors& found, const Context& context) {
  const Context ordered{.stream = context.stream};
  const auto offsets = found.offsets.to_vector<int64_t>(ordered);
  const Tensor ids = found.indices.to(Device::cpu(), ordered);
  const Tensor distances = found.distances.to(Device::cpu(), ordered);
  const int64_t item = item_size(distances.dtype());
  std::vector<std::pair<int64_t, std::array<char, 8>>> pairs;
  for (std::size_t query = 0; query + 1 < offsets.size(); ++query) {
    int64_t* own_ids = address_of<int64_t>(ids) + offsets[query];
    char* own_distances = address_of<char>(distances) + offsets[query] * item;
    pairs.resize(offsets[query + 1] - offsets[query]);
    for (int64_t i = 0; i < std::ssize(pairs); ++i) {
      pairs[i].first = own_ids[i];
      std::copy_n(own_distances + i * item, item, pairs[i].second.data());
    }
    std::ranges::sort(pairs);
    for (int64_t i = 0; i < std::ssize(pairs); ++i) {
      own_ids[i] = pairs[i].first;
      std::copy_n(pairs[i].second.data(), item, own_distances + i * item);
    }
  }
  if (found.indices.device().is_cpu()) return;
  found.indices.copy_from(ids, ordered);
  found.distances.copy_from(distances, ordered);
}

}  // namespace

Search::Search(std::string_view op, std::shared_ptr<const Snapshot> snapshot,
               const SearchOptions& given, Selected* only)
    : op_(op),
      snapshot_(std::move(snapshot)),
      options_(options_for(op, *snapshot_->schema, given)),
      is_filtered_(only != nullptr),
      rows_(only != nullptr ? only->in(*snapshot_, given.context) : Subset(*snapshot_)) {
  if (given.exclude.offsets.defined() || given.exclude.indices.defined())
    read_exclusions(given.exclude);
}

Search::~Search() {
  try {
    stream_on(snapshot_->schema->device(), options_.context).device_queue()->synchronize();
  } catch (const Error&) {
    // A failed device runs nothing more, and fails the caller's next wait too.
  }
}

void Search::read_exclusions(const Exclusions& exclude) {
  const auto offsets = read_ids(op_, "the offsets of exclude", exclude.offsets, options_.context);
  const auto ids = read_ids(op_, "the indices of exclude", exclude.indices, options_.context);
  if (offsets.empty() || offsets.front() != 0 || offsets.back() != std::ssize(ids) ||
      !std::ranges::is_sorted(offsets)) {
    fail(op_, "the offsets of exclude must rise from 0 to {}, the number of its indices",
         ids.size());
  }
  std::vector<Slot>& slots = lists_.slots;
  lists_.offsets = {0};
  for (std::size_t query = 0; query + 1 < offsets.size(); ++query) {
    for (int64_t at = offsets[query]; at < offsets[query + 1]; ++at) {
      // An id that has been removed is no mistake, but one that was never given out is.
      if (ids[at] < 0 || ids[at] >= snapshot_->next_id) {
        fail<OutOfRange>(op_, "excluded id {} of query {} is outside [0, {})", ids[at], query,
                         snapshot_->next_id);
      }
      if (const Slot slot = snapshot_->find(ids[at]); rows_.has(slot)) slots.push_back(slot);
    }
    const auto begin = slots.begin() + lists_.offsets.back();
    std::sort(begin, slots.end());
    slots.erase(std::unique(begin, slots.end()), slots.end());
    lists_.longest = std::max(lists_.longest, std::ssize(slots) - lists_.offsets.back());
    lists_.offsets.push_back(std::ssize(slots));
  }
}

void Search::require_lists_for(const Rows& queries) const {
  const Shape shape = queries.shape();
  if (lists_.offsets.empty() || shape.size() != 2 || std::ssize(lists_.offsets) == shape[0] + 1)
    return;
  fail(op_, "exclude needs {} offsets for {} queries, got {}", shape[0] + 1, shape[0],
       lists_.offsets.size());
}

DistanceOptions Search::excluding(const Subset& rows, const Subset::Layout& layout) const {
  DistanceOptions options = options_;
  if (lists_.longest == 0) return options;
  std::vector<int64_t> offsets{0};
  std::vector<int64_t> positions;
  for (std::size_t query = 0; query + 1 < lists_.offsets.size(); ++query) {
    for (int64_t at = lists_.offsets[query]; at < lists_.offsets[query + 1]; ++at) {
      if (rows.has(lists_.slots[at])) positions.push_back(layout.position(lists_.slots[at]));
    }
    offsets.push_back(std::ssize(positions));
  }
  options.exclude = {host_tensor(offsets), host_tensor(positions)};
  return options;
}

Neighbors Search::nearest(const Rows& queries, int64_t k) const {
  require_lists_for(queries);
  const int64_t size = rows_.size();
  const bool is_short = k > size - lists_.longest;
  // A few exclusions are found along with the neighbours, and then dropped. The engine takes longer
  // lists, and says what is wrong with a k.
  if (k <= 0 || (is_short ? !is_filtered_ : lists_.longest > k + 64)) {
    const Subset::Layout layout = rows_.lay_out(options_.context);
    return find_nearest({queries, {}, layout.rows}, k, excluding(rows_, layout));
  }
  const Neighbors found =
      nearest_among(rows_, queries, is_short ? size : k + lists_.longest, options_);
  return is_short || lists_.longest > 0 ? drop_and_pad(found, k) : found;
}

Neighbors Search::drop_and_pad(const Neighbors& found, int64_t k) const {
  const Context ordered{.stream = options_.context.stream};
  const Shape shape{found.indices.size(0), k};
  const int64_t width = found.indices.size(1);
  const auto found_ids = found.indices.to_vector<int64_t>(ordered);
  const auto found_distances = found.distances.to_vector<double>(ordered);
  const Context limited{.limits = options_.context.limits};
  const Tensor ids = Tensor::empty(shape, Dtype::int64, Device::cpu(), limited);
  const Tensor distances = Tensor::empty(shape, Dtype::float64, Device::cpu(), limited);
  std::fill_n(ids.data<int64_t>(), ids.numel(), -1);
  std::fill_n(distances.data<double>(), ids.numel(),
              row_of(options_.metric).recipe.sign() * INFINITY);
  for (int64_t query = 0; query < shape[0]; ++query) {
    const auto is_excluded = [&](int64_t id) {
      return lists_.longest > 0 &&
             std::binary_search(lists_.slots.begin() + lists_.offsets[query],
                                lists_.slots.begin() + lists_.offsets[query + 1],
                                snapshot_->find(id));
    };
    for (int64_t from = query * width, to = query * k;
         from < (query + 1) * width && to < (query + 1) * k; ++from) {
      if (is_excluded(found_ids[from])) continue;
      ids.data<int64_t>()[to] = found_ids[from];
      distances.data<double>()[to++] = found_distances[from];
    }
  }
  const Call call(op_, snapshot_->schema->device(), options_.context);
  const Device home = found.indices.device();
  Neighbors result{call.allocate(shape, found.distances.dtype(), home),
                   call.allocate(shape, Dtype::int64, home)};
  result.distances.copy_from(distances.to(found.distances.dtype()), ordered);
  result.indices.copy_from(ids, ordered);
  return result;
}

RadiusNeighbors Search::within(const Rows& queries, double radius) const {
  require_lists_for(queries);
  Subset searched = rows_;
  if (const auto scanner =
          std::isnan(radius) ? std::nullopt : Scanner::plan(rows_, queries, 0, options_)) {
    const Job& job = scanner->job();
    Call call(op_, job.device,
              {.stream = job.context.stream,
               .limits = job.context.limits,
               .threads = job.context.threads,
               .cancelled = job.context.cancelled});
    call.run([&] {
      SubsetBuilder candidates(*snapshot_);
      for (int64_t first = 0; first < job.rows(); first += scanner->band_rows()) {
        const Band band{first, std::min(scanner->band_rows(), job.rows() - first)};
        if (!scanner->list(call, band, radius, candidates).empty()) return;
      }
      searched = candidates.build();
    });
  }
  const Subset::Layout layout = searched.lay_out(options_.context);
  RadiusNeighbors found =
      find_within({queries, {}, layout.rows}, radius, excluding(searched, layout));
  if (!layout.rows->ids_rise()) sort_by_id(found, options_.context);
  return found;
}

Ranks Search::ranks(const Rows& queries, const Tensor& targets) const {
  require_lists_for(queries);
  if (!targets.defined()) fail(op_, "the targets are undefined");
  require_integers(op_, "the targets", targets);
  std::vector<int64_t> places = targets.to_vector<int64_t>({.stream = options_.context.stream});
  SubsetBuilder builder(*snapshot_);
  for (int64_t at = 0; at < std::ssize(places); ++at) {
    const int64_t id = std::exchange(places[at], snapshot_->find(places[at]));
    if (places[at] < 0) {
      fail<OutOfRange>(op_, "target {} of query {} is not in the index", id,
                       at / (targets.rank() == 2 ? targets.size(1) : 1));
    }
    if (!rows_.has(places[at])) builder.add(places[at]);
  }
  const Subset::Layout layout = rows_.lay_out(options_.context);
  const Subset::Layout outside = builder.build().lay_out(options_.context);
  for (int64_t& place : places)
    place = rows_.has(place) ? layout.position(place)
                             : layout.rows->searched() + outside.position(place);
  outside.rows->for_each_part(0, outside.rows->rows(),
                              [&](RowSet::Part part) { layout.rows->add_outsiders(part.run); });
  return find_ranks({queries, {}, layout.rows}, Tensor::from_values(places, targets.shape()),
                    excluding(rows_, layout));
}

void Search::for_each_band(const Rows& queries, int64_t band_rows, Sink& sink,
                           const std::function<void(int64_t, const Tensor&)>& search) {
  const int64_t total = queries.shape()[0];
  const int64_t begin = sink.resumes_from().rows;
  if (begin < 0 || begin > total) fail(op_, "the sink resumes from query {} of {}", begin, total);
  const Lists all = lists_;
  const auto report = options_.context.progress;
  const int64_t size = rows_.size();
  for (int64_t first = begin; first < total; first += band_rows) {
    const Tensor band =
        Tensor::empty({std::min(band_rows, total - first), queries.shape()[1]}, queries.dtype());
    RowRun{queries}.copy_to(band, first, options_.context);
    const int64_t end = first + band.size(0);
    if (!all.offsets.empty())
      lists_.offsets.assign(all.offsets.begin() + first, all.offsets.begin() + end + 1);
    if (report) {
      options_.context.progress = [&](int64_t done, int64_t whole) {
        const double share = whole > 0 ? static_cast<double>(done) / static_cast<double>(whole) : 1;
        const auto within_band =
            static_cast<int64_t>(share * static_cast<double>(band.size(0) * size));
        report((first - begin) * size + within_band, (total - begin) * size);
      };
    }
    search(first, band);
    if (end < total) sink.reached({end, 0, 0});
  }
}

void Search::nearest(const Rows& queries, int64_t k, NeighborSink& sink) {
  require_lists_for(queries);
  const Shape shape = queries.shape();
  if (shape.size() != 2)
    fail(op_, "the queries must have 2 axes (rows x features), got shape {}", to_string(shape));
  // A search with no queries checks the arguments, and tells the type of the distances.
  Search empty(op_, snapshot_,
               {.dtype = options_.dtype, .context = {.stream = options_.context.stream}}, nullptr);
  empty.is_filtered_ = is_filtered_;
  sink.begin(shape[0], k,
             empty.nearest(Tensor::empty({0, shape[1]}, queries.dtype()), k).distances.dtype());
  if (k == 0) return;
  const int64_t memory =
      std::min(options_.memory.value_or(kUnlimited), options_.context.limits.memory);
  const int64_t each =
      add_sizes(multiply_sizes(shape[1], item_size(queries.dtype())), multiply_sizes(k, 48));
  const int64_t band_rows = std::clamp<int64_t>(std::min(memory / 2, 256 * kMiB) / each, 1,
                                                snapshot_->schema->device().is_cpu() ? 1024 : 8192);
  if (memory != kUnlimited) options_.memory = std::max<int64_t>(0, memory - band_rows * each);
  for_each_band(queries, band_rows, sink, [&](int64_t first, const Tensor& band) {
    const Neighbors found = nearest(band, k);
    sink.write(first, found.distances, found.indices);
  });
}

void Search::within(const Rows& queries, double radius, PairSink& sink) {
  require_lists_for(queries);
  const Subset::Layout layout = rows_.lay_out(options_.context);
  if (layout.rows->ids_rise() || queries.shape().size() != 2) {
    find_within({queries, {}, layout.rows}, radius, excluding(rows_, layout), &sink);
    return;
  }
  // A query's pairs must all be there to be sorted.
  sink.begin(find_within({Tensor::empty({0, queries.shape()[1]}, queries.dtype()), {}, layout.rows},
                         radius, options_)
                 .distances.dtype());
  for_each_band(queries, std::clamp<int64_t>(kGiB / (rows_.size() + 1), 16, 1024), sink,
                [&](int64_t first, const Tensor& band) {
                  const RadiusNeighbors found = within(band, radius);
                  if (options_.max_pairs) *options_.max_pairs -= found.indices.numel();
                  sink.write(first, found.offsets, found.indices, found.distances);
                });
}

}  // namespace gunwale::detail
