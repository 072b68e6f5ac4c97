#include "ramet/api/images/image_builder.h"

#include <kj/debug.h>

#include <nlohmann/json.hpp>

#include "guest_scripts.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/api/access/digest.h"
#include "ramet/api/images/image_order.h"
#include "ramet/api/images/root_layer.h"
#include "ramet/api/rpc/blocking_transfer.h"
#include "ramet/api/specs/temporary_vm.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

using ImageInfo = Message<api::ImageInfo>;

Action action_of(const std::vector<std::string>& argv, std::string input = "") {
  return {Message<api::Command>::build([&](auto root) { fill_texts(root.initArgv(argv.size()), argv); }),
          std::move(input)};
}

// The worker's standard output is a guest's, so it is bounded.
ActionStreams collecting(const std::shared_ptr<std::string>& text) {
  return {nullptr, sink_to([text](std::string_view more) { *text += more.substr(0, kMiB - text->size()); })};
}

// It fails when the input is too long, or is dropped before its end.
class CheckedInput final : public kj::AsyncInputStream {
 public:
  CheckedInput(kj::Own<kj::AsyncIoStream> stream, std::shared_ptr<bool> has_ended, uint64_t most_bytes)
      : stream_(kj::mv(stream)), has_ended_(std::move(has_ended)), most_bytes_(most_bytes) {}

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override {
    return stream_->tryRead(buffer, min_bytes, max_bytes).then([this, min_bytes](size_t count) {
      if (bytes_ += count; bytes_ > most_bytes_) {
        fail(ErrorCode::INVALID_ARGUMENT, "it is larger than the ", format_bytes(most_bytes_),
             " that the node and the tenant's quota allow");
      }
      if (count < min_bytes && !*has_ended_) {
        fail(ErrorCode::INVALID_ARGUMENT, "it was dropped before its end");
      }
      return count;
    });
  }

 private:
  kj::Own<kj::AsyncIoStream> stream_;
  std::shared_ptr<bool> has_ended_;
  uint64_t most_bytes_;
  uint64_t bytes_ = 0;
};

// Any thread may drop it.
struct PinnedRoot {
  explicit PinnedRoot(Services& node) : services(node) {}
  PinnedRoot(const PinnedRoot&) = delete;

  ~PinnedRoot() {
    if (id) {
      services.executor.post(Queue::kCommits, [&catalog = services.catalog, pinned = *id] {
        catalog.release_pin(pinned.str());
      });
    }
  }

  Services& services;
  std::optional<SnapshotId> id;
};

}  // namespace

class ImageBuilder::Addition {
 public:
  Addition(Runtime& runtime, ImageOrder order, kj::Own<kj::AsyncInputStream> input)
      : runtime_(runtime), order_(std::move(order)), input_(kj::mv(input)), outcome_(run().fork()) {}

  [[nodiscard]] bool is_over() const { return is_over_; }
  [[nodiscard]] const ImageInfo& result() const { return result_; }
  kj::Promise<void> when_over() { return outcome_.addBranch(); }

  Async<void> watch(OptionalSink output) { co_await watch_steps(runtime_, when_over(), log_, output); }

 private:
  Async<void> run() {
    KJ_DEFER(is_over_ = true; input_ = nullptr; log_->close());
    log_->begin_step("starting a VM for the image");
    TemporaryVm worker(runtime_, order_.worker_request(runtime_.services()));
    const IdempotentResult created = co_await worker.when_created();
    const VmId vm(created->getVms()[0].getId());
    auto making = failure_in(make_image(vm));
    const std::optional<Failure> failure = co_await kj::mv(making);
    // The steps of a Dockerfile before the one that has failed are worth keeping too.
    if (!failure || (failure->code == ErrorCode::STEP_FAILED && order_.source()->isDockerfile())) {
      auto caching = failure_in(keep_cache(vm));
      co_await kj::mv(caching);
    }
    co_await worker.remove();
    if (failure) {
      fail(failure->code, failure->message);
    }
  }

  Async<void> make_image(VmId vm) {
    if (input_.get() != nullptr) {
      ActionStreams streams{input_.get()};
      const Action receiving = action_of({"dd", "of=/var/tmp/ramet-input", "bs=1M", "status=none"});
      co_await run_part(vm, "receiving the archive", receiving, streams);
    }
    const auto printed = std::make_shared<std::string>();
    ActionStreams streams = collecting(printed);
    const Action preparing =
        action_of({"python3", "-c", kImageWorkerScript, "prepare"}, order_.to_json(runtime_.services()));
    co_await run_part(vm, order_.source()->isDockerfile() ? "building the image" : "fetching the image",
                      preparing, streams);
    const ImageOrder::Prepared prepared = order_.parse_description(*printed);

    const storage::Catalog& catalog = runtime_.services().catalog;
    if (const auto present = catalog.find_image(order_.tenant(), order_.name())) {
      result_ = describe_image(*catalog.image(*present));
      if (result_->getDigest() == prepared.info->getDigest() &&
          result_->getReference() == prepared.info->getReference()) {
        log_->begin_step("the image is unchanged");
        co_return;
      }
    }
    const auto root = std::make_shared<PinnedRoot>(runtime_.services());
    co_await store(vm, prepared.local_id, root);
    co_await publish(root, prepared.info);
  }

