#include "ramet/cluster/moving/transfer_sender.h"

#include <unistd.h>

#include "ramet/cluster/moving/background_release.h"
#include "ramet/storage/catalog/repository_files.h"

namespace ramet {
namespace {

constexpr uint64_t kChunkBytes = kMiB;

struct Chunk {
  uint64_t offset = 0;
  std::vector<uint8_t> bytes;
};

// The next bytes that are no hole. None at the file's end.
Chunk read_chunk(const File& file, uint64_t offset) {
  const off_t start = ::lseek(file.get(), static_cast<off_t>(offset), SEEK_DATA);
  if (start < 0 && errno == ENXIO) {
    return {};
  }
  const off_t hole = check(::lseek(file.get(), check(start, "look for data in a file"), SEEK_HOLE),
                           "look for a hole in a file");
  Chunk chunk{static_cast<uint64_t>(start),
              std::vector<uint8_t>(std::min<uint64_t>(hole - start, kChunkBytes))};
  file.read_at(chunk.offset, chunk.bytes);
  return chunk;
}

// A memory layer has many small holes, so one turn on the other thread reads several chunks.
std::vector<Chunk> read_chunks(const File& file, uint64_t offset) {
  std::vector<Chunk> chunks;
  for (uint64_t size = 0; size < kChunkBytes;) {
    Chunk chunk = read_chunk(file, offset);
    if (chunk.bytes.empty()) {
      break;
    }
    size += chunk.bytes.size();
    offset = chunk.offset + chunk.bytes.size();
    chunks.push_back(std::move(chunk));
  }
  return chunks;
}

std::vector<fs::path> files_in(const fs::path& directory) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(directory)) {
    if (entry.is_regular_file()) {
      files.push_back(entry.path().lexically_relative(directory));
    }
  }
  return files;
}

struct OpenLayer {
  storage::LayerRecord record;
  std::shared_ptr<File> file;  // Null if only the bucket has it.
};

using OpenChain = std::vector<OpenLayer>;

// At one instant, since a merge may change a chain, though never what it holds.
std::vector<OpenChain> open_chains(storage::Catalog& catalog, Executor& executor,
                                   const std::vector<std::string>& tops) {
  const storage::Catalog::View now(catalog);
  std::vector<OpenChain> chains;
  for (const std::string& top : tops) {
    OpenChain& chain = chains.emplace_back();
    for (const storage::LayerRecord& layer : now.chain(top)) {
      chain.push_back({layer, storage::is_dropped(*layer)
                                  ? nullptr
                                  : make_released_in_background<File>(
                                        executor, now.files().open(FileId(layer->getFile())))});
    }
  }
  return chains;
}

// A layer's id stands for all below it too.
OpenChain beyond_present(const OpenChain& chain, const std::set<std::string>& present) {
  const auto newest = std::find_if(chain.rbegin(), chain.rend(), [&](const auto& layer) {
    return present.contains(layer.record->getId());
  });
  return {newest.base(), chain.end()};
}

}  // namespace

kj::Promise<void> blaming(const std::string& target, kj::Promise<void> work) {
  return work.catch_([target](kj::Exception&& exception) {
    if (is_disconnect(exception)) {
      fail(ErrorCode::UNAVAILABLE, "the connection with ", target, " broke");
    }
    kj::throwFatalException(kj::mv(exception));
  });
}

Async<void> TransferSender::connect() {
  if (!transfer_) {
    transfer_ = co_await members_.open_transfer(target_);
  }
}

Async<void> TransferSender::send_contents(storage::Manifest manifest) {
  return send_layers(Message<records::Guest>(manifest->getGuest()),
                     {manifest->getDisk(), manifest->getMemory()});
}

Async<void> TransferSender::send_snapshot(SnapshotId id) {
  const storage::Manifest manifest = catalog_.snapshot(id);
  co_await send_contents(manifest);
  auto request = transfer_->receiver.putSnapshotRequest();
  request.setManifest(*manifest);
  if (manifest->getMemory().size() > 0) {
    request.setMachine(data_of(catalog_.machine(id).bytes()));
  }
  co_await request.send();
}

Async<void> TransferSender::send_vm(storage::VmRecord record) {
  if (record->getSnapshot().size() > 0) {
    auto sending = send_snapshot(SnapshotId(record->getSnapshot()));
    co_await kj::mv(sending);
  }
  const std::vector<std::string> disk(1, record->getDisk());
  auto sending = send_layers(Message<records::Guest>(record->getGuest()), disk);
  co_await kj::mv(sending);

  const fs::path console = runtime_.host().vmms.run_directory().console_path(VmId(record->getId()));
  if (fs::exists(console)) {
    const auto file = make_released_in_background<File>(runtime_.executor(), File::open(console));
    auto request = transfer_->receiver.endConsoleRequest();
    request.setVm(record->getId());
    const uint64_t size = co_await send_file(file);
    request.setSizeBytes(size);
    co_await request.send();
  }
}

