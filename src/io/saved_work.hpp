// The two files that outlive a stopped run: its unfinished result, and the record of it.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gunwale/io.hpp"
#include "io/resume_record.hpp"

namespace gunwale::io {

/// Throws, naming `name`, if the file at `path` is one of the inputs.
void refuse_to_replace_inputs(const std::filesystem::path& path, const std::string& name,
                              const WriteOptions& options);

struct Extent {
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

/// The parts of the draft that a writer had written when it saved a state.
using WrittenExtents = std::function<std::vector<Extent>(const WriterState&)>;

/// Whenever the process or the machine stops, a record on disk claims only what is on disk: the
/// draft is flushed before its record is written, and a record goes before its draft is emptied.
/// Others may change the draft, so it is read back before it is continued and before it is
/// published.
class SavedWork {
 public:
  /// Opens and locks the draft of `target`, and leaves any earlier work in it as it is. Messages
  /// call the result `name`.
  SavedWork(const std::filesystem::path& target, const std::string& name, WriteOptions options);
  SavedWork(const SavedWork&) = delete;
  SavedWork& operator=(const SavedWork&) = delete;
  /// Removes a draft that has no record.
  ~SavedWork();

  [[nodiscard]] const File& draft() const { return draft_; }
  [[nodiscard]] const std::filesystem::path& draft_path() const { return draft_path_; }
  /// Whether the record on disk is this job's.
  [[nodiscard]] bool can_resume() const { return recorded_; }

  /// The state to carry on from, or nothing for a run that starts at the beginning. Throws if the
  /// saved work is another job's. `result` describes the result's shape and type.
  std::optional<WriterState> find(const std::string& result, const WrittenExtents& written);
  /// Cuts the draft back to what `find` gave.
  void begin();
  /// Saving takes at most a tenth of the time, unless the options ask for every checkpoint.
  [[nodiscard]] bool is_due() const { return Clock::now() >= due_; }
  /// All that `state` covers must have been written to the draft.
  void save(const WriterState& state);
  /// Throws, and gives up the work, unless the draft is still in its place and is `size` bytes
  /// with this checksum.
  void require_intact(std::int64_t size, std::uint32_t checksum);
  /// The draft has become the result.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::optional<ResumeRecord> read_record() const;
  [[nodiscard]] bool holds(const std::vector<Extent>& extents, std::uint32_t checksum) const;
  void require_in_place();
  void refuse_to_discard_long_work() const;
  void require_same_job(const ResumeRecord& saved);
  void add_fingerprints();
  void note(const std::string& text) const;

  WriteOptions options_;
  std::filesystem::path draft_path_;
  std::filesystem::path record_path_;
  std::filesystem::path next_record_path_;
  ResumeRecord record_;
  File draft_;
  bool has_fingerprints_ = false;
  bool recorded_ = false;
  bool finished_ = false;
  std::int64_t earlier_seconds_ = 0;
  Clock::time_point started_ = Clock::now();
  Clock::time_point due_;
};

}  // namespace gunwale::io
