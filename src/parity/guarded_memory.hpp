// Memory that shows when a kernel writes too little, or too much.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "parity/array.hpp"

namespace gunwale::parity {

/// Serves one case. Every block starts as bytes of 0xff, which are NaN in every floating type,
/// lies between two guard regions, and is kept until `find_overrun` has looked at it.
class GuardedMemory final : public Allocator {
 public:
  explicit GuardedMemory(Device device) : device_(device) {}

  std::shared_ptr<void> allocate(int64_t bytes, const Stream& stream) override;
  /// Puts an input on the device. Its guards are NaN too, so that reading them spoils the result.
  Tensor place(const Array& array, const std::string& name);

  /// Whether `tensor` starts inside the input that was placed first.
  [[nodiscard]] bool is_in_first_input(const Tensor& tensor) const;
  /// Describes a changed guard or a changed input; empty if there is none. The device must be idle.
  [[nodiscard]] std::string find_overrun() const;

 private:
  struct Block {
    /// Of uint8, with the guards.
    Tensor whole;
    char guard;
    /// The rest is for inputs.
    std::string name{};
    std::string contents{};
    /// Which of those bytes the op may write.
    std::vector<bool> writable{};
  };

  Block& add_block(int64_t bytes, char guard);

  Device device_;
  std::mutex mutex_;
  std::vector<Block> blocks_;
};

}  // namespace gunwale::parity
