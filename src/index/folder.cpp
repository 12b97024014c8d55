// An index in a folder: a log of parts, and a manifest that is replaced in one step.
#include <filesystem>

#include "index/part_file.hpp"

namespace gunwale {
namespace detail {
namespace {

namespace fs = std::filesystem;
using io::File;
using Manifest = io::IndexManifest;

/// From this many parts on, a save also takes in the latest ones.
constexpr std::size_t kMostParts = 16;

class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {
    if (path_.empty() || path_.find('\0') != std::string::npos)
      throw InvalidArgument("the folder of an index needs a name");
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string operator/(std::string_view name) const {
    return (fs::path(path_) / name).string();
  }
  [[nodiscard]] std::string manifest_path() const { return *this / "index.json"; }
  [[nodiscard]] bool has_manifest() const { return File::exists(manifest_path().c_str()); }

  /// The same for any way to spell it.
  [[nodiscard]] std::string identity() const {
    std::error_code ignored;
    return fs::canonical(path_, ignored).string();
  }

  [[nodiscard]] Manifest manifest() const {
    const auto bytes = io::open_bytes(File::open_to_read(manifest_path()), {});
    if (bytes->size() > io::kMostManifestBytes)
      io::fail(bytes->name(), "it is too large to be the manifest of an index");
    return io::read_manifest(bytes->read(0, bytes->size()), bytes->name());
  }

  void create() const {
    std::error_code error;
    const bool is_new = fs::create_directories(path_, error);
    if (error) io::fail(path_, message("cannot make the folder: {}", error.message()));
    if (is_new) File::open_to_read(*this / "..").sync();
  }

  void sync() const { File::open_to_read(path_).sync(); }

  /// Those of earlier indexes, and of saves that were stopped.
  void discard_parts_but(const std::vector<Manifest::Part>& kept) const {
    std::error_code error;
    for (fs::directory_iterator at(path_, error); !error && at != fs::directory_iterator();
         at.increment(error)) {
      const std::string name = at->path().filename().string();
      if (io::is_part_file(name) && std::ranges::count(kept, name, &Manifest::Part::file) == 0)
        File::discard(at->path().c_str());
    }
  }

