#include "backends/cuda/runtime/library.hpp"

#include <dlfcn.h>

#include "core/fail.hpp"

namespace gunwale::detail::cuda {

Library::Library(const std::string& name, int major)
    : file_(message("lib{}.so.{}", name, major)),
      handle_(dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  fail<DeviceError>("cuda",
                    "cannot load {} ({}); install it from the CUDA toolkit and put its folder on "
                    "LD_LIBRARY_PATH",
                    file_, dlerror());
}

void* Library::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail<DeviceError>("cuda", "{} has no {}", file_, symbol);
  return address;
}

}  // namespace gunwale::detail::cuda
