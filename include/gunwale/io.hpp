// Array files as inputs and results of any size. docs/reference/files.md has the formats and their
// limits.
//
// Faults in a file, or in reading or writing it, are IoError. One thread may use a file at a time.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gunwale/error.hpp"
#include "gunwale/tiles.hpp"

namespace gunwale::io {

#pragma GCC visibility push(default)
/// The reader of a pipe has gone. A process sees this only if it ignores SIGPIPE.
class ClosedPipe : public IoError {
 public:
  using IoError::IoError;
};
#pragma GCC visibility pop

/// What is not set is decided by the file, and refused where the file leaves it open. Messages
/// name each option as the command does: `id_column` is --id-column.
struct ReadOptions {
  /// The features, in order: names, numbers from 1, or ranges such as "2-5" and "2-". By default,
  /// every column but the labels.
  std::vector<std::string> columns{};
  /// Whether the table's first row names the columns. By default the cells decide.
  std::optional<bool> header{};
  /// Polled while reading; true throws `Cancelled`.
  std::function<bool()> cancelled{};
  /// Told of what a person may want to check, such as a skipped title.
  std::function<void(const std::string&)> note{};
  /// The most threads that parse a table; 0 means as many as an op takes by default.
  int threads = 0;
  /// The column that labels the rows: a name, or a number from 1.
  std::optional<std::string> id_column{};
  /// A space means any run of spaces and tabs.
  std::optional<char> delimiter{};
  /// '.' or ','.
  std::optional<char> decimal{};
  /// The lines to pass over before all else.
  std::optional<std::int64_t> skip_rows{};
  /// One of iconv's names, such as "windows-1251" or "utf-16". By default, UTF-8.
  std::optional<std::string> encoding{};
  /// Options that describe a table are an InvalidArgument for other formats, unless this is set.
  bool only_if_text = false;
  /// The program that reads Parquet and HDF5, which pip installs with the Python package.
  std::string columnar_reader = "gunwale-read";

  [[nodiscard]] bool describe_a_table() const {
    return !columns.empty() || header || id_column || delimiter || decimal || skip_rows || encoding;
  }
};

/// A matrix in a file. It holds a few MiB, whatever the file's size.
class InputFile : public RowSource {
 public:
  /// Without any ":name"; "/dev/stdin" for standard input.
  [[nodiscard]] virtual const std::string& path() const = 0;
  [[nodiscard]] virtual bool is_text() const { return false; }
  /// One per feature, or none.
  [[nodiscard]] virtual std::vector<std::string> feature_names() const { return {}; }
  [[nodiscard]] virtual bool has_labels() const { return false; }
  /// The row's label in UTF-8, or else its number from 0.
  virtual std::string label(std::int64_t row) { return std::to_string(row); }
  /// True for an index, whose rows go by their ids in a .npz result.
  [[nodiscard]] virtual bool has_ids() const { return false; }
  [[nodiscard]] virtual std::int64_t id(std::int64_t row) const { return row; }
};

/// Opens .npy, .npz, .safetensors, .fvecs, .bvecs, .ivecs, Parquet, HDF5, or a text table, which is
/// parsed at once to float64. "FILE:name" picks one of several arrays, and "-" is standard input.
std::shared_ptr<InputFile> open_input(const std::string& name, const ReadOptions& options = {});

/// `base` with its features in the order of `queries`, matched by name in any ASCII letter case.
/// Names that differ are an IoError. If either file has none, `base` stays as it is.
std::shared_ptr<InputFile> pair_by_name(const InputFile& queries, std::shared_ptr<InputFile> base);

/// Nothing appears under a result's name before `commit`, and dropping it leaves no trace but the
/// work that `WriteOptions::resume` saved. Pipes and devices are written as the values come.
class ResultFile {
 public:
  virtual ~ResultFile() = default;
  /// Call once, after the op has returned. Refuses a result with values missing, and one whose
  /// saved work something else has changed.
  virtual void commit() = 0;
  /// Whether work is saved that another run of this job could continue.
  [[nodiscard]] virtual bool can_resume() const { return false; }
};

class DistanceFile : public TileSink, public ResultFile {};
class NeighborFile : public NeighborSink, public ResultFile {};
class PairFile : public PairSink, public ResultFile {};

class LabelFile : public ResultFile {
 public:
  /// Groups are rows of the input, as `duplicates` gives them, and go by those rows' names.
  enum class Meaning : std::uint8_t { clusters, groups };

  /// Call once, with an integer for each row of the queries.
  virtual void write(const Tensor& labels, Meaning meaning) = 0;
};

/// Keeps the unfinished result beside its name, with a record of how far it has come.
struct ResumeOptions {
  /// Carry on from the saved work, if there is any and it matches its checksum. Otherwise it is
  /// replaced, unless it took ten minutes or more.
  bool continues = false;
  /// All that decides the result, apart from the inputs in WriteOptions and the result's shape and
  /// type: {"metric", "cosine"}, for one. A run with other settings is refused. Names are words.
  std::map<std::string, std::string> settings{};
  /// Such as DeviceInfo::architecture. Other kernels may round otherwise, and so are refused.
  std::string kernels{};
  /// The least time between two saves; 0 saves at every checkpoint.
  std::chrono::milliseconds interval{100};
  std::function<void(const std::string&)> note{};
};

struct WriteOptions {
  /// The op's inputs. Text results use their labels, and a result may not replace them.
  std::shared_ptr<InputFile> queries{};
  /// By default, the queries.
  std::shared_ptr<InputFile> base{};
  /// Polled while writing; true throws `Cancelled`.
  std::function<bool()> cancelled{};
  /// Pipes and devices save nothing, and refuse to continue.
  std::optional<ResumeOptions> resume{};
};

enum class ResultKind : std::uint8_t { distances, neighbors, pairs, labels };

/// Throws InvalidArgument, listing the extensions that work, unless `path` has one of them. Every
/// kind can be .csv or .tsv, or "-" for CSV on standard output.
void check_result_path(ResultKind kind, const std::string& path);

/// What `sequential` will say of a DistanceFile at `path`: true for text, pipes and devices.
bool is_written_in_order(const std::string& path);

/// False for standard output, pipes and devices.
bool is_resumable(const std::string& path);

/// For cdist and pdist; also .npy.
std::unique_ptr<DistanceFile> create_distance_file(const std::string& path,
                                                   const WriteOptions& options = {});
/// The same for a matrix that is not about the inputs' rows, and so takes none of their labels.
std::unique_ptr<DistanceFile> create_matrix_file(const std::string& path,
                                                 const WriteOptions& options = {});
/// For knn; also .npz, with the arrays `distances` and `indices`. If the base has ids, `labels`
/// and `query_labels` join them where there are any.
std::unique_ptr<NeighborFile> create_neighbor_file(const std::string& path,
                                                   const WriteOptions& options = {});
/// For radius_neighbors.
std::unique_ptr<PairFile> create_pair_file(const std::string& path,
                                           const WriteOptions& options = {});
/// For duplicates and clusters; also .npy. It cannot be resumed.
std::unique_ptr<LabelFile> create_label_file(const std::string& path,
                                             const WriteOptions& options = {});

}  // namespace gunwale::io
