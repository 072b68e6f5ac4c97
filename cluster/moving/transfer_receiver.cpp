#include "ramet/cluster/moving/transfer_receiver.h"

#include <unistd.h>

#include "ramet/actors/node/bucket_work.h"
#include "ramet/cluster/moving/background_release.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/snapshots.h"

namespace ramet {
namespace {

using storage::Durability;
using storage::Transaction;

constexpr uint64_t kMaxBootFileBytes = 256 * kMiB;

// A file on its way in. Work on other threads shares it, and it is discarded unless a record has it by the
// end.
struct Incoming {
  explicit Incoming(storage::Catalog& catalog) : name(catalog) {}

  // It is made by the first thread that works on it, since the I/O thread must not wait for the disk.
  const File& opened() {
    if (!file) {
      file = name.create();
    }
    return file;
  }

  void write(const DiskSpace& disk, uint64_t offset, Bytes data) {
    disk.require_room("what another node sends", data.size());
    opened().write_at(offset, data);
    // So that the sync at the end has little left to do.
    ::sync_file_range(file.get(), static_cast<off_t>(offset), static_cast<off_t>(data.size()),
                      SYNC_FILE_RANGE_WRITE);
  }

  void end(uint64_t size) {
    check(::ftruncate(opened().get(), static_cast<off_t>(size)), "size a received file");
  }

  storage::NewFile name;
  File file;
};

fs::path path_within_repository(capnp::Text::Reader text) {
  fs::path path = fs::path(view(text)).lexically_normal();
  if (path.empty() || path.is_absolute() || *path.begin() == ".." ||
      view(text).find('\0') != std::string_view::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(view(text)), "' is no path within a repository");
  }
  return path;
}

class ReceiverServer final : public CancellableServer<peer::TransferReceiver> {
 public:
  explicit ReceiverServer(Moving& moving)
      : moving_(moving), runtime_(moving.backend.runtime), catalog_(moving.backend.catalog) {}

  // Commits keep their order, so this one finds every pin, and the prepared hand-over is there or never will
  // be.
  ~ReceiverServer() override {
    auto released = commit([](Transaction& transaction, Pins& pins) {
      for (const std::string& target : pins) {
        transaction.unpin(target);
      }
    });
    moving_.peers.tasks.add(
        failure_in(kj::mv(released))
            .then([&moving = moving_, handover = unsettled_, repository = repository_](auto&&) {
              if (!handover.empty()) {
                moving.handovers.settle_later(handover);
              }
              return repository ? moving.backend.repositories.remove_unless_recorded(*repository)
                                : kj::READY_NOW;
            }));
  }

 private:
  using Pins = std::vector<std::string>;

  kj::Promise<void> survey(SurveyContext context) override {
    const auto present = std::make_shared<Pins>();
    auto surveyed = commit(
        [present, params = Message<SurveyParams>(context.getParams())](Transaction& transaction, Pins& pins) {
          for (const auto id : params->getIds()) {
            if (has(transaction, view(id))) {
              pin(transaction, pins, id);
              present->emplace_back(id);
            }
          }
        });
    return surveyed.then([context, present]() mutable {
      fill_texts(context.getResults().initPresent(present->size()), *present);
    });
  }

  kj::Promise<void> write(WriteContext context) override {
    const auto params = context.getParams();
    const auto data =
        std::make_shared<std::vector<uint8_t>>(params.getData().begin(), params.getData().end());
    return runtime_.executor().run(Queue::kBulk,
                                   [&disk = runtime_.services().disk, file = incoming(), data,
                                    offset = params.getOffset()] { file->write(disk, offset, *data); });
  }

