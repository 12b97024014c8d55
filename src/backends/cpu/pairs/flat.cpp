// Searches that pack nothing: a few queries, which would not repay it, or rows of bits. Each pair's
// key comes from the base as it lies, and a visitor then goes through a query's keys.
#include "backends/cpu/pairs/exact_path.hpp"
#include "backends/cpu/pairs/results.hpp"
#include "backends/cpu/pairs/workers.hpp"
#include "backends/shared/pairs/rules.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

using scalar::Candidate;

/// In narrower rows the time goes to the calls that each pair takes.
constexpr int64_t kLeastFlatWidth = 16;

struct FlatRows final : PreparedRows {
  Side side = Side::queries;
  /// count x features.
  Tensor source;
  /// For the queries' working rows, or for bits that are not contiguous.
  Tensor room;
  std::vector<ExactPath::Row> working;
};

const FlatRows& flat(const PreparedRows& rows) { return static_cast<const FlatRows&>(rows); }

Run row_of(const FlatRows& rows, int64_t row) {
  return Run::along(rows.source, row * rows.source.stride(0));
}

class FlatWorker final : public PairWorker {
 public:
  FlatWorker(const PairProblem& problem, const ExactPath& exact, Workspace& workspace,
             TileShape tile, const epilogue::Keep* keep)
      : problem_(problem),
        exact_(exact),
        lines_(std::min<int64_t>(
            tile.rows, problem.recipe.counts_bits() ? 4 * workspace.threads() : kUnlimited)),
        keys_(workspace.take(Dtype::float64, {lines_, tile.columns})),
        rooms_(workspace.take(Dtype::float64, {workspace.threads(), problem.pitch()})) {
    if (keep != nullptr) heaps_ = workspace.take(Dtype::int64, {tile.rows, keep->k, 2});
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const bool is_plain_cosine = problem_.recipe.change == RowChange::unit_length &&
                                 !problem_.recipe.complex && exact_.constants().factors == nullptr;
    margin_ = is_plain_cosine ? static_cast<double>(problem_.width + 16) * 0x1p-50 : 0;
    std::visit([&](const auto& visitor) { visit(call, tile, visitor); },
               std::get<epilogue::Screen>(chosen));
  }

 private:
  /// One query against the tile's base.
  struct Line {
    const PairTile& tile;
    int64_t query;
    const double* keys;
    int worker;
  };

  void visit(Call& call, const PairTile& tile, const epilogue::Keep& keep) const {
    for_each_line(call, tile, [&](const Line& line) {
      Candidate* heap = address_of<Candidate>(heaps_) + line.query * keep.k;
      if (tile.is_first) std::fill_n(heap, keep.k, Candidate::last());
      double limit = scalar::key_of(heap[0].ordinal);
      screen(line, limit, [&](int64_t column) {
        offer(heap, keep.k, settled(line, column));
        limit = scalar::key_of(heap[0].ordinal);
      });
      if (!tile.is_last) return;
      std::sort_heap(heap, heap + keep.k);
      write_nearest(keep, line.query, heap, problem_.recipe);
    });
  }

  void visit(Call& call, const PairTile& tile, const epilogue::List& list) const {
    const double limit = list.limit * problem_.recipe.sign();
    for_each_line(call, tile, [&](const Line& line) {
      screen(line, limit, [&](int64_t column) {
        const Candidate found = settled(line, column);
        if (found.ordinal <= scalar::ordinal_of(limit))
          append(list, line.query, found, problem_.recipe);
      });
    });
  }

  void visit(Call& /*call*/, const PairTile& tile, const epilogue::Measure& chosen) const {
    for (int64_t query = 0; query < tile.queries.count; ++query) {
      const int64_t column = address_of<int64_t>(chosen.rows)[query] - tile.base.first;
      if (column < 0 || column >= tile.base.count) continue;
      address_of<Candidate>(chosen.limits)[query] = {
          scalar::ordinal_of(exact_key(tile, query, column, 0)), tile.base.name(column)};
    }
  }

