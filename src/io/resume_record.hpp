// What a stopped run leaves beside its unfinished result: which job it was, and how far it got.
#pragma once

#include <array>
#include <cstdint>
#include <map>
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
  /// For .npz: the CRC of each array so far.
  std::array<std::int64_t, 2> checksums{};
};

struct ResumeRecord {
  /// What decides the result's bytes. Names are single words, and values single lines.
  std::map<std::string, std::string> job{};
  /// The release and the kernels that began the work.
  std::string maker{};
  /// The time that the work has taken.
  std::int64_t seconds = 0;
  WriterState state{};
};

/// Lines of "field value": the format's name and version first, and a CRC of all the rest last.
std::string format_resume_record(const ResumeRecord& record);
ResumeRecord read_resume_record(Bytes& bytes);

}  // namespace gunwale::io
