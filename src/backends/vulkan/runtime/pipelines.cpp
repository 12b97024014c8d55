#include "backends/vulkan/runtime/pipelines.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/fail.hpp"
#include "core/platform.hpp"

namespace gunwale::detail::vulkan {
namespace {

namespace fs = std::filesystem;

/// A larger cache is left behind, since it would mostly hold the shaders of earlier releases.
constexpr std::size_t kMostCacheBytes = 64 * kMiB;

fs::path cache_folder() {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  if (const char* own = std::getenv("GUNWALE_VULKAN_CACHE")) return own;
  if (const char* shared = std::getenv("XDG_CACHE_HOME"); shared != nullptr && *shared == '/')
    return fs::path(shared) / "gunwale";
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  return home != nullptr && *home == '/' ? fs::path(home) / ".cache/gunwale" : fs::path();
}

/// A file's first line: the format's version, and a checksum, since drivers trust what they read.
std::string heading_of(std::string_view data) {
  return message("gunwale pipelines 1 {:x}\n", std::hash<std::string_view>()(data));
}

std::string read_cache(const fs::path& file) {
  std::error_code unreadable;
  if (fs::file_size(file, unreadable) > kMostCacheBytes) return {};
  std::ostringstream whole;
  whole << std::ifstream(file, std::ios::binary).rdbuf();
  const std::string text = whole.str();
  const std::size_t start = text.find('\n') + 1;
  std::string data = text.substr(start);
  return text.substr(0, start) == heading_of(data) ? data : std::string();
}

}  // namespace

std::vector<uint32_t> without_precise(std::span<const uint32_t> code) {
  constexpr std::size_t kHeaderWords = 5;
  constexpr uint32_t kDecorateInThreeWords = 3U << 16 | 71;
  constexpr uint32_t kNoContraction = 42;
  std::vector<uint32_t> kept(code.begin(), code.begin() + kHeaderWords);
  for (auto rest = code.subspan(kHeaderWords); !rest.empty(); rest = rest.subspan(rest[0] >> 16)) {
    if (rest[0] != kDecorateInThreeWords || rest[2] != kNoContraction)
      kept.insert(kept.end(), rest.begin(), rest.begin() + (rest[0] >> 16));
  }
  return kept;
}

Pipelines::Pipelines(const Adapter& adapter, VkDevice device, VkPipelineLayout layout)
    : adapter_(adapter), device_(device), layout_(layout), file_(cache_folder()) {
  if (!file_.empty()) file_ /= "vulkan-" + adapter.cache_name;
  const std::string data = read_cache(file_);
  saved_bytes_ = data.size();
  auto info = blank<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
  info.initialDataSize = data.size();
  info.pInitialData = data.data();
  check(api().vkCreatePipelineCache(device_, &info, nullptr, &cache_), "opening the device");
}

Pipelines::~Pipelines() {
  for (const auto& [kernel, built] : built_) api().vkDestroyPipeline(device_, built, nullptr);
  api().vkDestroyPipelineCache(device_, cache_, nullptr);
}

VkResult Pipelines::find(const Kernel& kernel, VkPipeline& found) {
  const std::lock_guard lock(mutex_);
  VkPipeline& cached = built_[kernel];
  const VkResult result = cached != VK_NULL_HANDLE ? VK_SUCCESS : build(kernel, cached);
  found = cached;
  return result;
}

VkResult Pipelines::build(const Kernel& kernel, VkPipeline& built) const {
  const Api& vk = api();
  // Each such operation would become a call that Metal may not optimise. All that `precise` must
  // forbid in our shaders is reordering, and strict Metal does none.
  const std::vector<uint32_t> plain =
      adapter_.is_strict_metal ? without_precise(*kernel.code) : std::vector<uint32_t>();
  const std::span<const uint32_t> words =
      adapter_.is_strict_metal ? std::span(plain) : *kernel.code;
  auto code = blank<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
  code.codeSize = words.size_bytes();
  code.pCode = words.data();
  std::array<VkSpecializationMapEntry, sizeof(kernel.constants) / 4> entries{};
  for (uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, 4 * id, 4};
  const VkSpecializationInfo constants{entries.size(), entries.data(), sizeof(kernel.constants),
                                       kernel.constants.data()};
  auto info = blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
  info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
  info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
  info.stage.pName = "main";
  info.stage.pSpecializationInfo = &constants;
  info.layout = layout_;
  if (kernel.needs_full_subgroups)
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  const VkResult loaded = vk.vkCreateShaderModule(device_, &code, nullptr, &info.stage.module);
  if (loaded != VK_SUCCESS) return loaded;
  const VkResult result = vk.vkCreateComputePipelines(device_, cache_, 1, &info, nullptr, &built);
  vk.vkDestroyShaderModule(device_, info.stage.module, nullptr);
  return result;
}

void Pipelines::save() {
  const std::lock_guard lock(mutex_);
  std::size_t bytes = 0;
  const auto read = [&](void* to) {
    return api().vkGetPipelineCacheData(device_, cache_, &bytes, to) == VK_SUCCESS;
  };
  if (file_.empty() || !read(nullptr) ||
      bytes <= std::max(saved_bytes_, sizeof(VkPipelineCacheHeaderVersionOne)))
    return;
  std::string data(bytes, 0);
  if (!read(data.data())) return;
  data.resize(saved_bytes_ = bytes);
  std::error_code ignored;
  fs::create_directories(file_.parent_path(), ignored);
  const fs::path draft = message("{}.{}", file_.string(), process_id());
  std::ofstream(draft, std::ios::binary) << heading_of(data) << data;
  fs::rename(draft, file_, ignored);
}

}  // namespace gunwale::detail::vulkan
