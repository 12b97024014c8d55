#include "support/rerun.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <numbers>
#include <random>

namespace gunwale::test {
namespace {

std::mt19937_64 generator;
std::string case_name;
std::string variant_name;

std::string environment(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

void trace() {
  static const bool enabled = environment("GUNWALE_TEST_TRACE", "0") != "0";
  if (enabled) std::cerr << "  case: " << case_name << ' ' << variant_name << '\n';
}

class RerunListener : public testing::EmptyTestEventListener {
 public:
  explicit RerunListener(std::string program) : program_(std::move(program)) {}

  void OnTestStart(const testing::TestInfo& test) override {
    // Leaving out the parameter gives every device the same data.
    const std::string name = test.name();
    const std::string key = test.test_suite_name() + name.substr(0, name.find('/')) + seed_;
    std::seed_seq sequence(key.begin(), key.end());
    generator.seed(sequence);
    case_name.clear();
    variant_name.clear();
  }

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed() && !case_name.empty()) {
      std::cout << "  case: " << case_name << ' ' << variant_name << "\n\n";
    }
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    if (!test.result()->Failed()) return;
    std::cout << "  rerun: GUNWALE_TEST_SEED=" << seed_ << ' ' << program_
              << " --gtest_filter=" << test.test_suite_name() << '.' << test.name() << '\n';
  }

 private:
  std::string program_;
  std::string seed_ = environment("GUNWALE_TEST_SEED", "0");
};

}  // namespace

// The standard distributions differ between libraries; these do not.
double uniform() { return static_cast<double>(generator() >> 11) * 0x1p-53; }

double normal() {
  const double radius = std::sqrt(-2 * std::log1p(-uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

std::int64_t below(std::int64_t count) { return static_cast<std::int64_t>(generator() % count); }

void begin_case(std::string name) {
  case_name = std::move(name);
  begin_variant("");
}

void begin_variant(std::string name) {
  variant_name = std::move(name);
  trace();
}

}  // namespace gunwale::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new gunwale::test::RerunListener(argv[0]));
  return RUN_ALL_TESTS();
}
