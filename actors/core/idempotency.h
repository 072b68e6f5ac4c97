// The one owner of idempotency keys. Whoever does a request's work claims its key here first. It is for the
// I/O thread.
#pragma once

#include <set>

#include "ramet/actors/core/io_thread.h"
#include "ramet/actors/core/services.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/rpc/background_tasks.h"
#include "ramet/schema/rpc/condition.h"
#include "ramet/storage/layers/layer.h"

namespace ramet {

using IdempotentResult = Message<records::IdempotentResult>;

template <typename Struct>
std::string fingerprint(const Message<Struct>& message) {
  const kj::Array<capnp::word> canonical = capnp::canonicalize(*message);
  return concat(std::hex, storage::checksum(bytes_of(canonical.asBytes())));
}

// A request's result, without what it makes. `request` tells it from others, and is stored.
IdempotentResult blank_result(capnp::Text::Reader tenant, capnp::Text::Reader key,
                              const std::string& request);
IdempotentResult blank_result(msg::Fork::Reader request);

// What makes a key good across a cluster.
class SharedKeys {
 public:
  struct Holder {
    std::string node;  // Empty if this node has got the key.
    int64_t revision = 0;
  };

  // Takes the key for this node, unless its claim has another revision than the one that was `seen`.
  virtual kj::Promise<Holder> try_claim(std::string tenant, std::string key, int64_t seen) = 0;

  // Calls Idempotency::result() on that node.
  virtual kj::Promise<std::optional<IdempotentResult>> result_at(std::string node, std::string tenant,
                                                                 std::string key) = 0;

  // Until no hand-over is about to bring a result with this key.
  virtual kj::Promise<void> when_settled(const std::string& subject) = 0;

  virtual kj::Promise<bool> is_gone(const std::string& tenant, const std::string& id) = 0;

 protected:
  ~SharedKeys() = default;
};

class Idempotency {
 public:
  // Any thread may drop it. Keep it until the work has ended, also if its caller is gone.
  struct Claim {
    std::optional<IdempotentResult> earlier;  // If there is one, the work must not be done.
    std::shared_ptr<void> hold;
  };

  Idempotency(Services& services, IoThread& thread) : services_(services), thread_(thread) {}

  // `shared` is in use until stop(), which fails every claim, now and later.
  void share_through(SharedKeys* shared) { shared_ = shared; }
  void stop() { claims_.stop(); }

  // Waits for the request that has the key now. Fails with `invalidArgument` if the key was used for another
  // request, and with `notFound` if what that has made is gone. The work is to store its result in the same
  // commit as what it makes.
  kj::Promise<Claim> claim(const IdempotentResult& blank) {
    if (blank->getKey().size() == 0) {
      return Claim();
    }
    claims_.require_running();
    return claims_.until_stopped<Claim>(take(blank));
  }

  // For the other nodes. The first waits for the request that has the key now.
  Async<std::optional<IdempotentResult>> result(std::string tenant, std::string key);
  kj::Promise<void> keep(std::vector<IdempotentResult> results);

 private:
  struct Holds {
    std::set<std::string> subjects;
    Condition released;
  };

  Async<Claim> take(IdempotentResult blank);
  Async<void> when_free(std::string subject);
  std::shared_ptr<void> hold(const std::string& subject);
  Async<void> require_repeatable(IdempotentResult earlier, IdempotentResult blank);

  Services& services_;
  IoThread& thread_;
  SharedKeys* shared_ = nullptr;
  std::shared_ptr<Holds> holds_ = std::make_shared<Holds>();
  BackgroundTasks claims_;
};

}  // namespace ramet
