// A progress bar on standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace gunwale::cli {

/// Appears only once the work has run for a moment, and erases itself at the end.
class ProgressBar {
 public:
  /// Whether standard error is a terminal that the result at `output` is not printed on.
  static bool suits(const std::string& output);

  explicit ProgressBar(std::string title) : title_(std::move(title)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(std::int64_t done, std::int64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  std::string title_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_draw_ = start_ + std::chrono::milliseconds(500);
  int drawn_width_ = 0;
};

}  // namespace gunwale::cli
