// Lets the host work on small arrays that lie on a device.
#pragma once

#include <deque>

#include "backends/vulkan/runtime/gpu.hpp"

namespace gunwale::detail::vulkan {

/// Each function takes a pointer into the device, and gives one to a copy. Null stays null.
class HostCopies {
 public:
  explicit HostCopies(Gpu& gpu) : gpu_(gpu) {}

  template <class T>
  T* to_read(T* data, int64_t count) {
    return static_cast<T*>(hold(data, count * sizeof(T), true, false));
  }
  template <class T>
  T* to_write(T* data, int64_t count) {
    return static_cast<T*>(hold(data, count * sizeof(T), false, true));
  }
  template <class T>
  T* to_change(T* data, int64_t count) {
    return static_cast<T*>(hold(data, count * sizeof(T), true, true));
  }

  /// Those that were to be written or changed.
  void send_back() {
    for (const Copy& copy : copies_) {
      if (copy.home != nullptr) gpu_.upload(copy.home, copy.bytes.data(), std::ssize(copy.bytes));
    }
  }

 private:
  struct Copy {
    std::vector<std::byte> bytes;
    void* home;
  };

  void* hold(const void* data, std::size_t bytes, bool reads, bool writes) {
    if (data == nullptr || bytes == 0) return nullptr;
    copies_.push_back({std::vector<std::byte>(bytes), writes ? const_cast<void*>(data) : nullptr});
    void* copy = copies_.back().bytes.data();
    if (reads) gpu_.download(copy, data, static_cast<int64_t>(bytes));
    return copy;
  }

  Gpu& gpu_;
  std::deque<Copy> copies_;
};

}  // namespace gunwale::detail::vulkan
