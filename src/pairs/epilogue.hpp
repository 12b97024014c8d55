// What a back end's main loop can do with a tile's distances: store them, screen them, fold them,
// or assign each query to a row. Every op over pairs is host code on top of these. All tensors are
// on the device. Those with an entry for each query are contiguous and cover the tile's queries;
// counts and indices are int64.
#pragma once

#include <cmath>
#include <optional>
#include <variant>

#include "core/arithmetic.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::detail {

/// See shared/pairs/rules.hpp.
struct PairRule;

enum class SelfRule : std::uint8_t { none, skip_same, skip_up_to_same };

/// The pairs that a screen leaves out, by position in the whole inputs.
struct RowFilter {
  SelfRule self = SelfRule::none;
  /// Compressed rows, each sorted and without repeats or the query itself; or undefined.
  Tensor offsets{};
  Tensor indices{};
  /// For a tile of several elements: batch x 2, the queries and the base rows that are no padding.
  /// Or undefined. A list that is short for that reason ends in Keep's padding.
  Tensor lengths{};
};

namespace epilogue {

struct Store {
  /// batch x rows x columns with any strides, or the whole upper triangle of `condensed_rows` rows.
  Tensor values{};
  /// Only pairs whose column comes after their row are wanted.
  bool upper_only = false;
  int64_t condensed_rows = 0;
};

// A screen holds each query's pairs against a limit. Those that a proven bound cannot settle are
// measured exactly and go to one of these visitors.

/// Keeps each query's k closest, whose farthest is the limit. They are written after the last tile.
struct Keep {
  int64_t k = 0;
  Tensor distances{};
  Tensor indices{};
  /// If set, it keeps the first k by name that are closer than this. It needs a tree.
  std::optional<double> within{};

  /// The distance that goes with the index -1.
  [[nodiscard]] double padding(double sign) const { return within ? 0 : sign * INFINITY; }
};

/// Adds to each query's cursor the number of its pairs at `limit` or closer. If `indices` is
/// defined, they are first written there and to `distances`, from the cursor on and by rising
/// position.
struct List {
  double limit = 0;
  Tensor cursors{};
  Tensor indices{};
  Tensor distances{};
};

/// Lets one base row through for each query, and makes it the query's limit: queries x 2, as the
/// Candidate of shared/pairs/search_order.hpp.
struct Measure {
  Tensor rows{};
  Tensor limits{};
};

/// Adds the rows that are closer than each query's limit, and the others that tie with it.
struct Count {
  Tensor limits{};
  Tensor closer{};
  Tensor ties{};
};

/// Applies a rule to the pairs within its limits, in any order. It needs PairProblem::visits, and
/// the rule's state is at the device's home: see pairs/steps.hpp.
struct Visit {
  const PairRule* rule = nullptr;
};

using Screen = std::variant<Keep, List, Measure, Count, Visit>;

/// Adds each distance to the float64 `sums[query][groups[base row]]`, one by one and by rising base
/// row, so that no sum depends on the tiles. `groups` covers the whole base. `sums` is row-major on
/// a CPU, and column-major on a GPU, whose neighbouring threads take neighbouring queries.
struct Fold {
  Tensor groups{};
  Tensor sums{};
};

/// Labels each query with its nearest base row, if bounds prove that all others are farther by more
/// than that row's float64 `slack`, and by 2^-20 of the distances. Those are Euclidean, between
/// changed rows. The other queries are appended to `undecided`, in any order, after the last tile.
/// It needs PairProblem::assigns, and its tensors are at the device's home.
struct Assign {
  Tensor labels{};
  Tensor slack{};
  Tensor undecided{};
  Tensor undecided_count{};
};

}  // namespace epilogue

using Epilogue = std::variant<epilogue::Store, epilogue::Screen, epilogue::Fold, epilogue::Assign>;

/// Null unless the epilogue is a screen with that visitor.
template <class Visitor>
const Visitor* visitor_of(const Epilogue& chosen) {
  return std::get_if<Visitor>(std::get_if<epilogue::Screen>(&chosen));
}

}  // namespace gunwale::detail
