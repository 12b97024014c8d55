// A job that is stopped and continued gives the bytes of one that never stopped.
#include "gunwale/plan.hpp"
#include "io/checksum.hpp"
#include "io/resume_record.hpp"
#include "jobs.hpp"

namespace gunwale::io::test {
namespace {

namespace fs = std::filesystem;

/// Remembers the first row that is ever read.
class WatchedRows final : public RowSource {
 public:
  explicit WatchedRows(std::shared_ptr<InputFile> file) : file_(std::move(file)) {}
  [[nodiscard]] std::int64_t rows() const override { return file_->rows(); }
  [[nodiscard]] std::int64_t features() const override { return file_->features(); }
  [[nodiscard]] Dtype dtype() const override { return file_->dtype(); }
  void read(std::int64_t first, const Tensor& block) override {
    lowest = std::min(lowest, first);
    file_->read(first, block);
  }

  std::int64_t lowest = kUnlimited;

 private:
  std::shared_ptr<InputFile> file_;
};

class Resume : public JobTest {
 protected:
  void open_inputs(const std::string& label_prefix = "") {
    writing_.queries = open_input(save("x.csv", random_table(41, label_prefix)));
    writing_.base = open_input(save("y.csv", random_table(37)));
  }

  void run(const Job& job, bool continues) {
    watched_ = std::make_shared<WatchedRows>(writing_.queries);
    WriteOptions writing = writing_;
    writing.resume = at_every_checkpoint(continues);
    writing.resume->settings = settings_;
    writing.resume->kernels = kernels_;
    notes_.clear();
    writing.resume->note = [this](const std::string& note) { notes_ += note; };
    run_job(job.op, watched_, writing.base, path(job.output), writing, options_);
  }

  /// Stops at a write once the record has changed `saves` times. False if the job ends first.
  bool run_and_stop(const Job& job, bool continues, int saves) {
    std::string last = content(job.output + ".gunwale-resume");
    writing_.cancelled = [&] {
      const std::string now = content(job.output + ".gunwale-resume");
      if (!now.empty() && std::exchange(last, now) != now) --saves;
      return saves <= 0;
    };
    const bool stopped = throws<Cancelled>("cancelled", [&] { run(job, continues); });
    writing_.cancelled = nullptr;
    return stopped;
  }

  /// The least budget that gives the job tiles of at least `pairs`.
  std::int64_t budget_for(const Job& job, std::int64_t pairs) {
    PlanRequest request{.x = Operand::of(writing_.queries), .k = 2, .delivery = Delivery::sink};
    if (job.op != "pdist") request.y = Operand::of(writing_.base);
    request.hypothetical = true;
    DistanceOptions options = options_;
    for (options.memory = 1024;; *options.memory += *options.memory / 32) {
      try {
        const Plan made = plan(job.op == "radius" ? "radius_neighbors" : job.op, request, options);
        if (made.tile_rows * made.tile_columns >= pairs) return *options.memory;
      } catch (const OutOfMemory&) {
        // Not even the smallest tile fits yet.
      }
    }
  }

  void stop_part_way(const Job& job) {
    open_inputs("row ");
    options_.memory = budget_for(job, 100);
    ASSERT_TRUE(run_and_stop(job, false, 2));
  }

  [[nodiscard]] ResumeRecord record(const Job& job) const {
    return *read_resume_record(
        *open_bytes(File::open_to_read(path(job.output + ".gunwale-resume")), {}));
  }

