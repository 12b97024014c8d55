// A libFuzzer target for each parser; --parser=NAME picks one. Any bytes must give values or an
// IoError, so every other exception is a finding.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <vector>

#include "io/checksum.hpp"
#include "io/formats.hpp"
#include "io/index_manifest.hpp"
#include "io/npy.hpp"
#include "io/resume_record.hpp"

namespace gunwale::io {
namespace {

class GivenBytes final : public Bytes {
 public:
  explicit GivenBytes(std::string_view content) : Bytes("input"), content_(content) {}
  [[nodiscard]] std::int64_t size() const override { return std::ssize(content_); }

 private:
  void read_inside(std::int64_t offset, std::span<char> into) override {
    std::copy_n(content_.data() + offset, into.size(), into.data());
  }

  std::string_view content_;
};

std::shared_ptr<Bytes> given(std::string_view content) {
  return std::make_shared<GivenBytes>(content);
}

void require(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(claim);
}

std::vector<char> read_rows(InputFile& file, std::int64_t first, std::int64_t count) {
  std::vector<char> values(count * file.features() * item_size(file.dtype()));
  file.read(first, Tensor::wrap(values.data(), {count, file.features()}, file.dtype()));
  return values;
}

/// An accepted file must give the same rows whole and in parts.
void read_all(InputFile& file) {
  if (file.rows() == 0 || file.features() == 0) return;
  const std::int64_t half = file.rows() / 2;
  const std::vector<char> late = read_rows(file, half, file.rows() - half);
  const std::vector<char> whole = read_rows(file, 0, file.rows());
  require(std::equal(late.rbegin(), late.rend(), whole.rbegin()), "rows depend on the range read");
  for (std::int64_t row = 0; file.has_labels() && row < file.rows(); ++row) file.label(row);
}

void read_all(StoredArray array) {
  ArrayInput file("input", std::move(array));
  read_all(file);
}

std::optional<std::string> array_name(unsigned choice) {
  return choice % 2 == 0 ? std::nullopt : std::optional<std::string>("a");
}

void fuzz_csv(unsigned choice, std::string_view content) {
  const std::array<std::vector<std::string>, 4> columns{{{}, {"2-"}, {"b", "1"}, {"2-3", "A"}}};
  const std::array<std::optional<bool>, 4> header{std::nullopt, true, false, std::nullopt};
  ReadOptions options{columns[choice % 4], header[choice / 4 % 4], {}, [](const auto&) {}};
  if ((choice & 16U) != 0) options.id_column = "1";
  if ((choice & 32U) != 0) options.decimal = ',';
  if ((choice & 64U) != 0) options.skip_rows = 1;
  if ((choice & 128U) != 0) options.encoding = "utf-16";
  const auto read_table = [&](std::string_view text) {
    return std::make_shared<ArrayInput>("input", read_csv(given(text), options));
  };
  const auto table = read_table(content);
  require(table->rows() > 0 && table->features() > 0, "an empty table was accepted");
  read_all(*table);

  // Lines that end in CR alone must give the same numbers.
  const auto is_ascii = [](char byte) { return byte >= ' ' || byte == '\t' || byte == '\n'; };
  if (options.encoding || !std::all_of(content.begin(), content.end(), is_ascii)) return;
  std::string other(content);
  std::replace(other.begin(), other.end(), '\n', '\r');
  try {
    const auto same = read_table(other);
    require(read_rows(*same, 0, same->rows()) == read_rows(*table, 0, table->rows()),
            "line ends change the numbers");
  } catch (const IoError&) {
    require(false, "line ends change what is accepted");
  }
}

/// Half of the inputs get the checksum that a fuzzer cannot guess.
void fuzz_manifest(unsigned choice, std::string_view content) {
  std::string text(content);
  if (choice % 2 == 0 && std::ranges::count(text, '[') + std::ranges::count(text, '{') < 100) {
    nlohmann::json json = nlohmann::json::parse(text, nullptr, false);
    if (!json.is_object()) return;
    json.erase("checksum");
    json["checksum"] = extend_crc(0, json.dump());
    text = json.dump();
  }
  const std::string written = write_manifest(read_manifest(text, "input"));
  try {
    const IndexManifest again = read_manifest(written, "input");
    require(write_manifest(again) == written, "a manifest changed");
    for (const auto& part : again.parts)
      require(is_part_file(part.file()), "a part leaves the folder");
  } catch (const IoError&) {
    require(false, "a manifest that was written cannot be read");
  }
}

void fuzz_npy(unsigned /*choice*/, std::string_view content) { read_all(read_npy(given(content))); }

void fuzz_npz(unsigned choice, std::string_view content) {
  read_all(read_npz(given(content), array_name(choice)));
}

/// Half of the inputs get the checksum that a fuzzer cannot guess.
void fuzz_resume(unsigned choice, std::string_view content) {
  std::string text(content);
  if (choice % 2 == 0) text += "crc " + std::to_string(extend_crc(0, content)) + '\n';
  const std::optional<ResumeRecord> record = read_resume_record(*given(text));
  if (!record) return;
  const std::string written = format_resume_record(*record);
  try {
    require(format_resume_record(read_resume_record(*given(written)).value()) == written,
            "a record changed");
  } catch (const IoError&) {
    require(false, "a record that was written cannot be read");
  }
}

void fuzz_safetensors(unsigned choice, std::string_view content) {
  read_all(read_safetensors(given(content), array_name(choice)));
}

void fuzz_vecs(unsigned choice, std::string_view content) {
  constexpr std::array kDtypes{Dtype::float32, Dtype::uint8, Dtype::int32};
  read_all(read_vecs(given(content), kDtypes[choice % kDtypes.size()]));
}

using Target = void (*)(unsigned choice, std::string_view content);

constexpr std::array<std::pair<std::string_view, Target>, 7> kTargets{{
    {"--parser=csv", fuzz_csv},
    {"--parser=manifest", fuzz_manifest},
    {"--parser=npy", fuzz_npy},
    {"--parser=npz", fuzz_npz},
    {"--parser=resume", fuzz_resume},
    {"--parser=safetensors", fuzz_safetensors},
    {"--parser=vecs", fuzz_vecs},
}};

Target chosen = nullptr;

}  // namespace
}  // namespace gunwale::io

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const char* argument : std::span(*argv, *argc)) {
    for (const auto& [flag, target] : gunwale::io::kTargets) {
      if (flag == argument) gunwale::io::chosen = target;
    }
  }
  if (gunwale::io::chosen != nullptr) return 0;
  std::fputs("pass --parser=NAME; scripts/fuzz.sh lists the names\n", stderr);
  std::exit(2);
}

/// The first byte chooses the options, and the rest is the file.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 2) return 0;
  try {
    gunwale::io::chosen(data[0], {reinterpret_cast<const char*>(data) + 1, size - 1});
  } catch (const gunwale::IoError&) {
    // A refusal is a right answer.
  }
  return 0;
}
