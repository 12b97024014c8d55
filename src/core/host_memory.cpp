#include "core/host_memory.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

namespace gunwale::detail {
namespace {

constexpr int64_t kHugePage = 2 * kMiB;
/// The C library recycles smaller blocks itself, and maps these afresh each time.
constexpr int64_t kLeastKept = 32 * kMiB;
constexpr int64_t kMostKept = 512 * kMiB;

/// The last large block that was freed. The system zeroes fresh pages as they are first touched,
/// which costs a tenth or more of a call that fills them, and loops ask for one size again and
/// again. A block starts on a huge page, so the low bits of its address hold its count of them; one
/// atomic word needs no lock that a fork could leave held.
std::atomic<std::uintptr_t> kept_block{0};

void* address_in(std::uintptr_t entry) {
  return reinterpret_cast<void*>(entry - entry % kHugePage);
}

void keep(void* block, int64_t bytes) {
  const auto entry = reinterpret_cast<std::uintptr_t>(block) + ceil_div(bytes, kHugePage);
  // The system may take these pages back whenever it is short of memory.
  if (madvise(block, bytes / kHugePage * kHugePage, MADV_FREE) != 0) return std::free(block);
  std::free(address_in(kept_block.exchange(entry)));
}

/// A kept block of another size is freed, so that it never adds to a large call's peak.
void* take_kept(int64_t bytes) {
  const std::uintptr_t entry = kept_block.exchange(0);
  if (static_cast<int64_t>(entry % kHugePage) == ceil_div(bytes, kHugePage))
    return address_in(entry);
  std::free(address_in(entry));
  return nullptr;
}

/// They cut the faults on a fresh result, which otherwise cost as much as computing it.
void ask_for_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < 2 * kHugePage) return;
  const auto gap = static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(block) % kHugePage);
  madvise(static_cast<char*>(block) + gap, (bytes - gap) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace

std::shared_ptr<void> allocate_host(int64_t bytes) {
  const bool keeps = bytes >= kLeastKept && bytes <= kMostKept;
  void* block = bytes >= kLeastKept ? take_kept(bytes) : nullptr;
  if (block == nullptr) {
    // The C library recycles no block that is aligned to a huge page.
    const int64_t alignment = bytes >= kLeastKept ? kHugePage : 64;
    const int64_t reserved = keeps ? round_up(bytes, kHugePage) : bytes;
    if (posix_memalign(&block, alignment, reserved) != 0) return nullptr;
    ask_for_huge_pages(block, bytes);
  }
  if (keeps) return {block, [bytes](void* held) { keep(held, bytes); }};
  return {block, [](void* held) { std::free(held); }};
}

void release_kept_host_memory() { std::free(address_in(kept_block.exchange(0))); }

}  // namespace gunwale::detail
