#include "backends/vulkan/runtime/driver.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "backends/vulkan/runtime/loader.hpp"
#include "core/fail.hpp"
#include "core/platform.hpp"

namespace gunwale::detail::vulkan {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";
constexpr const char* kPortabilitySubset = "VK_KHR_portability_subset";

std::atomic<int64_t> opening_process{0};

bool is_set(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr && *text != '\0' && std::string_view(text) != "0";
}

struct Complaint {
  std::mutex mutex;
  std::string text;
};

/// Never destroyed, like all that the driver may touch while the process exits.
Complaint& complaint() {
  static auto* const first = new Complaint;
  return *first;
}

VKAPI_ATTR VkBool32 VKAPI_CALL note_complaint(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                              VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                              const VkDebugUtilsMessengerCallbackDataEXT* data,
                                              void* /*user*/) {
  std::fprintf(stderr, "Vulkan validation: %s\n", data->pMessage);
  const std::lock_guard lock(complaint().mutex);
  if (complaint().text.empty()) complaint().text = data->pMessage;
  return VK_FALSE;
}

/// Vulkan's lists are read in two calls: one for the count, one for the items.
template <class Item, class Read>
std::vector<Item> listed(Read read) {
  uint32_t count = 0;
  read(&count, nullptr);
  std::vector<Item> items(count);
  read(&count, items.data());
  items.resize(std::min<std::size_t>(count, items.size()));
  return items;
}

bool offers(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions,
                             [&](const auto& each) { return each.extensionName == name; });
}

/// VK_EXT_layer_settings, which is newer than the headers of some systems.
struct LayerSetting {
  const char* layer;
  const char* name;
  int32_t type;
  uint32_t count;
  const void* values;
};
struct LayerSettings {
  int32_t structure_type = 1000496000;
  const void* next = nullptr;
  uint32_t count = 1;
  const LayerSetting* settings = nullptr;
};

template <class Function>
Function find(PFN_vkGetInstanceProcAddr lookup, VkInstance instance, const char* name) {
  const auto function = reinterpret_cast<Function>(lookup(instance, name));
  if (function == nullptr) throw DeviceError(message("the Vulkan loader lacks {}", name));
  return function;
}

struct Instance {
  VkInstance handle = nullptr;
  PFN_vkGetInstanceProcAddr lookup;
  bool forbids_fast_math = false;
};