  WriteOptions writing_;
  DistanceOptions options_{.context = {.threads = 1}};
  std::map<std::string, std::string> settings_{{"metric", "euclidean"}};
  std::string kernels_ = "AVX2";
  std::string notes_;
  std::shared_ptr<WatchedRows> watched_;
};

TEST_F(Resume, EveryFormatEndsInTheSameBytesWhateverTheTiles) {
  std::mt19937 random(1);
  int stops_inside_a_band = 0;
  for (const char* label_prefix : {"", "row "}) {
    open_inputs(label_prefix);
    for (const Job& job : kJobs) {
      SCOPED_TRACE(job.op + " to " + job.output + ", labels " + label_prefix);
      options_.memory.reset();
      options_.dtype = *label_prefix == '\0' ? Dtype::bfloat16 : Dtype::float64;
      run(job, false);
      const std::string unbroken = content(job.output);
      save(job.output, "old");
      const std::vector budgets{budget_for(job, 20), budget_for(job, 60), budget_for(job, 200)};

      int stops = 0;
      for (Checkpoint saved;; ++stops) {
        options_.memory = budgets[stops < 2 ? 1 - stops : random() % budgets.size()];
        const bool stopped = run_and_stop(job, true, 1 + stops / 2);
        // pdist's x is its base too, of which a sample is always read.
        EXPECT_TRUE(job.op == "pdist" || watched_->lowest == saved.rows) << watched_->lowest;
        EXPECT_EQ(notes_.find("resuming") != std::string::npos, stops > 0) << notes_;
        if (!stopped) break;
        ASSERT_EQ(content(job.output), "old");
        saved = record(job).state.checkpoint;
        stops_inside_a_band += saved.band_rows > 1 ? 1 : 0;
        std::ofstream(path(job.output + ".gunwale-partial"), std::ios::app) << "a torn write";
      }
      EXPECT_GT(stops, 1);
      EXPECT_EQ(content(job.output), unbroken);
      fs::remove(path(job.output));
      EXPECT_EQ(file_count(), 2);
    }
  }
  EXPECT_GT(stops_inside_a_band, 0);
}

TEST_F(Resume, ProgressCoversWhatIsLeft) {
  for (const auto& [job, pairs] : {std::pair{kJobs[0], 41 * 37}, std::pair{kJobs[2], 41 * 20}}) {
    stop_part_way(job);
    const std::int64_t finished = record(job).state.values;
    std::int64_t last_total = 0;
    options_.context.progress = [&](std::int64_t, std::int64_t total) { last_total = total; };
    run(job, true);
    options_.context.progress = nullptr;
    EXPECT_EQ(last_total, pairs - finished);
  }
}

TEST_F(Resume, AnotherJobIsRefusedAndTheWorkKept) {
  const Job& job = kJobs[1];
  stop_part_way(job);
  const std::string draft = content("out.csv.gunwale-partial");
  const auto refuses_with = [&](auto& part, const auto& other, const std::string& words) {
    const auto original = std::exchange(part, other);
    EXPECT_TRUE(throws(words, [&] { run(job, true); }));
    part = original;
  };
  using Settings = decltype(settings_);
  refuses_with(settings_, Settings{{"metric", "cosine"}},
               R"(metric was "euclidean", and is now "cosine")");
  refuses_with(settings_, Settings{}, "and is now not set");
  refuses_with(kernels_, "NEON", "maker was");
  refuses_with(options_.dtype, Dtype::float32, "result was");
  std::string table = random_table(37);
  table[table.size() - 2] ^= 1;
  refuses_with(writing_.base, open_input(save("other.csv", table)), "input-2 was");
  refuses_with(writing_.queries, open_input(save("other.csv", random_table(41, "line "))),
               "input-1 was");
  EXPECT_EQ(content("out.csv.gunwale-partial"), draft);

  writing_.base = open_input(save("copy.csv", "# saved again\n" + random_table(37)));
  EXPECT_NO_THROW(run(job, true));
}

TEST_F(Resume, ADamagedRecordIsRefused) {
  const Job& job = kJobs[4];
  stop_part_way(job);
  const std::string name = "out.npz.gunwale-resume";
  const std::string intact = content(name);
  for (std::size_t at = 0; at + 1 < intact.size(); ++at) {
    std::string flipped = intact;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, intact.substr(0, at)}) {
      save(name, damaged);
      EXPECT_TRUE(throws(name + ": the record is", [&] { return record(job); })) << damaged;
    }
  }
  save(name, "gunwale-resume 3\n");
  EXPECT_TRUE(throws("is of version 3", [&] { run(job, true); }));

  save(name, intact);
  ResumeRecord beyond = record(job);
  beyond.state.checkpoint.rows = 41;
  save(name, format_resume_record(beyond));
  EXPECT_TRUE(throws<InvalidArgument>("no such checkpoint", [&] { run(job, true); }));
}

TEST_F(Resume, NoChangeToTheDraftReachesTheResult) {
  for (const Job& job : kJobs) {
    SCOPED_TRACE(job.op + " to " + job.output);
    stop_part_way(job);
    const std::string name = job.output + ".gunwale-partial";
    const std::string draft = content(name);
    const std::string saved = content(job.output + ".gunwale-resume");
    run(job, false);
    const std::string unbroken = content(job.output);
    const auto resume_from = [&](const std::string& damaged) {
      save(name, damaged);
      save(job.output + ".gunwale-resume", saved);
      run(job, true);
      EXPECT_EQ(content(job.output), unbroken);
    };
    for (std::size_t at = 0; at < draft.size(); at += 1 + at / 4) {
      std::string flipped = draft;
      flipped[at] ^= 1;
      resume_from(flipped);
      resume_from(draft.substr(0, at));
    }
    resume_from(std::string(draft.size(), '\0'));
    EXPECT_EQ(watched_->lowest, 0);
  }
}

