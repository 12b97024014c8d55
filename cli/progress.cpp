#include "progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace gunwale::cli {
namespace {

constexpr int kBarWidth = 24;
constexpr auto kDrawInterval = std::chrono::milliseconds(100);

std::string format_duration(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(std::min(seconds, 1e12)));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

}  // namespace

bool ProgressBar::suits(const std::string& output) {
  return ::isatty(STDERR_FILENO) != 0 && (output != "-" || ::isatty(STDOUT_FILENO) == 0);
}

ProgressBar::~ProgressBar() {
  if (drawn_width_ > 0) std::fprintf(stderr, "\r%*s\r", drawn_width_, "");
}

void ProgressBar::update(std::int64_t done, std::int64_t total) {
  const Clock::time_point now = Clock::now();
  if (now < next_draw_ || done <= 0 || total <= 0) return;
  next_draw_ = now + kDrawInterval;

  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const std::string line = fmt::format(
      "{} [{:-<{}}] {:3}%  {} left", title_, std::string(static_cast<int>(share * kBarWidth), '#'),
      kBarWidth, static_cast<int>(share * 100), format_duration(elapsed * (1 - share) / share));
  drawn_width_ = std::max(drawn_width_, static_cast<int>(line.size()));
  std::fprintf(stderr, "\r%-*s", drawn_width_, line.c_str());
}

}  // namespace gunwale::cli
