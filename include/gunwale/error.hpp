// Every failure that Gunwale reports. Messages start with the op's name.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace gunwale {

// Exception types keep default visibility so that they can be caught across shared objects.
#pragma GCC visibility push(default)

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A shape, option or value that the op cannot take.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// An index outside its range.
class OutOfRange : public Error {
 public:
  using Error::Error;
};

/// An op, dtype and device combination that the op table does not list.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// A failure reported by a device's driver, or a device that is not there.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A file that cannot be read, understood or written.
class IoError : public Error {
 public:
  using Error::Error;
};

/// The call stopped because `Context::cancelled` returned true.
class Cancelled : public Error {
 public:
  using Error::Error;
};

/// The size limit that stops a call from growing. All but the last are fields of `Limits`.
enum class Limit : std::uint8_t { none, memory, available, max_buffer, max_elements, max_pairs };

/// Any size limit was passed. The device stays usable.
class OutOfMemory : public Error {
 public:
  OutOfMemory(const std::string& message, std::int64_t needed_bytes, Limit limit,
              std::int64_t max_rows)
      : Error(message), needed_bytes_(needed_bytes), limit_(limit), max_rows_(max_rows) {}

  /// Saturates at the largest int64.
  [[nodiscard]] std::int64_t needed_bytes() const { return needed_bytes_; }
  [[nodiscard]] Limit limit() const { return limit_; }
  /// The most rows of the first input that fit; -1 when fewer rows are not known to help.
  [[nodiscard]] std::int64_t max_rows() const { return max_rows_; }

 private:
  std::int64_t needed_bytes_;
  Limit limit_;
  std::int64_t max_rows_;
};

#pragma GCC visibility pop

/// The enumerator's own spelling, such as "max_elements".
std::string to_string(Limit limit);

}  // namespace gunwale
