// gunwale parity
#pragma once

#include <optional>
#include <string>

#include "parity/parity.hpp"

namespace gunwale::cli {

struct ParityArguments {
  /// `program` is as the command was called, and `python` is empty unless it was given.
  parity::Settings settings{.python = ""};
  std::optional<std::string> junit;
  std::optional<std::string> html;
  std::optional<std::string> expectations;
  bool update_expectations = false;
  bool support_page = false;
  /// The device to serve, when the runner has started this process as a worker.
  std::optional<std::string> worker;
};

}  // namespace gunwale::cli
