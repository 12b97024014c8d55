// Finds the format that a result's name asks for, and the checks that all results share.
#include <filesystem>

#include "core/arithmetic.hpp"
#include "io/sinks.hpp"
#include "io/text.hpp"

namespace gunwale::io {
namespace {

namespace fs = std::filesystem;

/// The separator of a text result, or nothing for the kind's binary format.
std::optional<char> separator_for(ResultKind kind, const std::string& path) {
  const std::string extension = lowercase(fs::path(path).extension().string());
  if (extension == ".tsv") return '\t';
  if (extension == ".csv" || (extension.empty() && is_stream(path))) return ',';
  std::string choices = ".csv or .tsv";
  if (kind != ResultKind::pairs) {
    const std::string binary = kind == ResultKind::neighbors ? ".npz" : ".npy";
    if (extension == binary) return std::nullopt;
    choices = binary + ", " + choices;
  }
  throw InvalidArgument(message("{}: this result is written as {}", path, choices));
}

WriteOptions checked(const std::string& path, WriteOptions options) {
  if (!options.base) options.base = options.queries;
  const bool standard = is_standard_output(path);
  refuse_to_replace_inputs(standard ? "/dev/stdout" : path, standard ? "standard output" : path,
                           options);
  return options;
}

}  // namespace

const WriterState& ResultWriter::start(const std::string& result, std::int64_t values,
                                       std::int64_t bytes_each) {
  start_ = output_
               .find_saved(result,
                           [&](const WriterState& saved) {
                             if (saved.values > values)
                               fail(output_.name(), "its record claims more than the whole result");
                             return written(saved);
                           })
               .value_or(WriterState{});
  output_.begin(detail::multiply_sizes(values - start_.values, bytes_each));
  total_ = values;
  done_ = start_.values;
  return start_;
}

void ResultWriter::add(std::int64_t position, std::int64_t count, bool in_order) {
  if (position < 0 || position > total_ - count) {
    throw OutOfRange(message("{}: {} values at position {} lie outside the result", output_.name(),
                             count, position));
  }
  if (in_order && position != done_) {
    throw InvalidArgument(message("{}: values must come in order, but position {} follows {}",
                                  output_.name(), position, done_));
  }
  done_ += count;
}

void ResultWriter::require_all() const {
  if (done_ != total_) {
    throw InvalidArgument(
        message("{}: the result is incomplete after {} values", output_.name(), done_));
  }
}

std::string describe_result(std::string_view format, const Shape& shape, Dtype dtype) {
  return message("{} of {} {}", format, to_string(shape), to_string(dtype));
}

bool is_resumable(const std::string& path) { return !is_stream(path); }

void check_result_path(ResultKind kind, const std::string& path) { separator_for(kind, path); }

bool is_written_in_order(const std::string& path) {
  return separator_for(ResultKind::distances, path) || is_stream(path);
}

std::unique_ptr<DistanceFile> create_distance_file(const std::string& path,
                                                   const WriteOptions& options) {
  const std::optional<char> separator = separator_for(ResultKind::distances, path);
  return separator ? create_distance_table(path, *separator, checked(path, options))
                   : create_npy(path, checked(path, options));
}

std::unique_ptr<DistanceFile> create_matrix_file(const std::string& path,
                                                 const WriteOptions& options) {
  WriteOptions unlabelled = checked(path, options);
  unlabelled.queries = unlabelled.base = nullptr;
  return create_distance_file(path, unlabelled);
}

std::unique_ptr<NeighborFile> create_neighbor_file(const std::string& path,
                                                   const WriteOptions& options) {
  const std::optional<char> separator = separator_for(ResultKind::neighbors, path);
  return separator ? create_neighbor_table(path, *separator, checked(path, options))
                   : create_npz(path, checked(path, options));
}

std::unique_ptr<PairFile> create_pair_file(const std::string& path, const WriteOptions& options) {
  return create_pair_table(path, *separator_for(ResultKind::pairs, path), checked(path, options));
}

std::unique_ptr<LabelFile> create_label_file(const std::string& path, const WriteOptions& options) {
  if (options.resume) throw InvalidArgument(path + ": a file of labels cannot be resumed");
  return create_labels(path, separator_for(ResultKind::labels, path), checked(path, options));
}

}  // namespace gunwale::io
