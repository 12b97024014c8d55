// An open device's memory and commands.
#include "backends/vulkan/runtime/gpu.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "gunwale/error.hpp"

namespace gunwale::detail::vulkan {
namespace {

constexpr std::string_view kQueuing = "queuing work";
constexpr int64_t kStagingBytes = 16 * kMiB;
/// One copy or fill stays far below a watchdog's patience.
constexpr int64_t kMostCopyBytes = 256 * kMiB;

/// Orders all earlier work before all later work and before the host's reads.
void barrier(VkCommandBuffer commands) {
  auto memory = blank<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
  memory.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  memory.dstAccessMask = memory.srcAccessMask | VK_ACCESS_SHADER_READ_BIT |
                         VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_INDIRECT_COMMAND_READ_BIT |
                         VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT;
  constexpr VkPipelineStageFlags kWork = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT |
                                         VK_PIPELINE_STAGE_TRANSFER_BIT |
                                         VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT;
  api().vkCmdPipelineBarrier(commands, kWork, kWork | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory, 0,
                             nullptr, 0, nullptr);
}

Place advanced(Place place, int64_t bytes) { return {place.buffer, place.offset + bytes}; }

/// A batch of brief commands is submitted once it has this much work.
constexpr int64_t kMostBatchWork = 1 << 20;

Touch::Range range_of(Place place, int64_t bytes) {
  const uint64_t begin = place.buffer->address + place.offset;
  return {begin, begin + bytes};
}

bool meet(Touch::Range a, Touch::Range b) { return a.begin < b.end && b.begin < a.end; }

bool conflict(const Touch& a, const Touch& b) {
  return meet(a.written, b.written) || meet(a.written, b.read[0]) || meet(a.written, b.read[1]) ||
         meet(a.read[0], b.written) || meet(a.read[1], b.written);
}

}  // namespace

bool Gpu::has_sound_matrices(const std::function<bool()>& probe) {
  std::call_once(probed_, [&] { has_sound_matrices_ = probe(); });
  return has_sound_matrices_;
}

void Gpu::check_alive(VkResult result, std::string_view doing) {
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  check(lost_ ? VK_ERROR_DEVICE_LOST : result, doing);
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes) {
  if (bytes > adapter_.max_buffer) return nullptr;
  std::unique_lock lock(mutex_);
  std::optional<uint64_t> block = heap_->reuse(bytes);
  if (!block && heap_->idle_bytes() <= total_memory(adapter_) / 16) block = heap_->grow(bytes);
  if (!block) {
    finish();
    heap_->trim();
    block = heap_->grow(bytes);
  }
  lock.unlock();
  if (!block) return nullptr;
  // A forked child must neither take the lock nor close the device, so it keeps this reference.
  auto* owner = new std::shared_ptr<Gpu>(shared_from_this());
  return {reinterpret_cast<void*>(*block + tag_), [owner, address = *block](void* /*data*/) {
            if (is_forked()) return;
            const std::unique_ptr<std::shared_ptr<Gpu>> held(owner);
            const std::lock_guard guard((*held)->mutex_);
            (*held)->heap_->release(address);
          }};
}

int64_t Gpu::available_memory() {
  const std::lock_guard lock(mutex_);
  return free_memory(adapter_, heap_->held_bytes()) + heap_->idle_bytes();
}

void Gpu::trim() {
  const std::lock_guard lock(mutex_);
  finish();
  heap_->trim();
  staging_.reset();
}

Place Gpu::locate(const void* data) const {
  const std::optional<Place> place = heap_->find(reinterpret_cast<uint64_t>(data) - tag_);
  if (place) return *place;
  throw DeviceError(
      "a tensor is not in this Vulkan device's memory; if the device was lost, make it again");
}

uint64_t Gpu::address(const void* data) {
  const std::lock_guard lock(mutex_);
  const Place place = locate(data);
  return place.buffer->address + place.offset;
}

const Buffer& Gpu::staging() {
  if (!staging_)
    staging_ = Buffer::create(adapter_, device_, kStagingBytes, HostAccess::reads_and_writes);
  if (!staging_) check(VK_ERROR_OUT_OF_HOST_MEMORY, "copying");
  return *staging_;
}

void Gpu::upload(void* to, const void* from, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const Place target = locate(to);
  if (target.buffer->mapped != nullptr) {
    finish();
    std::memcpy(target.buffer->mapped + target.offset, from, bytes);
    return;
  }
  for (int64_t at = 0; at < bytes; at += kStagingBytes) {
    const int64_t part = std::min(kStagingBytes, bytes - at);
    finish();
    std::memcpy(staging().mapped, static_cast<const std::byte*>(from) + at, part);
    record_copy(advanced(target, at), {&staging(), 0}, part);
  }
}

void Gpu::download(void* to, const void* from, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const Place source = locate(from);
  if (source.buffer->mapped != nullptr) {
    finish();
    std::memcpy(to, source.buffer->mapped + source.offset, bytes);
    return;
  }
  for (int64_t at = 0; at < bytes; at += kStagingBytes) {
    const int64_t part = std::min(kStagingBytes, bytes - at);
    record_copy({&staging(), 0}, advanced(source, at), part);
    finish();
    std::memcpy(static_cast<std::byte*>(to) + at, staging().mapped, part);
  }
}

void Gpu::copy(void* to, const void* from, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  for (int64_t at = 0; at < bytes; at += kMostCopyBytes) {
    record_copy(advanced(locate(to), at), advanced(locate(from), at),
                std::min(kMostCopyBytes, bytes - at));
  }
}

void Gpu::record_copy(Place to, Place from, int64_t bytes) {
  const VkBufferCopy region{from.offset, to.offset, static_cast<VkDeviceSize>(bytes)};
  record(Touch{range_of(to, bytes), {range_of(from, bytes)}, bytes / 4},
         [&](VkCommandBuffer commands) {
           api().vkCmdCopyBuffer(commands, from.buffer->handle, to.buffer->handle, 1, &region);
         });
}

void Gpu::clear(void* to, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  for (int64_t at = 0; at < bytes; at += kMostCopyBytes) {
    const Place place = advanced(locate(to), at);
    const int64_t part = std::min(kMostCopyBytes, bytes - at);
    record(Touch{range_of(place, part), {}, part / 4}, [&](VkCommandBuffer commands) {
      api().vkCmdFillBuffer(commands, place.buffer->handle, place.offset, part, 0);
    });
  }
}

void Gpu::write(void* to, std::span<const uint32_t> words) {
  const std::lock_guard lock(mutex_);
  const Place place = locate(to);
  record(Touch{range_of(place, std::ssize(words) * 4)}, [&](VkCommandBuffer commands) {
    api().vkCmdUpdateBuffer(commands, place.buffer->handle, place.offset, words.size_bytes(),
                            words.data());
  });
}

void Gpu::bind(VkCommandBuffer commands, VkPipeline pipeline, std::span<const std::byte> arguments,
               int64_t first_group) {
  const Api& vk = api();
  const uint32_t offset = (submitted_ % kSlots * kBatch + bound_++) * kMostArgumentBytes;
  std::memcpy(arguments_->mapped + offset, arguments.data(), arguments.size());
  if (std::exchange(pipeline_, pipeline) != pipeline)
    vk.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  vk.vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout_, 0, 1,
                             &argument_set_, 1, &offset);
  if (std::exchange(first_group_, first_group) == first_group) return;
  vk.vkCmdPushConstants(commands, layout_, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(first_group),
                        &first_group);
}

