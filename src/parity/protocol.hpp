// What the runner and a worker say to each other: one line of JSON for each message, on file
// descriptor 3. A worker greets, then answers each request. It makes calls and judges nothing.
// python/gunwale/_parity speaks the same protocol.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parity/case.hpp"
#include "parity/parity.hpp"

namespace gunwale::parity {

inline constexpr int kChannel = 3;

struct Greeting {
  Target target{};
  int64_t available_bytes = 0;
  /// PyTorch's worker lists the ops that it has, as "op" or "op:variant".
  std::vector<std::string> ops{};
  /// Why the worker cannot start, if it cannot.
  std::string error{};
};

struct Request {
  Invocation call;
  /// For each output: the number of elements after which it should repeat, or 0.
  std::vector<int64_t> periods{};
  /// The memory that a huge case needs; else 0.
  int64_t bytes = 0;
  /// Asks PyTorch's worker for `opinfo` and `script`, and not to make the call.
  bool describe = false;
};

struct Output {
  Shape shape{};
  Shape strides{};
  /// It lies in the storage of the first array argument.
  bool shares_storage = false;
  /// The elements on one axis, or one period of them. If a later period differs from the first,
  /// two more follow: the least and the greatest of each part in each place. NaN sticks in both.
  std::vector<Array> readings{};
  /// Where the first and the last period that differ begin.
  int64_t first_differing = 0;
  int64_t last_differing = 0;
};

struct Reply {
  std::vector<Output> outputs{};
  std::string error_type{};
  std::string error_message{};
  /// The call returned, and the error came when its queue was waited for.
  bool error_from_queue = false;
  /// Describes a write outside the outputs.
  std::string overrun{};
  /// Why the device no longer works. The worker must be replaced.
  std::string broken{};
  std::string opinfo{};
  std::string script{};
};

// Decoding throws std::exception for a line that is not such a message.
std::string encode(const Greeting& greeting);
std::string encode(const Request& request);
std::string encode(const Reply& reply);
Greeting decode_greeting(const std::string& line);
Request decode_request(const std::string& line);
Reply decode_reply(const std::string& line);

/// A JSON string, with bytes that are not UTF-8 replaced.
std::string json_string(const std::string& text);

}  // namespace gunwale::parity