  void visit(Call& call, const PairTile& tile, const epilogue::Count& count) const {
    for_each_line(call, tile, [&](const Line& line) {
      const Candidate target = address_of<Candidate>(count.limits)[line.query];
      const double limit = scalar::key_of(target.ordinal);
      int64_t closer = 0;
      int64_t ties = 0;
      screen(line, limit, [&](int64_t column) {
        const Candidate found =
            line.keys[column] + margin_ < limit ? Candidate{} : settled(line, column);
        closer += found.ordinal < target.ordinal ? 1 : 0;
        ties += found.ordinal == target.ordinal && found.index != target.index ? 1 : 0;
      });
      address_of<int64_t>(count.closer)[line.query] += closer;
      address_of<int64_t>(count.ties)[line.query] += ties;
    });
  }

  void visit(Call& call, const PairTile& tile, const epilogue::Visit& chosen) const {
    for_each_line(call, tile, [&](const Line& line) {
      const int64_t a = tile.queries.name(line.query);
      screen(line, scalar::key_of(chosen.rule->reach(a)), [&](int64_t column) {
        chosen.rule->offer(a, tile.base.name(column), settled(line, column).ordinal);
      });
    });
  }

  /// Calls `take(column)` for the pairs that are not skipped, and may be within `limit`.
  template <class Take>
  void screen(const Line& line, const double& limit, Take take) const {
    const auto skipped = scalar::SkipList::of(line.tile.filter);
    const PreparedRows& base = line.tile.base;
    const double margin = margin_;
    for (int64_t column = 0, end = base.count; column < end; ++column) {
      if (line.keys[column] - margin > limit) continue;
      if (!skipped.contains(line.tile.queries.first + line.query, base.first + column))
        take(column);
    }
  }

  [[nodiscard]] Candidate settled(const Line& line, int64_t column) const {
    const double key =
        margin_ > 0 ? exact_key(line.tile, line.query, column, line.worker) : line.keys[column];
    return {scalar::ordinal_of(key), line.tile.base.name(column)};
  }

  [[nodiscard]] double exact_key(const PairTile& tile, int64_t query, int64_t column,
                                 int worker) const {
    double key = 0;
    if (problem_.recipe.counts_bits()) {
      count_bits(tile, query, column, 1, &key);
      return key;
    }
    return exact_.key(flat(tile.queries).working[query],
                      exact_.prepare(row_of(flat(tile.base), column), room(worker)));
  }

  void for_each_line(Call& call, const PairTile& tile,
                     const std::function<void(const Line&)>& take) const {
    const int64_t queries = tile.queries.count;
    const int64_t columns = tile.base.count;
    auto* keys = address_of<double>(keys_);
    if (queries > lines_) {
      parallel_for(call, queries, [&](int64_t query, int worker) {
        count_bits(tile, query, 0, columns, keys + worker * columns);
        take({tile, query, keys + worker * columns, worker});
      });
      return;
    }
    const int64_t step = ceil_div(int64_t{1} << 16, problem_.width + 16);
    parallel_for(call, ceil_div(columns, step), [&](int64_t task, int worker) {
      fill_keys(tile, task * step, std::min(step, columns - task * step), worker);
    });
    for (int64_t query = 0; query < queries; ++query)
      take({tile, query, keys + query * columns, 0});
  }

  /// For all queries. They are within `margin_` of the exact keys, or NaN.
  void fill_keys(const PairTile& tile, int64_t first, int64_t count, int worker) const {
    const FlatRows& queries = flat(tile.queries);
    const auto key_at = [&](int64_t query, int64_t column) {
      return address_of<double>(keys_) + query * tile.base.count + column;
    };
    if (problem_.recipe.counts_bits()) {
      for (int64_t query = 0; query < queries.count; ++query) {
        count_bits(tile, query, first, count, key_at(query, first));
      }
      return;
    }
    for (int64_t column = first; column < first + count; ++column) {
      const Run source = row_of(flat(tile.base), column);
      if (margin_ > 0) convert_run({room(worker), Dtype::float64}, source, problem_.width);
      const auto row = margin_ > 0 ? ExactPath::Row{} : exact_.prepare(source, room(worker));
      for (int64_t query = 0; query < queries.count; ++query) {
        const ExactPath::Row own = queries.working[query];
        *key_at(query, column) = margin_ > 0
                                     ? estimate_cosine(static_cast<const double*>(own.values),
                                                       room(worker), problem_.width)
                                     : exact_.key(own, row);
      }
    }
  }

