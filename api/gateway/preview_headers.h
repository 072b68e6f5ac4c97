#pragma once

#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/beast/http/message.hpp>

#include "ramet/api/gateway/http_reader.h"
#include "ramet/api/gateway/preview_address.h"

// What the gateway takes out of a message's head, and puts in. Only preview_exchange.cpp includes this, since
// Beast is slow to compile.
namespace ramet {

using RequestHead = http::request_header<>;
using ResponseHead = http::response_header<>;

struct Credentials {
  static constexpr size_t kMaxTokens = 8;

  std::vector<std::string> tokens;
  std::string from_query;
  std::string from_header;
};

// Takes the items "ramet_token=VALUE" out of a list, and returns their values.
inline std::vector<std::string> take_tokens(std::string& list, char separator) {
  const std::string prefix = concat(kTokenParameter, "=");
  std::vector<std::string> tokens;
  std::vector<std::string> rest;
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, separator);) {
    if (const std::string trimmed = boost::trim_copy(item); trimmed.starts_with(prefix)) {
      tokens.push_back(trimmed.substr(prefix.size()));
    } else {
      rest.push_back(item);
    }
  }
  list = tokens.empty() ? list : boost::trim_copy(boost::join(rest, std::string(1, separator)));
  return tokens;
}

// A browser sends its cookie whichever page asks, and other previews are even the same site to it. Such a
// page may link here, and no more.
inline bool is_from_another_page(const RequestHead& head, const std::string& own_origin) {
  const auto origin = head[http::field::origin];
  const auto site = head["Sec-Fetch-Site"];
  return (!origin.empty() && !boost::beast::iequals(origin, own_origin)) ||
         ((site == "same-site" || site == "cross-site") && head["Sec-Fetch-Mode"] != "navigate");
}

inline std::vector<std::string> take_tokens_from_query(std::string& url) {
  const size_t mark = url.find('?');
  if (mark == std::string::npos) {
    return {};
  }
  std::string query = url.substr(mark + 1);
  std::vector<std::string> tokens = take_tokens(query, '&');
  if (!tokens.empty()) {
    url = url.substr(0, query.empty() ? mark : mark + 1) + query;
  }
  return tokens;
}

// The guest never sees them.
inline Credentials take_credentials(RequestHead& head, const PreviewSite& site) {
  Credentials credentials;
  std::string target(head.target());
  if (credentials.tokens = take_tokens_from_query(target); !credentials.tokens.empty()) {
    credentials.from_query = credentials.tokens.back();
    head.target(target);
  }
  if (std::string referer(head[http::field::referer]); !take_tokens_from_query(referer).empty()) {
    head.set(http::field::referer, referer);
  }
  if (head.count("X-Ramet-Token") > 0) {
    credentials.from_header = credentials.tokens.emplace_back(head["X-Ramet-Token"]);
    head.erase("X-Ramet-Token");
  }
  const bool trusts_cookies =
      !is_from_another_page(head, concat(site.scheme(), "://", head[http::field::host]));
  std::vector<std::string> other_cookies;
  for (auto [field, end] = head.equal_range(http::field::cookie); field != end; ++field) {
    std::string cookies(field->value());
    for (std::string& token : take_tokens(cookies, ';')) {
      if (trusts_cookies) {
        credentials.tokens.push_back(std::move(token));
      }
    }
    other_cookies.push_back(cookies);
  }
  head.erase(http::field::cookie);
  for (const std::string& cookies : other_cookies) {
    if (!cookies.empty()) {
      head.insert(http::field::cookie, cookies);
    }
  }
  credentials.tokens.resize(std::min(credentials.tokens.size(), Credentials::kMaxTokens));
  return credentials;
}

// So that the page's own requests need no token. In a frame on another site, a browser keeps only a
// partitioned cookie, which must be Secure. Chromium and Firefox take that from localhost too, and other
// clients get the plain one.
inline void add_token_cookies(ResponseHead& head, const std::string& token, const PreviewSite& site) {
  const std::string cookie = concat(kTokenParameter, "=", token, "; Path=/; HttpOnly; ");
  if (!site.is_secure()) {
    head.insert(http::field::set_cookie, cookie + "SameSite=Lax");
  }
  if (site.is_secure() || site.is_local()) {
    head.insert(http::field::set_cookie, cookie + "Secure; SameSite=None; Partitioned");
  }
}

