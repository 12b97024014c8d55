#include "io/csv/plain_rows.hpp"

#include <algorithm>
#include <future>

#include "core/platform.hpp"
#include "io/csv/numbers.hpp"

namespace gunwale::io::csv {
namespace {

constexpr std::int64_t kFirstCredit = 32;
constexpr std::size_t kMostValuesAhead = std::size_t{1} << 18;
/// Enough text to repay starting a thread.
constexpr std::ptrdiff_t kBytesPerThread = std::ptrdiff_t{96} << 10;

/// Every cell but the label is a feature, in order, and no number can hold the separator.
bool has_plain_rows(const Layout& layout) {
  return layout.columns.size() + (layout.labelled ? 1 : 0) == layout.width &&
         std::is_sorted(layout.columns.begin(), layout.columns.end()) &&
         std::string_view(",;\t| ").find(layout.separator) != std::string_view::npos;
}

/// It needs no trimming, and can be neither quoted nor a comment.
bool is_simple(std::string_view label) {
  const auto is_control = [](char byte) { return static_cast<unsigned char>(byte) < ' '; };
  return !label.empty() && label.front() != ' ' && label.front() != '"' && label.front() != '#' &&
         label.back() != ' ' && std::none_of(label.begin(), label.end(), is_control);
}

}  // namespace

PlainRows::PlainRows(const Layout& layout, int threads)
    : separator_(layout.separator),
      labelled_(layout.labelled),
      features_(layout.columns.size()),
      threads_(threads > 0 ? threads : detail::usable_cores()),
      credit_(has_plain_rows(layout) && features_ > 0 ? kFirstCredit : 0) {}

bool PlainRows::read(RecordReader& reader, std::optional<char> mark, Record& record,
                     std::span<double> row) {
  if (credit_ == 0) return false;
  if (taken_ == lines_.size()) parse_ahead(reader, mark);
  if (lines_.empty()) {
    --credit_;
    return false;
  }
  ++credit_;
  const std::string_view line = lines_[taken_];
  std::copy_n(&values_[taken_++ * features_], features_, row.begin());
  if (labelled_) record.cells.assign(1, line.substr(0, line.find(separator_)));
  record.line = reader.skip_line(line);
  return true;
}

void PlainRows::parse_ahead(const RecordReader& reader, std::optional<char> mark) {
  taken_ = 0;
  reader.peek_lines(reach_, lines_);
  const std::size_t count = lines_.size();
  if (count == 0) return;
  if (values_.size() < count * features_) values_.resize(count * features_);
  const auto parts = static_cast<std::size_t>(std::clamp<std::ptrdiff_t>(
      (lines_.back().data() - lines_.front().data()) / kBytesPerThread, 1, std::max(threads_, 1)));
  const auto parse_part = [&](std::size_t part) {
    const std::size_t end = count * (part + 1) / parts;
    const std::size_t stop = parse_lines(count * part / parts, end, mark);
    return stop < end ? stop : count;
  };
  // A part for which no thread can be started is parsed when it is asked for.
  std::vector<std::future<std::size_t>> others;
  others.reserve(parts - 1);
  for (std::size_t part = 1; part < parts; ++part) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, parse_part, part));
  }
  std::size_t plain = parse_part(0);
  for (auto& other : others) plain = std::min(plain, other.get());
  lines_.resize(plain);
  reach_ = plain < count ? 1 : std::min(2 * reach_, kMostValuesAhead / features_ + 1);
}

std::size_t PlainRows::parse_lines(std::size_t begin, std::size_t end, std::optional<char> mark) {
  std::string with_points;
  for (std::size_t at = begin; at < end; ++at) {
    std::string_view line = lines_[at];
    if (labelled_) {
      const std::size_t length = line.find(separator_);
      if (length == std::string_view::npos || !is_simple(line.substr(0, length))) return at;
      line.remove_prefix(length + 1);
    }
    if (mark != '.' && line.find('.') != std::string_view::npos) return at;
    if (mark == ',' && separator_ != ',') {
      with_points = line;
      for (char& byte : with_points) byte = byte == ',' ? '.' : byte;
      line = with_points;
    }
    if (!parse_plain_numbers(line, separator_, {&values_[at * features_], features_})) return at;
  }
  return end;
}

}  // namespace gunwale::io::csv
