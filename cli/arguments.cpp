#include "arguments.hpp"

#include <fast_float/fast_float.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <functional>

#include "gunwale/version.hpp"
#include "io/text.hpp"

namespace gunwale::cli {
namespace {

constexpr const char* kFilesHelp =
    "Inputs: .npy, CSV or TSV, .fvecs, .bvecs, .ivecs, FILE.npz:NAME, FILE.safetensors:NAME,\n"
    "FILE.parquet:COLUMN, FILE.h5:NAME, the folder of an index, or - for standard input.\n"
    "Exit status: 0 done, 1 failed, 2 wrong usage.";

template <class Integer>
std::from_chars_result scan(const char* begin, const char* end, Integer& value) {
  return std::from_chars(begin, end, value);
}

/// Some releases of fast_float give infinity for a number that overflows, and no error.
fast_float::from_chars_result scan(const char* begin, const char* end, double& value) {
  fast_float::from_chars_result read = fast_float::from_chars(begin, end, value);
  const bool has_digits = std::any_of(begin, end, [](char c) { return c >= '0' && c <= '9'; });
  if (std::isinf(value) && has_digits) read.ec = std::errc::result_out_of_range;
  return read;
}

/// Unlike CLI11's conversions, this reads "010" as ten and refuses what overflows.
template <class Number>
Number parse_number(const std::string& text, const std::string& wanted,
                    const std::function<bool(Number)>& is_valid) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = scan(text.data(), end, value);
  if (error != std::errc{} || stop != end || !is_valid(value)) {
    throw InvalidArgument("needs " + wanted + ", but got \"" + text + "\"");
  }
  return value;
}

template <class Integer>
Integer parse_count(const std::string& text) {
  return parse_number<Integer>(text, "a whole number from 1 up", [](Integer n) { return n > 0; });
}

std::vector<std::string> parse_list(const std::string& list) {
  std::vector<std::string> items;
  for (std::size_t begin = 0; begin <= list.size();) {
    const std::size_t end = std::min(list.find(',', begin), list.size());
    items.push_back(
        std::string(io::trim(std::string_view(list).substr(begin, end - begin), {" "})));
    if (items.back().empty()) throw InvalidArgument("an entry is empty in " + list);
    begin = end + 1;
  }
  return items;
}

char parse_character(const std::string& text) {
  if (text == "tab" || text == "\\t") return '\t';
  if (text == "space") return ' ';
  if (text.size() != 1) throw InvalidArgument("needs one character, but got \"" + text + "\"");
  return text[0];
}

void set_header(io::ReadOptions& reading, bool header) {
  if (reading.header == !header) throw UsageError("--header excludes --no-header");
  reading.header = header;
}

std::string metric_names() {
  std::string names;
  for (const Metric metric : all_metrics()) {
    const bool wraps = names.size() - (names.rfind('\n') + 1) > 48;
    if (!names.empty()) names += wraps ? ",\n" : ", ";
    names += to_string(metric);
  }
  return names;
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "gunwale " + std::string(version()));
    app_.require_subcommand(0, 1);
    app_.footer(kFilesHelp);

    CLI::App& cdist = add_op("cdist", "Distances from every row of X to every row of Y", "X");
    add_input(cdist, "Y")->required();
    add_output(cdist, io::ResultKind::distances, ".npy, .csv or .tsv");

    CLI::App& pdist = add_op("pdist", "Distances between all pairs of rows of X", "X");
    add_output(pdist, io::ResultKind::distances, ".npy, .csv or .tsv");

    CLI::App& knn = add_op("knn", "The k nearest rows to each query", "QUERIES");
    add_input(knn, "BASE", "Rows to search; by default each query's other rows");
    add_k(knn, "Neighbours per query")->required();
    add_output(knn, io::ResultKind::neighbors, ".npz, .csv or .tsv");

    CLI::App& radius = add_op("radius", "All rows within a distance of each query", "QUERIES");
    add_input(radius, "BASE", "Rows to search; by default each pair of queries, once");
    add_radius(radius, "The largest distance to report");
    add_output(radius, io::ResultKind::pairs, ".csv or .tsv");

