// Finds the file that a name means, and its format.
#include <array>
#include <filesystem>
#include <locale>

#include "io/formats.hpp"
#include "io/npy.hpp"
#include "io/text.hpp"
#include "io/zip_records.hpp"

namespace gunwale::io {
namespace {

namespace fs = std::filesystem;

struct Location {
  std::string path;
  std::optional<std::string> array;
};

/// Both file names and array names may hold colons, so the longest path that exists wins.
Location locate(const std::string& name) {
  for (std::size_t end = name.size(); end != 0 && end != std::string::npos;
       end = name.rfind(':', end - 1)) {
    const std::string path = name.substr(0, end);
    std::error_code ignored;
    if (path != "-" && !fs::exists(path, ignored)) continue;
    if (end == name.size()) break;
    return {path, name.substr(end + 1)};
  }
  return {name, std::nullopt};
}

void refuse_foreign_formats(const Bytes& bytes, std::string_view start) {
  struct Signature {
    std::string_view magic;
    std::string_view advice;
  };
  constexpr std::array<Signature, 6> kSignatures{{
      {"\x1F\x8B", "it is compressed with gzip; unpack it, or pipe it in as -"},
      {"\x28\xB5\x2F\xFD", "it is compressed with zstd; unpack it, or pipe it in as -"},
      {"\x89HDF", "HDF5 cannot be read from a pipe; name the file"},
      {"PAR1\x15", "Parquet cannot be read from a pipe; name the file"},
      {"\xD0\xCF\x11\xE0", "workbooks are not supported; save the sheet as CSV"},
      {"version https://git-lfs", "it is a Git LFS pointer, not the data; run git lfs pull"},
  }};
  for (const Signature& signature : kSignatures) {
    if (start.starts_with(signature.magic)) fail(bytes.name(), signature.advice);
  }
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    fail(bytes.name(), "it is a pickle, which is never loaded; save the array as .npy");
  }
}

/// A header length below 2^32, then the brace that opens the header.
bool starts_like_safetensors(std::string_view start) {
  return start.size() > 8 && load<std::uint32_t>(start, 4) == 0 && start[8] == '{';
}

std::optional<Dtype> vecs_dtype(std::string_view extension) {
  if (extension == ".fvecs") return Dtype::float32;
  if (extension == ".bvecs") return Dtype::uint8;
  if (extension == ".ivecs") return Dtype::int32;
  return std::nullopt;
}

void require_valid(const ReadOptions& options) {
  // These are parts of numbers, quotes or comments.
  const auto is_taken = [](char byte) { return std::string_view("\"#+-.").find(byte) != kNowhere; };
  if (const std::optional<char> byte = options.delimiter) {
    const bool is_punctuation = std::ispunct(*byte, std::locale::classic()) && !is_taken(*byte);
    if (!is_punctuation && byte != ' ' && byte != '\t') {
      throw InvalidArgument(message("{} cannot be the delimiter", excerpt({&*byte, 1})));
    }
  }
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    throw InvalidArgument("the decimal mark is a point or a comma");
  }
  if (options.encoding == "") throw InvalidArgument("the encoding needs a name");
  if (options.skip_rows.value_or(0) < 0 || options.threads < 0) {
    throw InvalidArgument("the rows to skip and the threads cannot be negative");
  }
}

}  // namespace

std::shared_ptr<InputFile> open_input(const std::string& name, const ReadOptions& options) {
  require_valid(options);
  const Location location = locate(name);
  const bool piped = location.path == "-";
  const std::string path = piped ? "/dev/stdin" : location.path;
  const std::shared_ptr<Bytes> bytes =
      open_bytes(piped ? File::standard_input() : File::open_to_read(path), options.cancelled);
  if (bytes->size() == 0) fail(bytes->name(), "the file is empty");

  // Content decides where the format has a signature, so pipes and misnamed files work too.
  const std::string start = bytes->start(32);
  const std::string extension = lowercase(fs::path(path).extension().string());
  const std::optional<Dtype> vecs = vecs_dtype(extension);
  const auto input = [&](StoredArray array) {
    if (!array.table && !options.only_if_text && options.describe_a_table()) {
      throw InvalidArgument(bytes->name() + ": it is no text table, but options for one are set");
    }
    return std::make_shared<ArrayInput>(path, std::move(array));
  };
  if (!vecs) {
    if (starts_like_safetensors(start)) return input(read_safetensors(bytes, location.array));
    // An HDF5 file may start with a block of the user's own.
    const bool is_parquet = start.starts_with("PAR1\x15") || extension == ".parquet";
    const bool is_hdf5 = start.starts_with("\x89HDF") || extension == ".h5" || extension == ".hdf5";
    if ((is_parquet || is_hdf5) && !piped && fs::is_regular_file(path) &&
        !start.starts_with("version https")) {
      return input(read_columnar(path, is_parquet ? "parquet" : "hdf5", location.array, options));
    }
    refuse_foreign_formats(*bytes, start);
  }
  if (!start.starts_with(kNpyMagic)) {
    if (start.starts_with(kZipLocalHeader) || extension == ".npz") {
      return input(read_npz(bytes, location.array));
    }
    if (extension == ".safetensors") return input(read_safetensors(bytes, location.array));
  }
  if (location.array) {
    fail(bytes->name(),
         message("only .npz, .safetensors, Parquet and HDF5 files have named arrays; drop :{}",
                 *location.array));
  }
  if (start.starts_with(kNpyMagic) || extension == ".npy") return input(read_npy(bytes));
  if (vecs) return input(read_vecs(bytes, *vecs));
  return input(read_csv(bytes, options));
}

}  // namespace gunwale::io
