// The op table as Markdown.
#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.hpp"
#include "gunwale/op_table.hpp"
#include "parity/parity.hpp"

namespace gunwale::parity {
namespace {

using detail::message;

constexpr std::string_view kSupportIntroduction = R"(# Supported ops and dtypes

This page is made from the op table by `make docs`; do not edit it.

A mark is a declaration. `make test` proves the CPU's marks on every run: `gunwale parity` checks each
marked cell against a reference, and checks that each empty cell raises `Unsupported`. **A CUDA mark is
declared, and is proven only by running `gunwale parity --device cuda`** on a machine with a GPU.
Vulkan's marks have been proven on an H100 and on a software driver. [Parity](reference/parity.md) describes
the checks.

| mark | declared on |
|---|---|
| ● | the CPU, CUDA and Vulkan |
| ○ | the CPU and CUDA |
| a device's name | that device alone |
| (empty) | no device |

The dtype is that of an op's first tensor, or of the result for an op that makes a tensor from nothing.

)";

}  // namespace

std::string support_page() {
  struct Row {
    std::string op;
    std::string variants;
    std::string cells;
  };
  std::vector<Row> rows;
  std::map<std::string, bool> seen;
  for (const OpSupport& first : op_table()) {
    if (std::exchange(seen[first.op + ":" + first.variant], true)) continue;
    std::string cells;
    for (const Dtype dtype : all_dtypes()) {
      std::vector<DeviceType> devices;
      for (const OpSupport& row : op_table()) {
        if (row.op != first.op || row.variant != first.variant) continue;
        if (std::ranges::count(row.dtypes, dtype) > 0) devices.push_back(row.device);
      }
      const std::string names = detail::list_names(devices);
      cells += message(" {} |", names == "cpu, cuda, vulkan" ? "●"
                                : names == "cpu, cuda"       ? "○"
                                                             : names);
    }
    const auto alike = std::ranges::find_if(
        rows, [&](const Row& row) { return row.op == first.op && row.cells == cells; });
    if (alike == rows.end()) {
      rows.push_back({first.op, first.variant, cells});
    } else {
      alike->variants += ", " + first.variant;
    }
  }
  std::string text = std::string(kSupportIntroduction) + "| op |";
  std::string rule = "|---|";
  for (const Dtype dtype : all_dtypes()) {
    text += message(" {} |", to_string(dtype));
    rule += ":-:|";
  }
  text += "\n" + rule + "\n";
  for (const Row& row : rows) {
    text += message("| `{}`{}{} |{}\n", row.op, row.variants.empty() ? "" : ": ", row.variants,
                    row.cells);
  }
  return text;
}

}  // namespace gunwale::parity
