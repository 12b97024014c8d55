// Opens a command's input files.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "arguments.hpp"

namespace gunwale::cli {

using Inputs = std::vector<std::shared_ptr<io::InputFile>>;

/// One per name; a name given twice is read once.
Inputs open_inputs(const std::vector<std::string>& names, const Arguments& arguments);

}  // namespace gunwale::cli
