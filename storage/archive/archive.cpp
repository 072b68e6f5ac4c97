#include "ramet/storage/archive/archive.h"

#include <kj/debug.h>

#include <array>

#include "ramet/schema/error.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/merge.h"

namespace ramet::storage {
namespace {

constexpr std::array<char, 8> kMagic = {'R', 'A', 'M', 'E', 'T', 'A', 'R', 'C'};
constexpr uint64_t kMaxHeaderBytes = 4 * kMiB;
constexpr uint64_t kMaxBootFileBytes = 256 * kMiB;
constexpr size_t kMaxExtents = size_t{1} << 22;  // In one layer. Each takes the node's RAM.

struct Run {
  uint32_t first_page = 0;
  uint32_t page_count = 0;
  uint32_t has_bytes = 0;
};

class Reader {
 public:
  Reader(const ByteReader& input, const ImportChecks& checks) : stream_(input), checks_(checks) {}

  ArchiveHeader header() {
    if (plain<decltype(kMagic)>() != kMagic) {
      fail(ErrorCode::CORRUPT, "this is not an archive that `ramet export` wrote");
    }
    if (const auto version = plain<uint32_t>(); version != records::FORMAT_VERSION) {
      fail(ErrorCode::INCOMPATIBLE, "the archive has format version ", version,
           ", and this release reads version ", records::FORMAT_VERSION);
    }
    return parse<records::ArchiveHeader>(bytes_of(std::string_view(blob("header", kMaxHeaderBytes))));
  }

  template <typename Struct>
  static Message<Struct> parse(Bytes bytes) {
    try {
      return Message<Struct>::parse(bytes);
    } catch (...) {
      fail(ErrorCode::CORRUPT, "the archive's header is damaged: ", printable(current_failure().message));
    }
  }

  std::string blob(const char* what, uint64_t limit) {
    const auto size = plain<uint64_t>();
    if (size > limit) {
      fail(ErrorCode::CORRUPT, "the archive's ", what, " is larger than ", format_bytes(limit));
    }
    std::string content;
    // It grows as its bytes come, whatever its length claims.
    while (content.size() < size) {
      const size_t step = std::min(kMiB, size - content.size());
      content.resize(content.size() + step);
      read_counted(MutableBytes(reinterpret_cast<uint8_t*>(content.data()), content.size()).last(step));
    }
    return content;
  }

  Layer layer(const NewFile& file, uint64_t size_bytes) {
    Layer layer = Layer::create(file.id().str(), file.create());
    std::vector<uint8_t> buffer(LayerStack::kCopyPages * kPageBytes);
    uint64_t end = 0;
    for (auto run = plain<Run>(); run.page_count > 0; run = plain<Run>()) {
      const uint64_t previous_end = std::exchange(end, uint64_t{run.first_page} + run.page_count);
      const uint64_t size = run.has_bytes == 0 ? 0 : run.page_count * kPageBytes;
      if (run.first_page < previous_end || end * kPageBytes > size_bytes || size > buffer.size()) {
        fail(ErrorCode::CORRUPT, "the archive is damaged: it has an impossible run at page ", run.first_page);
      }
      if (layer.extents().size() == kMaxExtents) {
        fail(ErrorCode::NO_CAPACITY, "a layer of the archive has more than ", kMaxExtents,
             " separate runs of pages");
      }
      read_counted(MutableBytes(buffer).first(size));
      append_copied(layer, run.first_page, run.page_count, Bytes(buffer).first(size));
    }
    return layer;
  }

  void finish() { stream_.finish(); }

 private:
  template <typename Value>
  std::remove_const_t<Value> plain() {
    std::remove_const_t<Value> value{};
    stream_.read(writable_object_bytes(value));
    return value;
  }

  void read_counted(MutableBytes target) {
    checks_.take_space(target.size());
    stream_.read(target);
  }

  Decompressor stream_;
  const ImportChecks& checks_;
};

// Whether the two read the same, with nothing below them.
bool hold_the_same(const LayerStack& left, const LayerStack& right) {
  bool same = true;
  std::vector<uint8_t> other;
  left.copy_out([&](uint32_t first_page, uint32_t /*page_count*/, Bytes pages) {
    other.resize(pages.size());
    right.read(first_page, other);
    same &= view(other) == view(pages);
  });
  right.extents().for_each([&](const Extent& extent) {
    left.extents().visit(extent.first_page, extent.page_count,
                         [&](const Extent& piece) { same &= extent.is_zero() || !piece.is_zero(); });
  });
  return same;
}

// The boot files of an archive, in the store. Other records may have the same ones, and pins keep those.
class BootFiles {
 public:
  BootFiles(Catalog& catalog, Reader& reader, records::ArchiveHeader::Reader header) : catalog_(catalog) {
    KJ_ON_SCOPE_FAILURE(unpin());
    guest_ = Message<records::Guest>::build([&](auto guest) {
      guest.setKernel(store(reader.blob("kernel", kMaxBootFileBytes)));
      if (const std::string initramfs = reader.blob("initramfs", kMaxBootFileBytes); !initramfs.empty()) {
        guest.setInitramfs(store(initramfs));
      }
      guest.setCommandLine(header.getCommandLine());
      guest.setDevPort(header.getDevPort());
      guest.setSecrets(header.getSecrets());
      if (header.getReadyText().size() > 0) {
        guest.setReadyText(header.getReadyText());
      }
    });
  }
  ~BootFiles() { unpin(); }

