// Finds columns by their names.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gunwale::io {

class NameIndex {
 public:
  /// Messages speak of `file`. `names` must outlive the index.
  NameIndex(std::string file, const std::vector<std::string>& names);

  /// An exact match wins over one in another letter case. Throws if several match alike.
  [[nodiscard]] std::optional<std::size_t> find(const std::string& name);
  /// Throws, listing the names and numbers that there are.
  [[noreturn]] void refuse(const std::string& unknown, std::size_t columns) const;

 private:
  std::string file_;
  const std::vector<std::string>& names_;
  /// Filled by the first search.
  std::multimap<std::string, std::size_t> exact_;
  std::multimap<std::string, std::size_t> folded_;
};

}  // namespace gunwale::io
