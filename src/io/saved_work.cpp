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
    }
  }
  return message("{} x {} {}, values {:08x}, labels {:08x}", input.rows(), input.features(),
                 to_string(input.dtype()), values, labels);
}

ResumeRecord new_record(const ResumeOptions& options) {
  ResumeRecord record{options.settings, message("Gunwale {} {}", version(), options.kernels)};
  bool fits = record.maker.find('\n') == std::string::npos;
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
  if (finished_) return;
  File::discard(next_record_path_.c_str());
  if (!is_there(record_path_)) File::discard(draft_path_.c_str());
}

std::optional<WriterState> SavedWork::find(const std::string& result) {
  record_.job["result"] = result;
  const std::int64_t held = draft_.status().size;
  // A record outlasts its draft if the process ends just after the result has taken its name.
  const bool has_work = is_there(record_path_) && held > 0;
  if (!options_.resume->continues) {
    if (has_work) refuse_to_discard_long_work();
    if (has_work) note("starting again, in place of a stopped run that --resume would continue");
    return std::nullopt;
  }
  if (!has_work) {
    note("no work was saved, so this run starts at the beginning");
    return std::nullopt;
  }
  const ResumeRecord saved = read_record();
  require_same_job(saved);
  if (held < saved.state.bytes) {
    fail(draft_path_.string(), message("cut short: {} bytes were saved, but it holds {}; "
                                       "delete it to start again",
                                       saved.state.bytes, held));
  }
  note(message("resuming after {} finished rows", saved.state.checkpoint.rows));
  if (saved.maker != record_.maker) {
    note(message("the work was begun by {}, whose last digits may differ from those of {}",
                 excerpt(saved.maker, 80), excerpt(record_.maker, 80)));
  }
  record_ = saved;
  earlier_seconds_ = saved.seconds;
  recorded_ = true;
  return saved.state;
}

void SavedWork::begin() {
  if (!recorded_ && is_there(record_path_)) File::remove_for_good(record_path_);
  draft_.truncate(record_.state.bytes);
}

void SavedWork::save(const WriterState& state) {
  add_fingerprints();
  const Clock::time_point start = Clock::now();
  draft_.sync();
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

void SavedWork::finish() {
  finished_ = true;
  recorded_ = false;
  File::discard(next_record_path_.c_str());
  File::discard(record_path_.c_str());
}

ResumeRecord SavedWork::read_record() const {
  return read_resume_record(*open_bytes(File::open_to_read(record_path_), options_.cancelled));
}

void SavedWork::refuse_to_discard_long_work() const {
  std::int64_t seconds = 0;
  try {
    seconds = read_record().seconds;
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
