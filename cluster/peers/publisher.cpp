#include "ramet/cluster/peers/publisher.h"

namespace ramet {

Async<void> Publisher::publish(std::string node) {
  auto request = members_.peer(node).publishRequest();
  const auto response = co_await request.send();
  co_await share(response.getRevision());
}

Async<void> Publisher::share(int64_t revision) {
  if (revision <= shared_revision_) {
    co_return;
  }
  co_await have_all_catch_up(revision);
  shared_revision_ = std::max(shared_revision_, revision);
}

Async<std::vector<std::string>> Publisher::publish_and_count(std::string node) {
  auto request = members_.peer(node).publishRequest();
  const auto response = co_await request.send();
  co_return co_await have_all_catch_up(response.getRevision());
}

Async<std::vector<std::string>> Publisher::have_all_catch_up(int64_t revision) {
  std::map<std::string, kj::Promise<std::optional<Failure>>> answers;
  for (const auto& entry : members_.all()) {
    answers.emplace(entry.first, failure_in(kj::evalNow([&] {
                      auto request = members_.peer(entry.first).catchUpRequest();
                      request.setRevision(revision);
                      return done(request.send());
                    })));
  }
  std::vector<std::string> missed;
  for (auto& entry : answers) {
    const std::optional<Failure> failure = co_await kj::mv(entry.second);
    if (failure) {
      missed.push_back(entry.first);
    }
  }
  co_return missed;
}

}  // namespace ramet
