#include "ramet/vmm/keeper.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ramet/schema/rpc/connection.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/vmm/memory_layers.h"
#include "ramet/vmm/process.h"
#include "ramet/vmm/running_vm.h"

namespace ramet::vmm {

storage::Layer create_layer(control::Layer::Reader layer) {
  return storage::Layer::create(layer.getId(), take_file(layer.getFile()),
                                layer.hasReader() ? take_file(layer.getReader()) : File());
}

storage::LayerStack open_layers(capnp::List<control::Layer>::Reader layers) {
  storage::LayerStack stack;
  for (const auto layer : layers) {
    stack.push(storage::Layer::open(layer.getId(), take_file(layer.getFile())));
  }
  return stack;
}

class Keeper::Server final : public control::Keeper::Server {
 public:
  explicit Server(Keeper& keeper) : keeper_(keeper) {}

 private:
  kj::Promise<void> hello(HelloContext context) override {
    context.getResults().setWitness(offer_witness());
    return kj::READY_NOW;
  }

  kj::Promise<void> spawn(SpawnContext context) override {
    // A fork would inherit the low priority at which the snapshot is stored.
    if (storing_) {
      fail(ErrorCode::WRONG_STATE, "a keeper starts no VM once it stores its snapshot");
    }
    keeper_.require_ram();
    const auto params = context.getParams();
    RunningVm::Endpoints endpoints{take_file(params.getListener()), take_file(params.getConsole()),
                                   take_file(params.getLastWords())};
    storage::Layer top = create_layer(params.getTopLayer());
    const net::Policy network(params.getNetwork());
    keeper_.main_thread_.call_forking([&]() -> std::unique_ptr<Role> {
      // From here on the layers are read-only, and a fork can't change what its relatives read.
      keeper_.disk_.seal_and_sync();
      if (check(::fork(), "fork the keeper") != 0) {
        return nullptr;
      }
      storage::Disk disk(keeper_.chassis_.disk_bytes, std::move(keeper_.disk_), std::move(top));
      return std::make_unique<RunningVm>(std::move(keeper_.chassis_), std::move(disk), keeper_.state_,
                                         network, std::move(endpoints));
    });
    return kj::READY_NOW;
  }

  // The event loop stays free, to notice if the node hangs up.
  kj::Promise<void> store(StoreContext context) override {
    struct Job {
      File pagemap;
      storage::LayerStack base;
      std::string base_name;
      storage::Layer output;
      kj::Own<kj::CrossThreadPromiseFulfiller<void>> done;
    };
    storing_ = true;
    auto outcome = kj::newPromiseAndCrossThreadFulfiller<void>();
    auto job = std::make_shared<Job>(
        Job{take_file(context.getParams().getPagemap()), open_layers(context.getParams().getBase()),
            context.getParams().getBaseName(), create_layer(context.getParams().getOutput()),
            kj::mv(outcome.fulfiller)});

    keeper_.main_thread_.post([&keeper = keeper_, job] {
      try {
        keeper.store(job->pagemap, job->base, job->base_name, job->output);
        job->done->fulfill();
        keeper.give_up_ram();
      } catch (...) {
        job->done->reject(to_exception(current_failure()));
      }
    });
    return kj::mv(outcome.promise);
  }

  Keeper& keeper_;
  bool storing_ = false;
};

std::unique_ptr<Role> Keeper::run() {
  // The standard error is still the parent's, whose fate is not ours to tell.
  check(::dup2(make_memory_file("last-words").get(), STDERR_FILENO), "redirect the standard error");
  ::prctl(PR_SET_NAME, "ramet-keeper");
  std::vector<int> own = disk_.descriptors();
  std::ranges::copy(chassis_.descriptors(), std::back_inserter(own));
  own.push_back(socket_.get());
  close_all_except(own);
  if (has_ram_) {
    chassis_.memory.allow_huge_pages(false);  // Until a fork shows that it needs them.
  }

  MainThread::start_event_loop([this](kj::AsyncIoContext& io) {
    auto connection = Connection::with_descriptors(wrap_socket(*io.lowLevelProvider, std::move(socket_)),
                                                   capnp::Capability::Client(kj::heap<Server>(*this)));
    return connection->when_closed().attach(kj::mv(connection));
  });
  return main_thread_.run();
}

void Keeper::require_ram() const {
  if (!has_ram_) {
    fail(ErrorCode::UNAVAILABLE,
         "it holds only the changes since an earlier snapshot, which can't be used; try again");
  }
}

// The node keeps a round's keeper until the next cut, and each write of the guest would cost a copy
// meanwhile.
void Keeper::give_up_ram() {
  if (is_logged_ && std::exchange(has_ram_, false)) {
    chassis_.memory.free(chassis_.memory.bytes());
  }
}

void Keeper::store(const File& pagemap, const storage::LayerStack& base, const std::string& base_name,
                   storage::Layer& output) {
  const bool knows_changes = !base.layers().empty() && !base_name.empty() && base_name == changes_.since;
  // Running guests come first, unless this one is migrating. On Linux this concerns the calling thread alone.
  constexpr int kBackgroundNiceness = 10;
  if (!knows_changes) {
    require_ram();
    ::setpriority(PRIO_PROCESS, 0, kBackgroundNiceness);
    changes_ = {};
  }
  disk_.seal_and_sync();
  // Without a base, mapped pages are copied too, and damage to them must not get a fresh checksum.
  if (base.layers().empty()) {
    chassis_.loader.verify_and_finish(chassis_.memory);
  }
  if (changes_.written) {
    store_written(chassis_.memory, *changes_.written, base, output);
  } else {
    store_memory(chassis_.memory, pagemap, base, output, changes_.unshared);
  }
  // To unmap scattered memory takes this thread tens of milliseconds at its end, perhaps during a migration's
  // pause.
  ::setpriority(PRIO_PROCESS, 0, kBackgroundNiceness);
}

}  // namespace ramet::vmm
