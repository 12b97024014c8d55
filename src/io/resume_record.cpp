#include "io/resume_record.hpp"

#include <algorithm>
#include <charconv>
#include <limits>

#include "io/checksum.hpp"
#include "io/text.hpp"

namespace gunwale::io {
namespace {

constexpr std::string_view kFormat = "gunwale-resume";
constexpr std::int64_t kVersion = 2;
constexpr std::int64_t kMaxBytes = std::int64_t{64} << 10;

/// Takes the text before the first `separator` off the front of `rest`.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view taken = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(taken.size() + 1, rest.size()));
  return taken;
}

class RecordParser {
 public:
  explicit RecordParser(Bytes& bytes)
      : name_(bytes.name()), text_(bytes.start(kMaxBytes)), rest_(text_) {}

  std::optional<ResumeRecord> parse() {
    const std::int64_t version = number(kFormat);
    if (version < kVersion) return std::nullopt;
    if (version > kVersion) {
      fail(name_, message("the record is of version {}, and this release reads version {}", version,
                          kVersion));
    }
    ResumeRecord record;
    while (rest_.starts_with("job ")) {
      std::string_view setting = field("job");
      const std::string name(take_until(setting, ' '));
      record.job[name] = setting;
    }
    record.seconds = number("seconds");
    record.state = {{number("rows"), number("band_rows"), number("band_columns")},
                    number("values"),
                    number("bytes"),
                    checksum("bytes_crc"),
                    {checksum("first_crc"), checksum("second_crc"), checksum("third_crc")}};
    const std::string_view summed(text_.data(), text_.size() - rest_.size());
    if (checksum("crc") != extend_crc(0, summed) || !rest_.empty()) refuse("its checksum is wrong");
    return record;
  }

 private:
  std::string_view field(std::string_view name) {
    std::string_view line = take_until(rest_, '\n');
    if (take_until(line, ' ') != name) refuse(message("the line {} is missing", excerpt(name)));
    return line;
  }

  std::int64_t number(std::string_view name,
                      std::int64_t most = std::numeric_limits<std::int64_t>::max()) {
    const std::string_view text = field(name);
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || end != text.data() + text.size() || value < 0 || value > most) {
      refuse(message("{} cannot be {}", name, excerpt(text)));
    }
    return value;
  }

  std::uint32_t checksum(std::string_view name) {
    return static_cast<std::uint32_t>(number(name, std::numeric_limits<std::uint32_t>::max()));
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(name_, message("the record is damaged: {}; delete it to start again", cause));
  }

  std::string name_;
  std::string text_;
  std::string_view rest_;
};

}  // namespace

std::string format_resume_record(const ResumeRecord& record) {
  std::string text = message("{} {}\n", kFormat, kVersion);
  for (const auto& [name, value] : record.job) text += message("job {} {}\n", name, value);
  const WriterState& state = record.state;
  text += message(
      "seconds {}\nrows {}\nband_rows {}\nband_columns {}\nvalues {}\nbytes {}\n"
      "bytes_crc {}\nfirst_crc {}\nsecond_crc {}\nthird_crc {}\n",
      record.seconds, state.checkpoint.rows, state.checkpoint.band_rows,
      state.checkpoint.band_columns, state.values, state.bytes, state.checksum,
      state.member_crcs[0], state.member_crcs[1], state.member_crcs[2]);
  return text + message("crc {}\n", extend_crc(0, text));
}

std::optional<ResumeRecord> read_resume_record(Bytes& bytes) { return RecordParser(bytes).parse(); }

}  // namespace gunwale::io
