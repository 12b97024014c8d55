// Cells that can be read, but may not mean what they are read as. Each doubt is the text of a note.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "io/csv/layout.hpp"
#include "io/csv/sample.hpp"

namespace gunwale::io::csv {

/// A first row that is unlike the rest in the way of years, wavelengths or numbered columns.
/// `rows` are the sample's rows of data.
std::optional<std::string> doubt_first_row(std::span<const SampleRow> rows, const Layout& layout);

/// Features that are named like IDs, or that number the rows.
std::optional<std::string> doubt_id_columns(std::span<const SampleRow> rows, const Layout& layout);

/// Labels that are all true or false, and so may be meant as a feature.
std::optional<std::string> doubt_labels(std::span<const SampleRow> rows, const Layout& layout);

}  // namespace gunwale::io::csv
