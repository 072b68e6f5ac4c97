// Passes a guest's HTTP requests on to the services that its VM is granted, and adds their keys.
#pragma once

#include "ramet/api/gateway/http_conversation.h"
#include "ramet/api/git/outside.h"

namespace ramet {

// For a URL that begins with kServicePath. Bodies stream both ways, and the request ends when its grant does.
Async<void> pass_to_service(Runtime& runtime, Outside& outside, const kj::HttpHeaderTable& table, VmId vm,
                            HttpCall call);

}  // namespace ramet