  [[nodiscard]] records::Guest::Reader guest() const { return *guest_; }

 private:
  std::string store(std::string_view content) {
    const FileId id = FileStore::id_of_content(bytes_of(content));
    catalog_.commit(Durability::kDeferred, [&](Transaction& transaction) { transaction.pin(id.str()); });
    pinned_.push_back(id);
    return catalog_.files().import_content(content).str();
  }

  void unpin() {
    for (const FileId& id : pinned_) {
      catalog_.release_pin(id.str());
    }
  }

  Catalog& catalog_;
  std::vector<FileId> pinned_;
  Message<records::Guest> guest_;
};

}  // namespace

ArchiveWriter::ArchiveWriter(const Catalog::View& view, const SnapshotId& snapshot,
                             const ArchiveHeader& header) {
  const Manifest manifest = view.snapshot(snapshot);
  const auto guest = manifest->getGuest();
  header_ = header.with([&](auto root) {
    root.setSize(manifest->getSize());
    root.setCreatedUnixNanos(manifest->getCreatedUnixNanos());
    root.setCommandLine(guest.getCommandLine());
    root.setReadyText(guest.getReadyText());
    root.setDevPort(guest.getDevPort());
    root.setSecrets(guest.getSecrets());
    if (manifest->getMemory().size() > 0) {
      root.setMachine(data_of(view.machine(snapshot).bytes()));
    }
  });
  kernel_ = view.files().read_content(FileId(guest.getKernel()));
  if (guest.hasInitramfs()) {
    initramfs_ = view.files().read_content(FileId(guest.getInitramfs()));
  }
  for (OpenFile& each : open_chain(view, ramet::view(manifest->getDisk()))) {
    (image_.layers().empty() ? image_ : disk_).push(Layer::open(each.id.str(), std::move(each.file)));
  }
  memory_ = stack_of(open_chain(view, ramet::view(manifest->getMemory())));
}

void ArchiveWriter::write(const ByteWriter& output) const {
  Compressor stream(output);
  stream.write(object_bytes(kMagic));
  stream.write(object_bytes(records::FORMAT_VERSION));
  for (const std::string_view blob : {view(header_.bytes()), {kernel_}, {initramfs_}}) {
    stream.write(object_bytes(uint64_t{blob.size()}));
    stream.write(bytes_of(blob));
  }
  for (const LayerStack* layers : {&image_, &disk_, &memory_}) {
    layers->copy_out([&](uint32_t first_page, uint32_t page_count, Bytes pages) {
      stream.write(object_bytes(Run{first_page, page_count, pages.empty() ? 0U : 1U}));
      stream.write(pages);
    });
    stream.write(object_bytes(Run{}));
  }
  stream.finish();
}

ImportedArchive read_archive(Catalog& catalog, const ByteReader& input, const std::string& tenant,
                             std::string_view own_image, const ImportChecks& checks) {
  Reader reader(input, checks);
  const ArchiveHeader header = reader.header();
  const auto size = header->getSize();
  require_valid_size(size);
  checks.accept(*header);
  const bool has_memory = header->getMachine().size() > 0;
  const BootFiles boot(catalog, reader, *header);

  const NewFile image_file(catalog);
  const NewFile disk_file(catalog);
  const NewFile memory_file(catalog);
  LayerStack image;
  image.push(reader.layer(image_file, size.getDiskBytes()));
  Layer disk = reader.layer(disk_file, size.getDiskBytes());
  Layer memory = reader.layer(memory_file, has_memory ? size.getMemoryBytes() : 0);
  reader.finish();

  // Sealing comes first, since a file that ends in a hole is too short to be read until then.
  image.seal_and_sync();
  disk.seal_and_sync();
  memory.seal_and_sync();
  catalog.files().sync();
  const LayerStack own = stack_of(open_chain(Catalog::View(catalog), own_image));
  const bool shares_image = hold_the_same(image, own);

  const SnapshotId id = SnapshotId::generate();
  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    const auto add = [&](const NewFile& file, std::string_view parent) {
      return add_sealed_layer(transaction, catalog.files(), file.id(), parent, {tenant, ""});
    };
    put_snapshot(transaction, Manifest::build([&](auto root) {
                   root.setId(id.str());
                   root.setSize(size);
                   root.setGuest(boot.guest());
                   root.setCreatedUnixNanos(header->getCreatedUnixNanos());
                   root.setVm(header->isSnapshot() ? header->getSnapshot().getVm() : header->getSource());
                   root.setDisk(add(disk_file, shares_image ? std::string(own_image) : add(image_file, "")));
                   root.setMemory(has_memory ? add(memory_file, "") : "");
                   root.setDurable(true);
                 }));
    if (has_memory) {
      put_machine(transaction, id, Reader::parse<saved::Machine>(bytes_of(header->getMachine())));
    }
    transaction.pin(id.str());
  });
  return {header, id};
}

}  // namespace ramet::storage
