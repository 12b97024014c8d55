// The CPU's main loop: visits a tile block by block on all threads, and hands each row of sums to
// an epilogue.
#pragma once

#include <mutex>
#include <vector>

#include "backends/cpu/pairs/kernels.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {

/// One row of a block whose sums are ready. Rows and columns count from the start of the tile.
template <class P>
struct BlockRow {
  const Block<P>& block;
  int64_t row_in_block;
  RowMarks<P> marks;
  int64_t element;
  int64_t row;
  int64_t first_column;
  /// Which of the walk's splits the block belongs to.
  int64_t split;
  int worker;
  OpenPairs<P>& open;

  [[nodiscard]] P* values() const { return block.sums + row_in_block * block.pitch; }
};

struct WalkOrder {
  /// Blocks in which no column comes after a row are passed over.
  bool upper_only = false;
  /// Any two blocks of a row may run at once. Otherwise only those of different splits may.
  bool independent = false;
  int64_t splits = 1;
  /// Visit v is to block v * step, modulo the number of blocks.
  int64_t step = 1;
};

/// Runs `step(chain, round, worker)` for every chain and round, with each chain's rounds in order.
inline void run_chains(Call& call, int64_t chains, int64_t rounds,
                       const std::function<void(int64_t, int64_t, int)>& step) {
  // Waiting for a round to end idles a share of the threads, which matters only between these.
  if (rounds == 1 || chains < 2 * call.threads() || chains > 64 * call.threads()) {
    for (int64_t round = 0; round < rounds; ++round) {
      parallel_for(call, chains, [&](int64_t chain, int worker) { step(chain, round, worker); });
    }
    return;
  }
  struct Chain {
    std::mutex mutex;
    int64_t rounds_done = 0;
  };
  std::vector<Chain> all(chains);
  parallel_for(call, chains * rounds, [&](int64_t task, int worker) {
    Chain& chain = all[task % chains];
    const std::lock_guard lock(chain.mutex);
    step(task % chains, chain.rounds_done++, worker);
  });
}

template <class P>
class BlockWalk {
 public:
  BlockWalk(const FittedKernel<P>& fitted, Workspace& workspace, TileShape tile)
      : fitted_(fitted),
        // The extra vector keeps a register tile's rows in different cache sets.
        pitch_(std::min(kBlockColumns, round_up(tile.columns, kColumnGroup)) + 16),
        plane_(pitch_ * std::min(kBlockRows, round_up(tile.rows, kRowGroup))),
        sums_(workspace.take(dtype_of<P>,
                             {workspace.threads(), fitted.kernel->sums_per_pair(), plane_})) {}

  template <class Visit>
  void run(Call& call, const CpuRows& x, const CpuRows& y, WalkOrder order, Visit visit) const {
    // A task reuses each block of y for several blocks of x, while there are tasks to spare. Its
    // size keeps it to tens of milliseconds, so that a call can be cancelled between two.
    const int64_t cost = fitted_.problem.width + 32;
    const int64_t spare = x.batch * x.count / (2 * kBlockRows * call.threads());
    const int64_t tallest = cost <= (fitted_.spec.matrix_form ? 8192 : 1024) ? 4 : 1;
    const int64_t task_rows = kBlockRows * std::clamp<int64_t>(spare, 1, tallest);
    const int64_t row_tasks = ceil_div(x.count, task_rows);
    const int64_t blocks = ceil_div(y.count, kBlockColumns);
    const int64_t span =
        std::min(ceil_div(int64_t{1} << 27, task_rows * kBlockColumns * cost),
                 ceil_div(blocks, order.independent ? call.threads() : order.splits));
    const int64_t spans = ceil_div(blocks, span);
    const int64_t at_once = order.independent ? spans : std::min(spans, order.splits);

    const auto visit_span = [&](int64_t chain, int64_t round, int worker) {
      const int64_t first_row = chain % row_tasks * task_rows;
      const int64_t split = chain / row_tasks % at_once;
      const int64_t first_visit = (round * at_once + split) * span;
      for (int64_t v = first_visit; v < std::min(blocks, first_visit + span); ++v) {
        const int64_t column = v * order.step % blocks * kBlockColumns;
        const int64_t columns = std::min(kBlockColumns, y.count - column);
        for (int64_t row = first_row; row < std::min(x.count, first_row + task_rows);
             row += kBlockRows) {
          const int64_t rows = std::min(kBlockRows, x.count - row);
          if (order.upper_only && y.first + column + columns <= x.first + row + 1) break;
          visit_block(x, y, {chain / row_tasks / at_once, row, rows, column, columns}, split,
                      worker, visit);
          call.advance(rows * columns);
        }
      }
    };
    run_chains(call, x.batch * at_once * row_tasks, ceil_div(spans, at_once), visit_span);
  }