void Gpu::dispatch(const Kernel& kernel, std::span<const std::byte> arguments, int64_t first_group,
                   int64_t groups, const std::optional<Touch>& touch) {
  VkPipeline built = pipeline(kernel);
  const std::lock_guard lock(mutex_);
  record(touch, [&](VkCommandBuffer commands) {
    bind(commands, built, arguments, first_group);
    api().vkCmdDispatch(commands, groups, 1, 1);
  });
}

void Gpu::dispatch_indirect(const Kernel& kernel, std::span<const std::byte> arguments,
                            const void* command) {
  VkPipeline built = pipeline(kernel);
  const std::lock_guard lock(mutex_);
  const Place place = locate(command);
  record({}, [&](VkCommandBuffer commands) {
    bind(commands, built, arguments, 0);
    api().vkCmdDispatchIndirect(commands, place.buffer->handle, place.offset);
  });
}

void Gpu::dispatch_chained(const Kernel& first, int64_t groups, const Kernel& second,
                           std::span<const std::byte> arguments, void* command,
                           std::span<const uint32_t> empty) {
  const std::array built = {pipeline(first), pipeline(second)};
  const std::lock_guard lock(mutex_);
  const Place place = locate(command);
  record({}, [&](VkCommandBuffer commands) {
    const Api& vk = api();
    vk.vkCmdUpdateBuffer(commands, place.buffer->handle, place.offset, empty.size_bytes(),
                         empty.data());
    barrier(commands);
    bind(commands, built[0], arguments, 0);
    vk.vkCmdDispatch(commands, groups, 1, 1);
    barrier(commands);
    bind(commands, built[1], arguments, 0);
    vk.vkCmdDispatchIndirect(commands, place.buffer->handle, place.offset);
  });
}

