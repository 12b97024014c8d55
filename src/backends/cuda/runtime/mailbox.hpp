// A kernel's short answer to the host, with no copy and no wait for the kernels that follow it.
#pragma once

#include "backends/cuda/runtime/runtime.hpp"

namespace gunwale::detail::cuda {

/// A few bytes of host memory that kernels can write. Making one takes a millisecond, so each is
/// kept for later calls.
class Mailbox {
 public:
  explicit Mailbox(int device);
  ~Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  /// The same address serves the host and the device.
  template <class T>
  [[nodiscard]] T* contents() const {
    static_assert(sizeof(T) <= kBytes);
    return static_cast<T*>(slot_.memory);
  }
  /// Says that the kernel which writes the contents has been launched.
  void post(const Launcher& launch) const;
  /// Returns once that kernel has ended.
  void wait();

 private:
  static constexpr std::size_t kBytes = 64;

  struct Slot {
    int device = 0;
    void* memory = nullptr;
    cudaEvent_t written = nullptr;
  };
  struct Spares;
  static Spares& spares();

  Slot slot_;
  bool has_arrived_ = false;
};

}  // namespace gunwale::detail::cuda