    add_radius(add_grouping("duplicates", "Groups of rows that chains of close pairs link"),
               "The largest distance within a pair");
    add_cluster();
    add_index();
    add_plan();
    CLI::App& devices = add_command("devices", "The CPU and the GPUs", Action::devices);
    devices.add_flag("--json", result_.json, "Print JSON");
    add_parity();
  }

  Arguments parse(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::CallForHelp&) {
      return printing(app_.help());
    } catch (const CLI::CallForVersion& request) {
      return printing(std::string(request.what()) + '\n');
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what());
    }
    if (result_.action == Action::print) {
      throw UsageError(
          "a command is required: cdist, pdist, knn, radius, duplicates, cluster, index, plan, "
          "devices or parity");
    }
    if (result_.action == Action::group) settle_grouping();
    if (result_.action == Action::compute || result_.action == Action::group ||
        result_.action == Action::plan)
      settle();
    if (result_.action == Action::index) settle_metric();
    if (result_.action == Action::parity) settle_parity(argv[0]);
    // pip puts the reader beside the command.
    const auto beside =
        std::filesystem::path(argv[0]).replace_filename(result_.reading[0].columnar_reader);
    if (beside.has_parent_path() && io::File::exists(beside.c_str())) {
      for (io::ReadOptions& reading : result_.reading) reading.columnar_reader = beside;
    }
    return std::move(result_);
  }

 private:
  using TableSetter = std::function<void(io::ReadOptions&, const std::string&)>;
  using Setter = std::function<void(const std::string&)>;

  static Arguments printing(std::string text) {
    Arguments arguments;
    arguments.text = std::move(text);
    return arguments;
  }

  /// What `set` refuses is wrong usage, named after the option.
  static CLI::Option* add(CLI::App& command, const std::string& name, const std::string& value_name,
                          const std::string& help, const Setter& set) {
    const auto checked = [name, set](const std::string& text) {
      try {
        set(text);
      } catch (const InvalidArgument& error) {
        throw UsageError(name.substr(0, name.find(',')) + ": " + error.what());
      }
    };
    return command.add_option_function<std::string>(name, checked, help)->type_name(value_name);
  }

  CLI::App& add_command(const std::string& name, const std::string& help, Action action) {
    return *app_.add_subcommand(name, help)->callback([this, name, action] {
      result_.action = action;
      if (action == Action::compute) result_.op = name;
    });
  }

  CLI::App& add_op(const std::string& name, const std::string& help, const std::string& input) {
    CLI::App& command = add_command(name, help, Action::compute);
    add_input(command, input)->required();
    add_dtype(command);
    add_shared_options(command);
    return command;
  }

  CLI::App& add_grouping(const std::string& name, const std::string& help) {
    CLI::App& command = add_command(name, help, Action::group);
    add_input(command, "X")->required();
    add_output(command, io::ResultKind::labels, ".npy, .csv or .tsv");
    add_shared_options(command);
    return command;
  }

  void add_cluster() {
    CLI::App& command =
        add_grouping("cluster", "A cluster for each row, by k-means, DBSCAN or HDBSCAN");
    CLI::Option* kmeans =
        add(command, "--kmeans", "K", "K clusters around their means",
            [this](const auto& text) { result_.k = parse_count<std::int64_t>(text); });
    CLI::Option* dbscan =
        add(command, "--dbscan", "EPS", "Dense regions, in which neighbours are within EPS",
            [this](const auto& text) {
              result_.radius = parse_number<double>(text, "a number from 0 up",
                                                    [](double eps) { return eps >= 0; });
            })
            ->excludes(kmeans);
    CLI::Option* hdbscan = command.add_flag("--hdbscan")
                               ->description("Dense regions of any density")
                               ->excludes(kmeans, dbscan)
                               ->disable_flag_override();
    add(command, "--min-samples", "N",
        "The rows that make a region dense (default 5, or the least size)",
        [this](const auto& text) { result_.min_samples = parse_count<std::int64_t>(text); })
        ->excludes(kmeans);
    add(command, "--min-cluster-size", "N", "The least size (default 5)", [this](const auto& text) {
      result_.min_cluster_size = parse_number<std::int64_t>(text, "a whole number from 2 up",
                                                            [](auto n) { return n > 1; });
    })->needs(hdbscan);
    add(command, "--seed", "N", "Decides the first centres (default 0)", [this](const auto& text) {
      result_.kmeans.seed =
          parse_number<std::uint64_t>(text, "a whole number from 0 up", [](auto) { return true; });
    })->needs(kmeans);
    add(command, "--max-iter", "N", "The most rounds (default 300)", [this](const auto& text) {
      result_.kmeans.max_iter = parse_count<std::int64_t>(text);
    })->needs(kmeans);
    add(command, "--centers", "FILE", "Also write the centres, as .npy, .csv or .tsv",
        [this](const auto& text) {
          io::check_result_path(io::ResultKind::distances, text);
          result_.centers = text;
        })
        ->needs(kmeans);
  }

  void settle_grouping() {
    const CLI::App& command = *app_.get_subcommands()[0];
    result_.op = command.get_name();
    if (result_.op == "duplicates") return;
    for (const std::string method : {"kmeans", "dbscan", "hdbscan"}) {
      if (command.count("--" + method) > 0) result_.op = method;
    }
    if (!result_.groups_rows())
      throw UsageError("cluster needs one of --kmeans K, --dbscan EPS and --hdbscan");
    const auto place = [](const std::string& path) {
      std::error_code ignored;
      return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
    };
    if (result_.centers && place(*result_.centers) == place(result_.output.value_or("-"))) {
      throw UsageError("--centers needs a file of its own");
    }
  }

  void add_index() {
    CLI::App& index =
        add_command("index", "Keep rows in a folder, for knn and radius to search", Action::index);
    index.require_subcommand(1);
    const auto add_step = [&](const std::string& name, const std::string& help) -> CLI::App& {
      CLI::App& step =
          *index.add_subcommand(name, help)->callback([this, name] { result_.op = name; });
      step.add_option("FOLDER", result_.folder, "The index")->required();
      return step;
    };
    CLI::App& adding =
        add_step("add", "Add rows, or replace them by --id-column. The first rows make the index");
    add_input(adding, "ROWS")->required();
    add_metric_options(adding);
    add_table_options(adding);
    CLI::App& removing = add_step("remove", "Remove rows by their ids or labels");
    removing.add_option("IDS", result_.inputs, "Ids or labels, or a file with one on each line")
        ->required();
    CLI::App& info = add_step("info", "Check an index, and say what it holds");
    info.add_flag("--json", result_.json, "Print JSON");
    for (CLI::App* step : {&adding, &removing, &info}) add_host_options(*step);
  }

  void add_plan() {
    CLI::App& plan =
        add_command("plan", "What a command will cost, from shapes or files", Action::plan);
    plan.add_option("OP", result_.op, "The command, or a loss")
        ->required()
        ->check(CLI::IsMember({"cdist", "pdist", "knn", "radius", "duplicates", "kmeans", "dbscan",
                               "hdbscan", "cross_entropy", "cross_entropy_backward",
                               "linear_cross_entropy", "linear_cross_entropy_backward",
                               "linear_cross_entropy_with_gradients"}));
    add_input(plan, "X", "A file, or a shape such as 100000x100 (of --dtype, or float32)")
        ->required();
    add_input(plan, "Y", "A file or a shape");
    add_k(plan, "Neighbours for knn, clusters for kmeans, or --min-samples for hdbscan");
    add(plan, "-o,--output", "OUT", "The result's name, for its format; by default a binary one",
        [this](const auto& text) { result_.output = text; });
    plan.add_flag("--json", result_.json, "Print JSON");
    add_dtype(plan);
    add_shared_options(plan);
  }

  void add_parity() {
    CLI::App& command = add_command("parity", "Check every op, dtype and device against references",
                                    Action::parity);
    command.footer("Exit status: 0 clean, 1 not clean, 2 wrong usage.");
    ParityArguments& parity = result_.parity;
    parity::Settings& settings = parity.settings;
    const auto text = [&](const char* name, const char* value_name, const char* help, auto& into) {
      return add(command, name, value_name, help, [&into](const std::string& value) {
        if (value.empty()) throw InvalidArgument("needs a value");
        into = value;
      });
    };
    const auto list = [&](const char* name, const char* value_name, const char* help,
                          const Setter& set) {
      return add(command, name, value_name, help, set)->trigger_on_parse();
    };
    CLI::Option* device =
        list("--device", "D", "cpu, cuda[:N] or vulkan[:N]; by default the CPU and every GPU",
             [&](const auto& name) { settings.devices.push_back(parse_device(name)); });
    list("--op", "GLOB", "Only these ops, as 'linalg.*' or cdist:cosine",
         [&](const auto& pattern) { settings.ops.push_back(pattern); });
    list("--dtype", "T", "Only this dtype",
         [&](const auto& name) { settings.dtypes.push_back(parse_dtype(name)); });
    list("--case", "GLOB", "Only cases of this name. These four may be repeated",
         [&](const auto& pattern) { settings.cases.push_back(pattern); });
    command.add_flag("--large", settings.large, "Add sizes around 2^15, 2^16, 2^31 and 2^32");
    add(command, "--timeout", "SECONDS", "For one case (default 30)", [&](const auto& value) {
      settings.timeout =
          parse_number<double>(value, "a number above 0", [](double s) { return s > 0; });
      settings.rerun_flags = {"--timeout", value};
    });
    add(command, "--jobs", "N", "Workers; by default one for each core, up to 4",
        [&](const auto& value) { settings.jobs = parse_count<int>(value); });
    command.add_flag("--json", result_.json, "Print JSON");
    text("--junit", "FILE", "Write JUnit XML", parity.junit);
    text("--html", "FILE", "Write one self-contained page", parity.html);
    text("--expectations", "FILE", "Known failures; by default parity-expectations.json",
         parity.expectations);
    command.add_flag("--update-expectations", parity.update_expectations,
                     "Rewrite that file to match this run");
    CLI::Option* torch = text("--torch", "DEVICE", "Check PyTorch's ops on its device instead",
                              settings.torch_device)
                             ->excludes(device);
    list("--import", "MODULE", "Load an out-of-tree PyTorch device",
         [&](const auto& name) { settings.imports.push_back(name); });
    command.add_flag("--against-torch", settings.against_torch, "Compare with PyTorch's CPU too")
        ->excludes(torch);
    text("--python", "FILE", "The interpreter that has gunwale[torch]", settings.python);
    command.add_flag("--support", parity.support_page, "Print the op table as Markdown");
    text("--worker", "D", "", parity.worker)->group("");
  }

  void settle_parity(const char* program) {
    parity::Settings& settings = result_.parity.settings;
    settings.program = program;
    if (!settings.imports.empty() && settings.torch_device.empty()) {
      throw UsageError("--import goes with --torch");
    }
    if (!settings.python.empty() && settings.torch_device.empty() && !settings.against_torch) {
      throw UsageError("--python goes with --torch or --against-torch");
    }
    if (result_.parity.support_page && app_.get_subcommands()[0]->parse_order().size() > 1) {
      throw UsageError("--support takes no other option");
    }
  }

  CLI::Option* add_input(CLI::App& command, const std::string& name,
                         const std::string& help = "A matrix of rows x features") {
    return add(command, name, "", help,
               [this](const auto& text) { result_.inputs.push_back(text); });
  }

  CLI::Option* add_k(CLI::App& command, const std::string& help) {
    return add(command, "-k", "K", help, [this](const auto& text) {
      has_k_ = true;
      result_.k = parse_count<std::int64_t>(text);
    });
  }

  void add_radius(CLI::App& command, const std::string& help) {
    add(command, "-r,--radius", "R", help, [this](const auto& text) {
      result_.radius =
          parse_number<double>(text, "a number", [](double r) { return !std::isnan(r); });
    })->required();
  }

  void add_output(CLI::App& command, io::ResultKind kind, const std::string& formats) {
    add(command, "-o,--output", "OUT", formats + "; by default CSV on standard output",
        [this, kind](const auto& text) {
          io::check_result_path(kind, text);
          result_.output = text;
        });
    if (kind == io::ResultKind::labels) return;
    command.add_flag("--resume", result_.resume, "Continue a stopped run of the same job to OUT");
  }

  static auto in_group(CLI::App& command, const std::string& group) {
    return [&command, group](const std::string& name, const std::string& value_name,
                             const std::string& help, const Setter& set) {
      add(command, name, value_name, help, set)->group(group);
    };
  }

  void add_metric_options(CLI::App& command) {
    const auto distance = in_group(command, "Distance");
    distance("--metric", "M", metric_names(),
             [this](const auto& text) { metric_ = parse_metric(text); });
    distance("--p", "P", "Minkowski's exponent, from 0 to inf", [this](const auto& text) {
      p_ = parse_number<double>(text, "a number from 0 up", [](double p) { return p >= 0; });
    });
    distance("--period", "LIST", "The length after which the features wrap around, or one for each",
             [this](const auto& text) {
               std::vector<double> lengths;
               for (const std::string& item : parse_list(text)) {
                 lengths.push_back(parse_number<double>(item, "numbers from 0 up",
                                                        [](double length) { return length >= 0; }));
               }
               result_.options.period = Tensor::from_values(
                   lengths, lengths.size() > 1 ? Shape{std::ssize(lengths)} : Shape{});
             });
    command
        .add_flag("--degrees", result_.degrees,
                  "Latitudes and longitudes are in degrees, for haversine")
        ->group("Distance");
    command
        .add_flag("--packed", result_.options.packed,
                  "Rows are bytes of bits, for hamming and jaccard")
        ->group("Distance");
  }

  void add_host_options(CLI::App& command) {
    const auto resource = in_group(command, "Resources");
    if (command.get_name() != "cdist" && command.get_name() != "pdist") {
      resource("--resident", "SIZE", "The most of an index to hold on the device; by default all",
               [this](const auto& text) { result_.resident = parse_bytes(text); });
    }
    resource(
        "--threads", "N", "CPU threads; by default OMP_NUM_THREADS, or every core",
        [this](const auto& text) { result_.options.context.threads = parse_count<int>(text); });
    command.add_flag("-q,--quiet", result_.quiet, "No progress bar and no notes");
  }

  void add_dtype(CLI::App& command) {
    const auto distance = in_group(command, "Distance");
    distance("--dtype", "T", "float16, bfloat16, float32 or float64; by default the inputs'",
             [this](const auto& text) {
               result_.options.dtype = parse_dtype(text);
               if (!is_floating(*result_.options.dtype)) {
                 throw InvalidArgument("needs a floating type, but got " + text);
               }
             });
  }

  void add_shared_options(CLI::App& command) {
    add_metric_options(command);
    const auto resource = in_group(command, "Resources");
    resource("--device", "D", "auto (the default), cpu, cuda[:N] or vulkan[:N]",
             [this](const auto& text) {
               result_.options.device = parse_device(text);
               result_.chooses_device = text == "auto";
             });
    resource("--memory", "SIZE", "The most to hold, inputs and results included, as 2GiB",
             [this](const auto& text) { result_.options.memory = parse_bytes(text); });
    resource("--max-buffer", "SIZE", "The largest single allocation",
             [this](const auto& text) { tighten({.max_buffer = parse_bytes(text)}); });
    resource("--limits", "NAME", "Keep to a device's limits: mps",
             [this](const auto& text) { tighten(Limits::profile(text)); });
    add_host_options(command);
    add_table_options(command);
  }

  /// Each applies to every table, or with a prefix to one input.
  void add_table_options(CLI::App& command) {
    add_table_option(command, "columns", "LIST",
                     "The features: names, numbers from 1 or ranges, as x,y,5-9",
                     [](auto& into, const auto& text) { into.columns = parse_list(text); });
    add_table_option(command, "id-column", "C",
                     "The column that labels the rows: a name or a number",
                     [](auto& into, const auto& text) { into.id_column = text; });
    add_table_option(command, "header", "", "The first row names the columns",
                     [](auto& into, const auto&) { set_header(into, true); });
    add_table_option(command, "no-header", "", "The first row is data",
                     [](auto& into, const auto&) { set_header(into, false); });
    add_table_option(command, "delimiter", "C", "A character, tab, or space for any run of blanks",
                     [](auto& into, const auto& text) { into.delimiter = parse_character(text); });
    add_table_option(command, "decimal", "C", "The decimal mark: . or ,",
                     [](auto& into, const auto& text) { into.decimal = parse_character(text); });
    add_table_option(command, "skip-rows", "N", "The lines to pass over at the top",
                     [](auto& into, const auto& text) {
                       into.skip_rows = parse_number<std::int64_t>(text, "a whole number from 0 up",
                                                                   [](auto n) { return n >= 0; });
                     });
    add_table_option(command, "encoding", "NAME", "As windows-1252 or utf-16; by default UTF-8",
                     [](auto& into, const auto& text) { into.encoding = text; });
  }

  void add_table_option(CLI::App& command, const std::string& name, const std::string& value_name,
                        const std::string& help, const TableSetter& set) {
    const auto add_as = [&](const std::string& flag, const Setter& apply) {
      if (!value_name.empty()) return add(command, flag, value_name, help, apply);
      return command
          .add_flag_callback(
              flag, [apply] { apply(""); }, help)
          ->disable_flag_override();
    };
    CLI::Option* shared = add_as("--" + name, [this, set](const auto& text) {
      for (io::ReadOptions& reading : result_.reading) set(reading, text);
    });
    shared->group("Text tables (--query-NAME or --base-NAME sets one for one input)");
    for (const std::size_t input : {0, 1}) {
      const std::string flag = (input == 0 ? "--query-" : "--base-") + name;
      add_as(flag, [this, set, input, shared, flag](const auto& text) {
        if (shared->count() > 0) throw UsageError(shared->get_name() + " excludes " + flag);
        result_.has_own_reading[input] = true;
        set(result_.reading[input], text);
      })->group("");
    }
  }

  void tighten(const Limits& limits) {
    result_.options.context.limits = result_.options.context.limits.tightened(limits);
    result_.describes_device = true;
  }

  void settle_metric() {
    DistanceOptions& options = result_.options;
    options.metric = metric_.value_or(p_ ? Metric::minkowski : Metric::euclidean);
    if (p_ && options.metric != Metric::minkowski) {
      throw UsageError("--p goes with --metric minkowski, not " + to_string(options.metric));
    }
    options.p = p_.value_or(options.p);
    result_.names_metric = metric_ || p_ || options.packed || options.period.defined();
    if (options.packed && metric_ != Metric::hamming && metric_ != Metric::jaccard) {
      throw UsageError("--packed goes with --metric hamming or jaccard");
    }
    if (result_.action == Action::index &&
        (result_.has_own_reading[0] || result_.has_own_reading[1])) {
      throw UsageError("options that start with --query- or --base- need two inputs");
    }
  }

  /// The rules that involve more than one argument.
  void settle() {
    settle_metric();
    DistanceOptions& options = result_.options;
    const std::size_t inputs = result_.inputs.size();
    if (result_.op == "cdist" && inputs != 2) throw UsageError("cdist needs both X and Y");
    if ((result_.op == "pdist" || result_.groups_rows()) && inputs != 1)
      throw UsageError(result_.op + " takes X alone");
    if (result_.resume && !io::is_resumable(result_.output.value_or("-"))) {
      throw UsageError("--resume needs -o with the file that the stopped run was writing");
    }
    const auto [query_options, base_options] = result_.has_own_reading;
    if (inputs == 1 && (query_options || base_options)) {
      throw UsageError("options that start with --query- or --base- need two inputs");
    }
    const CLI::App& command = *app_.get_subcommands()[0];
    result_.pairs_by_position =
        command.count("--query-columns") > 0 && command.count("--base-columns") > 0;
    if (result_.action == Action::plan) settle_plan();
    options.each_pair_once = result_.op == "radius" && inputs == 1;
    if (!options.device) options.device = best_device();
  }

  /// `plan` has the options of every op, and each op takes only its own.
  void settle_plan() const {
    const std::string& op = result_.op;
    if (has_k_ && op != "knn" && op != "kmeans" && op != "hdbscan")
      throw UsageError("-k goes with knn, kmeans or hdbscan, not " + op);
    if (result_.is_loss() && (result_.names_metric || result_.output)) {
      throw UsageError("--metric, --p, --period and -o do not go with " + op);
    }
    if (!result_.output) return;
    try {
      io::check_result_path(op == "knn"             ? io::ResultKind::neighbors
                            : op == "radius"        ? io::ResultKind::pairs
                            : result_.groups_rows() ? io::ResultKind::labels
                                                    : io::ResultKind::distances,
                            *result_.output);
    } catch (const InvalidArgument& error) {
      throw UsageError(std::string("-o: ") + error.what());
    }
  }

  CLI::App app_{"Exact distances, neighbours and clusters at any size.", "gunwale"};
  Arguments result_;
  std::optional<Metric> metric_;
  std::optional<double> p_;
  bool has_k_ = false;
};

}  // namespace

Arguments parse_arguments(int argc, const char* const* argv) { return Parser().parse(argc, argv); }

}  // namespace gunwale::cli
