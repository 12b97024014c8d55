// What a stopped run leaves beside its unfinished result: which job it was, and how far it got.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "gunwale/tiles.hpp"
#include "io/bytes.hpp"

namespace gunwale::io {

/// All that a writer needs to carry on.
struct WriterState {
  Checkpoint checkpoint{};
  /// The values that the checkpoint covers.
  std::int64_t values = 0;
  /// The length of the unfinished file.
  std::int64_t bytes = 0;
  /// Of the bytes that have been written; see `checksum_part`.
  std::uint32_t checksum = 0;
  /// For .npz: the CRC of each array so far.
  std::array<std::uint32_t, 3> member_crcs{};
};

struct ResumeRecord {
  /// What decides the result's bytes. Names are single words, and values single lines.
  std::map<std::string, std::string> job{};
  /// The time that the work has taken.
  std::int64_t seconds = 0;
  WriterState state{};
};

/// Lines of "field value": the format's name and version first, and a CRC of all the rest last.
std::string format_resume_record(const ResumeRecord& record);
/// Nothing for an earlier version, which has no checksum to vouch for its work.
std::optional<ResumeRecord> read_resume_record(Bytes& bytes);

}  // namespace gunwale::io
