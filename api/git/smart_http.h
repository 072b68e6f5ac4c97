// One request of git's smart HTTP protocol, once it is known to be allowed.
#pragma once

#include <kj/compat/http.h>

#include "ramet/api/git/repositories.h"

namespace ramet {

struct GitHeaders {
  kj::HttpHeaderTable::Builder builder;
  kj::HttpHeaderId authorization = builder.add("Authorization");
  kj::HttpHeaderId cache_control = builder.add("Cache-Control");
  kj::HttpHeaderId encoding = builder.add("Content-Encoding");
  kj::HttpHeaderId protocol = builder.add("Git-Protocol");
  kj::Own<kj::HttpHeaderTable> table = builder.build();
};

struct GitRequest {
  // Throws `notFound` for any other request.
  GitRequest(kj::HttpMethod method, std::string_view url, const GitHeaders& ids,
             const kj::HttpHeaders& headers, kj::AsyncInputStream& request_body,
             kj::HttpService::Response& request_response);

  [[nodiscard]] std::string service() const {
    return access == api::Access::WRITE ? "receive-pack" : "upload-pack";
  }
  [[nodiscard]] std::string answer_type() const;
  [[nodiscard]] kj::Own<kj::AsyncOutputStream> answer() const;

  std::string repository;  // Its path, which ends in ".git".
  std::string action;      // The rest of the URL.
  api::Access access = api::Access::READ;
  bool advertises;
  std::string protocol;
  std::string authorization;
  bool is_compressed;
  bool guards_default_branch = false;  // For whoever allows the request to say.
  const GitHeaders& ids;
  kj::AsyncInputStream& body;
  kj::HttpService::Response& response;
};

Async<void> serve_hosted(Repositories& repositories, RepositoryInfo repository, const GitRequest& request);

// Only the body and the protocol's own headers pass, with the credentials added.
Async<void> pass_outside(Outside& outside, std::string tenant, Remote remote, const GitRequest& request);

// The same to the git server of the repository's node, whose answer passes whatever its status.
Async<void> pass_to_node(kj::AsyncIoStream& stream, const GitRequest& request);

}  // namespace ramet
