#include "ramet/node/serving.h"

#include <future>

#include "ramet/actors/node/bucket_work.h"
#include "ramet/api/gateway/previews.h"
#include "ramet/cluster/cluster.h"

namespace ramet {
namespace {

Offerings offer_alone(Backend& backend) {
  if (!backend.catalog.handovers().empty()) {
    fail(ErrorCode::WRONG_STATE,
         "this node has a hand-over to finish, so start it once more with its [cluster] settings");
  }
  return {make_gateway(backend.logins,
                       [&backend](Rights rights) { return serve_tenant(backend, std::move(rights)); }),
          make_previews(backend)};
}

Offerings offer_all(Backend& backend, Cluster& cluster) {
  return {make_gateway(backend.logins,
                       [&cluster](Rights rights) { return cluster.serve_tenant(std::move(rights)); }),
          cluster.serve_previews()};
}

}  // namespace

void serve_until_done(Runtime& runtime, const ClusterSettings& settings,
                      const std::function<kj::Promise<void>(kj::AsyncIoContext&, Offerings)>& serve) {
  std::promise<void> ended;
  std::optional<Backend> backend;
  std::optional<Cluster> cluster;
  kj::Promise<void> serving = nullptr;
  // At each step, the calls of the closed connections unwind while they still have what they need.
  KJ_DEFER(runtime.io_thread().call([&](kj::AsyncIoContext& io) {
    serving = nullptr;
    io.waitScope.poll();
    if (cluster) {
      cluster->stop();
      io.waitScope.poll();
      cluster.reset();
      io.waitScope.poll();
    }
    backend.reset();
  }));
  runtime.io_thread().call([&](kj::AsyncIoContext& io) {
    auto shut_down = kj::newPromiseAndFulfiller<void>();
    auto fulfiller = std::make_shared<kj::Own<kj::PromiseFulfiller<void>>>(kj::mv(shut_down.fulfiller));
    backend.emplace(runtime, [fulfiller] { (*fulfiller)->fulfill(); });
    // The bucket has it from the start, so that previews outlive the node.
    if (runtime.services().bucket) {
      preview_key(runtime.services());
    }
    auto served = settings.listen ? cluster.emplace(*backend, settings).start().then([&] {
      return serve(io, offer_all(*backend, *cluster));
    })
                                  : serve(io, offer_alone(*backend));
    serving = served.exclusiveJoin(kj::mv(shut_down.promise))
                  .exclusiveJoin(tend_bucket(runtime))
                  .then([&] { ended.set_value(); })
                  .eagerlyEvaluate([&](kj::Exception&& failure) {
                    ended.set_exception(std::make_exception_ptr(failure));
                  });
  });
  ended.get_future().get();
}

}  // namespace ramet
