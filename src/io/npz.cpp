// .npz: a zip archive of .npy files.
#include "io/array_choice.hpp"
#include "io/formats.hpp"
#include "io/npy.hpp"
#include "io/zip.hpp"

namespace gunwale::io {

StoredArray read_npz(const std::shared_ptr<Bytes>& bytes, const std::optional<std::string>& name) {
  constexpr std::string_view kSuffix = ".npy";
  ArrayChoice choice(bytes->name(), name);
  ZipEntry chosen;
  for_each_zip_entry(*bytes, [&](const ZipEntry& entry) {
    const std::string_view member = entry.name;
    if (member.ends_with("/data.pkl")) {
      fail(bytes->name(),
           "a PyTorch checkpoint is a pickle, which is never loaded; save it as .safetensors");
    }
    if (member.starts_with("xl/") || member == "content.xml") {
      fail(bytes->name(), "workbooks are not supported; save the sheet as CSV");
    }
    if (member.ends_with(kSuffix) &&
        choice.offer(member.substr(0, member.size() - kSuffix.size()))) {
      chosen = entry;
    }
  });
  return read_npy(open_zip_member(bytes, chosen, choice.confirm()));
}

}  // namespace gunwale::io
