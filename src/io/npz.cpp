// .npz: a zip archive of .npy files.
#include "io/array_choice.hpp"
#include "io/formats.hpp"
#include "io/npy.hpp"
#include "io/zip_archive.hpp"

namespace gunwale::io {

StoredArray read_npz(const std::shared_ptr<Bytes>& bytes, const std::optional<std::string>& name) {
  constexpr std::string_view kSuffix = ".npy";
  ArrayChoice choice(bytes->name(), name);
  const ZipArchive archive(bytes);
  std::size_t chosen = 0;
  for (std::size_t index = 0; index < archive.members(); ++index) {
    const std::string_view member = archive.member_name(index);
    if (member.ends_with("/data.pkl")) {
      fail(bytes->name(),
           "a PyTorch checkpoint is a pickle, which is never loaded; save it as .safetensors");
    }
    if (member.starts_with("xl/") || member == "content.xml") {
      fail(bytes->name(), "workbooks are not supported; save the sheet as CSV");
    }
    if (member.ends_with(kSuffix) &&
        choice.offer(member.substr(0, member.size() - kSuffix.size()))) {
      chosen = index;
    }
  }
  return read_npy(archive.open(chosen, choice.confirm()));
}

}  // namespace gunwale::io
