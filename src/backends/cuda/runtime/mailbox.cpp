#include "backends/cuda/runtime/mailbox.hpp"

#include <mutex>
#include <vector>

namespace gunwale::detail::cuda {

struct Mailbox::Spares {
  std::mutex mutex;
  std::vector<Slot> slots;
};

Mailbox::Spares& Mailbox::spares() {
  // Never destroyed, since the driver may be gone by then.
  static auto* const all = new Spares;
  return *all;
}

Mailbox::Mailbox(int device) : slot_{device} {
  {
    const std::lock_guard lock(spares().mutex);
    std::vector<Slot>& slots = spares().slots;
    if (const auto found = std::ranges::find(slots, device, &Slot::device); found != slots.end()) {
      slot_ = *found;
      slots.erase(found);
      return;
    }
  }
  const DeviceGuard guard(device);
  check(cudaEventCreateWithFlags(&slot_.written, cudaEventDisableTiming), "making an event");
  const OutsideCapture outside;
  const cudaError_t status = cudaHostAlloc(&slot_.memory, kBytes, cudaHostAllocMapped);
  if (status != cudaSuccess) cudaEventDestroy(slot_.written);
  check(status, "allocating on the host");
}

Mailbox::~Mailbox() {
  // A slot that a kernel may yet write must not serve another call.
  if (!has_arrived_ && cudaEventSynchronize(slot_.written) != cudaSuccess) {
    cudaGetLastError();
    return;
  }
  try {
    const std::lock_guard lock(spares().mutex);
    spares().slots.push_back(slot_);
  } catch (const std::exception&) {
    // The next call makes another.
  }
}

void Mailbox::post(const Launcher& launch) const {
  check(cudaEventRecord(slot_.written, launch.stream()), "recording an event");
}

void Mailbox::wait() {
  check(cudaEventSynchronize(slot_.written), "waiting for the device");
  has_arrived_ = true;
}

}  // namespace gunwale::detail::cuda
