// Boots an image, and stores it as a template's files.
#pragma once

#include "ramet/actors/host/vm_starter.h"

namespace ramet {

class TemplateBooter {
 public:
  TemplateBooter(kj::AsyncIoContext& io, Services& services, Vmms& vmms, Keepers& keepers, VmStarter& starter)
      : timer_(io.provider->getTimer()),
        services_(services),
        vmms_(vmms),
        keepers_(keepers),
        starter_(starter) {}

  kj::Promise<Message<msg::BootedTemplate>> boot(const std::string& tenant, const StoredGuest& guest,
                                                 const Message<api::VmSize>& size);

  // Never resolves. Sends the consoles of the guests that boot to become this tenant's templates.
  kj::Promise<void> follow_boots(const std::string& tenant, api::ByteSink::Client output,
                                 std::map<VmId, uint64_t> offsets = {});

 private:
  kj::Promise<void> finish_boot(const VmId& vm);

  kj::Timer& timer_;
  Services& services_;
  Vmms& vmms_;
  Keepers& keepers_;
  VmStarter& starter_;
  std::map<VmId, std::string> tenants_;  // Of the guests that boot.
};

}  // namespace ramet
