#include "ramet/storage/layers/file_capability.h"

#include "ramet/schema/rpc/connection.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

// Answers with the size of the file that came with the call.
class Measurer final : public control::Vmm::Server {
  kj::Promise<void> cut(CutContext context) override {
    context.getResults().setPauseNanos(take_file(context.getParams().getPagemap()).size());
    return kj::READY_NOW;
  }
};

TEST_CASE("Each descriptor arrives with its own call, whatever the sizes of the calls in flight") {
  auto io = kj::setupAsyncIo();
  auto sockets = make_socket_pair();
  const auto server =
      Connection::with_descriptors(wrap_socket(*io.lowLevelProvider, std::move(sockets.first)),
                                   capnp::Capability::Client(kj::heap<Measurer>()));
  auto client =
      Connection::with_descriptors(wrap_socket(*io.lowLevelProvider, std::move(sockets.second)), nullptr);
  auto measurer = client->peer<control::Vmm>();

  // The longer calls take several of the kernel's buffers. One read can join a call that has no descriptor to
  // the first of those.
  std::vector<capnp::RemotePromise<control::Vmm::CutResults>> answers;
  std::vector<capnp::RemotePromise<control::Vmm::HelloResults>> greetings;
  for (uint64_t number = 0; number < 64; ++number) {
    greetings.push_back(measurer.helloRequest().send());
    File file = make_memory_file("measured");
    REQUIRE(::ftruncate(file.get(), static_cast<off_t>(number)) == 0);
    auto request = measurer.cutRequest();
    request.setName(std::string(number * 3000, 'x').c_str());
    request.setPagemap(offer_file(std::move(file)));
    answers.push_back(request.send());
  }
  for (uint64_t number = 0; number < answers.size(); ++number) {
    CHECK(answers[number].wait(io.waitScope).getPauseNanos() == number);
  }
}

}  // namespace
}  // namespace ramet::testing
