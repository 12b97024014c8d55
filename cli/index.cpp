// index add, remove and info.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <filesystem>
#include <unordered_map>
#include <unordered_set>

#include "commands.hpp"
#include "gunwale/statistics.hpp"
#include "index_input.hpp"
#include "inputs.hpp"
#include "io/text.hpp"
#include "places.hpp"
#include "report.hpp"
#include "signals.hpp"

namespace gunwale::cli {
namespace {

/// A number only if it is written as an id would be, so that "007" stays the text that it is.
std::optional<std::int64_t> as_id(const std::string& text) {
  std::int64_t id = -1;
  std::from_chars(text.data(), text.data() + text.size(), id);
  return id >= 0 && id < kUnlimited / 2 && std::to_string(id) == text ? std::optional(id)
                                                                      : std::nullopt;
}

/// Finds rows by what a result calls them: their label, or else their id.
class Keys {
 public:
  explicit Keys(const Index& index) : index_(index) {
    if (!index.has_labels()) return;
    for (const std::int64_t id : index.ids().to_vector<std::int64_t>()) {
      if (std::string label = index.label(id); !label.empty())
        labelled_[std::move(label)].push_back(id);
    }
  }

  [[nodiscard]] std::vector<std::int64_t> find(const std::string& key) const {
    if (const auto found = labelled_.find(key); found != labelled_.end()) return found->second;
    const std::optional<std::int64_t> id = as_id(key);
    if (id && index_.contains(*id) && index_.label(*id).empty()) return {*id};
    return {};
  }

  [[nodiscard]] bool are_distinct() const {
    return std::ranges::all_of(labelled_,
                               [](const auto& entry) { return entry.second.size() == 1; });
  }

