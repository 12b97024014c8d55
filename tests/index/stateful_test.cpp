// Random changes, saves and searches, beside a plain map from ids to rows.
#include <atomic>
#include <filesystem>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

using Ids = std::vector<std::int64_t>;
constexpr std::int64_t kFeatures = 24;

SUITE_ON_EVERY_DEVICE(ChangingIndexes);

class Trial {
 public:
  Trial(Data data, bool drifts, DistanceOptions options, std::optional<std::int64_t> resident,
        Device home)
      : pool_(random_rows(30'000, kFeatures, Dtype::float32, data)),
        drifts_(drifts),
        options_(std::move(options)),
        resident_(resident),
        home_(home),
        index_(pool_.slice(0, 0, 0), options_, {.resident = resident}),
        random_(static_cast<int>(data)) {
    std::filesystem::remove_all(folder_);
  }
  ~Trial() { std::filesystem::remove_all(folder_); }

  void step() {
    const std::int64_t action = below(20);
    if (action < 4 || model_.empty()) return add(below(3) == 0 ? below(1500) : below(30), {});
    if (action < 6) {
      for (int i = 0; i < 70; ++i) add(1, {});
      return;
    }
    if (action < 9) return add_under(some_ids(below(3) == 0 ? 300 : 5));
    if (action < 12) return remove(some_ids(below(4) == 0 ? std::ssize(model_) / 2 : 3));
    if (action < 13) return choose(some_ids(std::ssize(model_) / (1 + below(40))));
    if (action < 15) return save();
    search(action < 17);
  }

  void check_contents() const {
    const Ids ids = ids_of(false);
    EXPECT_EQ(index_.ids().to_vector<std::int64_t>(), ids);
    EXPECT_TRUE(same_bits(index_.rows(), rows_of(ids)));
  }

 private:
  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(random_() % end); }

  Tensor draw(std::int64_t count) {
    const std::int64_t first = below(pool_.size(0) - count);
    Tensor rows = copy_of(pool_.slice(0, first, first + count));
    if (drifts_ && below(60) == 0) offset_ += 1000;
    for (float& value : std::span(rows.data<float>(), rows.numel())) value += offset_;
    return rows;
  }

  /// Mostly ids that are there, with some that have gone and some that never were.
  Ids some_ids(std::int64_t count) {
    const Ids all = ids_of(false);
    std::set<std::int64_t> chosen;
    for (std::int64_t i = 0; i <= count; ++i)
      chosen.insert(below(8) > 0 ? all[below(std::ssize(all))] : below(next_id_ + 50));
    Ids ids(chosen.begin(), chosen.end());
    std::ranges::shuffle(ids, random_);
    return ids;
  }

  void add(std::int64_t count, const Ids& given) {
    const Tensor rows = draw(count);
    const auto ids = index_.add(rows.to(home_), {given.empty() ? Tensor() : indices(given)})
                         .to_vector<std::int64_t>();
    for (std::int64_t i = 0; i < count; ++i) {
      ASSERT_EQ(ids[i], given.empty() ? next_id_ : given[i]);
      model_[ids[i]] = rows.select(0, i);
      next_id_ = std::max(next_id_, ids[i] + 1);
    }
  }
  void add_under(const Ids& ids) { add(std::ssize(ids), ids); }

  void remove(const Ids& ids) {
    std::int64_t count = 0;
    for (const std::int64_t id : ids) count += static_cast<std::int64_t>(model_.erase(id));
    EXPECT_EQ(index_.remove(indices(ids).to(home_)), count);
  }

  void choose(const Ids& ids) {
    chosen_ = {ids.begin(), ids.end()};
    selection_.emplace(indices(ids));
  }

  void save() {
    index_.save(folder_);
    if (below(2) == 0) index_ = Index::open(folder_, {*options_.device, resident_});
    check_contents();
  }

  [[nodiscard]] Ids ids_of(bool filtered) const {
    Ids ids;
    for (const auto& [id, row] : model_) {
      if (!filtered || chosen_.contains(id)) ids.push_back(id);
    }
    return ids;
  }

  [[nodiscard]] Tensor rows_of(const Ids& ids) const {
    Tensor rows = Tensor::empty({std::ssize(ids), kFeatures}, Dtype::float32);
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
      std::copy_n(model_.at(ids[i]).data<float>(), kFeatures, rows.data<float>() + i * kFeatures);
    }
    return rows;
  }

  /// As rows of `ids`, and past them for an id that is not there.
  static Tensor places(const Tensor& found, const Ids& ids) {
    Ids values = found.to_vector<std::int64_t>();
    for (std::int64_t& id : values) id = std::ranges::find(ids, id) - ids.begin();
    return Tensor::from_values(values, found.shape());
  }

