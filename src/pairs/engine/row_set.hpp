// A base that lies in several arrays, of which a search may see only some rows.
#pragma once

#include <functional>

#include "core/call.hpp"
#include "gunwale/tiles.hpp"

namespace gunwale::detail {

/// Fills `to`, which is contiguous and of the rows' dtype, with the rows that `picks` names. A GPU
/// reads those from `room`, or from a buffer of its own if that is undefined.
void copy_picked(const Rows& rows, const int64_t* picks, const Tensor& to, const Context& context,
                 const Tensor& room = {});

/// Some rows of one array.
struct RowRun {
  /// A tensor on any device, or a source.
  Rows rows{};
  /// On the host, one for each row of the array. They outlive the run.
  const int64_t* ids = nullptr;
  int64_t count = 0;
  /// The array's rows that belong to the run; empty for its first `count`.
  std::vector<int64_t> picks{};

  [[nodiscard]] int64_t row(int64_t at) const { return picks.empty() ? at : picks[at]; }
  [[nodiscard]] bool is_on(Device device) const {
    return rows.source() == nullptr && rows.device() == device;
  }
  /// As copy_picked, from the run's row `first` on.
  void copy_to(const Tensor& to, int64_t first, const Context& context,
               const Tensor& room = {}) const;
};

/// Its runs one after another. Searches name these rows by their ids, which also break ties.
class RowSet final : public RowSource {
 public:
  /// What holds for all of an index's rows, whichever of them a search sees.
  struct Kind {
    Dtype dtype = Dtype::float32;
    int64_t features = 0;
    /// Rows are compared in this type, unless the queries are wider.
    Dtype precision = Dtype::float32;
    bool has_wide_integers = false;
  };

  /// With `ids_rise`, each row has a larger id than the one before.
  RowSet(Kind kind, std::vector<RowRun> runs, bool ids_rise, Context context);
  /// Appends rows that can be measured as targets, but that no screen meets.
  void add_outsiders(RowRun run);

  [[nodiscard]] int64_t rows() const override { return starts_.back(); }
  [[nodiscard]] int64_t features() const override { return kind_.features; }
  [[nodiscard]] Dtype dtype() const override { return kind_.dtype; }
  /// Any number of threads may read at once.
  void read(int64_t first, const Tensor& block) override;

  [[nodiscard]] const Kind& kind() const { return kind_; }
  /// The position of a row that a run has. Empty runs are not numbered.
  [[nodiscard]] int64_t position(int64_t run, int64_t row) const;
  /// The rows before the outsiders.
  [[nodiscard]] int64_t searched() const { return searched_; }
  [[nodiscard]] bool ids_rise() const { return ids_rise_; }
  [[nodiscard]] bool ids_are_positions() const;
  [[nodiscard]] bool is_on(Device device) const;
  /// Undefined unless these rows are consecutive rows of one tensor on `device`.
  [[nodiscard]] Tensor in_place(Device device, int64_t first, int64_t count) const;
  void read_ids(int64_t first, int64_t count, int64_t* ids) const;
  /// Fills `to` with rows from all over the runs' arrays. `host` is as large, and may be `to`.
  void sample(const Tensor& to, const Tensor& host) const;

  /// A run's share of a range: its rows from `first` on are the range's from `at` on.
  struct Part {
    const RowRun& run;
    int64_t first;
    int64_t count;
    int64_t at;
  };
  void for_each_part(int64_t first, int64_t count, const std::function<void(Part)>& visit) const;

 private:
  Kind kind_;
  std::vector<RowRun> runs_;
  /// Of each run, and then of none.
  std::vector<int64_t> starts_{0};
  int64_t searched_ = 0;
  bool ids_rise_;
  Context context_;
};

}  // namespace gunwale::detail
