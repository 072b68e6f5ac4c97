#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(StandIn, "A wrong request gets its error code, and the node lives on") {
  Api api(node);
  Client& client = api.client;
  const auto code_of = [&](auto request) { return failure_of([&] { client.call(request); }).code; };

  for (const std::string unknown : {"vm-0000", "", "../../etc", "vm-\n"}) {
    CHECK(code_of(client.vm(unknown).infoRequest()) == ErrorCode::NOT_FOUND);
  }
  for (const uint32_t count : {0U, 1'000'000U}) {
    auto request = client.vm(vm).forkRequest();
    request.setCount(count);
    CHECK(code_of(kj::mv(request)) == ErrorCode::INVALID_ARGUMENT);
  }
  const std::vector<std::function<void(api::VmSpec::Builder)>> bad_sizes = {
      [](auto spec) { spec.getCpus().setCount(0); },
      [](auto spec) { spec.getCpus().setCount(33); },
      [](auto spec) { spec.getMemory().setBytes(0); },
      [](auto spec) { spec.getMemory().setBytes(65 * kGiB); },
      [](auto spec) { spec.getMemory().setBytes(kGiB + 1); },
      [](auto spec) { spec.getDisk().setBytes(0); }};
  for (const auto& spoil : bad_sizes) {
    auto request = client.tenant().createRequest();
    spoil(request.getSpec());
    CHECK(code_of(kj::mv(request)) == ErrorCode::INVALID_ARGUMENT);
  }
  CHECK(code_of(client.vm(vm).execRequest()) == ErrorCode::INVALID_ARGUMENT);
  auto with_nul = client.vm(vm).execRequest();
  with_nul.getCommand().setArgv({"echo", kj::StringPtr("a\0b", 3)});
  CHECK(code_of(kj::mv(with_nul)) == ErrorCode::INVALID_ARGUMENT);
  auto empty_page = client.tenant().listVmsRequest();
  empty_page.setLimit(0);
  CHECK(code_of(kj::mv(empty_page)) == ErrorCode::INVALID_ARGUMENT);

  CHECK(node.list() == Words{vm});
}

TEST_CASE_METHOD(StandIn, "An idempotency key creates once: at the same time, and after a restart") {
  const auto fork_with_key = [&](Api& api, uint32_t count) {
    auto request = api.client.vm(vm).forkRequest();
    request.setCount(count);
    request.setIdempotencyKey("key");
    return request.send().then(
        [](auto response) { return std::string(response.getForks()[1].getInfo().getId()); });
  };
  std::string made;
  {
    Api api(node);
    auto first = fork_with_key(api, 2);
    auto second = fork_with_key(api, 2);
    made = first.wait(api.io.waitScope);
    CHECK(second.wait(api.io.waitScope) == made);
  }
  node.kill(SIGKILL);
  node.up();
  Api api(node);
  CHECK(fork_with_key(api, 2).wait(api.io.waitScope) == made);
  CHECK(failure_of([&] { fork_with_key(api, 3).wait(api.io.waitScope); }).code ==
        ErrorCode::INVALID_ARGUMENT);
  CHECK(node.list().size() == 3);
}

TEST_CASE_METHOD(StandIn, "Pages list every VM once, oldest first") {
  Words expected = node.fork(vm, 4);
  expected.insert(expected.begin(), vm);
  Api api(node);
  Words listed;
  std::string cursor;
  do {
    auto request = api.client.tenant().listVmsRequest();
    request.setLimit(2);
    request.setCursor(cursor);
    const auto page = api.client.call(request);
    for (const auto info : page.getVms()) {
      listed.emplace_back(info.getId());
    }
    cursor = view(page.getNextCursor());
  } while (!cursor.empty());
  CHECK(listed == expected);
}

TEST_CASE_METHOD(StandIn, "Calls pipeline from create to a command's exit") {
  Api api(node);
  auto exec = api.client.tenant().createRequest().send().getVm().execRequest();
  exec.getCommand().setArgv({"sh", "-c", "echo unheard; exit 7"});
  auto process = exec.send().getProcess();
  CHECK(api.client.call(process.waitRequest()).getExit().getCode() == 7);
}

TEST_CASE_METHOD(StandIn,
                 "A capability in a field that the node doesn't know is refused, and harms nothing") {
  Api api(node);
  auto handle = api.client.vm(vm);
  const auto update = capnp::Schema::from<api::Vm>().getMethodByName("update");
  auto request = handle.typelessRequest(capnp::typeId<api::Vm>(), update.getOrdinal(), nullptr
#if CAPNP_VERSION_MAJOR >= 1
                                        ,
                                        {}
#endif
  );
  auto policy = request.initAsAnyStruct(0, 1).getPointerSection()[0].initAsAnyStruct(0, 64);
  policy.getPointerSection()[63].setAs<api::Vm>(handle);

  const Failure failure = failure_of([&] { request.send().wait(api.io.waitScope); });

  CHECK(failure.code == ErrorCode::INVALID_ARGUMENT);
  CHECK(failure.message == containing("capability"));
  CHECK(node.state(vm) == "running");
}

}  // namespace
}  // namespace ramet::testing
