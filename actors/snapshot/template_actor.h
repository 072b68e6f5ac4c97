// One tenant's booted guest of one image and size. The first request boots it, and those that come meanwhile
// share that boot.
#pragma once

#include "ramet/actors/core/context.h"

namespace ramet {

using TemplateActor = caf::typed_actor<Answers<msg::GetSnapshot, records::Template>>;

TemplateActor template_actor(const Context& context, const std::string& tenant, const StoredGuest& guest,
                             const Message<api::VmSize>& size);

}  // namespace ramet
