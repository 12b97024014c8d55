// The public face of an index.
#include <numeric>

#include "core/fail.hpp"
#include "index/search.hpp"
#include "index/state.hpp"

namespace gunwale {

using namespace detail;

namespace {

bool is_one_row(const Rows& rows) { return rows.tensor().defined() && rows.tensor().rank() == 1; }
Rows as_matrix(const Rows& rows) { return is_one_row(rows) ? rows.tensor().unsqueeze(0) : rows; }

std::vector<int64_t> sorted_ids(const Snapshot& snapshot) {
  const std::shared_ptr<RowSet> rows = Subset(snapshot).lay_out({}).rows;
  std::vector<int64_t> ids(snapshot.size);
  rows->read_ids(0, snapshot.size, ids.data());
  if (!rows->ids_rise()) std::ranges::sort(ids);
  return ids;
}

Tensor host_tensor(const std::vector<int64_t>& ids) {
  return Tensor::from_values(ids, {std::ssize(ids)});
}

/// Reads each row once, in the order in which they lie, and then puts it in its places.
Tensor rows_of(std::string_view op, const Snapshot& snapshot, const std::vector<int64_t>& ids,
               const Context& context) {
  SubsetBuilder builder(snapshot);
  std::vector<int64_t> places;
  for (const int64_t id : ids) {
    builder.add(places.emplace_back(snapshot.find(id)));
    if (places.back() < 0) fail<OutOfRange>(op, "the id {} is not in the index", id);
  }
  const Subset::Layout layout = builder.build().lay_out(context);
  bool is_in_order = std::ssize(places) == layout.rows->rows();
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    places[i] = layout.position(places[i]);
    is_in_order = is_in_order && places[i] == i;
  }
  const int64_t features = layout.rows->features();
  Tensor found = Tensor::empty({layout.rows->rows(), features}, layout.rows->dtype());
  layout.rows->read(0, found);
  if (is_in_order) return found;
  Tensor result = Tensor::empty({std::ssize(ids), features}, found.dtype());
  RowRun{found, nullptr, std::ssize(ids), std::move(places)}.copy_to(result, 0, {});
  return result;
}

}  // namespace

Selection::Selection(const Tensor& ids, const Context& context)
    : state_(std::make_shared<Selected>(read_ids("select", "the ids", ids, context))) {}

Index::Index(const Rows& base, const DistanceOptions& metric, const IndexOptions& options)
    : state_(std::make_shared<IndexState>("Index", base, metric, options)) {
  Context context = metric.context;
  context.limits.memory = std::min(context.limits.memory, metric.memory.value_or(kUnlimited));
  state_->write("Index", context, [&](Call& call) {
    Call quiet(call.op(), call.device(), {.stream = call.context().stream});
    state_->remove(quiet, {}, options.next_id);
    state_->add(call, base, options.names);
  });
}

Index Index::open(const std::string& folder, const OpenOptions& options) {
  return Index(open_index(folder, options));
}
void Index::save(const std::string& folder, const SaveOptions& options) const {
  save_index(*state_, folder, options);
}

std::int64_t Index::size() const { return state_->snapshot()->size; }
std::int64_t Index::features() const { return state_->snapshot()->schema->kind().features; }
Dtype Index::dtype() const { return state_->snapshot()->schema->kind().dtype; }
Metric Index::metric() const { return state_->snapshot()->schema->options().metric; }
Device Index::device() const { return state_->snapshot()->schema->device(); }
DistanceOptions Index::options() const { return state_->snapshot()->schema->options(); }
const std::vector<std::string>& Index::feature_names() const { return state_->feature_names; }
std::int64_t Index::next_id() const { return state_->snapshot()->next_id; }
bool Index::contains(std::int64_t id) const { return state_->snapshot()->find(id) >= 0; }
std::string Index::label(std::int64_t id) const { return state_->label(id); }
bool Index::has_labels() const { return state_->has_labels(); }
Tensor Index::ids() const { return host_tensor(sorted_ids(*state_->snapshot())); }

Tensor Index::rows() const {
  const auto snapshot = state_->snapshot();
  return rows_of("rows", *snapshot, sorted_ids(*snapshot), {});
}

Tensor Index::get(const Tensor& ids, const Context& context) const {
  const Tensor rows =
      rows_of("get", *state_->snapshot(), read_ids("get", "the ids", ids, context), context);
  return ids.rank() == 0 ? rows.select(0, 0) : rows;
}

IndexContents Index::contents() const {
  IndexContents all;
  // As a writer, so that the labels are those of the snapshot.
  state_->write("contents", {}, [&](const Call& call) {
    const auto snapshot = state_->snapshot();
    const std::vector<int64_t> ids = sorted_ids(*snapshot);
    all = {rows_of(call.op(), *snapshot, ids, {}),
           snapshot->schema->options(),
           {{host_tensor(ids)}, {}, feature_names(), snapshot->next_id}};
    if (state_->budget.resident != kUnlimited) all.options.resident = state_->budget.resident;
    if (!has_labels()) return;
    for (const int64_t id : ids) all.options.names.labels.push_back(label(id));
  });
  return all;
}

Tensor Index::add(const Rows& rows, const RowNames& names, const Context& context) {
  std::vector<int64_t> ids;
  state_->write("add", context,
                [&](Call& call) { ids = state_->add(call, as_matrix(rows), names); });
  return is_one_row(rows) ? host_tensor(ids).select(0, 0) : host_tensor(ids);
}

std::int64_t Index::remove(const Tensor& ids, const Context& context) {
  int64_t count = 0;
  state_->write("remove", context, [&](Call& call) {
    count = state_->remove(call, read_ids(call.op(), "the ids", ids, context));
  });
  return count;
}

Selected* Index::selected(const SearchOptions& options) {
  return options.only ? options.only->state_.get() : nullptr;
}

Neighbors Index::knn(const Rows& queries, std::int64_t k, const SearchOptions& options) const {
  const Neighbors found =
      Search("knn", state_->snapshot(), options, selected(options)).nearest(as_matrix(queries), k);
  return is_one_row(queries) ? Neighbors{found.distances.select(0, 0), found.indices.select(0, 0)}
                             : found;
}

void Index::knn(const Rows& queries, std::int64_t k, NeighborSink& sink,
                const SearchOptions& options) const {
  Search("knn", state_->snapshot(), options, selected(options))
      .nearest(as_matrix(queries), k, sink);
}

RadiusNeighbors Index::radius_neighbors(const Rows& queries, double radius,
                                        const SearchOptions& options) const {
  return Search("radius_neighbors", state_->snapshot(), options, selected(options))
      .within(as_matrix(queries), radius);
}

void Index::radius_neighbors(const Rows& queries, double radius, PairSink& sink,
                             const SearchOptions& options) const {
  Search("radius_neighbors", state_->snapshot(), options, selected(options))
      .within(as_matrix(queries), radius, sink);
}

Ranks Index::rank(const Rows& queries, const Tensor& targets, const SearchOptions& options) const {
  const Search search("rank", state_->snapshot(), options, selected(options));
  if (!is_one_row(queries) || !targets.defined()) return search.ranks(queries, targets);
  const Ranks found = search.ranks(as_matrix(queries), targets.unsqueeze(0));
  return {found.closer.select(0, 0), found.ties.select(0, 0)};
}

}  // namespace gunwale