// A browser's question whether a page may send a request with a token. The request itself is checked when it
// comes, so the answer needs no VM.
inline bool is_preflight_for_token(const RequestHead& head, const Credentials& credentials) {
  return head.method() == http::verb::options && head.count(http::field::origin) > 0 &&
         head.count(http::field::access_control_request_method) > 0 &&
         (!credentials.from_query.empty() ||
          boost::icontains(head[http::field::access_control_request_headers], "x-ramet-token"));
}

// A page that has the token may read the answer, whatever the guest's server would allow. It may not send the
// visitor's cookies along: a preflight has no token to check, so any page would then get to use them.
inline void allow_origin(http::fields& answer, const std::string& origin) {
  answer.set(http::field::access_control_allow_origin, origin);
  answer.erase(http::field::access_control_allow_credentials);
  answer.insert(http::field::access_control_expose_headers, "*");
  answer.insert(http::field::vary, "Origin");
}

inline http::fields answer_to_preflight(const RequestHead& head) {
  http::fields answer;
  allow_origin(answer, std::string(head[http::field::origin]));
  answer.set(http::field::access_control_allow_methods, head[http::field::access_control_request_method]);
  answer.set(http::field::access_control_allow_headers, head[http::field::access_control_request_headers]);
  answer.set(http::field::access_control_max_age, "7200");
  return answer;
}

// Only a trusted proxy may say where a request came from. What it doesn't say is added.
inline void note_forwarding(RequestHead& head, const std::string& visitor, bool is_from_proxy,
                            const PreviewSite& site) {
  std::string earlier;
  for (auto field = head.begin(); field != head.end();) {
    const auto name = field->name_string();
    const bool is_list = boost::beast::iequals(name, "X-Forwarded-For");
    const bool tells_of_forwarding = boost::istarts_with(name, "X-Forwarded-") ||
                                     field->name() == http::field::forwarded ||
                                     boost::beast::iequals(name, "X-Real-IP");
    earlier += is_list && is_from_proxy ? concat(field->value(), ", ") : "";
    field = is_list || (tells_of_forwarding && !is_from_proxy) ? head.erase(field) : std::next(field);
  }
  head.set("X-Forwarded-For", earlier + visitor);
  if (head.count("X-Forwarded-Proto") == 0) {
    head.set("X-Forwarded-Proto", site.scheme());
  }
  if (head.count("X-Forwarded-Host") == 0) {
    head.set("X-Forwarded-Host", std::string(head[http::field::host]));
  }
}

// Dev servers such as Vite and Next answer only to localhost, as a guard against DNS rebinding, which the
// gateway has made already. Frameworks compare a request's Origin with its host or its forwarded host, so
// these change together. Another page's Origin stays as it is.
inline void address_to_localhost(RequestHead& head, const std::string& own_origin, uint16_t port) {
  const std::string host = concat("localhost:", port);
  head.set(http::field::host, host);
  head.set("X-Ramet-Origin", own_origin);
  if (boost::beast::iequals(head[http::field::origin], own_origin)) {
    head.set(http::field::origin, "http://" + host);
    head.set("X-Forwarded-Host", host);
    head.set("X-Forwarded-Proto", "http");
  }
}

// The way back, for a redirect that names the host which the guest was told.
inline void redirect_from_localhost(ResponseHead& head, const std::string& own_origin, uint16_t port) {
  const std::string location(head[http::field::location]);
  for (const char* scheme : {"http", "https"}) {
    if (const std::string local = concat(scheme, "://localhost:", port);
        location.starts_with(local) && (location + "/").find_first_of("/?#", local.size()) == local.size()) {
      head.set(http::field::location, own_origin + location.substr(local.size()));
    }
  }
}

// Those that concern one connection.
inline void drop_hop_fields(http::fields& fields) {
  for (const auto field : {http::field::connection, http::field::keep_alive, http::field::proxy_connection,
                           http::field::te, http::field::trailer, http::field::transfer_encoding}) {
    fields.erase(field);
  }
}

inline std::string to_text(const std::string& first_line, const http::fields& fields) {
  std::string text = first_line + "\r\n";
  for (const auto& field : fields) {
    text += concat(field.name_string(), ": ", field.value(), "\r\n");
  }
  return text + "\r\n";
}

}  // namespace ramet
