// Opens a command's input files, and settles the device that can take them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "arguments.hpp"

namespace gunwale::cli {

using Inputs = std::vector<std::shared_ptr<io::InputFile>>;

/// One per name, with the features of two tables in the same order. A name given twice is read
/// once, and one that `is_file` turns down gives null.
Inputs open_inputs(const Arguments& arguments,
                   const std::function<bool(const std::string&)>& is_file = {});

/// If the last input is an index, the command takes its metric and its device.
Arguments with_metric_of_index(Arguments arguments, const Inputs& inputs);

/// `auto` passes over a Vulkan GPU that lacks what the call needs, such as a table's float64, and
/// takes the CPU with a note. `plan_on` plans the call for the arguments that it is given.
Arguments with_able_device(Arguments arguments,
                           const std::function<void(const Arguments&)>& plan_on);

}  // namespace gunwale::cli
