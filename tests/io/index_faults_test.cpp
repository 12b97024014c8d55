// Stops a save at each of its changes to the disk, by a kill and by a full disk. The linker sends
// the library's system calls here.
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <numeric>
#include <set>

#include "files.hpp"
#include "gunwale/neighbors.hpp"

namespace {

std::int64_t events = 0;
std::int64_t fails_at = -1;
bool kills = false;
/// Descriptors that have been written to since their last sync.
std::set<int> unsynced;
bool renamed_before_sync = false;

/// A disk that has filled up stays full.
bool strikes() {
  if (fails_at < 0 || events++ < fails_at) return false;
  if (kills) ::raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

extern "C" {

ssize_t __real_pwrite(int descriptor, const void* data, size_t count, off_t offset);
int __real_rename(const char* from, const char* to);
int __real_unlink(const char* path);

/// Writes half of what it is given, so that a fault can tear a write.
ssize_t __wrap_pwrite(int descriptor, const void* data, size_t count, off_t offset) {
  if (strikes()) return -1;
  unsynced.insert(descriptor);
  return __real_pwrite(descriptor, data, count > 64 ? count / 2 : count, offset);
}

int __wrap_fsync(int descriptor) {
  if (strikes()) return -1;
  unsynced.erase(descriptor);
  return 0;
}

int __wrap_rename(const char* from, const char* to) {
  renamed_before_sync = renamed_before_sync || !unsynced.empty();
  return strikes() ? -1 : __real_rename(from, to);
}

int __wrap_unlink(const char* path) { return kills && strikes() ? -1 : __real_unlink(path); }

}  // extern "C"

namespace gunwale::io::test {
namespace {

namespace fs = std::filesystem;

Tensor counting(std::int64_t rows, float first) {
  std::vector<float> values(rows * 3);
  std::iota(values.begin(), values.end(), first);
  return Tensor::from_values(values, {rows, 3});
}

Tensor ids(const std::vector<std::int64_t>& values) {
  return Tensor::from_values(values, {std::ssize(values)});
}

Values contents(const Index& index) {
  Values all = index.rows().to_vector<double>();
  for (const double id : index.ids().to_vector<double>()) all.push_back(id);
  return all;
}

enum class Save : std::uint8_t { first, replacing, adding, merging };

class IndexFaults : public FileTest {
 protected:
  /// Leaves the old index in the folder, and returns the one to save.
  Index prepare(Save kind) {
    fs::remove_all(folder());
    Index index(counting(60, 0));
    if (kind == Save::first) return index;
    index.save(folder());
    for (std::int64_t id = 0; kind == Save::merging && id < 15; ++id) {
      index.remove(ids({id}));
      index.save(folder());
    }
    if (kind == Save::replacing) return Index(counting(9, 500));
    index.add(counting(2, 900), {ids({30, 77})});
    index.remove(ids({31}));
    return index;
  }

  [[nodiscard]] Values stored() const {
    return Index::is_saved_in(folder()) ? contents(Index::open(folder())) : Values();
  }
  [[nodiscard]] std::string folder() const { return path("index"); }

  /// `stop` runs a save that meets the fault, and says whether it got through.
  void fail_in_turn(const std::function<bool(const Index&)>& stop) {
    for (const Save kind : {Save::first, Save::replacing, Save::adding, Save::merging}) {
      std::set<Values> outcomes;
      for (std::int64_t event = 0, is_through = 0; is_through == 0; ++event) {
        SCOPED_TRACE(testing::Message()
                     << "kind " << static_cast<int>(kind) << ", event " << event);
        const Index index = prepare(kind);
        const Values old = stored();
        unsynced.clear();
        events = 0;
        fails_at = event;
        is_through = stop(index) ? 1 : 0;
        fails_at = -1;
        const Values left = stored();
        ASSERT_TRUE(left == contents(index) || (left == old && is_through == 0));
        outcomes.insert(left);

        // The next save goes through, and clears away what the stopped one left.
        unsynced.clear();
        (kills ? Index(counting(1, 0)) : index).save(folder());
        ASSERT_EQ(stored(), kills ? contents(Index(counting(1, 0))) : contents(index));
        if (kills) {
          ASSERT_EQ(std::distance(fs::directory_iterator(folder()), {}), 3);
        }
      }
      EXPECT_EQ(outcomes.size(), 2);
    }
    EXPECT_FALSE(renamed_before_sync);
  }
};

TEST_F(IndexFaults, AFullDiskLeavesTheOldIndexOrTheNew) {
  kills = false;
  fail_in_turn(
      [&](const Index& index) { return !throws("No space left", [&] { index.save(folder()); }); });
}

TEST_F(IndexFaults, AKillLeavesTheOldIndexOrTheNew) {
  kills = true;
  fail_in_turn([&](const Index& index) {
    const pid_t child = ::fork();
    if (child == 0) {
      index.save(folder());
      ::_exit(0);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    EXPECT_TRUE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status == 0;
  });
}

TEST_F(IndexFaults, AFullDiskUnderSpilledRowsLeavesTheIndexAsItWas) {
  kills = false;
  Index index(counting(60, 0), {}, {.resident = 0});
  const Values before = contents(index);
  events = fails_at = 0;
  EXPECT_TRUE(throws("No space left", [&] { index.add(counting(2, 900), {ids({30, 77})}); }));
  fails_at = -1;
  EXPECT_EQ(contents(index), before);
}

}  // namespace
}  // namespace gunwale::io::test
