// Opens a command's input files, and settles the device that can take them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "arguments.hpp"

namespace gunwale::cli {

using Inputs = std::vector<std::shared_ptr<io::InputFile>>;

/// One per name; a name given twice is read once.
Inputs open_inputs(const std::vector<std::string>& names, const Arguments& arguments);

/// `auto` passes over a Vulkan GPU that lacks what the call needs, such as a table's float64, and
/// takes the CPU with a note. `plan_on` plans the call for the arguments that it is given.
Arguments with_able_device(Arguments arguments,
                           const std::function<void(const Arguments&)>& plan_on);

}  // namespace gunwale::cli
