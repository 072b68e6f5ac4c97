// What recipe.capnp demands. All else gives `invalidArgument`, and is named.
#pragma once

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/message.h"

namespace ramet {

void require_valid_recipe(api::VmSpec::Reader spec);

// Of any systemd service, without ".service".
void require_valid_service_name(std::string_view name);

}  // namespace ramet