  Async<void> store(VmId vm, std::string local_id, std::shared_ptr<PinnedRoot> root) {
    Transfer transfer =
        begin_transfer(runtime_, order_.tenant(), [root, tenant = order_.tenant()](const File& socket) {
          root->id = store_root_layer(root->services, tenant,
                                      [&](MutableBytes buffer) { return receive_some(socket, buffer); });
        });
    auto stored = transfer.outcome.fork();
    const auto refusal = std::make_shared<std::optional<Failure>>();
    auto noting = failure_in(stored.addBranch())
                      .then([refusal](std::optional<Failure> failure) { *refusal = std::move(failure); })
                      .eagerlyEvaluate(nullptr);
    ActionStreams streams{nullptr, sink_into(kj::mv(transfer.stream), stored.addBranch())};
    const Action packing = action_of({"python3", "-c", kImageWorkerScript, "pack", local_id});
    auto running = failure_in(run_part(vm, "unpacking the image", packing, streams));
    const std::optional<Failure> failure = co_await kj::mv(running);
    // A worker that fails has sent too little, but it knows why.
    if (failure && (!*refusal || (*refusal)->code == ErrorCode::GUEST_FAILED)) {
      fail(failure->code, failure->message);
    }
    co_await stored.addBranch();
  }

  Async<void> publish(std::shared_ptr<PinnedRoot> root, ImageInfo info) {
    const SnapshotId id = root->id.value();
    const storage::Catalog& catalog = runtime_.services().catalog;
    const auto request = Message<msg::Publish>::build([&](auto publication) {
      auto wishes = publication.initWishes();
      wishes.setName(storage::stored_image_name(order_.name()));
      wishes.setImage(*info);
      wishes.getImage().setStoredBytes(
          catalog.layer(LayerId(catalog.snapshot(id)->getDisk()))->getStoredBytes());
      publication.initResult().setTenant(order_.tenant());
    });
    auto publishing = runtime_.send(envelope(id.str(), request), root);
    const Envelope reply = co_await kj::mv(publishing);
    result_ = describe_image(content_of<records::IdempotentResult>(reply)->getSnapshot());
  }

  // Only the disk is kept, since the memory has had the registries' passwords.
  Async<void> keep_cache(VmId vm) {
    const auto printed = std::make_shared<std::string>();
    ActionStreams streams = collecting(printed);
    const Action tidying = action_of({"python3", "-c", kImageWorkerScript, "tidy"});
    co_await run_part(vm, "keeping its layers for the next image", tidying, streams);
    if (printed->empty()) {
      co_return;
    }
    const auto stop = Message<fleet::Stop>::build([](auto root) { root.setGraceMillis(0); });
    co_await runtime_.ask_vm<api::VmInfo>(vm, stop);
    const auto caching = Message<msg::CacheStep>::build(
        [&](auto root) { root.setHash(order_.cache_hash(runtime_.services())); });
    co_await runtime_.ask_vm(vm, caching);
  }

  Async<void> run_part(const VmId& vm, const char* what, const Action& action, ActionStreams& streams) {
    log_->begin_step(what);
    return run_action(runtime_, vm, what, action, log_, streams);
  }

  Runtime& runtime_;
  ImageOrder order_;
  kj::Own<kj::AsyncInputStream> input_;  // Null for a reference.
  std::shared_ptr<StepLog> log_ = std::make_shared<StepLog>();
  ImageInfo result_;
  bool is_over_ = false;
  kj::ForkedPromise<void> outcome_;  // It comes last, since its work uses the rest.
};

namespace {

using Addition = ImageBuilder::Addition;

class AdditionServer final : public CancellableServer<api::ImageAddition> {
 public:
  AdditionServer(std::shared_ptr<Addition> addition, OptionalSink output)
      : addition_(std::move(addition)), watched_(addition_->watch(kj::mv(output)).fork()) {}

 private:
  kj::Promise<void> wait(WaitContext context) override {
    return watched_.addBranch().then(
        [this, context]() mutable { context.getResults().setInfo(*addition_->result()); });
  }

  std::shared_ptr<Addition> addition_;
  kj::ForkedPromise<void> watched_;
};

}  // namespace

void ImageBuilder::begin(const std::string& tenant, api::Tenant::AddImageParams::Reader params,
                         api::Tenant::AddImageResults::Builder results) {
  const ImageOrder order(runtime_.services(), tenant, params);
  std::shared_ptr<Addition> addition;
  if (order.source()->isReference()) {
    std::erase_if(pulls_,
                  [](const auto& entry) { return entry.second.expired() || entry.second.lock()->is_over(); });
    std::weak_ptr<Addition>& known = pulls_[order.identity()];
    if (addition = known.lock(); !addition) {
      known = addition = std::make_shared<Addition>(runtime_, order, kj::Own<kj::AsyncInputStream>());
    }
  } else {
    auto sockets = make_socket_pair();
    kj::LowLevelAsyncIoProvider& provider = *runtime_.host().io.lowLevelProvider;
    const auto has_ended = std::make_shared<bool>(false);
    addition =
        std::make_shared<Addition>(runtime_, order,
                                   kj::heap<CheckedInput>(wrap_socket(provider, std::move(sockets.first)),
                                                          has_ended, order.most_bytes()));
    results.setInput(sink_into(wrap_socket(provider, std::move(sockets.second)), addition->when_over(),
                               [addition, has_ended] { *has_ended = true; }));
  }
  results.setAddition(kj::heap<AdditionServer>(addition, output_of(params)));
}

Async<void> pull_if_new(const Services& services, std::string tenant_name, api::Tenant::Client tenant,
                        std::string image, OptionalSink output) {
  // A bare word is more likely a misspelt name than Docker Hub's image.
  if (image.find_first_of(":/@") == std::string::npos || services.find_own_guest(image) != nullptr ||
      services.catalog.find_image(tenant_name, image)) {
    co_return;
  }
  auto request = tenant.addImageRequest();
  request.setName(image);
  request.getSource().setReference(image);
  if (output) {
    request.setOutput(*output);
  }
  auto begun = co_await request.send();
  auto waiting = done(begun.getAddition().waitRequest().send());
  co_await kj::mv(waiting);
}

}  // namespace ramet
