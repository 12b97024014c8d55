#include "parity/guarded_memory.hpp"

#include <cstring>

#include "core/fail.hpp"

namespace gunwale::parity {
namespace {

/// A multiple of every alignment that a device needs.
constexpr int64_t kGuardBytes = 512;
/// Blocks of up to this many bytes go to and from a GPU whole, since each transfer waits for it.
constexpr int64_t kSmallBlock = 1 << 18;
constexpr char kUnwritten = '\xff';
/// Unlike kUnwritten, so that copying too far from an input to an output is seen.
constexpr char kOutputGuard = '\xa5';

Tensor on_host(std::string& bytes) {
  return Tensor::wrap(bytes.data(), {std::ssize(bytes)}, Dtype::uint8);
}

void fill(const Tensor& bytes, char value) {
  if (bytes.device().is_cpu()) {
    std::memset(bytes.raw_data(), value, bytes.numel());
  } else {
    std::string one(1, value);
    bytes.copy_from(on_host(one).to(bytes.device()).expand(bytes.shape()));
  }
}

std::string read(const Tensor& bytes, int64_t begin, int64_t count) {
  std::string copy(count, '\0');
  on_host(copy).copy_from(bytes.slice(0, begin, begin + count));
  return copy;
}

}  // namespace

GuardedMemory::Block& GuardedMemory::add_block(int64_t bytes, char guard) {
  const int64_t size = std::min(bytes, kUnlimited - 2 * kGuardBytes) + 2 * kGuardBytes;
  const Tensor whole = Tensor::empty({size}, Dtype::uint8, device_);
  if (size <= kSmallBlock) {
    const std::string edge(kGuardBytes, guard);
    std::string start = edge + std::string(bytes, kUnwritten) + edge;
    whole.copy_from(on_host(start));
    return blocks_.emplace_back(Block{whole, guard});
  }
  fill(whole, kUnwritten);
  if (guard != kUnwritten) {
    fill(whole.slice(0, 0, kGuardBytes), guard);
    fill(whole.slice(0, size - kGuardBytes, size), guard);
  }
  return blocks_.emplace_back(Block{whole, guard});
}

std::shared_ptr<void> GuardedMemory::allocate(int64_t bytes, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  try {
    const auto whole = std::make_shared<Tensor>(add_block(bytes, kOutputGuard).whole);
    // The block was filled in the order of the default stream, which `stream` need not follow.
    const Stream filler = Stream::default_for(device_);
    if (stream.native_handle() != filler.native_handle()) filler.synchronize();
    return {whole, static_cast<char*>(whole->raw_data()) + kGuardBytes};
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

Tensor GuardedMemory::place(const Array& array, const std::string& name) {
  std::string contents = storage_of(array);
  const int64_t item = item_size(array.dtype);
  const int64_t given = std::ssize(contents);
  Shape shape = array.shape;
  if (array.stretched_rows > 0) shape[0] = array.stretched_rows;
  const int64_t bytes = array.stretched_rows > 0 ? count_of(shape) * item : given;

  Block& block = add_block(bytes, kUnwritten);
  const Tensor inside = block.whole.slice(0, kGuardBytes, kGuardBytes + bytes);
  inside.slice(0, 0, given).copy_from(on_host(contents));
  for (int64_t done = given; done < bytes; done *= 2) {
    const int64_t more = std::min(done, bytes - done);
    inside.slice(0, done, done + more).copy_from(inside.slice(0, 0, more));
  }
  block.name = name;
  block.contents = std::move(contents);
  block.writable.resize(given);
  if (array.is_writable) {
    for (const int64_t position : storage_positions(array)) {
      std::fill_n(block.writable.begin() + position * item, item, true);
    }
  }

  const Placement& place = array.placement;
  char* first = static_cast<char*>(block.whole.raw_data()) + kGuardBytes + place.offset * item;
  Tensor tensor = Tensor::wrap(first, shape, array.dtype, device_, place.strides,
                               std::make_shared<Tensor>(block.whole));
  if (place.conj) tensor = tensor.conj();
  return place.neg ? tensor.neg_view() : tensor;
}

bool GuardedMemory::is_in_first_input(const Tensor& tensor) const {
  if (blocks_.empty() || blocks_[0].name.empty()) return false;
  const auto address = [](const Tensor& of) {
    return reinterpret_cast<std::uintptr_t>(of.raw_data());
  };
  return address(tensor) - address(blocks_[0].whole) <
         static_cast<std::uintptr_t>(blocks_[0].whole.numel());
}

std::string GuardedMemory::find_overrun() const {
  for (const Block& block : blocks_) {
    const int64_t bytes = block.whole.numel() - 2 * kGuardBytes;
    const auto what = [&] {
      return block.name.empty() ? detail::message("an allocation of {} bytes", bytes)
                                : "the input " + block.name;
    };
    const bool small = block.whole.numel() <= kSmallBlock;
    const std::string head = read(
        block.whole, 0, small ? block.whole.numel() : kGuardBytes + std::ssize(block.contents));
    const std::string after = small ? head.substr(kGuardBytes + bytes)
                                    : read(block.whole, kGuardBytes + bytes, kGuardBytes);
    if (const auto last = after.find_last_not_of(block.guard); last != std::string::npos) {
      return detail::message("it wrote up to {} bytes past the end of {}", last + 1, what());
    }
    if (const auto first = head.find_first_not_of(block.guard); first < kGuardBytes) {
      return detail::message("it wrote up to {} bytes before {}", kGuardBytes - first, what());
    }
    for (std::size_t i = 0; i < block.contents.size(); ++i) {
      if (head[kGuardBytes + i] != block.contents[i] && !block.writable[i]) {
        return detail::message("it changed byte {} in the storage of {}", i, what());
      }
    }
  }
  return {};
}

}  // namespace gunwale::parity
