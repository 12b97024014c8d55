// Fails each allocation and each change to the disk of a small job in turn. The program replaces
// operator new, and the linker sends the library's system calls here.
#include <unistd.h>

#include <cerrno>
#include <new>

#include "jobs.hpp"

namespace {

/// Fails one event, and counts them all.
struct Fault {
  std::int64_t seen = 0;
  std::int64_t fails_at = -1;

  bool strikes() { return seen++ == fails_at; }
};

// The jobs run on one thread.
Fault allocation_fault;
Fault disk_fault;
std::int64_t live_blocks = 0;
/// A bit for each descriptor that has been written to since its last sync.
std::uint64_t unsynced = 0;
std::int64_t renames = 0;
std::int64_t renames_before_sync = 0;

bool disk_is_full() {
  if (!disk_fault.strikes()) return false;
  errno = ENOSPC;
  return true;
}

std::uint64_t bit_of(int descriptor) { return std::uint64_t{1} << (descriptor % 64); }

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  if (allocation_fault.strikes()) return nullptr;
  ++live_blocks;
  return std::malloc(bytes + (bytes == 0 ? 1 : 0));
}

void* operator new(std::size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept {
  if (block != nullptr) --live_blocks;
  std::free(block);
}

void operator delete(void* block, std::size_t) noexcept { operator delete(block); }

extern "C" {

ssize_t __real_pwrite(int descriptor, const void* data, size_t count, off_t offset);
int __real_ftruncate(int descriptor, off_t size);
int __real_rename(const char* from, const char* to);

/// Writes half of what it is given, so that a fault can tear a write.
ssize_t __wrap_pwrite(int descriptor, const void* data, size_t count, off_t offset) {
  if (disk_is_full()) return -1;
  unsynced |= bit_of(descriptor);
  return __real_pwrite(descriptor, data, count > 64 ? count / 2 : count, offset);
}

int __wrap_ftruncate(int descriptor, off_t size) {
  return disk_is_full() ? -1 : __real_ftruncate(descriptor, size);
}

int __wrap_fsync(int descriptor) {
  if (disk_is_full()) return -1;
  unsynced &= ~bit_of(descriptor);
  return 0;
}

int __wrap_rename(const char* from, const char* to) {
  ++renames;
  if (unsynced != 0) ++renames_before_sync;
  return disk_is_full() ? -1 : __real_rename(from, to);
}

}  // extern "C"

namespace gunwale::io::test {
namespace {

/// Makes the op's buffers allocations like any other.
class FailingAllocator final : public Allocator {
  std::shared_ptr<void> allocate(std::int64_t bytes, const Stream& /*stream*/) override {
    if (allocation_fault.strikes()) return nullptr;
    return {std::aligned_alloc(64, (bytes + 63) / 64 * 64), std::free};
  }
};

/// A process's lowest free descriptors, which differ once one has leaked.
std::vector<int> free_descriptors() {
  std::vector<int> descriptors(8);
  for (int& descriptor : descriptors) descriptor = ::dup(STDERR_FILENO);
  for (const int descriptor : descriptors) ::close(descriptor);
  return descriptors;
}

class InjectedFaults : public JobTest {
 protected:
  void run(const Job& job, bool continues) {
    unsynced = 0;
    const WriteOptions writing{open_input(x_), open_input(y_), {}, at_every_checkpoint(continues)};
    run_job(job.op, writing.queries, writing.base, path(job.output), writing, options_);
  }

  /// Strikes every event of the job, one run at a time.
  void fail_in_turn(Fault& fault, const Job& job) {
    SCOPED_TRACE(job.op + " to " + job.output);
    x_ = save("x.csv", random_table(4, "row "));
    y_ = save("y.npy", npy("<f8", "2, 3", raw<double>({0, 0, 0, 0.5, 0.5, 0.5})));
    options_.context = {.allocator = std::make_shared<FailingAllocator>(), .threads = 1};
    // The least budget that works gives the most tiles, and so the most records.
    for (options_.memory = 512; throws<OutOfMemory>("", [&] { run(job, false); });) {
      *options_.memory += 16;
    }
    const std::string right = content(job.output);
    std::int64_t errors = 0;
    std::int64_t resumed = 0;
    for (std::int64_t event = 0;; ++event) {
      save(job.output, "old");
      const std::vector<int> descriptors = free_descriptors();
      const std::int64_t blocks = live_blocks;
      fault = {0, event};
      bool failed = true;
      try {
        run(job, false);
        failed = false;
      } catch (const IoError& error) {
        EXPECT_NE(std::string(error.what()).find("No space left"), std::string::npos)
            << error.what();
      } catch (const OutOfMemory&) {
        EXPECT_EQ(&fault, &allocation_fault);
      } catch (const std::bad_alloc&) {
        EXPECT_EQ(&fault, &allocation_fault);
      }
      const bool struck = std::exchange(fault, {}).seen > event;
      ASSERT_EQ(live_blocks, blocks) << event;
      ASSERT_EQ(memory_stats(Device::cpu()).current_bytes, 0) << event;
      ASSERT_EQ(free_descriptors(), descriptors) << event;
      if (failed) {
        ++errors;
        ASSERT_EQ(content(job.output), "old") << event;
        resumed += file_count() == 5 ? 1 : 0;
        run(job, true);
      }
      ASSERT_EQ(content(job.output), right) << event;
      ASSERT_EQ(file_count(), 3) << event;
      if (!struck) break;
    }
    EXPECT_GT(resumed, 0);
    EXPECT_GT(errors, resumed);
    std::filesystem::remove(path(job.output));
  }

 private:
  std::string x_;
  std::string y_;
  DistanceOptions options_;
};

TEST_F(InjectedFaults, EachAllocation) {
  for (const Job& job : kJobs) fail_in_turn(allocation_fault, job);
}

// A rename publishes a record or a result, so all that it speaks of must be on disk by then.
TEST_F(InjectedFaults, EachWriteAndNothingIsPublishedBeforeItsSync) {
  for (const Job& job : kJobs) fail_in_turn(disk_fault, job);
  EXPECT_GT(renames, 0);
  EXPECT_EQ(renames_before_sync, 0);
}

}  // namespace
}  // namespace gunwale::io::test
