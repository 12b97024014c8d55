#include "backends/cpu/tree/worker.hpp"

#include <numeric>

#include "backends/cpu/pairs/results.hpp"
#include "backends/cpu/tree/keep_visitor.hpp"
#include "backends/cpu/tree/visitors.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

template <class T>
class TreeWorker final : public PairWorker {
 public:
  TreeWorker(const FittedKernel<T>& fitted, Workspace& workspace, TileShape tile,
             const Epilogue& like)
      : fitted_(fitted),
        tree_(fitted.problem, workspace, tile.columns),
        order_(workspace.take(Dtype::int64, {2, tile.rows})),
        tallies_(workspace.take(Dtype::int64, {2 * ceil_div(tile.columns, kLeafRows) + 1})),
        // The padding keeps threads off each other's cache lines.
        widened_(
            workspace.take(Dtype::float64, {workspace.threads(), fitted.problem.pitch() + 16})) {
    if (const auto* keep = visitor_of<epilogue::Keep>(like)) {
      carries_ = tile.columns < fitted.problem.whole.columns;
      kept_ = workspace.take(Dtype::int64,
                             {carries_ ? tile.rows : workspace.threads(), list_pitch(keep->k), 2});
    } else if (visitor_of<epilogue::List>(like) != nullptr) {
      listed_ = workspace.take(Dtype::int64, {workspace.threads(), tile.columns});
    }
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const CpuRows& base = own(tile.base);
    if (built_for_ != base.loads) tree_.build(call, base);
    built_for_ = base.loads;
    order_queries(call, own(tile.queries));
    if (const auto* keep = visitor_of<epilogue::Keep>(chosen)) return visit(call, tile, *keep);
    if (const auto* list = visitor_of<epilogue::List>(chosen)) return visit(call, tile, *list);
    visitor_of<epilogue::Visit>(chosen)->rule->with(
        [&](const auto& rule) { apply(call, tile, rule); });
  }

 private:
  using Walk = std::function<void(TreeVisitor&)>;
  /// Takes a query, its row of the tile, the thread's number, and a function that walks the tree.
  using Search = std::function<void(const TreeQuery<T>&, int64_t, int, const Walk&)>;

  /// Threads' lists are padded, to keep them off each other's cache lines.
  [[nodiscard]] int64_t list_pitch(int64_t k) const { return carries_ ? k : k + 8; }

  void visit(Call& call, const PairTile& tile, const epilogue::Keep& keep) const {
    auto* lists = address_of<Candidate>(kept_);
    const int64_t pitch = list_pitch(keep.k);
    for_each_query(call, tile,
                   [&](const TreeQuery<T>& query, int64_t row, int worker, const Walk& walk) {
                     Candidate* kept = lists + (carries_ ? row : worker) * pitch;
                     if (tile.is_first) std::fill_n(kept, keep.k, Candidate::last());
                     if (keep.within) {
                       FirstVisitor visitor(query, kept, keep.k, *keep.within);
                       walk(visitor);
                       if (tile.is_last) visitor.write(keep, row);
                       return;
                     }
                     KeepVisitor visitor(query, kept, keep.k);
                     walk(visitor);
                     visitor.finish(tile.is_last);
                     if (tile.is_last) write_nearest(keep, row, kept, fitted_.problem.recipe);
                   });
  }

  void visit(Call& call, const PairTile& tile, const epilogue::List& list) const {
    for_each_query(call, tile,
                   [&](const TreeQuery<T>& query, int64_t row, int worker, const Walk& walk) {
                     int64_t* columns = address_of<int64_t>(listed_) + worker * tile.base.count;
                     ListVisitor visitor(query, scalar::ordinal_of(list.limit), columns);
                     walk(visitor);
                     if (!list.indices.defined()) {
                       address_of<int64_t>(list.cursors)[row] += visitor.end - columns;
                       return;
                     }
                     std::sort(columns, visitor.end);
                     for (const int64_t column : std::span(columns, visitor.end))
                       append(list, row, {query.measure(column), tile.base.name(column)},
                              fitted_.problem.recipe);
                   });
  }

  template <class Rule>
  void apply(Call& call, const PairTile& tile, const Rule& rule) const {
    if constexpr (requires { rule.side(0); }) find_sides(tree_.view().root(), tile.base, rule);
    const auto* sides = address_of<int64_t>(tallies_);
    for_each_query(
        call, tile,
        [&](const TreeQuery<T>& query, int64_t /*row*/, int /*worker*/, const Walk& walk) {
          RuleVisitor visitor(query, rule, sides);
          walk(visitor);
        });
  }

  template <class Rule>
  int64_t find_sides(Subtree part, const PreparedRows& base,
                     const Rule& rule) const {  // NOLINT(misc-no-recursion,modernize-use-nodiscard)
    const TreeView& tree = tree_.view();
    int64_t& side = address_of<int64_t>(tallies_)[part.node];
    if (part.leaves > 1) {
      side = find_sides(part.left(), base, rule);
      return side = find_sides(part.right(), base, rule) == side ? side : rule::kMixedSides;
    }
    const int64_t first = part.first_leaf * kLeafRows;
    for (int64_t place = first; place < tree.end_of(part); ++place) {
      const int64_t own = rule.side(base.name(tree.places[place].index));
      side = place == first || own == side ? own : rule::kMixedSides;
    }
    return side;
  }

