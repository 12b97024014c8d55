// The best k values of each row.
#include <algorithm>
#include <cstring>

#include "backends/cpu/array/reduce.hpp"
#include "backends/cpu/runtime/convert.hpp"
#include "backends/shared/array/element_math.hpp"
#include "backends/shared/array/stored_bits.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

/// The work of a task, in elements, that repays handing it to a thread.
constexpr int64_t kTaskElements = 128 * kKiB;

using element::Ranked;

int64_t pool_size(int64_t length, int64_t k) { return std::min(length, add_sizes(k, k + 256)); }

/// Keeps the elements that beat the k-th best so far, and halves the pool when it is full.
template <class Bits>
void select_row(const Bits* row, int64_t stride, int64_t length, element::RankKey key, Ranked* pool,
                int64_t k) {
  const int64_t capacity = pool_size(length, k);
  for (int64_t i = 0; i < capacity; ++i) pool[i] = {key(row[i * stride]), i};
  int64_t held = capacity;
  for (int64_t i = capacity; held == capacity;) {
    std::nth_element(pool, pool + k - 1, pool + held);
    held = k;
    const uint64_t limit = pool[k - 1].key;
    while (i < length && held < capacity) {
      if (length > kTaskElements) poll_task();
      for (const int64_t end = std::min(length, i + kTaskElements); i < end && held < capacity;
           ++i) {
        const uint64_t next = key(row[i * stride]);
        if (next < limit) pool[held++] = {next, i};
      }
    }
    if (held == k) break;
  }
  std::sort(pool, pool + held);
}

}  // namespace

int64_t select_bytes(int64_t length, int64_t k) {
  return multiply_sizes(pool_size(length, k), sizeof(Ranked));
}

void select(Call& call, const Selection& selection, const Tensor& scratch) {
  const Tensor& rows = selection.rows;
  const int64_t length = rows.size(-1);
  const int64_t k = selection.values.size(-1);
  const int64_t count = rows.numel() / length;
  const int64_t group = std::max<int64_t>(1, kTaskElements / length);
  const Elements starts(rows, 0, rows.rank() - 1);
  const element::RankKey key(rows.dtype(), selection.largest);

  Context fewer = call.context();
  fewer.threads = static_cast<int>(scratch.numel() / select_bytes(length, k));
  Call limited(call.op(), call.device(), fewer);
  parallel_for(limited, ceil_div(count, group), [&](int64_t task, int worker) {
    Ranked* pool = address_of<Ranked>(scratch) + worker * pool_size(length, k);
    for (int64_t r = task * group; r < std::min(count, (task + 1) * group); ++r) {
      visit_bits(rows.dtype(), [&]<class Bits>(Bits) {
        const Bits* row = address_of<Bits>(rows) + starts.offset_of(r);
        const int64_t stride = rows.stride(-1);
        select_row(row, stride, length, key, pool, k);
        Bits* values = address_of<Bits>(selection.values) + r * k;
        int64_t* indices = address_of<int64_t>(selection.indices) + r * k;
        for (int64_t i = 0; i < k; ++i) {
          indices[i] = pool[i].index;
          values[i] = row[pool[i].index * stride];
        }
      });
    }
  });
}

}  // namespace gunwale::detail::cpu
