// The work that a reducer does between its sweeps, on the device that holds its state.
#pragma once

#include <array>

#include "core/workspace.hpp"

namespace gunwale::detail {

/// See shared/steps.hpp.
struct Step;

/// Two uint64 columns, each with a twin of its size that sorting writes over.
struct SortBuffers {
  SortBuffers() = default;
  SortBuffers(Workspace& workspace, int64_t capacity, bool on_host = false);

  std::array<Tensor, 2> keys;
  std::array<Tensor, 2> values;
  /// For a GPU's histograms.
  Tensor room;
};

/// Adds each row, times its weight, to the float64 sums of its group, one by one and by rising row.
/// No sum then depends on how the rows are divided among tiles or threads.
struct GroupSums {
  /// A matrix of any real dtype, strides and flags.
  Tensor rows;
  /// For each row, an int64 and perhaps a float64.
  Tensor labels;
  Tensor weights;
  /// Rows are first scaled to unit length.
  bool unit_rows = false;
  /// If defined, groups x features, and the squares of the rows' differences from it are added.
  Tensor about;
  /// groups x (features + 1). The last column sums the weights.
  Tensor sums;
};

/// All tensors are on this back end's device. That may be the host, in a call on a GPU.
class StepKernels {
 public:
  virtual ~StepKernels() = default;

  /// Runs it for the items from 0 to `count`.
  virtual void run(Call& call, const Step& step, int64_t count) const = 0;
  /// A stable sort of the first columns by the keys' low `bits`. It may exchange them with their
  /// twins.
  virtual void sort(Call& call, SortBuffers& pairs, int64_t count, int bits) const = 0;
  /// On a GPU, `scratch` has room for all the rows.
  virtual void add_rows(Call& call, const GroupSums& task, SortBuffers& scratch) const = 0;
  /// In place of adding to the sums, writes each row's squared distance from its row of `about`.
  virtual void measure_rows(Call& call, const GroupSums& task, double* squares) const = 0;
};

/// Where a reducer keeps the state of rules and steps: on `device`, or else on the host.
Device home_of(Device device);
const StepKernels& steps_on(Device home);
Tensor take_at_home(Workspace& workspace, Dtype dtype, std::initializer_list<int64_t> extents);
/// Fills a contiguous tensor on the call's device or the host with zeros.
void clear(const Call& call, const Tensor& tensor);

}  // namespace gunwale::detail
