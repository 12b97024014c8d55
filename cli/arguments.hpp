// What the command line asks for.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "gunwale/cluster.hpp"
#include "gunwale/io.hpp"
#include "parity.hpp"

namespace gunwale::cli {

/// Arguments that are wrong whatever the files hold. The exit status is 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Action : std::uint8_t { print, compute, group, plan, index, devices, parity };

struct Arguments {
  Action action = Action::print;
  /// The help or the version, for `print`.
  std::string text;
  /// "cdist", "pdist", "knn" or "radius"; for groups, "duplicates", "kmeans", "dbscan" or
  /// "hdbscan"; for an index, "add", "remove" or "info".
  std::string op;
  /// One or two. For `plan`, each may be a shape.
  std::vector<std::string> inputs;
  std::optional<std::string> output;
  /// For `index`, whose `inputs` are what to add or remove.
  std::string folder;
  std::optional<std::int64_t> resident;
  /// --metric, --p, --period or --packed was given.
  bool names_metric = false;
  /// Files hold degrees, and are read as radians.
  bool degrees = false;
  std::int64_t k = 1;
  /// Also DBSCAN's eps.
  double radius = 0;
  std::optional<std::int64_t> min_samples;
  std::int64_t min_cluster_size = HdbscanOptions().min_cluster_size;
  KmeansOptions kmeans;
  /// Where to write the centres of a k-means.
  std::optional<std::string> centers;
  DistanceOptions options;
  /// For each input, and whether any of them was given for that input alone.
  std::array<io::ReadOptions, 2> reading;
  std::array<bool, 2> has_own_reading{};
  /// --query-columns and --base-columns pair the features, whatever their names.
  bool pairs_by_position = false;
  /// --device is auto.
  bool chooses_device = true;
  /// --limits or --max-buffer was given.
  bool describes_device = false;
  bool resume = false;
  bool quiet = false;
  bool json = false;
  ParityArguments parity;

  /// `plan` also takes losses, which no command computes.
  [[nodiscard]] bool is_loss() const { return op.find("cross_entropy") != std::string::npos; }
  /// Its result is a label for each row.
  [[nodiscard]] bool groups_rows() const {
    return op == "duplicates" || op == "kmeans" || op.ends_with("dbscan");
  }
  /// The library's name for `op`.
  [[nodiscard]] std::string library_op() const { return op == "radius" ? "radius_neighbors" : op; }
};

Arguments parse_arguments(int argc, const char* const* argv);

}  // namespace gunwale::cli
