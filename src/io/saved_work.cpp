#include "io/saved_work.hpp"

#include <algorithm>
#include <vector>

#include "core/arithmetic.hpp"
#include "gunwale/version.hpp"
#include "io/checksum.hpp"
#include "io/text.hpp"

namespace gunwale::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kLongWorkSeconds = 600;

/// A name that leaves no room for the suffix is shortened, and told from others by its CRC.
fs::path beside(const fs::path& target, std::string_view suffix) {
  constexpr std::size_t kKeptBytes = 200;
  std::string name = target.filename();
  if (name.size() > kKeptBytes) {
    name = message("{}-{:08x}", name.substr(0, kKeptBytes), extend_crc(0, name));
  }
  return target.parent_path() / name.append(suffix);
}

/// The values as the op sees them, and the labels: a copy of a file matches, whatever its date.
std::string fingerprint(InputFile& input, const CancelCheck& cancelled) {
  const std::int64_t row_bytes = input.features() * item_size(input.dtype());
  const std::int64_t step = std::max<std::int64_t>(1, kBufferBytes / (row_bytes + 1));
  std::vector<char> buffer(std::min(step, input.rows()) * row_bytes);
  std::uint32_t values = 0;
  std::uint32_t labels = 0;
  for (std::int64_t first = 0; first < input.rows(); first += step) {
    throw_if_cancelled(cancelled, input.path());
    const std::int64_t count = std::min(step, input.rows() - first);
    input.read(first, Tensor::wrap(buffer.data(), {count, input.features()}, input.dtype()));
    values = extend_crc(values, bytes_of(buffer.data(), count * row_bytes));
    for (std::int64_t row = first; input.has_labels() && row < first + count; ++row) {
      labels = extend_crc(labels, input.label(row) + '\0');
      if (input.has_ids()) labels = extend_crc(labels, std::to_string(input.id(row)) + '\0');
    }
  }
  return message("{} x {} {}, values {:08x}, labels {:08x}", input.rows(), input.features(),
                 to_string(input.dtype()), values, labels);
}

ResumeRecord new_record(const ResumeOptions& options) {
  ResumeRecord record{options.settings};
  // Another release or other kernels may round otherwise, and one result must not mix the two.
  record.job["maker"] = message("Gunwale {} {}", version(), options.kernels);
  bool fits = true;
  for (const auto& [name, value] : record.job) {
    fits &= name.find_first_of(" \n") == std::string::npos && value.find('\n') == std::string::npos;
  }
  if (!fits)
    throw InvalidArgument("a setting to resume by needs a one-word name and a one-line value");
  return record;
}

bool is_there(const fs::path& path) { return File::exists(path.c_str()); }

}  // namespace

void refuse_to_replace_inputs(const fs::path& path, const std::string& name,
                              const WriteOptions& options) {
  std::error_code ignored;
  for (const auto& input : {options.queries, options.base}) {
    if (input && fs::is_regular_file(path, ignored) &&
        fs::equivalent(path, input->path(), ignored)) {
      fail(name, message("the output is also the input {}; write to another file", input->path()));
    }
  }
}

SavedWork::SavedWork(const fs::path& target, const std::string& name, WriteOptions options)
    : options_(std::move(options)),
      draft_path_(beside(target, ".gunwale-partial")),
      record_path_(beside(target, ".gunwale-resume")),
      next_record_path_(beside(target, ".gunwale-resume.new")),
      record_(new_record(*options_.resume)),
      draft_([&] {
        for (const fs::path& path : {draft_path_, record_path_, next_record_path_}) {
          refuse_to_replace_inputs(path, path, options_);
        }
        return File::open_locked(draft_path_, name);
      }()),
      due_(started_ + options_.resume->interval) {}

SavedWork::~SavedWork() {
  // Once the draft has lost its name, the files of that name may be another run's.
  if (finished_ || !draft_.is_at(draft_path_.c_str())) return;
  File::discard(next_record_path_.c_str());
  if (!is_there(record_path_)) File::discard(draft_path_.c_str());
}

std::optional<WriterState> SavedWork::find(const std::string& result,
                                           const WrittenExtents& written) {
  record_.job["result"] = result;
  // A record outlasts its draft if the process ends just after the result has taken its name.
  const bool has_work = is_there(record_path_) && draft_.status().size > 0;
  if (!options_.resume->continues) {
    if (has_work) refuse_to_discard_long_work();
    if (has_work) note("starting again, in place of a stopped run, since --resume was not given");
    return std::nullopt;
  }
  if (!has_work) {
    note("no work was saved, so this run starts at the beginning");
    return std::nullopt;
  }
  const std::optional<ResumeRecord> saved = read_record();
  if (saved) require_same_job(*saved);
  if (!saved || !holds(written(saved->state), saved->state.checksum)) {
    note(message("the saved work {}, so it is computed again",
                 saved ? "is damaged" : "has no checksum"));
    return std::nullopt;
  }
  note(message("resuming after {} finished rows", saved->state.checkpoint.rows));
  record_ = *saved;
  earlier_seconds_ = saved->seconds;
  recorded_ = true;
  return saved->state;
}