Async<void> TransferSender::send_layers(Message<records::Guest> guest, std::vector<std::string> tops) {
  co_await connect();
  const std::vector<OpenChain> chains = open_chains(catalog_, runtime_.executor(), tops);
  std::vector<std::string> boot_files(1, guest->getKernel());
  if (guest->hasInitramfs()) {
    boot_files.emplace_back(guest->getInitramfs());
  }
  // What comes after the first question is new.
  if (!present_.contains(boot_files.front())) {
    std::vector<std::string> ids = boot_files;
    for (const OpenChain& chain : chains) {
      std::ranges::transform(chain, std::back_inserter(ids),
                             [](const auto& layer) { return layer.record->getId(); });
    }
    co_await survey(ids);
  }

  OpenChain missing;
  for (const OpenChain& chain : chains) {
    std::ranges::copy(beyond_present(chain, present_), std::back_inserter(missing));
  }
  for (const OpenLayer& layer : missing) {
    total_bytes += layer.file ? layer.record->getStoredBytes() : 0;
  }
  for (const std::string& id : boot_files) {
    if (present_.insert(id).second) {
      const auto file =
          make_released_in_background<File>(runtime_.executor(), catalog_.files().open(FileId(id)));
      auto request = transfer_->receiver.endBootFileRequest();
      request.setId(id);
      const uint64_t size = co_await send_file(file);
      request.setSizeBytes(size);
      co_await request.send();
    }
  }
  for (const OpenLayer& layer : missing) {
    auto request = transfer_->receiver.endLayerRequest();
    request.setLayer(*layer.record);
    if (layer.file) {
      const uint64_t size = co_await send_file(layer.file);
      request.setSizeBytes(size);
    }
    co_await request.send();
    present_.insert(layer.record->getId());
  }
  total_bytes = sent_bytes;
}

Async<void> TransferSender::survey(std::vector<std::string> ids) {
  auto request = transfer_->receiver.surveyRequest();
  fill_texts(request.initIds(ids.size()), ids);
  const auto response = co_await request.send();
  for (const auto id : response.getPresent()) {
    present_.emplace(id);
  }
}

Async<uint64_t> TransferSender::send_file(std::shared_ptr<File> file) {
  const uint64_t size = file->size();
  for (uint64_t offset = 0; offset < size;) {
    auto reading =
        runtime_.executor().run(Queue::kBulk, [file, offset] { return read_chunks(*file, offset); });
    const std::vector<Chunk> chunks = co_await kj::mv(reading);
    offset = chunks.empty() ? size : chunks.back().offset + chunks.back().bytes.size();
    for (const Chunk& chunk : chunks) {
      auto request = transfer_->receiver.writeRequest(
          capnp::MessageSize{chunk.bytes.size() / sizeof(capnp::word) + 8, 0});
      request.setOffset(chunk.offset);
      request.setData(data_of(chunk.bytes));
      co_await request.send();
      sent_bytes += chunk.bytes.size();
    }
    total_bytes = std::max(total_bytes, sent_bytes);
    on_progress();
  }
  co_return size;
}

Async<void> TransferSender::send_repository(RepositoryId id) {
  co_await connect();
  const fs::path directory = storage::RepositoryFiles(catalog_.home()).path_of(id);
  for (const fs::path& path : files_in(directory)) {
    const auto file = make_released_in_background<File>(runtime_.executor(), File::open(directory / path));
    auto request = transfer_->receiver.endRepositoryFileRequest();
    request.setRepository(id.str());
    request.setPath(path.native());
    const uint64_t size = co_await send_file(file);
    request.setSizeBytes(size);
    co_await request.send();
  }
}

Async<void> TransferSender::borrow(storage::SnapshotInfo info) {
  auto request = transfer_->receiver.borrowRequest();
  request.setInfo(*info);
  co_await request.send();
}

Party TransferSender::as_party(std::function<kj::Promise<storage::PreparedHandover>()> send_rest) {
  return {[this, send_rest] { return blaming(target_, prepare(send_rest)); },
          [this](std::optional<Verdict> verdict) -> kj::Promise<void> { return tell(verdict); }};
}

Async<void> TransferSender::prepare(std::function<kj::Promise<storage::PreparedHandover>()> send_rest) {
  const storage::PreparedHandover theirs = co_await send_rest();
  auto request = transfer_->receiver.prepareRequest();
  request.setHandover(*theirs);
  co_await request.send();
}

Async<void> TransferSender::tell(std::optional<Verdict> verdict) {
  // A receiver that is dropped asks etcd.
  const std::shared_ptr<Members::TransferConnection> transfer = std::move(transfer_);
  if (!transfer || !verdict) {
    co_return;
  }
  auto request = transfer->receiver.settleRequest();
  request.setVerdict(*verdict);
  const auto response = co_await request.send();
  for (const auto info : response.getVms()) {
    arrived_.emplace_back(info);
  }
}

}  // namespace ramet