  kj::Promise<void> endLayer(EndLayerContext context) override {
    const storage::LayerRecord layer(context.getParams().getLayer());
    if (storage::is_dropped(*layer)) {
      return take_dropped(layer);
    }
    const auto file = take_incoming();
    const storage::FileStore& files = catalog_.files();
    auto checked = runtime_.in_background("", [file, &files, size = context.getParams().getSizeBytes()] {
      file->end(size);
      storage::Layer::open(file->name.id().str(), File::duplicate(file->file.get())).verify();
      file->file.sync();
      files.sync();
    });
    return checked.then([this, layer, file, &files] {
      return commit([layer, file, &files](Transaction& transaction, Pins& pins) {
        // Another transfer may have brought it meanwhile.
        if (const auto own = transaction.find_layer(LayerId(layer->getId()));
            !own || storage::is_dropped(**own)) {
          storage::put_layer(transaction, storage::with_sealed_file(layer, files, file->name.id()));
        }
        pin(transaction, pins, layer->getId());
      });
    });
  }

  kj::Promise<void> take_dropped(const storage::LayerRecord& layer) {
    const auto blobs = std::make_shared<storage::Pins>(catalog_);
    auto held =
        runtime_.in_background("", [&catalog = catalog_, &bucket = bucket_of(runtime_), layer, blobs] {
          std::vector<storage::Claim> claims;
          for (const auto copy : layer->getCopies()) {
            claims.push_back({storage::Blob(copy), layer->getId()});
          }
          storage::take_holds(catalog, bucket.bucket(), claims, storage::Certainty::kUnknown, *blobs);
        });
    return held.then([this, layer, blobs] {
      return commit([layer, blobs](Transaction& transaction, Pins& pins) {
        if (!transaction.find_layer(LayerId(layer->getId()))) {
          if (!std::ranges::all_of(items_of(layer->getCopies()),
                                   [&](auto copy) { return storage::is_held(transaction, copy); })) {
            fail(ErrorCode::UNAVAILABLE, "the target's bucket doesn't have all of ", view(layer->getId()));
          }
          storage::put_layer(transaction, layer);
        }
        pin(transaction, pins, layer->getId());
      });
    });
  }

  kj::Promise<void> endBootFile(EndBootFileContext context) override {
    const FileId id(context.getParams().getId());
    const uint64_t size = context.getParams().getSizeBytes();
    auto pinned = commit([id](Transaction& transaction, Pins& pins) { pin(transaction, pins, id.str()); });
    return pinned.then([this, id, size, file = take_incoming()] {
      return runtime_.executor().run(Queue::kBulk, [&files = catalog_.files(), id, size, file] {
        file->end(std::min(size, kMaxBootFileBytes));
        const std::string content = file->file.read_all();
        if (storage::FileStore::id_of_content(bytes_of(std::string_view(content))) != id) {
          fail(ErrorCode::CORRUPT, "the boot file ", id, " fails its checksum");
        }
        files.import_content(content);
      });
    });
  }

  kj::Promise<void> endRepositoryFile(EndRepositoryFileContext context) override {
    const auto params = context.getParams();
    const RepositoryId id(params.getRepository());
    if (catalog_.find_repository(id) || catalog_.is_in_handover(id.str())) {
      storage::fail_as_moving(id.str());
    }
    const bool is_first = !std::exchange(repository_, id);
    return runtime_.executor().run(
        Queue::kBulk, [&catalog = catalog_, id, is_first, file = take_incoming(),
                       path = path_within_repository(params.getPath()), size = params.getSizeBytes()] {
          const storage::RepositoryFiles repositories(catalog.home());
          if (is_first) {
            repositories.begin_copy(id);
          }
          file->end(size);
          file->file.sync();
          const fs::path target = repositories.path_of(id) / path;
          fs::create_directories(target.parent_path());
          catalog.files().move_out(file->name.id(), target);
        });
  }

  kj::Promise<void> endConsole(EndConsoleContext context) override {
    const VmId vm(context.getParams().getVm());
    if (catalog_.find_vm(vm)) {
      storage::fail_as_moving(vm.str());
    }
    return runtime_.executor().run(
        Queue::kBulk,
        [&files = catalog_.files(), file = take_incoming(), size = context.getParams().getSizeBytes(),
         path = runtime_.host().vmms.run_directory().console_path(vm)] {
          file->end(size);
          files.move_out(file->name.id(), path);
        });
  }