  void count_bits(const PairTile& tile, int64_t query, int64_t first, int64_t count,
                  double* keys) const {
    const auto bytes_of = [&](const PreparedRows& rows, int64_t row) {
      return address_of<std::uint8_t>(flat(rows).source) + row * problem_.width;
    };
    bit_distances(problem_.recipe, bytes_of(tile.queries, query), bytes_of(tile.base, first),
                  problem_.width, count, keys);
  }

  [[nodiscard]] double* room(int worker) const {
    return address_of<double>(rooms_) + worker * problem_.pitch();
  }

  const PairProblem& problem_;
  const ExactPath& exact_;
  /// The queries whose keys are held at once. With more, each thread takes whole queries.
  int64_t lines_;
  Tensor keys_;
  Tensor rooms_;
  Tensor heaps_;
  double margin_ = 0;
};

class FlatKernels final : public PairKernels {
 public:
  explicit FlatKernels(const PairProblem& problem) : problem_(problem), exact_(problem) {}

  /// Many queries of bits read a tile from a core's own cache.
  [[nodiscard]] TilePreference preference(const Epilogue& /*like*/, int threads) const override {
    const int64_t values = problem_.whole.rows > 4 * threads ? kMiB / 4 : kMiB * threads;
    return {.max_pairs = int64_t{1} << 26,
            .scratch = 64 * kMiB,
            .max_columns = ceil_div(values, problem_.width + 8),
            .rows_between_checkpoints = 1024 * int64_t{threads}};
  }
  [[nodiscard]] bool takes_batches() const override { return false; }
  [[nodiscard]] int64_t sample_rows() const override { return 0; }

  void fit(Call& /*call*/, const MetricConstants& constants, const Tensor& /*sample*/) override {
    exact_.set_constants(constants);
  }

  [[nodiscard]] std::unique_ptr<PreparedRows> make_rows(Workspace& workspace, Side side,
                                                        int64_t /*batch*/,
                                                        int64_t count) const override {
    auto rows = std::make_unique<FlatRows>();
    rows->side = side;
    if (problem_.recipe.counts_bits()) {
      rows->room = workspace.take(Dtype::uint8, {count, problem_.width});
    } else if (side == Side::queries) {
      rows->room = workspace.take(Dtype::float64, {count, problem_.pitch()});
    }
    return rows;
  }

  void load(Call& /*call*/, PreparedRows& prepared, const Tensor& source) const override {
    auto& rows = static_cast<FlatRows&>(prepared);
    rows.batch = 1;
    rows.count = source.size(1);
    rows.source = source.select(0, 0);
    if (problem_.recipe.counts_bits()) {
      if (rows.source.is_contiguous() && !source.is_neg()) return;
      const Tensor copy = front_of(rows.room, rows.source.shape());
      return convert(copy, std::exchange(rows.source, copy));
    }
    rows.working.clear();
    for (int64_t row = 0; rows.side == Side::queries && row < rows.count; ++row) {
      rows.working.push_back(exact_.prepare(
          row_of(rows, row), address_of<double>(rows.room) + row * problem_.pitch()));
    }
  }

  [[nodiscard]] std::unique_ptr<PairWorker> make_worker(Workspace& workspace, TileShape tile,
                                                        const Epilogue& like) const override {
    return std::make_unique<FlatWorker>(problem_, exact_, workspace, tile,
                                        visitor_of<epilogue::Keep>(like));
  }

 private:
  PairProblem problem_;
  ExactPath exact_;
};

}  // namespace

bool suits_flat_kernels(const PairProblem& problem) {
  const MetricRecipe& recipe = problem.recipe;
  if (!problem.search || problem.assigns || problem.by_tree) return false;
  // Normalising a row takes as long as a dozen of cosine's estimates.
  const int64_t most_queries = recipe.change == RowChange::unit_length ? 12 : 2;
  return recipe.counts_bits() ||
         (problem.whole.rows <= most_queries && problem.width >= kLeastFlatWidth &&
          scalar::cost_of(recipe) == Cost::plain);
}

std::unique_ptr<PairKernels> make_flat_kernels(const PairProblem& problem) {
  return std::make_unique<FlatKernels>(problem);
}

}  // namespace gunwale::detail::cpu
