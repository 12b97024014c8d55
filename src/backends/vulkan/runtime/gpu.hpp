// An open device: its memory, its pipelines and its one queue.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <span>

#include "backends/vulkan/runtime/heap.hpp"
#include "backends/vulkan/runtime/pipelines.hpp"

namespace gunwale::detail::vulkan {

/// All that a brief command reads and writes, by the addresses that shaders know.
struct Touch {
  struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  /// For a command that does not tell what it touches.
  static Touch anything(int64_t work) { return {{0, ~uint64_t{0}}, {}, work}; }

  Range written;
  std::array<Range, 2> read{};
  /// Its invocations or words, each of which takes a short and bounded time.
  int64_t work = 0;
};

/// Commands take effect in the order given, whichever thread gave them. Brief ones gather in a
/// batch, with barriers only between those that touch the same memory. Any other ends its batch, so
/// a watchdog never sees more than one. Pointers here are Tensor::raw_data().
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
                int64_t groups, const std::optional<Touch>& touch = {});
  /// The number of groups is read from a VkDispatchIndirectCommand on the device.
  void dispatch_indirect(const Kernel& kernel, std::span<const std::byte> arguments,
                         const void* command);
  /// In one submission: writes `empty` at `command`, dispatches `first`, which adds to it, and then
  /// dispatches `second` from it.
  void dispatch_chained(const Kernel& first, int64_t groups, const Kernel& second,
                        std::span<const std::byte> arguments, void* command,
                        std::span<const uint32_t> empty);

  /// Submits the open batch, and gives its number. They count from 1.
  uint64_t last_command();
  void wait_for(uint64_t command);
  void save_pipelines() { pipelines_->save(); }

  /// Whether its cooperative matrices are fit for use, which `probe` finds out once.
  bool has_sound_matrices(const std::function<bool()>& probe);

 private:
  /// Batches in flight, each with a command buffer and room for the arguments of so many commands.
  static constexpr uint32_t kSlots = 32;
  static constexpr uint32_t kBatch = 128;

  Gpu(const Adapter& adapter, uint64_t generation) : adapter_(adapter), tag_(generation << 56) {}
  void open();
  void create_argument_set();
  VkPipeline pipeline(const Kernel& kernel);

  // All of these need `mutex_`.
  [[nodiscard]] Place locate(const void* data) const;
  const Buffer& staging();
  void record(const std::optional<Touch>& touch,
              const std::function<void(VkCommandBuffer)>& command);
  void submit();
  void record_copy(Place to, Place from, int64_t bytes);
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

  std::optional<Pipelines> pipelines_;
  std::once_flag probed_;
  bool has_sound_matrices_ = false;

  std::mutex mutex_;
  std::array<VkCommandBuffer, kSlots> commands_{};
  uint64_t submitted_ = 0;
  /// Of the open batch: its commands, their sets of arguments, their work, what is bound, and
  /// what they have touched since its last barrier.
  uint32_t recorded_ = 0;
  uint32_t bound_ = 0;
  int64_t work_ = 0;
  VkPipeline pipeline_{};
  int64_t first_group_ = -1;
  std::vector<Touch> touched_;
  std::optional<Heap> heap_;
  std::unique_ptr<Buffer> arguments_;
  std::unique_ptr<Buffer> staging_;
};

}  // namespace gunwale::detail::vulkan
