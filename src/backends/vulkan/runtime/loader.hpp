// Finds the Vulkan loader on this operating system.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>

namespace gunwale::detail::vulkan {

/// False only if the machine surely has no GPU, which is quicker to learn than to load a driver.
inline bool may_have_gpu() {
#ifdef __linux__
  const auto nodes = {"/dev/dri", "/dev/nvidiactl", "/dev/dxg", "/dev/kgsl-3d0", "/dev/mali0"};
  return std::ranges::any_of(nodes, [](const char* node) { return access(node, F_OK) == 0; });
#else
  return true;
#endif
}

/// The loader's vkGetInstanceProcAddr; null if it is not installed.
inline void* open_loader() {
#ifdef __APPLE__
  // Homebrew's folders are not searched by default. MoltenVK can stand in for the loader.
  const auto names = {"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
                      "/usr/local/lib/libvulkan.1.dylib", "libMoltenVK.dylib",
                      "/opt/homebrew/lib/libMoltenVK.dylib"};
#else
  const auto names = {"libvulkan.so.1"};
#endif
  for (const char* name : names) {
    if (void* loader = dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
      return dlsym(loader, "vkGetInstanceProcAddr");
    }
  }
  return nullptr;
}

}  // namespace gunwale::detail::vulkan
