#include "core/platform.hpp"

#include <pthread.h>
#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#endif
#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <thread>
#include <vector>

namespace gunwale::detail {
namespace {

/// The rest of the first line that starts with `key`.
std::optional<std::string> text_after(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return std::nullopt;
}

std::optional<int64_t> number_after(const std::string& path, std::string_view key = "") {
  const std::string text = text_after(path, key).value_or("");
  char* end = nullptr;
  const int64_t number = std::strtoll(text.c_str(), &end, 10);
  return end != text.c_str() && number >= 0 ? std::optional(number) : std::nullopt;
}

/// The folders of this process's cgroup and its ancestors, any of which may set a limit. An empty
/// `controller` means cgroup v2.
std::vector<std::string> cgroup_folders(const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::size_t mark = line.find(":" + controller + ":/");
    if (mark == std::string::npos) continue;
    const std::string root = "/sys/fs/cgroup/" + controller;
    for (std::string path = line.substr(mark + controller.size() + 2); !path.empty();
         path.resize(path.rfind('/'))) {
      folders.push_back(root + path + "/");
    }
    folders.push_back(root + "/");
  }
  return folders;
}

struct MemoryFiles {
  const char* controller;
  const char* limit;
  const char* usage;
  const char* prefix;  ///< of the keys in memory.stat
};

int64_t cgroup_headroom(const MemoryFiles& files) {
  int64_t headroom = kUnlimited;
  for (const std::string& folder : cgroup_folders(files.controller)) {
    const auto limit = number_after(folder + files.limit);
    if (!limit || *limit >= total_host_memory()) continue;
    // Cached file pages count as usage, but are given up before the process is killed.
    int64_t used = number_after(folder + files.usage).value_or(0);
    for (const char* key : {"active_file ", "inactive_file "}) {
      used -= number_after(folder + "memory.stat", std::string(files.prefix) + key).value_or(0);
    }
    headroom = std::min(headroom, *limit - std::clamp<int64_t>(used, 0, *limit));
  }
  return headroom;
}

int count_usable_cores() {
  int64_t cores = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  for (const std::string& folder : cgroup_folders("")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream(folder + "cpu.max") >> quota >> period && period > 0) {
      cores = std::min(cores, ceil_div(quota, period));
    }
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace

int usable_cores() {
  static const int cores = count_usable_cores();
  return cores;
}

std::string processor_name() {
#ifdef __APPLE__
  char name[256] = "";
  std::size_t size = sizeof(name) - 1;
  if (sysctlbyname("machdep.cpu.brand_string", name, &size, nullptr, 0) == 0) return name;
#endif
  return text_after("/proc/cpuinfo", "model name\t: ").value_or("CPU");
}

int64_t total_host_memory() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

int64_t available_host_memory() {
#ifdef __APPLE__
  // Programs' pages, wired ones and compressed ones are in use; cached files give way.
  static const mach_port_t host = mach_host_self();
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) ==
      KERN_SUCCESS) {
    const int64_t used = int64_t{pages.internal_page_count} - pages.purgeable_count +
                         pages.wire_count + pages.compressor_page_count;
    return std::max<int64_t>(0, total_host_memory() - used * sysconf(_SC_PAGESIZE));
  }
#endif
  const auto free_kib = number_after("/proc/meminfo", "MemAvailable:");
  return std::min(
      {free_kib ? *free_kib * kKiB : total_host_memory(),
       cgroup_headroom({"", "memory.max", "memory.current", ""}),
       cgroup_headroom({"memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"})});
}

int64_t process_id() {
  // Every GPU call asks several times, and a system call can cost as much as a launch.
  static int64_t own = getpid();
  static const bool follows_forks = pthread_atfork(nullptr, nullptr, [] { own = getpid(); }) == 0;
  return follows_forks ? own : getpid();
}

}  // namespace gunwale::detail
