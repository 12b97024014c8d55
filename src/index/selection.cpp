#include "index/selection.hpp"

#include <bit>

namespace gunwale::detail {

Subset Selected::in(const Snapshot& snapshot, const Context& context) {
  const std::lock_guard lock(mutex_);
  const std::vector<Segment>& segments = snapshot.segments;
  seen_.resize(segments.size());
  int64_t new_rows = 0;
  for (std::size_t number = 0; number < segments.size(); ++number) {
    const Segment& segment = segments[number];
    const Seen& seen = seen_[number];
    // A search of an earlier snapshot may come late, and then rows have come back.
    const bool follows = segment.storage && segment.storage->serial == seen.serial &&
                         segment.written >= seen.written && removed_since(seen, segment) >= 0;
    if (!follows) seen_[number] = {};
    new_rows += segment.written - seen.written;
  }

  // Either each id is looked up in the index, or each new row among the ids.
  std::vector<Share> shares;
  if (new_rows > std::ssize(ids_)) {
    SubsetBuilder builder(snapshot);
    for (const int64_t id : ids_) builder.add(snapshot.find(id));
    builder.publish(context);
    shares = builder.build().shares();
  } else {
    if (new_rows > 0 && !std::exchange(is_sorted_, true)) std::ranges::sort(ids_);
    for (std::size_t number = 0; number < segments.size(); ++number) {
      shares.push_back(updated(seen_[number], segments[number], *snapshot.schema, context));
    }
  }
  for (std::size_t number = 0; number < segments.size(); ++number) {
    const Segment& segment = segments[number];
    if (segment.storage)
      seen_[number] = {segment.storage->serial, segment.written,
                       segment.written - segment.live.count, shares[number]};
  }
  return {snapshot, std::move(shares)};
}

Share Selected::updated(const Seen& seen, const Segment& segment, const Schema& schema,
                        const Context& context) const {
  if (segment.written == seen.written && removed_since(seen, segment) == 0) return seen.share;
  const auto mask = std::make_shared<Mask>(segment.storage->capacity, false);
  if (seen.share.mask) mask->words = seen.share.mask->words;
  for (int64_t row = seen.written; row < segment.written; ++row) {
    mask->set(row, std::ranges::binary_search(ids_, segment.ids()[row]));
  }
  int64_t count = 0;
  for (std::size_t at = 0; at < mask->words.size(); ++at) {
    if (segment.live.mask) mask->words[at] &= segment.live.mask->words[at];
    count += std::popcount(mask->words[at]);
  }
  mask->publish(schema, context);
  return {mask, count};
}

}  // namespace gunwale::detail
