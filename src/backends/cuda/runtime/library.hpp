// NVIDIA's math libraries, opened on first use so that nothing needs them to start.
#pragma once

#include <string>

namespace gunwale::detail::cuda {

/// Stays open until the process ends.
class Library {
 public:
  /// Opens lib<name>.so.<major>, or shares the copy that PyTorch has opened. Throws DeviceError,
  /// naming the library, if it is not there.
  Library(const std::string& name, int major);

  /// `Function` is a pointer type, such as decltype(&cublasCreate_v2).
  template <class Function>
  [[nodiscard]] Function find(const char* symbol) const {
    return reinterpret_cast<Function>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  std::string file_;
  void* handle_;
};

}  // namespace gunwale::detail::cuda

#define GUNWALE_FIND(library, function) (library).find<decltype(&function)>(#function)  // NOLINT
