// Known failures of drivers and other libraries. docs/reference/parity.md describes the file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parity/parity.hpp"

namespace gunwale::parity {

/// Both ends are included, an empty one is open, and "2.11" covers "2.11.3".
struct VersionRange {
  std::string from{};
  std::string to{};

  [[nodiscard]] bool holds(const std::string& version) const;
};

struct Expectation {
  // Shell patterns. `op` may name a variant, and `device` may leave out its index.
  std::string op;
  std::string dtype;
  std::string label;
  std::string device;
  Failure kind;
  std::string cause;
  VersionRange driver{};
  VersionRange os{};
  VersionRange torch{};
};

using Expectations = std::vector<Expectation>;

/// Throws IoError, naming the file and the entry, for anything that it does not understand.
Expectations parse_expectations(const std::string& text, const std::string& file);
std::string format_expectations(const Expectations& expectations);

/// Turns the listed failures into xfailed, and listed cases that do not fail into xpassed.
void apply_expectations(const Expectations& expectations, Run& run);
/// The entries that `run` does not contradict, and one for each failure that they leave.
Expectations updated_expectations(const Expectations& expectations, const Run& run);

}  // namespace gunwale::parity