  /// Writes the line's distances to `values`, by the exact path where its sums cannot be trusted.
  void finish(const CpuRows& x, const CpuRows& y, const BlockRow<P>& line, P* values) const {
    const int open = fitted_.kernel->finish_row(line.block, line.row_in_block, line.marks, values,
                                                line.open.columns.data());
    for (int i = 0; i < open; ++i) {
      const int64_t at = line.open.columns[i];
      values[at] = static_cast<P>(exact(x, y, line.element, line.row, line.first_column + at));
    }
  }

  /// The exact distance from a row of x to a row of y.
  [[nodiscard]] double exact(const CpuRows& x, const CpuRows& y, int64_t element, int64_t row,
                             int64_t column) const {
    const int64_t a = element * x.slots + row;
    const int64_t b = element * y.slots + column;
    return fitted_.working_dtype == Dtype::float32 ? exact_in<float>(x, y, a, b)
                                                   : exact_in<double>(x, y, a, b);
  }

  /// Asks for the start of a working row, after which the processor follows by itself.
  void prefetch(const CpuRows& rows, int64_t slot) const {
    const int64_t item = fitted_.working_dtype == Dtype::float32 ? 4 : 8;
    const int64_t bytes = fitted_.problem.pitch() * item;
    const char* row = address_of<char>(rows.working) + slot * bytes;
    for (int64_t at = 0; at < std::min<int64_t>(bytes, 512); at += 64) __builtin_prefetch(row + at);
  }

 private:
  struct Place {
    int64_t element;
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  template <class Visit>
  void visit_block(const CpuRows& x, const CpuRows& y, Place place, int64_t split, int worker,
                   Visit& visit) const {
    const int64_t width = fitted_.problem.width;
    const int64_t a = place.element * x.slots + place.row;
    const int64_t b = place.element * y.slots + place.column;
    const Block<P> block{address_of<P>(x.packed) + a * width,
                         address_of<P>(y.packed) + b * width,
                         address_of<P>(fitted_.weights),
                         place.rows,
                         place.columns,
                         fitted_.scale,
                         address_of<P>(sums_) + worker * fitted_.kernel->sums_per_pair() * plane_,
                         pitch_,
                         plane_};
    fitted_.kernel->accumulate(block);

    const P* x_marks = address_of<P>(x.marks) + a;
    const P* y_marks = address_of<P>(y.marks) + b;
    const P* x_lengths = x.lengths.defined() ? address_of<P>(x.lengths) + a : x_marks;
    const P* y_lengths = y.lengths.defined() ? address_of<P>(y.lengths) + b : y_marks;
    OpenPairs<P> open;  // NOLINT(*-member-init): kernels fill it
    for (int64_t i = 0; i < place.rows; ++i) {
      visit(BlockRow<P>{block,
                        i,
                        {x_marks[i], y_marks, x_lengths[i], y_lengths},
                        place.element,
                        place.row + i,
                        place.column,
                        split,
                        worker,
                        open});
    }
  }

  template <class T>
  [[nodiscard]] double exact_in(const CpuRows& x, const CpuRows& y, int64_t a, int64_t b) const {
    const int64_t pitch = fitted_.problem.pitch();
    return fitted_.kernel->exact(scalar::RowPair<T>{
        address_of<T>(x.working) + a * pitch, address_of<T>(y.working) + b * pitch,
        fitted_.constants.weights, fitted_.problem.width,
        address_of<T>(x.floors)[a] + address_of<T>(y.floors)[b]});
  }

  const FittedKernel<P>& fitted_;
  int64_t pitch_;
  int64_t plane_;
  Tensor sums_;
};

}  // namespace gunwale::detail::cpu