  kj::Promise<void> putSnapshot(PutSnapshotContext context) override {
    return commit(
        [params = Message<PutSnapshotParams>(context.getParams())](Transaction& transaction, Pins& pins) {
          if (const SnapshotId id(params->getManifest().getId()); !transaction.find_snapshot(id)) {
            storage::put_snapshot(transaction, storage::Manifest(params->getManifest()));
            if (params->hasMachine()) {
              storage::put_machine(transaction, id,
                                   Message<saved::Machine>::parse(bytes_of(params->getMachine())));
            }
          }
          pin(transaction, pins, params->getManifest().getId());
        });
  }

  kj::Promise<void> borrow(BorrowContext context) override {
    return commit(
        [info = storage::SnapshotInfo(context.getParams().getInfo())](
            Transaction& transaction, Pins& /*pins*/) { storage::put_borrowed(transaction, info); });
  }

  kj::Promise<void> prepare(PrepareContext context) override {
    const storage::PreparedHandover handover(context.getParams().getHandover());
    kj::Promise<void> synced = kj::READY_NOW;
    if (repository_) {
      synced = done(moving_.backend.repositories.sync_and_measure(*repository_));
    }
    return synced.then([this, handover] {
      // The transfer may have begun before the drain.
      if (moving_.peers.members.is_draining(moving_.peers.self())) {
        fail(ErrorCode::UNAVAILABLE, moving_.peers.self(), " is being drained");
      }
      unsettled_ = handover->getId();
      return moving_.handovers.give(handover);
    });
  }

  kj::Promise<void> settle(SettleContext context) override {
    if (unsettled_.empty()) {
      return kj::READY_NOW;
    }
    return moving_.handovers.settle(std::exchange(unsettled_, ""), context.getParams().getVerdict())
        .then([context](const Message<msg::VmPage>& page) mutable {
          context.getResults().setVms(page->getVms());
        });
  }

  static bool has(const Transaction& transaction, std::string_view id) {
    if (is_id(LayerKind::kPrefix, id)) {
      const auto layer = transaction.find_layer(LayerId(id));
      // What this node has dropped comes more quickly from the sender.
      return layer && (*layer)->getSealed() &&
             storage::dropped_layers(transaction, {std::string(id)}).empty();
    }
    return is_id(FileKind::kPrefix, id) && transaction.reference_count(id) > 0;
  }

  static void pin(Transaction& transaction, Pins& pins, const std::string& target) {
    transaction.pin(target);
    pins.push_back(target);
  }

  // The pins count only once their commit has succeeded.
  kj::Promise<void> commit(std::function<void(Transaction&, Pins&)> changes) {
    return runtime_.executor().run(Queue::kCommits, [&catalog = catalog_, held = pins_,
                                                     changes = std::move(changes)] {
      Pins pins = *held;
      catalog.commit(Durability::kDeferred, [&](Transaction& transaction) { changes(transaction, pins); });
      *held = std::move(pins);
    });
  }

  const std::shared_ptr<Incoming>& incoming() {
    return incoming_ ? incoming_
                     : incoming_ = make_released_in_background<Incoming>(runtime_.executor(), catalog_);
  }

  std::shared_ptr<Incoming> take_incoming() {
    incoming();
    return std::move(incoming_);
  }

  Moving& moving_;
  Runtime& runtime_;
  storage::Catalog& catalog_;
  std::shared_ptr<Pins> pins_ = std::make_shared<Pins>();  // For the thread that commits.
  std::shared_ptr<Incoming> incoming_;
  std::optional<RepositoryId> repository_;
  std::string unsettled_;
};

}  // namespace

peer::TransferReceiver::Client serve_transfer_receiver(Moving& moving) {
  return kj::heap<ReceiverServer>(moving);
}

}  // namespace ramet
