#include "ramet/api/specs/temporary_vm.h"

namespace ramet {

TemporaryVm::TemporaryVm(Runtime& runtime, const Message<msg::Create>& request)
    : runtime_(runtime),
      created_(runtime
                   .ask_node<records::IdempotentResult>(request.with([](auto root) {
                     root.setBuilds(true);
                     root.getResult().setKey("");
                   }))
                   .fork()) {}

TemporaryVm::~TemporaryVm() {
  if (!is_dealt_with_) {
    remove().detach([](kj::Exception&& /*it_is_gone*/) {});
  }
}

kj::Promise<void> TemporaryVm::remove() {
  is_dealt_with_ = true;
  auto removed =
      when_created()
          .then([&runtime = runtime_](const IdempotentResult& result) {
            return done(runtime.ask_vm(VmId(result->getVms()[0].getId()), Message<fleet::Delete>()));
          })
          .catch_([](kj::Exception&& /*it_is_gone*/) {})
          .fork();
  removed.addBranch().detach([](kj::Exception&& /*none*/) {});
  return removed.addBranch();
}

void label_as_build(api::VmSpec::Builder spec) {
  auto label = spec.initLabels(1)[0];
  label.setKey("ramet/role");
  label.setValue("build");
}

}  // namespace ramet
