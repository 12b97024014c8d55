// cdist, pdist, knn and radius: files in, the op's sink overload, a file out.
#include "budget.hpp"
#include "commands.hpp"
#include "gunwale/distance.hpp"
#include "gunwale/neighbors.hpp"
#include "inputs.hpp"
#include "progress.hpp"
#include "signals.hpp"

namespace gunwale::cli {

void run_compute(const Arguments& arguments) {
  const Inputs inputs = open_inputs(arguments.inputs, arguments);
  const Rows x = inputs.front();
  const Rows y = inputs.size() == 2 ? Rows(inputs.back()) : Rows();
  const std::string output = arguments.output.value_or("-");
  const io::WriteOptions writing{inputs.front(), inputs.back(), stop_requested};

  DistanceOptions options = without_file_buffers(arguments.options);
  options.context.cancelled = stop_requested;
  ProgressBar bar(arguments.op);
  if (!arguments.quiet && ProgressBar::suits(output)) {
    options.context.progress = [&](std::int64_t done, std::int64_t total) {
      bar.update(done, total);
    };
  }

  if (arguments.op == "knn") {
    const auto file = io::create_neighbor_file(output, writing);
    knn(x, y, arguments.k, *file, options);
    file->commit();
  } else if (arguments.op == "radius") {
    const auto file = io::create_pair_file(output, writing);
    radius_neighbors(x, y, arguments.radius, *file, options);
    file->commit();
  } else {
    const auto file = io::create_distance_file(output, writing);
    if (y.defined()) {
      cdist(x, y, *file, options);
    } else {
      pdist(x, *file, options);
    }
    file->commit();
  }
}

}  // namespace gunwale::cli
