// Serves HTTP on one connection, and answers a request that fails with its cause in plain text.
#pragma once

#include <kj/compat/http.h>

#include <functional>
#include <string_view>

namespace ramet {

// What it refers to lasts until the handler's promise has resolved.
struct HttpCall {
  kj::HttpMethod method;
  std::string_view url;
  const kj::HttpHeaders& headers;
  kj::AsyncInputStream& body;
  kj::HttpService::Response& response;
};

kj::Promise<void> converse(kj::Timer& timer, const kj::HttpHeaderTable& table,
                           kj::Own<kj::AsyncIoStream> stream,
                           std::function<kj::Promise<void>(const HttpCall&)> handler);

}  // namespace ramet
