// Parquet and HDF5. pyarrow and h5py read them in a process of their own, gunwale/_columnar.py,
// which prints a line of JSON, the rows, and then each label after its length.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "io/formats.hpp"
#include "io/text.hpp"

extern char** environ;

namespace gunwale::io {
namespace {

/// The reader's status when what it printed last, after a zero byte, says why it stopped.
constexpr int kRefused = 3;

/// A program whose standard output is a pipe.
class Reader {
 public:
  Reader(std::vector<std::string> command, const std::string& file) {
    std::array<int, 2> ends{};
    if (::pipe(ends.data()) != 0) fail(file, "cannot open a pipe to read it through");
    for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    std::vector<char*> words(command.size() + 1);
    std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
    const int error = ::posix_spawnp(&id_, words[0], &actions, nullptr, words.data(), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);
    output_ = File::adopt(ends[0], file);
    if (error == 0) return;
    fail(file, message("reading it needs the program {}, which comes with: pip install "
                       "'gunwale[parquet,hdf5]'",
                       command[0]));
  }
  ~Reader() {
    if (id_ != 0) ::kill(id_, SIGKILL);
    wait();
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  File take_output() { return std::move(*output_); }

  /// The exit status, or -1 if it was killed.
  int wait() {
    int status = -1;
    while (id_ != 0 && ::waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

 private:
  pid_t id_ = 0;
  std::optional<File> output_;
};

std::shared_ptr<Labels> read_labels(Bytes& bytes, std::int64_t offset) {
  auto labels = std::make_shared<Labels>(bytes.name());
  std::string block;
  std::size_t at = 0;
  const auto take = [&](std::size_t count) {
    if (at + count > block.size()) {
      offset += static_cast<std::int64_t>(std::exchange(at, 0));
      block =
          bytes.read(offset, std::max<std::int64_t>(static_cast<std::int64_t>(count),
                                                    std::min(kBufferBytes, bytes.size() - offset)));
    }
    return std::string_view(block).substr(std::exchange(at, at + count), count);
  };
  while (offset + static_cast<std::int64_t>(at) < bytes.size())
    labels->append(take(load<std::uint32_t>(take(4), 0)));
  return labels;
}

}  // namespace

StoredArray read_columnar(const std::string& path, const std::string& format,
                          const std::optional<std::string>& name, const ReadOptions& options) {
  if (!options.only_if_text && (options.header || options.delimiter || options.decimal ||
                                options.skip_rows || options.encoding)) {
    throw InvalidArgument(path + ": it is no text table, but options for one are set");
  }
  std::vector<std::string> command{options.columnar_reader, "--format=" + format, "--path=" + path};
  if (name) command.push_back("--name=" + *name);
  if (options.id_column) command.push_back("--id-column=" + *options.id_column);
  if (name && !options.columns.empty() && !options.only_if_text)
    throw InvalidArgument(message("{}: :{} excludes --columns", path, *name));
  for (const std::string& column : options.columns) command.push_back("--column=" + column);

  Reader reader(std::move(command), path);
  const std::shared_ptr<Bytes> bytes = open_bytes(reader.take_output(), options.cancelled);
  if (const int status = reader.wait(); status != 0) {
    const std::int64_t length = std::min<std::int64_t>(bytes->size(), 8192);
    const std::string last = bytes->read(bytes->size() - length, length);
    fail(path, status == kRefused ? printable(last.substr(last.rfind('\0') + 1))
                                  : "its reader has failed");
  }
  const std::string start = bytes->start(std::int64_t{8} << 20);
  const std::size_t line_end = start.find('\n');
  try {
    const auto head = nlohmann::json::parse(start.substr(0, line_end));
    StoredArray array{bytes,
                      static_cast<std::int64_t>(line_end) + 1,
                      head.at("shape").get<Shape>(),
                      {parse_dtype(head.at("dtype").get<std::string>())}};
    array.table = {head.at("names").get<std::vector<std::string>>(),
                   read_labels(*bytes, array.offset + array.stored_bytes())};
    return array;
  } catch (const nlohmann::json::exception&) {
    fail(path, message("{} is not the reader of this release", options.columnar_reader));
  }
}

}  // namespace gunwale::io
