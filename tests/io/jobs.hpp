// Small jobs from files to a file, run as the command runs them.
#pragma once

#include <unistd.h>

#include <random>

#include "files.hpp"
#include "gunwale/distance.hpp"
#include "gunwale/neighbors.hpp"

namespace gunwale::io::test {

/// Thousands of saves would wait for a disk, so the folder is in memory where that is possible.
class JobTest : public FileTest {
 protected:
  void SetUp() override {
    ::access("/dev/shm", W_OK) == 0 ? make_folder("/dev/shm") : FileTest::SetUp();
  }
};

struct Job {
  std::string op;
  std::string output;
};

inline const std::vector<Job> kJobs{
    {"cdist", "out.npy"}, {"cdist", "out.csv"}, {"pdist", "out.npy"}, {"pdist", "out.tsv"},
    {"knn", "out.npz"},   {"knn", "out.csv"},   {"radius", "out.csv"}};

/// A table of three features, with labels if they have a prefix.
inline std::string random_table(int rows, const std::string& label_prefix = "") {
  std::mt19937 random(rows);
  std::string text;
  for (int row = 0; row < rows; ++row) {
    if (!label_prefix.empty()) text += label_prefix + std::to_string(row) + ',';
    for (const char end : {',', ',', '\n'}) text += "0." + std::to_string(random() % 1000) + end;
  }
  return text;
}

inline ResumeOptions at_every_checkpoint(bool continues) {
  return {.continues = continues, .interval = std::chrono::milliseconds(0)};
}

/// `x` and `y` are what the op reads, and `writing` has what the result is made from.
inline void run_job(const std::string& op, const Rows& x, const Rows& y, const std::string& output,
                    WriteOptions writing, const DistanceOptions& options) {
  if (op == "knn") {
    const auto file = create_neighbor_file(output, writing);
    knn(x, y, 2, *file, options);
    return file->commit();
  }
  if (op == "radius") {
    const auto file = create_pair_file(output, writing);
    radius_neighbors(x, y, 0.5, *file, options);
    return file->commit();
  }
  if (op == "pdist") writing.base = nullptr;
  const auto file = create_distance_file(output, writing);
  op == "pdist" ? pdist(x, *file, options) : cdist(x, y, *file, options);
  file->commit();
}

}  // namespace gunwale::io::test
