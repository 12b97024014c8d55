// Picks one array out of a file that holds several.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gunwale::io {

/// Sees the names one at a time and keeps only what a message needs, however many there are.
class ArrayChoice {
 public:
  /// With nothing wanted, the file must hold exactly one array.
  ArrayChoice(std::string file, std::optional<std::string> wanted)
      : file_(std::move(file)), wanted_(std::move(wanted)) {}

  /// True if this is the array to read.
  bool offer(std::string_view name);
  /// After the last offer: "FILE:name", or an IoError that lists the names.
  [[nodiscard]] std::string confirm() const;

 private:
  std::string file_;
  std::optional<std::string> wanted_;
  std::optional<std::string> chosen_;
  std::int64_t count_ = 0;
  std::string first_names_;
  /// The first name that contains the wanted one, as "transformer.wte.weight" does "wte.weight".
  std::string similar_;
};

}  // namespace gunwale::io
