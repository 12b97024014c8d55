// Words that threads share, on the host and on a GPU. Only a lock orders other memory.
#pragma once

#include <thread>

#include "pairs/metric/scalar_formulas.hpp"

namespace gunwale::detail::scalar {

// clang-format off
#ifdef __CUDACC__
template <class T> GUNWALE_FORMULA T load(const T* word) { return *static_cast<const volatile T*>(word); }
template <class T> GUNWALE_FORMULA void store(T* word, T value) { *static_cast<volatile T*>(word) = value; }
GUNWALE_FORMULA int64_t fetch_add(int64_t* word, int64_t more) { return atomicAdd(reinterpret_cast<unsigned long long*>(word), more); }
GUNWALE_FORMULA bool replace(int64_t* word, int64_t old, int64_t value) { return atomicCAS(reinterpret_cast<unsigned long long*>(word), old, value) == old; }

template <class Body>
GUNWALE_FORMULA void under_lock(std::int32_t* lock, Body body) {
  // The body is inside the loop, so that it never waits for lanes that are waiting for it.
  for (bool done = false; !done;) {
    if (atomicExch(lock, 1) != 0) continue;
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
    body();
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
    store(lock, 0);
    done = true;
  }
}
#else
// NOLINTBEGIN(readability-non-const-parameter): the builtins write through them
template <class T> T load(const T* word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
template <class T> void store(T* word, T value) { __atomic_store_n(word, value, __ATOMIC_RELAXED); }
inline int64_t fetch_add(int64_t* word, int64_t more) { return __atomic_fetch_add(word, more, __ATOMIC_RELAXED); }
inline bool replace(int64_t* word, int64_t old, int64_t value) { return __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED); }

template <class Body>
void under_lock(std::int32_t* lock, Body body) {
  while (__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE) != 0) std::this_thread::yield();
  body();
  __atomic_store_n(lock, 0, __ATOMIC_RELEASE);
}
// NOLINTEND(readability-non-const-parameter)
#endif
// clang-format on

}  // namespace gunwale::detail::scalar
