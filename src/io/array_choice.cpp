#include "io/array_choice.hpp"

#include "io/file.hpp"
#include "io/text.hpp"

namespace gunwale::io {
namespace {

constexpr std::int64_t kListedNames = 20;
constexpr std::size_t kListedNameBytes = 120;

}  // namespace

bool ArrayChoice::offer(std::string_view name) {
  if (++count_ <= kListedNames) {
    if (count_ > 1) first_names_ += ", ";
    first_names_ += excerpt(name, kListedNameBytes);
  }
  if (wanted_ && similar_.empty() && name.find(*wanted_) != std::string_view::npos) {
    similar_ = excerpt(name, kListedNameBytes);
  }
  if (wanted_ ? name != *wanted_ : count_ > 1) return false;
  if (chosen_) fail(file_, message("two arrays are named {}", excerpt(name)));
  chosen_ = name;
  return true;
}

std::string ArrayChoice::confirm() const {
  if (count_ == 0) fail(file_, "it holds no arrays");
  std::string names = first_names_;
  if (count_ > kListedNames) names += message(" and {} more", count_ - kListedNames);
  if (!wanted_ && count_ > 1) {
    fail(file_, message("it holds {} arrays; pick one as {}:NAME from {}", count_, file_, names));
  }
  if (!chosen_) {
    fail(file_,
         message("no array is named {}; {}", excerpt(*wanted_, kListedNameBytes),
                 similar_.empty() ? "it holds " + names : message("did you mean {}?", similar_)));
  }
  return message("{}:{}", file_, *chosen_);
}

}  // namespace gunwale::io
