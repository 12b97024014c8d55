// An open device: its memory, its pipelines and its one queue.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <span>
#include <tuple>

#include "backends/vulkan/runtime/heap.hpp"

namespace gunwale::detail::vulkan {

/// A compiled shader, and the values of its specialisation constants 0 to 2.
struct Kernel {
  const std::span<const uint32_t>* code;
  std::array<int32_t, 5> constants{};

  bool operator<(const Kernel& other) const {
    return std::tie(code, constants) < std::tie(other.code, other.constants);
  }
};

/// Every command waits for all before it, whichever thread gave them, and is submitted on its own,
/// so that a watchdog never sees more than one dispatch. Pointers here are Tensor::raw_data().
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  static constexpr std::size_t kMostArgumentBytes = 1024;

  /// Opens the device on first use, and again after it was lost.
  static std::shared_ptr<Gpu> at(int index);
  /// Null if it is not open.
  static std::shared_ptr<Gpu> if_open(int index);

  ~Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  [[nodiscard]] const Adapter& adapter() const { return adapter_; }

  /// Null when there is no room.
  std::shared_ptr<void> allocate(int64_t bytes);
  int64_t available_memory();
  void trim();
  /// What a shader calls `data`. Throws DeviceError unless it is in this device's memory.
  uint64_t address(const void* data);

  // These two have finished with the host's side when they return.
  void upload(void* to, const void* from, int64_t bytes);
  void download(void* to, const void* from, int64_t bytes);
  void copy(void* to, const void* from, int64_t bytes);
  /// `to` and the size are multiples of 4.
  void clear(void* to, int64_t bytes);
  void write(void* to, std::span<const uint32_t> words);

  void dispatch(const Kernel& kernel, std::span<const std::byte> arguments, int64_t first_group,
                int64_t groups);
  /// The number of groups is read from a VkDispatchIndirectCommand on the device.
  void dispatch_indirect(const Kernel& kernel, std::span<const std::byte> arguments,
                         const void* command);
  /// In one submission: writes `empty` at `command`, dispatches `first`, which adds to it, and then
  /// dispatches `second` from it.
  void dispatch_chained(const Kernel& first, int64_t groups, const Kernel& second,
                        std::span<const std::byte> arguments, void* command,
                        std::span<const uint32_t> empty);

  /// Commands are numbered from 1.
  uint64_t last_command();
  void wait_for(uint64_t command);

 private:
  /// Commands in flight, each with a command buffer and room for arguments.
  static constexpr uint32_t kSlots = 64;

  Gpu(const Adapter& adapter, uint64_t generation) : adapter_(adapter), tag_(generation << 56) {}
  void open();
  void create_argument_set();
  VkPipeline pipeline(const Kernel& kernel);

  // All of these need `mutex_`.
  [[nodiscard]] Place locate(const void* data) const;
  const Buffer& staging();
  void submit(const std::function<void(VkCommandBuffer)>& record);
  void submit_copy(Place to, Place from, int64_t bytes);
  void bind(VkCommandBuffer commands, VkPipeline pipeline, std::span<const std::byte> arguments,
            int64_t first_group);
  void finish();

  void check_alive(VkResult result, std::string_view doing);

  const Adapter& adapter_;
  /// Added to every address that leaves, so that a tensor from before a loss is never mistaken for
  /// one at the same address since.
  uint64_t tag_;
  std::atomic<bool> lost_{false};
  VkDevice device_ = nullptr;
  VkQueue queue_ = nullptr;
  VkSemaphore timeline_{};
  VkCommandPool command_pool_{};
  VkDescriptorSetLayout set_layout_{};
  VkDescriptorPool descriptor_pool_{};
  VkDescriptorSet argument_set_{};
  VkPipelineLayout layout_{};

  std::mutex pipelines_mutex_;
  std::map<Kernel, VkPipeline> pipelines_;

  std::mutex mutex_;
  std::array<VkCommandBuffer, kSlots> commands_{};
  uint64_t submitted_ = 0;
  std::optional<Heap> heap_;
  std::unique_ptr<Buffer> arguments_;
  std::unique_ptr<Buffer> staging_;
};

}  // namespace gunwale::detail::vulkan
