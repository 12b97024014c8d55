#include "index/placement.hpp"

#include <numeric>

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "index/file_rows.hpp"

namespace gunwale::detail {
namespace {

/// Gives out arrays off the device. For a CPU they share one file, which lasts as long as they do.
class Elsewhere {
 public:
  explicit Elsewhere(const Call& call) : call_(call) {}

  Rows take(Shape shape, Dtype dtype) {
    if (!call_.device().is_cpu()) return call_.allocate(std::move(shape), dtype, Device::cpu());
    if (!file_) file_ = std::make_shared<SharedFile>(io::File::temporary(), kUnlimited);
    const int64_t offset = std::exchange(size_, size_ + product_of(shape) * item_size(dtype));
    return std::make_shared<FileRows>(file_, offset, std::move(shape), dtype);
  }

 private:
  const Call& call_;
  std::shared_ptr<SharedFile> file_;
  int64_t size_ = 0;
};

}  // namespace

void write_rows(const Rows& to, int64_t first, const Tensor& from, const Context& context) {
  if (to.source() == nullptr)
    return to.tensor().slice(0, first, first + from.size(0)).copy_from(from, context);
  static_cast<FileRows*>(to.source())
      ->write(first, from.to(Device::cpu(), {.stream = context.stream}).contiguous());
}

int64_t Placement::code_bytes() const {
  const auto planes = schema().plane_bytes();
  return std::reduce(planes.begin(), planes.end());
}

int64_t Placement::row_bytes() const {
  return add_sizes(schema().row_bytes(), call_.device().is_cpu() ? 0 : 8);
}

int64_t Placement::most_rows(int64_t total) const {
  const int64_t bytes = std::max<int64_t>(schema().row_bytes(), 8);
  // Rewriting a segment makes a writer wait. Under a budget, one is also what can be moved off the
  // device, and has a file of its own there.
  const int64_t wanted = budget_.resident == kUnlimited
                             ? 128 * kMiB / bytes
                             : std::min(std::max<int64_t>(total / 32, 1024), kGiB / bytes);
  const Limits limits = within_device(budget_.limits, call_.device());
  const int64_t widest = std::max(schema().kind().features, schema().plane_bytes()[0]);
  const int64_t allowed = std::min(limits.max_buffer / std::max(bytes, schema().plane_bytes()[0]),
                                   limits.max_elements / std::max<int64_t>(widest, 1));
  if (allowed == 0) {
    const bool is_buffer = limits.max_buffer < bytes;
    refuse({call_.op(), call_.device(), bytes, "one row",
            is_buffer ? Limit::max_buffer : Limit::max_elements,
            is_buffer ? limits.max_buffer : limits.max_elements});
  }
  return std::clamp<int64_t>(wanted, 1, std::min(allowed, int64_t{1} << IdTable::kRowBits));
}

void Placement::require_room(int64_t rows) const {
  const int64_t each = std::max<int64_t>(1, add_sizes(row_bytes(), code_bytes()));
  const int64_t all = multiply_sizes(rows, each);
  const int64_t needed =
      budget_.resident == kUnlimited ? all : std::min(all, budget_.resident - held(true));
  int64_t available = call_.context().limits.available;
  if (needed > kAskAboveBytes)
    available = std::min(available, available_memory(call_.device(), call_.context()));
  if (needed <= available) return;
  refuse({call_.op(), call_.device(), needed, message("{} rows with their codes", rows),
          Limit::available, available, available / each,
          "set `resident` to what may be held there"});
}

int64_t Placement::held(bool with_rows) const {
  int64_t bytes = 0;
  for (const Segment& segment : draft_.segments) {
    if (!segment.storage) continue;
    const Storage& storage = *segment.storage;
    if (lies_on(storage.codes[0], call_.device())) bytes += storage.capacity * code_bytes();
    if (with_rows && lies_on(storage.rows, call_.device())) bytes += storage.capacity * row_bytes();
  }
  return bytes;
}

Storage Placement::allocate(int64_t capacity, int64_t later_rows, const Rows& stored) const {
  static std::atomic<int64_t> serials = 0;
  const Device device = call_.device();
  const int64_t codes = capacity * code_bytes();
  const bool codes_fit = held(false) + codes <= budget_.resident;
  for (Segment& segment : draft_.segments) {
    if (!codes_fit || held(true) + codes <= budget_.resident) break;
    if (segment.storage && lies_on(segment.storage->rows, device)) move_rows_off(segment);
  }
  const bool rows_fit =
      codes_fit &&
      held(true) + codes + capacity * row_bytes() + later_rows * code_bytes() <= budget_.resident;

  Elsewhere elsewhere(call_);
  const auto take = [&](bool fits, int64_t width, Dtype dtype) {
    return fits ? Rows(call_.allocate({capacity, width}, dtype, device))
                : elsewhere.take({capacity, width}, dtype);
  };
  Storage storage;
  storage.serial = ++serials;
  storage.capacity = capacity;
  storage.rows = !rows_fit && stored.defined()
                     ? stored
                     : take(rows_fit, schema().kind().features, schema().kind().dtype);
  for (int plane = 0; plane < kPlanes && codes > 0; ++plane) {
    storage.codes[plane] = take(codes_fit, schema().plane_bytes()[plane], Dtype::uint8);
  }
  storage.ids = call_.allocate({capacity}, Dtype::int64, Device::cpu());
  if (rows_fit && !device.is_cpu())
    storage.device_ids = call_.allocate({capacity}, Dtype::int64, device);
  return storage;
}

void Placement::move_rows_off(Segment& segment) const {
  Storage moved = *segment.storage;
  moved.rows = Elsewhere(call_).take(moved.rows.shape(), moved.rows.dtype());
  moved.device_ids = {};
  write_rows(moved.rows, 0, segment.storage->rows.tensor().slice(0, 0, segment.written),
             call_.context());
  segment.storage = std::make_shared<Storage>(std::move(moved));
}

}  // namespace gunwale::detail
