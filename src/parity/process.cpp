#include "parity/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <mutex>

#include "core/fail.hpp"
#include "parity/protocol.hpp"

extern char** environ;

namespace gunwale::parity {
namespace {

using Clock = std::chrono::steady_clock;
using detail::message;

constexpr std::size_t kPrintedKept = 1500;
constexpr int kPollMilliseconds = 50;

/// Moves a descriptor above those that the worker is given, and keeps it from being inherited.
int set_aside(int descriptor) {
  const int moved = ::fcntl(descriptor, F_DUPFD_CLOEXEC, kChannel + 1);
  ::close(descriptor);
  return moved;
}

/// Gives a process that has closed its channel a second to finish dying.
void await_exit(int id) {
  for (int tries = 0; tries < 200; ++tries) {
    siginfo_t info{};
    if (::waitid(P_PID, id, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0) return;
    ::poll(nullptr, 0, 5);
  }
}

}  // namespace

Process::Process(const std::vector<std::string>& command, std::function<bool()> cancelled)
    : cancelled_(std::move(cancelled)) {
  // A worker that inherited another's channel would hide that one's death.
  static std::mutex spawning;
  const std::lock_guard lock(spawning);
  int channel[2] = {-1, -1};
  int printed[2] = {-1, -1};
  const bool opened = ::socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0 && ::pipe(printed) == 0;
  int error = opened ? 0 : errno;
  for (int* end : {&channel[0], &channel[1], &printed[0], &printed[1]}) *end = set_aside(*end);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&actions, printed[1], STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, printed[1], STDERR_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, channel[1], kChannel);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  if (opened) error = ::posix_spawnp(&id_, words[0], &actions, nullptr, words.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);

  for (const int end : {channel[1], printed[1]}) ::close(end);
  if (error != 0) {
    for (const int end : {channel[0], printed[0]}) ::close(end);
    detail::fail<DeviceError>("parity", "cannot run {}: {}", command[0], std::strerror(error));
  }
  channel_ = channel[0];
  printed_pipe_ = printed[0];
  for (const int end : {channel_, printed_pipe_}) ::fcntl(end, F_SETFL, O_NONBLOCK);
}

Process::~Process() {
  end();
  ::close(channel_);
  ::close(printed_pipe_);
}

Process::Answer Process::ask(std::string line, double seconds) {
  const auto start = Clock::now();
  if (!line.empty()) line += '\n';
  std::string_view unsent = line;
  std::string received;
  bool hears_printing = true;
  printed_.clear();
  while (true) {
    if (cancelled_ && cancelled_()) detail::fail<Cancelled>("parity", "cancelled");
    if (std::chrono::duration<double>(Clock::now() - start).count() > seconds) {
      end();
      return {State::timed_out, message("no answer within {} s", seconds) + printed_};
    }
    pollfd ends[] = {{channel_, static_cast<short>(POLLIN | (unsent.empty() ? 0 : POLLOUT)), 0},
                     {hears_printing ? printed_pipe_ : -1, POLLIN, 0}};
    if (::poll(ends, 2, kPollMilliseconds) <= 0) continue;
    if (ends[1].revents != 0) hears_printing = read_printed();
    if ((ends[0].revents & POLLOUT) != 0) {
      const ssize_t sent = ::send(channel_, unsent.data(), unsent.size(), MSG_NOSIGNAL);
      if (sent > 0) unsent.remove_prefix(sent);
    }
    if ((ends[0].revents & ~POLLOUT) == 0) continue;
    char buffer[1 << 16];
    const ssize_t count = ::read(channel_, buffer, sizeof buffer);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (count <= 0) break;
    received.append(buffer, count);
    if (received.back() == '\n') return {State::answered, std::move(received)};
  }
  await_exit(id_);
  const std::string ending = end();
  return {State::died, ending + printed_};
}

bool Process::read_printed() {
  char buffer[1 << 16];
  const ssize_t count = ::read(printed_pipe_, buffer, sizeof buffer);
  if (count > 0) printed_.append(buffer, count);
  if (printed_.size() > kPrintedKept) printed_.erase(0, printed_.size() - kPrintedKept);
  return count > 0;
}

std::string Process::end() {
  if (id_ == 0) return {};
  ::kill(id_, SIGKILL);
  int status = 0;
  while (::waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_ = 0;
  read_printed();
  printed_.erase(printed_.find_last_not_of('\n') + 1);
  if (!printed_.empty()) printed_.insert(0, "; it printed:\n");
  if (!WIFSIGNALED(status)) return message("the worker exited with status {}", WEXITSTATUS(status));
  return message("the worker died of signal {} ({})", WTERMSIG(status),
                 ::strsignal(WTERMSIG(status)));
}

}  // namespace gunwale::parity