TEST_F(Resume, ADraftThatChangesDuringTheRunIsNotPublished) {
  using Change = std::function<void(const std::string&)>;
  const std::vector<Change> changes{
      [](const auto& draft) { std::fstream(draft).seekp(150) << "\xFF\xFE"; },
      [](const auto& draft) { std::fstream(draft).seekp(1 << 20) << "more"; },
      [](const auto& draft) { fs::resize_file(draft, 8); },
      [](const auto& draft) { fs::remove(draft); },
      [](const auto& draft) { fs::remove(draft) && std::ofstream(draft) << "another file"; }};
  open_inputs("row ");
  for (const Job& job : kJobs) {
    SCOPED_TRACE(job.op + " to " + job.output);
    options_.memory = budget_for(job, 400);
    run(job, false);
    const std::string unbroken = content(job.output);
    for (Change change : changes) {
      save(job.output, "old");
      fs::remove(path(job.output + ".gunwale-resume"));
      writing_.cancelled = [&] {
        if (change && fs::exists(path(job.output + ".gunwale-resume"))) {
          std::exchange(change, nullptr)(path(job.output + ".gunwale-partial"));
        }
        return false;
      };
      EXPECT_TRUE(throws("during the run", [&] { run(job, false); }));
      writing_.cancelled = nullptr;
      EXPECT_EQ(content(job.output), "old");
      run(job, true);
      EXPECT_EQ(content(job.output), unbroken);
    }
  }
}

TEST(Checksum, DependsOnPlacesButNotOnParts) {
  constexpr std::int64_t kAcrossThePeriod = 0xFFFFFFFFLL - 2;
  for (const std::int64_t at : {std::int64_t{0}, kAcrossThePeriod, std::int64_t{1} << 50}) {
    EXPECT_EQ(checksum_part(at, "abcdef"), checksum_part(at + 1, "bcdef") ^ checksum_part(at, "a"));
    EXPECT_NE(checksum_part(at, "abcdef"), checksum_part(at + 1, "abcdef"));
  }
}

TEST_F(Resume, ANewRunReplacesBriefWorkOnly) {
  const Job& job = kJobs[6];
  stop_part_way(job);
  ResumeRecord saved = record(job);
  saved.seconds = 3600;
  save("out.csv.gunwale-resume", format_resume_record(saved));
  EXPECT_TRUE(throws("saved 60 minutes of work", [&] { run(job, false); }));
  ASSERT_TRUE(run_and_stop(job, true, 1));
  EXPECT_GE(record(job).seconds, 3600);

  saved.seconds = 5;
  save("out.csv.gunwale-resume", format_resume_record(saved));
  run(job, false);
  EXPECT_EQ(watched_->lowest, 0);
  EXPECT_EQ(file_count(), 3);
}

TEST_F(Resume, TheDraftIsOneRunsOwn) {
  WriteOptions writing{.resume = at_every_checkpoint(false)};
  for (const std::string& name : {std::string("out.csv"), std::string(251, 'n') + ".csv"}) {
    auto first = create_pair_file(path(name), writing);
    EXPECT_TRUE(
        throws("another run is writing it", [&] { create_pair_file(path(name), writing); }));
    EXPECT_EQ(file_count(), 1);
    first.reset();
    EXPECT_EQ(file_count(), 0);
  }
  writing.queries = open_input(save("out.csv.gunwale-partial", "1,2\n"));
  EXPECT_TRUE(throws("also the input", [&] { create_pair_file(path("out.csv"), writing); }));
  EXPECT_EQ(content("out.csv.gunwale-partial"), "1,2\n");
}

TEST_F(Resume, TheDraftIsAsPrivateAsTheResultThatItReplaces) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(save("out.npy", "old"), kPrivate);
  stop_part_way(kJobs[0]);
  EXPECT_EQ(fs::status(path("out.npy.gunwale-partial")).permissions(), kPrivate);
}

}  // namespace
}  // namespace gunwale::io::test
