// Makes VMs of specs: runs the steps that are not cached, in a VM of their own, has the new VM restored from
// the last, and gives it its secrets. It is for the I/O thread.
#pragma once

#include "ramet/actors/guest/process.h"
#include "ramet/api/specs/running.h"

namespace ramet {

class Builder {
 public:
  Builder(Runtime& runtime, Repositories& repositories)
      : runtime_(runtime), services_(runtime.services()), repositories_(repositories) {}

  // Ends `output` too.
  Async<IdempotentResult> create(Message<msg::Create> request, OptionalSink output);

 private:
  // It ends when no request holds it any more.
  struct Build {
    std::shared_ptr<StepLog> log = std::make_shared<StepLog>();
    kj::ForkedPromise<void> outcome = nullptr;
    bool is_over = false;
  };

  Async<Plan> make_plan(Message<msg::Create> request);
  [[nodiscard]] size_t count_cached(capnp::Text::Reader tenant, const std::vector<Step>& steps) const;
  std::shared_ptr<Build> join_build(const Message<msg::Create>& request, const std::vector<Step>& steps);
  Async<void> build(Message<msg::Create> request, std::vector<Step> steps, std::shared_ptr<StepLog> log);
  // The hold on the request's key is kept by each message that may store its result.
  Async<IdempotentResult> start(Message<msg::Create> request, Plan plan, std::shared_ptr<void> hold,
                                OptionalSink& output);

  Runtime& runtime_;
  Services& services_;
  Repositories& repositories_;
  std::map<std::string, std::weak_ptr<Build>> builds_;  // By tenant and last hash.
};

}  // namespace ramet
