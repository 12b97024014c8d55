#include "io/names.hpp"

#include "gunwale/io.hpp"
#include "io/text.hpp"
#include "io/wrapped_input.hpp"

namespace gunwale::io {
namespace {

/// Feature i is feature `order[i]` of another file.
class ReorderedInput final : public WrappedInput {
 public:
  ReorderedInput(std::shared_ptr<InputFile> file, std::vector<std::size_t> order)
      : WrappedInput(std::move(file)), order_(std::move(order)) {}

  [[nodiscard]] std::vector<std::string> feature_names() const override {
    const std::vector<std::string> stored = file_->feature_names();
    std::vector<std::string> names;
    names.reserve(order_.size());
    for (const std::size_t feature : order_) names.push_back(stored[feature]);
    return names;
  }

  void read(std::int64_t first, const Tensor& block) override {
    file_->read(first, block);
    const std::size_t item = item_size(dtype());
    std::string stored;
    char* row = static_cast<char*>(block.raw_data());
    for (std::int64_t i = 0; i < block.size(0); ++i, row += stored.size()) {
      stored.assign(row, order_.size() * item);
      for (std::size_t j = 0; j < order_.size(); ++j) {
        stored.copy(row + j * item, item, order_[j] * item);
      }
    }
  }

 private:
  std::vector<std::size_t> order_;
};

}  // namespace

NameIndex::NameIndex(std::string file, const std::vector<std::string>& names)
    : file_(std::move(file)), names_(names) {}

std::optional<std::size_t> NameIndex::find(const std::string& name) {
  for (std::size_t column = exact_.size(); column < names_.size(); ++column) {
    exact_.emplace(names_[column], column);
    folded_.emplace(lowercase(names_[column]), column);
  }
  const auto [first, last] =
      exact_.contains(name) ? exact_.equal_range(name) : folded_.equal_range(lowercase(name));
  if (first == last) return std::nullopt;
  if (std::next(first) != last) {
    fail(file_, message("several columns are named {}; give --columns numbers", excerpt(name)));
  }
  return first->second;
}

void NameIndex::refuse(const std::string& unknown, std::size_t columns) const {
  constexpr std::size_t kListedNames = 20;
  std::string known = names_.empty() ? "have no names" : "named";
  for (std::size_t i = 0; i < std::min(names_.size(), kListedNames); ++i) {
    known += message("{} {}", i == 0 ? "" : ",", excerpt(names_[i]));
  }
  fail(file_, message("no column is {}; they are numbered 1 to {} and {}{}", excerpt(unknown),
                      columns, known, names_.size() > kListedNames ? ", ..." : ""));
}

std::shared_ptr<InputFile> pair_by_name(const InputFile& queries, std::shared_ptr<InputFile> base) {
  const std::vector<std::string> wanted = queries.feature_names();
  const std::vector<std::string> held = base->feature_names();
  if (wanted.empty() || held.empty() || wanted == held) return base;
  const auto refuse = [&](const InputFile& file, const std::string& name, const InputFile& other) {
    fail(file.path(), message("its column {} has no match in {}; pick those in both with "
                              "--columns, or pair them with --query-columns and --base-columns",
                              excerpt(name), other.path()));
  };
  NameIndex index(base->path(), held);
  std::vector<std::size_t> order;
  std::vector<bool> paired(held.size());
  for (const std::string& name : wanted) {
    const std::optional<std::size_t> column = index.find(name);
    if (!column || paired[*column]) refuse(queries, name, *base);
    paired[*column] = true;
    order.push_back(*column);
  }
  for (std::size_t column = 0; column < held.size(); ++column) {
    if (!paired[column]) refuse(*base, held[column], queries);
  }
  return std::make_shared<ReorderedInput>(std::move(base), std::move(order));
}

}  // namespace gunwale::io