void Gpu::record(const std::optional<Touch>& touch,
                 const std::function<void(VkCommandBuffer)>& command) {
  VkCommandBuffer commands = commands_[submitted_ % kSlots];
  if (recorded_ == 0) {
    wait_for(submitted_ >= kSlots ? submitted_ + 1 - kSlots : 0);
    check_alive(api().vkResetCommandBuffer(commands, 0), kQueuing);
    auto begin = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    begin.flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
    check_alive(api().vkBeginCommandBuffer(commands, &begin), kQueuing);
  }
  if (std::ranges::any_of(
          touched_, [&](const Touch& earlier) { return !touch || conflict(*touch, earlier); })) {
    barrier(commands);
    touched_.clear();
  }
  command(commands);
  // The command that ends a batch may bind two sets of arguments.
  ++recorded_;
  work_ += touch ? touch->work : 0;
  if (recorded_ == kBatch - 1 || !touch || work_ >= kMostBatchWork) return submit();
  touched_.push_back(*touch);
}

void Gpu::submit() {
  if (std::exchange(recorded_, 0) == 0) return;
  bound_ = 0;
  pipeline_ = {};
  first_group_ = -1;
  work_ = 0;
  touched_.clear();
  const Api& vk = api();
  const uint64_t number = submitted_ + 1;
  VkCommandBuffer commands = commands_[submitted_ % kSlots];
  barrier(commands);
  check_alive(vk.vkEndCommandBuffer(commands), kQueuing);

  auto count =
      blank<VkTimelineSemaphoreSubmitInfo>(VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
  count.signalSemaphoreValueCount = 1;
  count.pSignalSemaphoreValues = &number;
  auto work = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  work.pNext = &count;
  work.commandBufferCount = 1;
  work.pCommandBuffers = &commands;
  work.signalSemaphoreCount = 1;
  work.pSignalSemaphores = &timeline_;
  const VkResult result = vk.vkQueueSubmit(queue_, 1, &work, VK_NULL_HANDLE);
  if (result == VK_SUCCESS) submitted_ = number;
  // The commands of earlier calls were in the batch, so their tensors are lost with it.
  if (result != VK_SUCCESS) lost_ = true;
  check(result, kQueuing);
}

uint64_t Gpu::last_command() {
  const std::lock_guard lock(mutex_);
  submit();
  return submitted_;
}

void Gpu::wait_for(uint64_t command) {
  auto wait = blank<VkSemaphoreWaitInfo>(VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO);
  wait.semaphoreCount = 1;
  wait.pSemaphores = &timeline_;
  wait.pValues = &command;
  const bool passed = command == 0 || lost_;
  check_alive(passed ? VK_SUCCESS : api().vkWaitSemaphores(device_, &wait, UINT64_MAX),
              "waiting for the device");
}

void Gpu::finish() {
  submit();
  wait_for(submitted_);
}

}  // namespace gunwale::detail::vulkan
