// What the gateway takes out of a message's head, and puts in.
#pragma once

#include "ramet/api/gateway/http_head.h"
#include "ramet/api/gateway/preview_address.h"

namespace ramet {

struct Credentials {
  static constexpr size_t kMaxTokens = 8;

  std::vector<std::string> tokens;
  std::string from_query;
  std::string from_header;
};

// The guest never sees them.
Credentials take_credentials(HttpHead& head, const PreviewSite& site);

// So that the page's own requests need no token. In a frame on another site, a browser keeps only a
// partitioned cookie, which must be Secure. Chromium and Firefox take that from localhost too, and other
// clients get the plain one.
void add_token_cookies(HttpHead& head, const std::string& token, const PreviewSite& site);

// A browser's question whether a page may send a request with a token. The request itself is checked when it
// comes, so the answer needs no VM.
bool is_preflight_for_token(const HttpHead& head, const Credentials& credentials);

// A page that has the token may read the answer, whatever the guest's server would allow. It may not send the
// visitor's cookies along: a preflight has no token to check, so any page would then get to use them.
void allow_origin(HttpHead& answer, const std::string& origin);

HttpHead answer_to_preflight(const HttpHead& head);

// Only a trusted proxy may say where a request came from. What it doesn't say is added.
void note_forwarding(HttpHead& head, const std::string& visitor, bool is_from_proxy, const PreviewSite& site);

// Dev servers such as Vite and Next answer only to localhost, as a guard against DNS rebinding, which the
// gateway has made already. Frameworks compare a request's Origin with its host or its forwarded host, so
// these change together. Another page's Origin stays as it is.
void address_to_localhost(HttpHead& head, const std::string& own_origin, uint16_t port);

// The way back, for a redirect that names the host which the guest was told.
void redirect_from_localhost(HttpHead& head, const std::string& own_origin, uint16_t port);

// Those that concern one connection.
void drop_hop_fields(HttpHead& fields);

}  // namespace ramet
