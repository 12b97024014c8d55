// A k-means, validated, and what its rounds need from the rows, wherever those are.
#pragma once

#include "backends/shared/steps.hpp"
#include "gunwale/cluster.hpp"
#include "pairs/engine/job.hpp"
#include "pairs/engine/mirror.hpp"

namespace gunwale::detail {

struct KmeansTask {
  /// `job` has been described without `dtype`, which is that of the returned centres.
  KmeansTask(const Job& job, int64_t k, KmeansOptions settings, std::optional<Dtype> dtype);

  [[nodiscard]] bool is_spherical() const { return metric == Metric::cosine; }
  [[nodiscard]] double weight(int64_t row) const { return weights != nullptr ? weights[row] : 1; }
  /// The Euclidean distance that a distance under the metric stands for.
  [[nodiscard]] double chord(double distance) const {
    return is_spherical() ? std::sqrt(2 * distance) : distance;
  }
  /// For an inner call on that device, which reports to `call` and keeps to `spare_bytes`.
  [[nodiscard]] DistanceOptions inner(Call& call, Device device) const;

  int64_t k;
  int64_t rows;
  int64_t features;
  /// Euclidean or cosine.
  Metric metric;
  /// Of the distances between the rows.
  Dtype precision;
  Dtype centre_dtype;
  /// Its weights are contiguous float64 on the host.
  KmeansOptions settings;
  const double* weights = nullptr;
  int64_t spare_bytes = kUnlimited;
};

/// The float64 centres and their sums, at the device's home.
class Centres {
 public:
  Centres() = default;
  Centres(Workspace& workspace, const KmeansTask& task);

  [[nodiscard]] Tensor values() const { return front_of(values_, {task_->k, task_->features}); }
  /// See GroupSums.
  [[nodiscard]] Tensor sums() const { return front_of(sums_, {task_->k, task_->features + 1}); }
  /// See epilogue::Assign.
  [[nodiscard]] const Tensor& slack() const { return slack_; }

  using Reports = std::span<const step::CentreReport>;
  /// Takes any matrix of the right shape.
  Reports set(Call& call, const Tensor& centres) const;
  Reports review(Call& call) const { return step(call, false); }
  /// Moves each centre to the mean of its sums.
  Reports move(Call& call) const { return step(call, true); }

 private:
  Reports step(Call& call, bool moves) const;

  const KmeansTask* task_ = nullptr;
  Tensor values_;
  Tensor sums_;
  Tensor slack_;
  Mirror reports_;
};

class KmeansRows {
 public:
  /// One reading of the rows, which fills the centres' sums.
  struct Pass {
    /// Otherwise the labels stay as they are.
    bool assigns = false;
    /// Sums the squared differences from the centres, in place of the rows.
    bool squares = false;
    bool weighted = true;
  };

  virtual ~KmeansRows() = default;
  /// The rows with these rising numbers, on the host.
  virtual Tensor take(std::span<const int64_t> picks) = 0;
  /// Each row's nearest of some points on the host, with distances in that float32 or float64.
  virtual void nearest(const Tensor& points, Dtype precision, NeighborSink& sink) = 0;
  virtual void sweep(const Centres& centres, Pass pass) = 0;
  /// Calls `visit(first row, squares)` for bands in order, with each row's squared chord to the
  /// centre of its label. Returns false instead if that is no cheaper than `nearest`.
  virtual bool measure(const Centres& /*centres*/,
                       const std::function<void(int64_t, std::span<const double>)>& /*visit*/) {
    return false;
  }
  /// At the device's home.
  [[nodiscard]] virtual const Tensor& labels() const = 0;
};

/// Calls `visit(row, distance, point)` for the rows in order. The distance is a chord.
void for_each_nearest(const KmeansTask& task, KmeansRows& rows, const Tensor& points,
                      Dtype precision, const std::function<void(int64_t, double, int64_t)>& visit);

/// For when a sum or a distance is not finite: throws InvalidArgument if a row is the cause.
void require_sound_rows(const KmeansTask& task, KmeansRows& rows);
/// The same, and otherwise for an overflow.
[[noreturn]] void refuse_rows(const KmeansTask& task, KmeansRows& rows);

/// Runs the rounds. The result's tensors are at the device's home, and may be views of its scratch.
Kmeans run_lloyd(Call& call, const KmeansTask& task, KmeansRows& rows, const Centres& centres);

}  // namespace gunwale::detail
