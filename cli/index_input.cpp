#include "index_input.hpp"

#include <fmt/core.h>

#include "report.hpp"
#include "signals.hpp"

namespace gunwale::cli {
namespace {

/// Turns ids into their places among `all`, which are sorted.
Tensor places_of(const Tensor& ids, const Tensor& all) {
  const std::span known(all.data<std::int64_t>(), all.numel());
  std::vector<std::int64_t> places = ids.to_vector<std::int64_t>();
  for (std::int64_t& id : places) id = std::ranges::lower_bound(known, id) - known.begin();
  return Tensor::from_values(places, ids.shape());
}

template <class Interface>
class ByPlace : public Interface {
 public:
  ByPlace(Interface& sink, Tensor ids) : sink_(sink), ids_(std::move(ids)) {}

  void reached(const Checkpoint& checkpoint) override { sink_.reached(checkpoint); }
  [[nodiscard]] Checkpoint resumes_from() const override { return sink_.resumes_from(); }

 protected:
  Interface& sink_;
  Tensor ids_;
};

class NeighborsByPlace final : public ByPlace<NeighborSink> {
 public:
  using ByPlace::ByPlace;

  void begin(std::int64_t queries, std::int64_t k, Dtype dtype) override {
    sink_.begin(queries, k, dtype);
  }
  void write(std::int64_t first_query, const Tensor& distances, const Tensor& indices) override {
    sink_.write(first_query, distances, places_of(indices, ids_));
  }
};

class PairsByPlace final : public ByPlace<PairSink> {
 public:
  using ByPlace::ByPlace;

  void begin(Dtype dtype) override { sink_.begin(dtype); }
  void write(std::int64_t first_query, const Tensor& offsets, const Tensor& indices,
             const Tensor& distances) override {
    sink_.write(first_query, offsets, places_of(indices, ids_), distances);
  }
};

SearchOptions search_options(const DistanceOptions& options) {
  return {.dtype = options.dtype, .memory = options.memory, .context = options.context};
}

}  // namespace

IndexInput::IndexInput(std::string folder, Index index)
    : folder_(std::move(folder)), index_(std::move(index)), ids_(index_.ids()) {}

std::string IndexInput::label(std::int64_t row) {
  const std::string text = index_.label(id(row));
  return text.empty() ? std::to_string(id(row)) : text;
}

void IndexInput::read(std::int64_t first, const Tensor& block) {
  constexpr std::int64_t kStep = 4096;
  for (std::int64_t at = 0; at < block.size(0); at += kStep) {
    const std::int64_t end = std::min(block.size(0), at + kStep);
    block.slice(0, at, end).copy_from(index_.get(ids_.slice(0, first + at, first + end)));
  }
}

void IndexInput::knn(const Rows& queries, std::int64_t k, NeighborSink& sink,
                     const DistanceOptions& options) const {
  NeighborsByPlace by_place(sink, ids_);
  index_.knn(queries, k, by_place, search_options(options));
}

void IndexInput::radius_neighbors(const Rows& queries, double radius, PairSink& sink,
                                  const DistanceOptions& options) const {
  PairsByPlace by_place(sink, ids_);
  index_.radius_neighbors(queries, radius, by_place, search_options(options));
}

Index open_index(const std::string& folder, const Arguments& arguments) {
  OpenOptions options{arguments.options.device.value_or(Device::cpu()), arguments.resident,
                      arguments.options.context};
  options.context.cancelled = stop_requested;
  try {
    return Index::open(folder, options);
  } catch (const Unsupported& error) {
    if (!arguments.chooses_device || options.device.is_cpu()) throw;
    if (!arguments.quiet) print_message(fmt::format("note: using the CPU ({})", error.what()));
    options.device = Device::cpu();
    return Index::open(folder, options);
  }
}

void require_same_metric(const Arguments& arguments, const std::string& folder,
                         const Index& index) {
  const DistanceOptions own = index.options();
  const DistanceOptions& asked = arguments.options;
  if (!arguments.names_metric ||
      (asked.metric == own.metric && asked.p == own.p && (own.packed || !asked.packed) &&
       (!asked.period.defined() || (own.period.defined() && own.period.to_vector<double>() ==
                                                                asked.period.to_vector<double>()))))
    return;
  throw UsageError(fmt::format(
      "{} is an index for the metric {}{}; leave out --metric, --p, --period and --packed", folder,
      to_string(own.metric),
      own.metric == Metric::minkowski ? fmt::format(" with p = {}", own.p) : ""));
}

}  // namespace gunwale::cli