  /// By the leaves that they fall in, so that a query finds the last one's nodes in the cache.
  void order_queries(Call& call, const CpuRows& queries) const {
    const TreeView& tree = tree_.view();
    auto* order = address_of<int64_t>(order_);
    const int64_t leaves = tree.root().leaves;
    if (queries.count < leaves / 16) return std::iota(order, order + queries.count, 0);
    int64_t* homes = order + queries.count;
    const T* values = address_of<T>(queries.working);
    constexpr int64_t kStep = 4096;
    parallel_for(call, ceil_div(queries.count, kStep), [&](int64_t task, int /*worker*/) {
      for (int64_t row = task * kStep; row < std::min(queries.count, (task + 1) * kStep); ++row) {
        Subtree part = tree.root();
        while (part.leaves > 1) {
          const TreeNode& node = tree.nodes[part.node];
          const int64_t half = part.leaves / 2;
          const int64_t right = values[row * tree.pitch + node.axis] >= node.split ? 1 : 0;
          part = {part.node + 1 + right * (2 * half - 1), part.first_leaf + right * half,
                  half + right * (part.leaves % 2)};
        }
        homes[row] = part.first_leaf;
      }
    });
    auto* starts = address_of<int64_t>(tallies_);
    std::fill_n(starts, leaves + 1, 0);
    for (int64_t row = 0; row < queries.count; ++row) ++starts[homes[row] + 1];
    std::partial_sum(starts, starts + leaves, starts);
    for (int64_t row = 0; row < queries.count; ++row) order[starts[homes[row]]++] = row;
  }

  void for_each_query(Call& call, const PairTile& tile, const Search& search) const {
    const TreeView& tree = tree_.view();
    const CpuRows& queries = own(tile.queries);
    const CpuRows& base = own(tile.base);
    const Gauge gauge(fitted_.problem.recipe, tree.width, fitted_.scale);
    const auto* order = address_of<int64_t>(order_);
    const T* values = address_of<T>(queries.working);
    const T* floors = address_of<T>(queries.floors);
    const int64_t step = std::clamp<int64_t>(queries.count / (8 * call.threads()), 1, 256);
    parallel_for(call, ceil_div(queries.count, step), [&](int64_t task, int worker) {
      TreeQuery<T> query{tree,
                         gauge,
                         *fitted_.kernel,
                         base,
                         address_of<T>(base.working),
                         address_of<T>(base.floors),
                         scalar::SkipList::of(tile.filter),
                         fitted_.constants.weights};
      double* widened = address_of<double>(widened_) + worker * (tree.pitch + 16);
      const Walk walk = [&](TreeVisitor& visitor) {
        walk_tree(tree, gauge.norm, gauge.scale, widened, query.half_periods, visitor);
      };
      const int64_t end = std::min(queries.count, (task + 1) * step);
      for (int64_t at = task * step; at < end; ++at) {
        if (at % 16 == 15) poll_task();
        const int64_t next = order[std::min(at + 2, end - 1)];
        __builtin_prefetch(values + next * tree.pitch);
        __builtin_prefetch(floors + next);
        const int64_t row = order[at];
        query.position = queries.first + row;
        query.name = queries.name(row);
        query.values = values + row * tree.pitch;
        query.floor = floors[row];
        std::copy_n(query.values, tree.pitch, widened);
        const bool is_infinite = std::any_of(widened, widened + tree.width,
                                             [](double value) { return std::isinf(value); });
        double least = is_infinite && !gauge.skips_equal_infinities() ? kInfinity : 0;
        if (std::isnan(query.floor)) least = kNaN;
        query.has_gauges = !is_infinite && least == 0;
        if (!query.has_gauges) std::fill_n(widened, tree.pitch, kNaN);
        query.least = scalar::ordinal_of(least);
        search(query, row, worker, walk);
      }
      call.advance((end - task * step) * base.count);
    });
  }

  const FittedKernel<T>& fitted_;
  KdTree tree_;
  int64_t built_for_ = 0;
  /// The queries in the order of their leaves, and then each one's leaf.
  Tensor order_;
  /// A number for each leaf while queries are ordered, and then each node's side.
  Tensor tallies_;
  /// Each thread's query in float64.
  Tensor widened_;
  /// The base has several tiles, so that each query needs a list. Otherwise each thread has one.
  bool carries_ = false;
  Tensor kept_;
  Tensor listed_;
};

}  // namespace

template <class T>
std::unique_ptr<PairWorker> make_tree_worker(const FittedKernel<T>& fitted, Workspace& workspace,
                                             TileShape tile, const Epilogue& like) {
  return std::make_unique<TreeWorker<T>>(fitted, workspace, tile, like);
}

template std::unique_ptr<PairWorker> make_tree_worker(const FittedKernel<float>&, Workspace&,
                                                      TileShape, const Epilogue&);
template std::unique_ptr<PairWorker> make_tree_worker(const FittedKernel<double>&, Workspace&,
                                                      TileShape, const Epilogue&);

}  // namespace gunwale::detail::cpu
