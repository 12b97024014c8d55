// A worker process, and a deadline on everything that is asked of it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace gunwale::parity {

class Process {
 public:
  enum class State : std::uint8_t { answered, died, timed_out };
  struct Answer {
    State state;
    /// The line; or else how the process ended, and the last of what it printed.
    std::string text;
  };

  /// Throws DeviceError if the program cannot be run.
  Process(const std::vector<std::string>& command, std::function<bool()> cancelled);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Sends `line`, unless it is empty, and waits for one in return. Without an answer the process
  /// is gone. Throws Cancelled.
  Answer ask(std::string line, double seconds);

 private:
  /// False once there is no more to read for now.
  bool read_printed();
  /// Kills the process if it still runs, and says how it ended.
  std::string end();

  std::function<bool()> cancelled_;
  int id_ = 0;
  int channel_ = -1;
  int printed_pipe_ = -1;
  std::string printed_;
};

}  // namespace gunwale::parity