void SavedWork::begin() {
  if (!recorded_ && is_there(record_path_)) File::remove_for_good(record_path_);
  draft_.truncate(record_.state.bytes);
}

void SavedWork::save(const WriterState& state) {
  add_fingerprints();
  const Clock::time_point start = Clock::now();
  draft_.sync();
  require_in_place();
  record_.state = state;
  record_.seconds =
      detail::add_sizes(earlier_seconds_, (start - started_) / std::chrono::seconds(1));
  File::discard(next_record_path_.c_str());
  const File next = File::create(next_record_path_, record_path_);
  next.write_at(0, format_resume_record(record_));
  next.sync();
  File::rename(next_record_path_, record_path_, next.name());
  recorded_ = true;

  const Clock::time_point end = Clock::now();
  const Clock::duration interval = options_.resume->interval;
  if (interval > Clock::duration::zero()) due_ = end + std::max(interval, 9 * (end - start));
}

void SavedWork::require_intact(std::int64_t size, std::uint32_t checksum) {
  const bool intact = draft_.status().size == size && holds({{0, size}}, checksum);
  require_in_place();
  if (intact) return;
  recorded_ = false;
  File::discard(record_path_.c_str());
  fail(draft_path_.string(), "something else changed it during the run; run the job again");
}

void SavedWork::finish() {
  finished_ = true;
  recorded_ = false;
  File::discard(next_record_path_.c_str());
  File::discard(record_path_.c_str());
}

std::optional<ResumeRecord> SavedWork::read_record() const {
  return read_resume_record(*open_bytes(File::open_to_read(record_path_), options_.cancelled));
}

bool SavedWork::holds(const std::vector<Extent>& extents, std::uint32_t checksum) const {
  std::string buffer(kBufferBytes, '\0');
  for (auto [offset, left] : extents) {
    while (left > 0) {
      throw_if_cancelled(options_.cancelled, draft_.name());
      const auto count = static_cast<std::int64_t>(
          draft_.read_some_at(offset, std::span(buffer).first(std::min(left, kBufferBytes))));
      if (count == 0) return false;
      checksum ^= checksum_part(offset, bytes_of(buffer.data(), count));
      offset += count;
      left -= count;
    }
  }
  return checksum == 0;
}

void SavedWork::require_in_place() {
  if (draft_.is_at(draft_path_.c_str())) return;
  recorded_ = false;
  fail(draft_path_.string(), "it was removed or replaced during the run; run the job again");
}

void SavedWork::refuse_to_discard_long_work() const {
  std::int64_t seconds = 0;
  try {
    seconds = read_record().value_or(ResumeRecord{}).seconds;
  } catch (const IoError&) {
    // No run could continue from a record that cannot be read.
  }
  if (seconds < kLongWorkSeconds) return;
  fail(draft_.name(), message("a stopped run saved {} minutes of work; pass --resume to "
                              "continue it, or delete {} to start again",
                              seconds / 60, record_path_.string()));
}

void SavedWork::require_same_job(const ResumeRecord& saved) {
  const auto compare = [&](const std::string& name) {
    const auto value_in = [&](const ResumeRecord& record) {
      const auto found = record.job.find(name);
      return found == record.job.end() ? "not set" : excerpt(found->second, 200);
    };
    if (saved.job.contains(name) && record_.job.contains(name) &&
        saved.job.at(name) == record_.job.at(name)) {
      return;
    }
    fail(draft_.name(), message("cannot resume, since the job has changed: {} was {}, and is "
                                "now {}; change it back, or delete {} to start again",
                                name, value_in(saved), value_in(record_), record_path_.string()));
  };
  // The settings come first, since fingerprints take a pass over the inputs.
  for (const auto& setting : options_.resume->settings) compare(setting.first);
  add_fingerprints();
  for (const auto& setting : record_.job) compare(setting.first);
  for (const auto& setting : saved.job) compare(setting.first);
}

/// Not before they are needed, so that a job of one tile reads its inputs no more often for them.
void SavedWork::add_fingerprints() {
  if (has_fingerprints_) return;
  if (options_.queries) record_.job["input-1"] = fingerprint(*options_.queries, options_.cancelled);
  if (options_.base) {
    record_.job["input-2"] = options_.base == options_.queries
                                 ? record_.job["input-1"]
                                 : fingerprint(*options_.base, options_.cancelled);
  }
  has_fingerprints_ = true;
}

void SavedWork::note(const std::string& text) const {
  if (options_.resume->note) options_.resume->note(message("{}: {}", draft_.name(), text));
}

}  // namespace gunwale::io