 private:
  std::string path_;
};

Manifest describe_index(const IndexState& state, const Snapshot& snapshot) {
  const DistanceOptions& options = snapshot.schema->options();
  const RowSet::Kind& kind = snapshot.schema->kind();
  Manifest manifest{kind.features, kind.dtype,     options.metric,
                    options.p,     options.packed, options.dtype};
  for (const auto& [name, member] : kParameters) {
    if ((options.*member).defined()) manifest.parameters.emplace_back(name);
  }
  manifest.feature_names = state.feature_names;
  manifest.rows = snapshot.size;
  manifest.next_id = snapshot.next_id;
  return manifest;
}

/// The parts that a save can leave as they are, or none. The ids of the others join `changed`.
std::vector<Manifest::Part> parts_to_keep(const Folder& folder, std::vector<Manifest::Part> parts,
                                          int64_t rows, std::vector<int64_t>& changed,
                                          const Context& context) {
  int64_t entries = std::ssize(changed);
  for (const Manifest::Part& part : parts) entries += part.entries();
  if (entries > 2 * rows) return {};
  try {
    for (const Manifest::Part& part : parts) PartFile(folder / part.file(), part);
    // Like the digits of a counter, so that an entry is rewritten a few times in all.
    for (int taken = 0; parts.size() > 1 && !changed.empty() &&
                        (parts.size() >= kMostParts ||
                         (taken > 0 && parts.back().entries() <= 2 * std::ssize(changed)));
         ++taken) {
      const PartFile file(folder / parts.back().file(), parts.back());
      file.verify(context);
      for (const Tensor& ids : {file.ids(), file.removed()})
        changed.insert(changed.end(), ids.data<int64_t>(), ids.data<int64_t>() + ids.numel());
      parts.pop_back();
    }
  } catch (const IoError&) {
    // A part is lost or damaged, and the index has all that it held.
    return {};
  }
  return parts;
}

void save_locked(Call& call, IndexState& state, const Folder& folder, bool replaces) {
  SavedState& saved = state.saved;
  const std::shared_ptr<const Snapshot> snapshot = state.snapshot();
  const std::optional<Manifest> there =
      folder.has_manifest() ? std::optional(folder.manifest()) : std::nullopt;
  const auto known = saved.stamps.find(folder.identity());
  if (there && (known != saved.stamps.end() ? known->second != there->stamp() : !replaces)) {
    io::fail(folder.path(),
             "another writer has saved there meanwhile; open it again and repeat the changes, or "
             "save to another folder");
  }
  folder.discard_parts_but(there ? there->parts : std::vector<Manifest::Part>());

  Manifest manifest = describe_index(state, *snapshot);
  std::vector<int64_t> changed = saved.changed;
  std::ranges::sort(changed);
  changed.erase(std::unique(changed.begin(), changed.end()), changed.end());
  if (there && there->stamp() == saved.last_stamp)
    manifest.parts = parts_to_keep(folder, there->parts, snapshot->size, changed, call.context());
  const bool is_whole = manifest.parts.empty();
  if (!is_whole && changed.empty()) return;

  SubsetBuilder added(*snapshot);
  std::vector<int64_t> removed;
  for (const int64_t id : is_whole ? std::span<int64_t>() : changed) {
    const Slot slot = snapshot->find(id);
    slot < 0 ? removed.push_back(id) : added.add(slot);
  }
  Manifest::Part& part = manifest.parts.emplace_back(Manifest::Part{io::new_stamp()});
  const std::string path = folder / part.file();
  const std::string draft = folder / "index.json.partial";
  try {
    write_part(call, File::create(path, path), state, is_whole ? Subset(*snapshot) : added.build(),
               removed, is_whole, part);
    File::discard(draft.c_str());
    const File file = File::create(draft, folder.manifest_path());
    file.write_at(0, io::write_manifest(manifest));
    file.sync();
    folder.sync();
    File::rename(draft, folder.manifest_path(), folder.manifest_path());
  } catch (...) {
    File::discard(path.c_str());
    File::discard(draft.c_str());
    throw;
  }
  saved.stamps[folder.identity()] = saved.last_stamp = manifest.stamp();
  saved.changed = {};
  // The old parts must outlast the old manifest on the disk too.
  folder.sync();
  folder.discard_parts_but(manifest.parts);
}

/// A save may remove the parts of a manifest just after it has been read.
std::vector<PartFile> open_parts(const Folder& folder, Manifest& manifest) {
  while (true) {
    try {
      std::vector<PartFile> files;
      files.reserve(manifest.parts.size());
      for (const Manifest::Part& part : manifest.parts)
        files.emplace_back(folder / part.file(), part);
      return files;
    } catch (const IoError&) {
      const std::string stamp = manifest.stamp();
      manifest = folder.manifest();
      if (manifest.stamp() == stamp) throw;
    }
  }
}

std::shared_ptr<IndexState> replay(const Manifest& manifest, const std::vector<PartFile>& files,
                                   const OpenOptions& options) {
  DistanceOptions metric{.metric = manifest.metric,
                         .p = manifest.p,
                         .dtype = manifest.distance_dtype,
                         .device = options.device,
                         .context = options.context,
                         .packed = manifest.packed};
  for (const auto& [name, member] : kParameters) {
    if (std::ranges::count(manifest.parameters, name) > 0)
      metric.*member = files.front().read(name, Dtype::float64);
  }
  auto state = std::make_shared<IndexState>(
      "open", Tensor::empty({0, manifest.features}, manifest.dtype), metric,
      IndexOptions{.resident = options.resident, .feature_names = manifest.feature_names});
  int64_t total = 0;
  for (const Manifest::Part& part : manifest.parts) total += part.rows;
  int64_t done = 0;
  Context context = options.context;
  if (context.progress)
    context.progress = [&](int64_t more, int64_t /*of_part*/) {
      options.context.progress(done + more, total);
    };
  for (const PartFile& file : files) {
    const Rows rows = file.rows(manifest.features, manifest.dtype);
    RowNames names{file.ids(), file.labels()};
    if (names.labels.empty() && state->has_labels()) names.labels.resize(rows.shape()[0]);
    state->write("open", context, [&](Call& call) {
      const int64_t later = std::max<int64_t>(0, manifest.rows - done - rows.shape()[0]);
      state->add(call, rows, names, later);
      done += rows.shape()[0];
    });
    state->write(
        "open",
        {.stream = context.stream, .allocator = context.allocator, .threads = context.threads},
        [&](Call& call) {
          state->remove(call, file.removed().to_vector<int64_t>(),
                        &file == &files.back() ? manifest.next_id : 0);
        });
  }
  return state;
}

}  // namespace

void save_index(IndexState& state, const std::string& folder, const SaveOptions& options) {
  const Folder place(folder);
  state.write("save", options.context, [&](Call& call) {
    place.create();
    const File lock = File::open_locked(place / "index.lock", folder);
    save_locked(call, state, place, options.replaces);
    call.finish();
  });
}

std::shared_ptr<IndexState> open_index(const std::string& folder, const OpenOptions& options) {
  const Folder place(folder);
  if (!place.has_manifest()) {
    io::fail(folder, File::exists(folder.c_str())
                         ? "it is not the folder of an index: it has no index.json"
                         : "there is no such folder");
  }
  Manifest manifest = place.manifest();
  const std::vector<PartFile> files = open_parts(place, manifest);
  for (const PartFile& file : files) file.verify(options.context);
  std::shared_ptr<IndexState> state = replay(manifest, files, options);
  if (state->snapshot()->size != manifest.rows)
    io::fail(place.manifest_path(), "it is damaged: its parts do not have its rows");
  state->saved = {{{place.identity(), manifest.stamp()}}, manifest.stamp(), {}};
  return state;
}

}  // namespace detail

bool Index::is_saved_in(const std::string& folder) { return detail::Folder(folder).has_manifest(); }

}  // namespace gunwale