 private:
  const Index& index_;
  std::unordered_map<std::string, std::vector<std::int64_t>> labelled_;
};

/// Under --id-column each label is a key: a known one replaces its row, and a free number is the
/// id.
RowNames names_by_keys(const Index& index, const std::string& file, std::vector<std::string> keys) {
  const Keys known(index);
  std::unordered_set<std::string_view> seen;
  std::vector<std::int64_t> ids(keys.size(), -1);
  std::int64_t next_id = index.next_id();
  for (std::size_t row = 0; row < keys.size(); ++row) {
    const std::string& key = keys[row];
    const std::vector<std::int64_t> found = known.find(key);
    if (key.empty())
      io::fail(file, fmt::format("its row {} has nothing in the --id-column", row + 1));
    if (!seen.insert(key).second)
      io::fail(file, fmt::format("{} is in the --id-column more than once", io::excerpt(key)));
    if (found.size() > 1)
      io::fail(file, fmt::format("{} labels several rows of the index; remove them first",
                                 io::excerpt(key)));
    const std::optional<std::int64_t> number = as_id(key);
    ids[row] = !found.empty() ? found[0] : (number && !index.contains(*number) ? *number : -1);
    next_id = std::max(next_id, ids[row] + 1);
  }
  for (std::size_t row = 0; row < keys.size(); ++row) {
    if (ids[row] < 0) ids[row] = next_id++;
    if (as_id(keys[row]) == ids[row]) keys[row].clear();
  }
  return {Tensor::from_values(ids, {std::ssize(ids)}), std::move(keys)};
}

RowNames names_for(const Index& index, io::InputFile& file, bool has_keys) {
  std::vector<std::string> labels;
  for (std::int64_t row = 0; (has_keys || file.has_labels()) && row < file.rows(); ++row) {
    labels.push_back(file.has_labels() ? file.label(row) : "");
  }
  if (has_keys) return names_by_keys(index, file.path(), std::move(labels));
  // Labels that repeat anyway are kinds of row. Distinct ones may have been meant as keys.
  const Keys known(index);
  const auto clash = std::ranges::find_if(
      labels, [&](const std::string& label) { return !known.find(label).empty(); });
  if (clash != labels.end() && known.are_distinct() &&
      std::unordered_set(labels.begin(), labels.end()).size() == labels.size()) {
    io::fail(file.path(),
             fmt::format("the index already has a row {}; pass --id-column to replace such rows",
                         io::excerpt(*clash)));
  }
  return {{}, std::move(labels)};
}

void add_rows(const Arguments& arguments, const Context& context) {
  std::shared_ptr<io::InputFile> file = open_inputs(arguments).front();
  const std::string& folder = arguments.folder;
  const bool exists = Index::is_saved_in(folder);
  DistanceOptions metric = arguments.options;
  metric.context = context;
  if (!exists && (metric.metric == Metric::seuclidean || metric.metric == Metric::mahalanobis)) {
    metric.statistics = row_statistics(file, metric);
  }
  if (!exists) file = as_places(file, metric.metric, arguments.degrees);
  Index index =
      exists ? open_index(folder, arguments)
             : Index(Tensor::empty({0, file->features()}, file->dtype()), metric,
                     {.resident = arguments.resident, .feature_names = file->feature_names()});
  require_same_metric(arguments, folder, index);
  if (!index.feature_names().empty()) file = io::pair_by_name(IndexInput(folder, index), file);
  if (exists) file = as_places(file, index.metric(), arguments.degrees);
  const std::int64_t before = index.size();
  index.add(file, names_for(index, *file, arguments.reading[0].id_column.has_value()), context);
  index.save(folder, {.replaces = false, .context = context});
  const std::int64_t added = index.size() - before;
  if (arguments.quiet) return;
  print(fmt::format(
      "Added {}{}. {} has {}.\n", counted(added, "row"),
      added < file->rows() ? " and replaced " + with_separators(file->rows() - added) : "", folder,
      counted(index.size(), "row")));
}

/// The lines of a file, each without the blanks or quotes around it.
std::vector<std::string> lines_of(const std::string& name) {
  io::Text text(
      io::open_bytes(name == "-" ? io::File::standard_input() : io::File::open_to_read(name),
                     stop_requested),
      {}, stop_requested);
  const std::int64_t start = text.skip_lines(0);
  std::string_view rest = text.lines(start, text.size() - start);
  std::vector<std::string> lines;
  while (!rest.empty()) {
    const std::size_t end = io::past_line_end(rest, 0);
    std::string line(io::trim(rest.substr(0, end), {" ", "\t", "\r", "\n"}));
    rest.remove_prefix(end);
    if (line.size() > 1 && line.front() == '"' && line.back() == '"') {
      line = line.substr(1, line.size() - 2);
      for (std::size_t at = 0; (at = line.find("\"\"", at)) != std::string::npos; ++at)
        line.erase(at, 1);
    }
    if (!line.empty()) lines.push_back(std::move(line));
  }
  return lines;
}

/// What a word on the command line stands for: a key, the lines of a file, or keys between commas.
std::vector<std::string> keys_in(const std::string& word, const Keys& known) {
  std::error_code ignored;
  const bool is_file = word == "-" || (std::filesystem::exists(word, ignored) &&
                                       !std::filesystem::is_directory(word, ignored));
  if (!known.find(word).empty()) return {word};
  if (is_file) return lines_of(word);
  std::vector<std::string> keys;
  for (std::size_t begin = 0, end = 0; end != std::string::npos; begin = end + 1) {
    end = word.find(',', begin);
    keys.emplace_back(io::trim(std::string_view(word).substr(begin, end - begin), {" "}));
  }
  return keys;
}

void remove_rows(const Arguments& arguments, const Context& context) {
  Index index = open_index(arguments.folder, arguments);
  const Keys known(index);
  std::vector<std::int64_t> ids;
  std::vector<std::string> unknown;
  for (const std::string& word : arguments.inputs) {
    for (const std::string& key : keys_in(word, known)) {
      const std::vector<std::int64_t> found = known.find(key);
      ids.insert(ids.end(), found.begin(), found.end());
      if (found.empty()) unknown.push_back(key);
    }
  }
  if (!unknown.empty()) {
    const std::string cause = fmt::format(
        "it has no row {}{}", io::excerpt(unknown[0]),
        unknown.size() > 1 ? fmt::format(", nor {} more of those named", unknown.size() - 1) : "");
    if (ids.empty()) io::fail(arguments.folder, cause);
    print_message(fmt::format("{}: {}", arguments.folder, cause));
  }
  const std::int64_t removed = index.remove(Tensor::from_values(ids, {std::ssize(ids)}), context);
  index.save(arguments.folder, {.replaces = false, .context = context});
  if (!arguments.quiet)
    print(fmt::format("Removed {}. {} has {}.\n", counted(removed, "row"), arguments.folder,
                      counted(index.size(), "row")));
}

void print_info(const Arguments& arguments) {
  const Index index = open_index(arguments.folder, arguments);
  const DistanceOptions options = index.options();
  std::string metric = to_string(options.metric);
  if (options.metric == Metric::minkowski) metric += fmt::format(", p = {}", options.p);
  if (options.period.defined())
    metric += fmt::format(", period = {}", fmt::join(options.period.to_vector<double>(), ","));
  if (arguments.json) {
    return print_json({{"rows", index.size()},
                       {"features", index.features()},
                       {"dtype", to_string(index.dtype())},
                       {"metric", metric},
                       {"packed", options.packed},
                       {"labelled", index.has_labels()},
                       {"next_id", index.next_id()}});
  }
  print(fmt::format(
      "rows      {}\nfeatures  {}\ndtype     {}\nmetric    {}{}\nlabels    {}\nnext id   {}\n",
      with_separators(index.size()), with_separators(index.features()), to_string(index.dtype()),
      metric, options.packed ? ", on packed bits" : "", index.has_labels() ? "yes" : "no",
      index.next_id()));
}

}  // namespace

void run_index(const Arguments& arguments) {
  Context context = arguments.options.context;
  context.cancelled = stop_requested;
  if (arguments.op == "add") return add_rows(arguments, context);
  if (arguments.op == "remove") return remove_rows(arguments, context);
  print_info(arguments);
}

}  // namespace gunwale::cli
