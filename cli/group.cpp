// duplicates and cluster: a file in, a label for each row out, and a summary.
#include <fmt/core.h>

#include <algorithm>

#include "budget.hpp"
#include "commands.hpp"
#include "inputs.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "signals.hpp"

namespace gunwale::cli {
namespace {

/// Of the labels that at least so many rows have, largest first.
std::vector<std::int64_t> sizes_of(const std::vector<std::int64_t>& labels, std::int64_t least) {
  std::vector<std::int64_t> sizes(labels.size());
  for (const std::int64_t label : labels) {
    if (label >= 0) ++sizes[label];
  }
  std::erase_if(sizes, [&](std::int64_t size) { return size < least; });
  std::ranges::sort(sizes, std::greater());
  return sizes;
}

std::string list_sizes(const std::vector<std::int64_t>& sizes) {
  constexpr std::size_t kShown = 10;
  std::string text;
  for (std::size_t i = 0; i < std::min(kShown, sizes.size()); ++i)
    text += (i == 0 ? "\nsizes: " : "; ") + with_separators(sizes[i]);
  if (sizes.size() > kShown) text += "; and down to " + with_separators(sizes.back());
  return text;
}

std::string summarise(const Arguments& arguments, const Tensor& result) {
  const auto labels = result.to_vector<std::int64_t>();
  const std::int64_t rows = std::ssize(labels);
  const std::vector<std::int64_t> sizes = sizes_of(labels, 1);
  if (arguments.op == "duplicates") {
    const std::vector<std::int64_t> repeated = sizes_of(labels, 2);
    return fmt::format("{} in {}, {} with duplicates; {} to drop{}", counted(rows, "row"),
                       counted(std::ssize(sizes), "group"), with_separators(std::ssize(repeated)),
                       counted(rows - std::ssize(sizes), "row"), list_sizes(repeated));
  }
  const std::string noise =
      arguments.op == "kmeans"
          ? ""
          : fmt::format(", {} of noise", counted(std::ranges::count(labels, -1), "row"));
  return fmt::format("{}: {}{}{}", counted(rows, "row"), counted(std::ssize(sizes), "cluster"),
                     noise, list_sizes(sizes));
}

struct Found {
  Tensor labels;
  /// A last line for the summary.
  std::string details{};
};

/// `centres` may be null.
Found find_labels(const Arguments& arguments, const Rows& x, DistanceOptions options,
                  TileSink* centres) {
  options.context.cancelled = stop_requested;
  ProgressBar bar(arguments.op);
  if (!arguments.quiet && ProgressBar::suits(arguments.output.value_or("-"))) {
    options.context.progress = [&](std::int64_t done, std::int64_t total) {
      bar.update(done, total);
    };
  }
  if (arguments.op == "duplicates") return {duplicates(x, arguments.radius, options)};
  if (arguments.op == "hdbscan")
    return {hdbscan(x, {arguments.min_cluster_size, arguments.min_samples}, options).labels};
  if (arguments.op == "dbscan") {
    return {dbscan(x, arguments.radius,
                   {arguments.min_samples.value_or(DbscanOptions().min_samples)}, options)
                .labels};
  }
  const Kmeans found = kmeans(x, arguments.k, arguments.kmeans, options);
  if (centres != nullptr) {
    centres->begin(found.centers.shape(), found.centers.dtype());
    centres->write(0, found.centers.view({found.centers.numel()}));
  }
  return {found.labels, fmt::format("\ninertia: {:.7g} after {}", found.inertia,
                                    counted(found.iterations, "round"))};
}

}  // namespace

void run_group(const Arguments& given) {
  const Inputs inputs = open_inputs(given);
  const Rows x = inputs.front();
  Arguments arguments = with_metric_of_index(given, inputs);
  arguments.options.dtype.reset();
  arguments = with_able_device(arguments, [&](const Arguments& tried) {
    plan(tried.op, {.x = Operand::of(x), .k = tried.k}, tried.options);
  });
  const std::string output = arguments.output.value_or("-");
  const io::WriteOptions writing{.queries = inputs.front(), .cancelled = stop_requested};
  const auto file = io::create_label_file(output, writing);
  const auto centres =
      arguments.centers ? io::create_matrix_file(*arguments.centers, writing) : nullptr;

  const Found found =
      find_labels(arguments, x, without_file_buffers(arguments.options), centres.get());
  using Meaning = io::LabelFile::Meaning;
  file->write(found.labels, arguments.op == "duplicates" ? Meaning::groups : Meaning::clusters);
  if (centres) centres->commit();
  file->commit();
  if (arguments.quiet) return;
  const std::string summary = summarise(arguments, found.labels) + found.details;
  // The summary stays out of a result on standard output.
  const bool is_free =
      io::is_resumable(output) && (!arguments.centers || io::is_resumable(*arguments.centers));
  is_free ? print(summary + '\n') : print_message(summary);
}

}  // namespace gunwale::cli