Instance create_instance(PFN_vkGetInstanceProcAddr lookup) {
  const auto list = find<PFN_vkEnumerateInstanceExtensionProperties>(
      lookup, nullptr, "vkEnumerateInstanceExtensionProperties");
  const auto offered = listed<VkExtensionProperties>(
      [&](uint32_t* count, VkExtensionProperties* items) { list(nullptr, count, items); });

  auto application = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pEngineName = "Gunwale";
  application.apiVersion = VK_API_VERSION_1_2;
  auto info = blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = &application;
  std::vector<const char*> extensions;
  // Without this the loader hides MoltenVK.
  if (offers(offered, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
    extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  }
  constexpr int32_t kInt32Setting = 1;
  constexpr int32_t kNever = 0;
  const LayerSetting fast_math{"MoltenVK", "MVK_CONFIG_FAST_MATH_ENABLED", kInt32Setting, 1,
                               &kNever};
  const LayerSettings settings{.settings = &fast_math};
  if (offers(offered, "VK_EXT_layer_settings")) {
    extensions.push_back("VK_EXT_layer_settings");
    info.pNext = &settings;
  }
  const bool validates = is_set("GUNWALE_VULKAN_VALIDATION");
  if (validates) {
    extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
  }
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();

  VkInstance instance = nullptr;
  check(find<PFN_vkCreateInstance>(lookup, nullptr, "vkCreateInstance")(&info, nullptr, &instance),
        validates ? "starting Vulkan with its validation layer" : "starting Vulkan");
  const Instance created{instance, lookup, info.pNext != nullptr};
  if (!validates) return created;

  auto listener = blank<VkDebugUtilsMessengerCreateInfoEXT>(
      VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
  listener.messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                             VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
  listener.messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT;
  listener.pfnUserCallback = note_complaint;
  VkDebugUtilsMessengerEXT messenger{};
  check(
      find<PFN_vkCreateDebugUtilsMessengerEXT>(lookup, instance, "vkCreateDebugUtilsMessengerEXT")(
          instance, &listener, nullptr, &messenger),
      "listening to the validation layer");
  return created;
}

constexpr std::array kCooperativeExtensions = {"VK_KHR_cooperative_matrix",
                                               VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME};

/// VkCooperativeMatrixPropertiesKHR.
struct MatrixProperties {
  int32_t structure_type = 1000506001;
  void* next = nullptr;
  MatrixShape shape{};
  /// Of the two factors, the addend and the result: 0 is float16, and 1 float32.
  std::array<int32_t, 4> types{};
  VkBool32 saturates = VK_FALSE;
  int32_t scope = 0;
};

/// The largest that our shader can use, if there is any.
std::optional<MatrixShape> find_matrix_shape(const Instance& instance, VkPhysicalDevice handle,
                                             const std::vector<VkExtensionProperties>& offered,
                                             int32_t subgroup_size) {
  if (is_set("GUNWALE_VULKAN_PLAIN") || subgroup_size < 8) return {};
  if (!std::ranges::all_of(kCooperativeExtensions,
                           [&](auto name) { return offers(offered, name); }))
    return {};
  Features features(true);
  api().vkGetPhysicalDeviceFeatures2(handle, &features.core);
  using List = VkResult (*)(VkPhysicalDevice, uint32_t*, MatrixProperties*);
  const auto list = reinterpret_cast<List>(
      instance.lookup(instance.handle, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (list == nullptr ||
      !std::ranges::all_of(features.needed(), [](auto each) { return *each.second != 0; }))
    return {};
  constexpr int32_t kSubgroupScope = 3;
  std::optional<MatrixShape> best;
  for (const MatrixProperties& each :
       listed<MatrixProperties>([&](uint32_t*count, auto items) { list(handle, count, items); })) {
    const auto [m, n, k] = each.shape;
    const auto suits = [](int32_t side) { return side == 8 || side == 16; };
    if (each.types != std::array{0, 0, 1, 1} || each.scope != kSubgroupScope || !suits(m) ||
        !suits(n) || !suits(k) || m * n < 2 * subgroup_size)
      continue;
    if (!best || m * n * k > best->m * best->n * best->k) best = each.shape;
  }
  return best;
}

/// Throws DeviceError, naming what the device lacks.
Adapter examine(const Instance& instance, VkPhysicalDevice handle) {
  const Api& vk = api();
  auto properties =
      blank<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
  const VkPhysicalDeviceProperties& basics = properties.properties;
  vk.vkGetPhysicalDeviceProperties(handle, &properties.properties);
  const auto require = [&](bool has, std::string_view what) {
    if (!has) throw DeviceError(message("{} lacks {}", std::string(basics.deviceName), what));
  };
  require(basics.apiVersion >= VK_API_VERSION_1_2, "Vulkan 1.2");

  auto of_1_1 = blank<VkPhysicalDeviceVulkan11Properties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
  auto of_1_2 = blank<VkPhysicalDeviceVulkan12Properties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
  properties.pNext = &of_1_1;
  of_1_1.pNext = &of_1_2;
  vk.vkGetPhysicalDeviceProperties2(handle, &properties);
  require(of_1_2.shaderSignedZeroInfNanPreserveFloat32 != 0, "infinities and NaN");
  require(basics.limits.maxComputeWorkGroupInvocations >= 256 &&
              basics.limits.maxComputeWorkGroupSize[0] >= 256,
          "work groups of 256");
  Features features;
  vk.vkGetPhysicalDeviceFeatures2(handle, &features.core);
  for (const auto& [name, present] : features.needed()) require(*present != 0, name);

  Adapter adapter;
  adapter.handle = handle;
  adapter.name = basics.deviceName;
  adapter.driver = message("{} {}", std::string(of_1_2.driverName), std::string(of_1_2.driverInfo));
  adapter.type = basics.deviceType;
  adapter.shares_memory = (adapter.type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ||
                           adapter.type == VK_PHYSICAL_DEVICE_TYPE_CPU) &&
                          !is_set("GUNWALE_VULKAN_STAGING");
  adapter.max_groups = basics.limits.maxComputeWorkGroupCount[0];
  adapter.subgroup_size = static_cast<int32_t>(of_1_1.subgroupSize);
  adapter.shared_bytes = basics.limits.maxComputeSharedMemorySize;
  adapter.is_strict_metal = of_1_2.driverID == VK_DRIVER_ID_MOLTENVK && instance.forbids_fast_math;
  adapter.cache_name = message("{:x}-{:x}-", basics.vendorID, basics.deviceID);
  for (const unsigned byte : basics.pipelineCacheUUID)
    adapter.cache_name += message("{:02x}", byte);
  adapter.max_buffer = std::min<uint64_t>(of_1_1.maxMemoryAllocationSize, kUnlimited);

  const auto families = listed<VkQueueFamilyProperties>([&](uint32_t* count, auto items) {
    vk.vkGetPhysicalDeviceQueueFamilyProperties(handle, count, items);
  });
  // On a queue that can also draw, NVIDIA's GPUs have less shared memory, and run fewer groups.
  const auto computing = std::ranges::max_element(families, {}, [](const auto& family) {
    return std::pair((family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0,
                     (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0);
  });
  require(computing != families.end() && (computing->queueFlags & VK_QUEUE_COMPUTE_BIT) != 0,
          "a compute queue");
  adapter.queue_family = computing - families.begin();

  const auto offered = listed<VkExtensionProperties>([&](uint32_t* count, auto items) {
    vk.vkEnumerateDeviceExtensionProperties(handle, nullptr, count, items);
  });
  adapter.reports_budget = offers(offered, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (adapter.reports_budget) adapter.extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  adapter.matrix_shape = find_matrix_shape(instance, handle, offered, adapter.subgroup_size);
  if (adapter.matrix_shape)
    std::ranges::copy(kCooperativeExtensions, std::back_inserter(adapter.extensions));
  if (offers(offered, kPortabilitySubset)) adapter.extensions.push_back(kPortabilitySubset);
  if (offers(offered, VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) {
    auto sizes = blank<VkPhysicalDeviceMaintenance4Properties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES);
    properties.pNext = &sizes;
    vk.vkGetPhysicalDeviceProperties2(handle, &properties);
    adapter.max_buffer = std::min<uint64_t>(adapter.max_buffer, sizes.maxBufferSize);
  }
  // Large blocks are whole mebibytes.
  adapter.max_buffer -= adapter.max_buffer % kMiB;

  auto memory = blank<VkPhysicalDeviceMemoryProperties2>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2);
  vk.vkGetPhysicalDeviceMemoryProperties2(handle, &memory);
  adapter.memory = memory.memoryProperties;
  return adapter;
}

struct Census {
  std::vector<Adapter> adapters;
  std::string reason = "the Vulkan loader lists no device";
};

void take_census(Census& census) {
  const auto lookup = reinterpret_cast<PFN_vkGetInstanceProcAddr>(open_loader());
  if (lookup == nullptr) throw DeviceError("the Vulkan loader is not installed");
  opening_process = process_id();
  const Instance created = create_instance(lookup);
  VkInstance instance = created.handle;
#define GUNWALE_FIND(name) api().name = find<PFN_##name>(lookup, instance, #name);
  GUNWALE_VULKAN_FUNCTIONS(GUNWALE_FIND)
#undef GUNWALE_FIND
  for (VkPhysicalDevice handle : listed<VkPhysicalDevice>([&](uint32_t*count, auto items) {
         check(api().vkEnumeratePhysicalDevices(instance, count, items), "listing Vulkan devices");
       })) {
    try {
      census.adapters.push_back(examine(created, handle));
    } catch (const DeviceError& error) {
      census.reason = error.what();
    }
  }
  std::ranges::stable_sort(census.adapters, {}, [](const Adapter& adapter) {
    return adapter.type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : adapter.is_hardware() ? 1 : 2;
  });
}

std::string describe(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the driver is out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "the device is out of memory";
    case VK_ERROR_DEVICE_LOST:
      return "the device was lost, and its tensors with it; the next call opens it again";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no driver is installed";
    case VK_ERROR_LAYER_NOT_PRESENT: return "the layer is not installed";
    default: return message("Vulkan error {}", static_cast<int>(result));
  }
}

}  // namespace

Api& api() {
  static Api functions;
  return functions;
}

Features::Features(bool cooperative) {
  core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
  of_1_1.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES;
  of_1_2.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES;
  core.pNext = &of_1_1;
  of_1_1.pNext = &of_1_2;
  if (!cooperative) return;
  subgroups.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT;
  of_1_2.pNext = &subgroups;
  subgroups.pNext = &matrices;
}

std::vector<std::pair<const char*, VkBool32*>> Features::needed() {
  std::vector<std::pair<const char*, VkBool32*>> all{
      {"shaderInt64", &core.features.shaderInt64},
      {"storageBuffer16BitAccess", &of_1_1.storageBuffer16BitAccess},
      {"storageBuffer8BitAccess", &of_1_2.storageBuffer8BitAccess},
      {"bufferDeviceAddress", &of_1_2.bufferDeviceAddress},
      {"timelineSemaphore", &of_1_2.timelineSemaphore},
      {"uniformBufferStandardLayout", &of_1_2.uniformBufferStandardLayout}};
  if (of_1_2.pNext == nullptr) return all;
  all.insert(all.end(), {{"shaderFloat16", &of_1_2.shaderFloat16},
                         {"vulkanMemoryModel", &of_1_2.vulkanMemoryModel},
                         {"vulkanMemoryModelDeviceScope", &of_1_2.vulkanMemoryModelDeviceScope},
                         {"computeFullSubgroups", &subgroups.computeFullSubgroups},
                         {"cooperativeMatrix", &matrices.matrices}});
  return all;
}

bool Adapter::is_hardware() const {
  return type != VK_PHYSICAL_DEVICE_TYPE_CPU && type != VK_PHYSICAL_DEVICE_TYPE_OTHER;
}

bool is_forked() { return opening_process != 0 && opening_process != process_id(); }

const std::vector<Adapter>& adapters(std::string& reason) {
  if (is_forked()) {
    static const std::vector<Adapter> none;
    reason = "Vulkan was started before this process was forked; use the spawn start method";
    return none;
  }
  static const Census* const census = [] {
    auto* found = new Census;
    try {
      take_census(*found);
    } catch (const DeviceError& error) {
      found->reason = error.what();
    }
    return found;
  }();
  if (census->adapters.empty()) reason = census->reason;
  return census->adapters;
}

void check(VkResult result, std::string_view doing) {
  if (result < 0) throw DeviceError(message("{}: {}", doing, describe(result)));
  const std::lock_guard lock(complaint().mutex);
  if (complaint().text.empty()) return;
  throw DeviceError(
      message("{}: the validation layer says: {}", doing, std::exchange(complaint().text, "")));
}

}  // namespace gunwale::detail::vulkan