  void search(bool filtered) {
    filtered = filtered && selection_;
    const Ids ids = ids_of(filtered);
    if (std::ssize(ids) < 30) return;
    Problem p = make_problem(draw(below(3) == 0 ? 9 : 1), rows_of(ids), options_);
    SearchOptions how{.only = filtered ? selection_ : std::nullopt};
    const auto as_ids = [&](const Tensor& rows) {
      Ids values = rows.to_vector<std::int64_t>();
      for (std::int64_t& row : values) row = ids[row];
      return Tensor::from_values(values, rows.shape());
    };
    if (below(2) == 0) {
      p.options.exclude = random_exclusions(p, below(2) == 0 ? 10 : std::ssize(ids) / 3);
      how.exclude = {p.options.exclude.offsets, as_ids(p.options.exclude.indices)};
    }
    const Tensor queries = p.x.to(home_);
    const std::int64_t k = 1 + below(8);
    const Neighbors nearest = index_.knn(queries, k, how);
    const Neighbors by_place{nearest.distances, places(nearest.indices, ids)};
    EXPECT_TRUE(is_knn(by_place, p, k));
    EXPECT_TRUE(same_bits(by_place, knn(p.x, p.y, k, p.options)));

    const double radius = radius_holding(0.01, p);
    const RadiusNeighbors within = index_.radius_neighbors(queries, radius, how);
    EXPECT_TRUE(
        is_radius({within.offsets, places(within.indices, ids), within.distances}, p, radius));
    const Tensor targets = random_targets(p, 2);
    EXPECT_TRUE(is_rank(index_.rank(queries, as_ids(targets), how), p, targets));
  }

  Tensor pool_;
  bool drifts_;
  float offset_ = 0;
  DistanceOptions options_;
  std::optional<std::int64_t> resident_;
  Device home_;
  Index index_;
  std::mt19937_64 random_;
  std::string folder_ =
      testing::TempDir() + "gunwale-index-" + std::to_string(std::random_device()());
  std::map<std::int64_t, Tensor> model_;
  std::int64_t next_id_ = 0;
  std::set<std::int64_t> chosen_;
  std::optional<Selection> selection_;
};

TEST_P(ChangingIndexes, FollowAPlainModel) {
  constexpr std::array kMetrics{Metric::euclidean, Metric::cosine, Metric::inner_product,
                                Metric::cityblock};
  // Everything on the device, the codes alone, and not even those.
  const std::array<std::optional<std::int64_t>, 3> budgets{std::nullopt, 200'000, 20'000};
  std::size_t turn = 0;
  for (const Data data : {Data::typical, Data::offset, Data::clusters, Data::duplicates,
                          Data::outliers, Data::grid, Data::uniform}) {
    for (int repeat = 0; repeat < (device().type == DeviceType::vulkan ? 1 : 2); ++repeat, ++turn) {
      DistanceOptions chosen = options({kMetrics[turn % kMetrics.size()]});
      chosen.device = device();
      begin_variant(to_string(data) + ", " + to_string(chosen.metric) + ", budget " +
                    std::to_string(turn % budgets.size()));
      Trial trial(data, data == Data::uniform, chosen, budgets[turn % budgets.size()], home());
      for (int step = 0; step < 70 && !HasFailure(); ++step) trial.step();
      trial.check_contents();
    }
  }
}

// Each change gives four ids one new value, so a torn view would show.
TEST_P(ChangingIndexes, ReadersSeeWholeChanges) {
  DistanceOptions chosen = options();
  chosen.device = device();
  Index index(random_rows(2000, kFeatures, Dtype::float32, Data::offset), chosen);
  const Tensor moved = indices({5, 700, 1200, 1999});
  index.add(filled(0, {4, kFeatures}), {moved});
  const Selection selection(indices({5, 700, 1200, 1999, 3, 4}));
  const std::string folder =
      testing::TempDir() + "gunwale-index-" + std::to_string(std::random_device()());
  std::atomic<bool> is_done = false;
  const auto read = [&](bool filters) {
    do {
      const Neighbors found = index.knn(
          filled(-1, {kFeatures}), 4, {.only = filters ? std::optional(selection) : std::nullopt});
      const auto distances = found.distances.to_vector<double>();
      ASSERT_TRUE(same_bits(found.indices, moved));
      ASSERT_EQ(distances.front(), distances.back());
      const auto values = index.get(moved).to_vector<double>();
      ASSERT_EQ(values.front(), values.back());
    } while (!is_done);
  };
  {
    const std::jthread plain(read, false);
    const std::jthread filtered(read, true);
    const std::jthread saver([&] {
      for (int i = 0; i < 5; ++i) index.save(folder);
    });
    for (int n = 1; n <= 200; ++n) {
      index.add(filled(n / 100.0, {4, kFeatures}), {moved});
      index.remove(indices({3 * n + 6, 3 * n + 7, 3 * n + 8}));
    }
    is_done = true;
  }
  EXPECT_EQ(index.size(), 1400);
  const auto saved = Index::open(folder).get(moved).to_vector<double>();
  EXPECT_EQ(saved.front(), saved.back());
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace gunwale::test
