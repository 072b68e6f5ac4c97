#include "ramet/api/gateway/preview_headers.h"

#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/trim.hpp>

namespace ramet {
namespace {

// Takes the items "ramet_token=VALUE" out of a list, and returns their values.
std::vector<std::string> take_tokens(std::string& list, char separator) {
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
bool is_from_another_page(const HttpHead& head, const std::string& own_origin) {
  const auto origin = head["Origin"];
  const auto site = head["Sec-Fetch-Site"];
  return (!origin.empty() && !boost::iequals(origin, own_origin)) ||
         ((site == "same-site" || site == "cross-site") && head["Sec-Fetch-Mode"] != "navigate");
}

std::vector<std::string> take_tokens_from_query(std::string& url) {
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

}  // namespace

Credentials take_credentials(HttpHead& head, const PreviewSite& site) {
  Credentials credentials;
  std::string target(head.target);
  if (credentials.tokens = take_tokens_from_query(target); !credentials.tokens.empty()) {
    credentials.from_query = credentials.tokens.back();
    head.target = target;
  }
  if (std::string referer(head["Referer"]); !take_tokens_from_query(referer).empty()) {
    head.set("Referer", referer);
  }
  if (head.has("X-Ramet-Token")) {
    credentials.from_header = credentials.tokens.emplace_back(head["X-Ramet-Token"]);
    head.erase("X-Ramet-Token");
  }
  const bool trusts_cookies = !is_from_another_page(head, concat(site.scheme(), "://", head["Host"]));
  std::vector<std::string> other_cookies;
  for (std::string& cookies : head.all("Cookie")) {
    for (std::string& token : take_tokens(cookies, ';')) {
      if (trusts_cookies) {
        credentials.tokens.push_back(std::move(token));
      }
    }
    other_cookies.push_back(cookies);
  }
  head.erase("Cookie");
  for (const std::string& cookies : other_cookies) {
    if (!cookies.empty()) {
      head.add("Cookie", cookies);
    }
  }
  credentials.tokens.resize(std::min(credentials.tokens.size(), Credentials::kMaxTokens));
  return credentials;
}

void add_token_cookies(HttpHead& head, const std::string& token, const PreviewSite& site) {
  const std::string cookie = concat(kTokenParameter, "=", token, "; Path=/; HttpOnly; ");
  if (!site.is_secure()) {
    head.add("Set-Cookie", cookie + "SameSite=Lax");
  }
  if (site.is_secure() || site.is_local()) {
    head.add("Set-Cookie", cookie + "Secure; SameSite=None; Partitioned");
  }
}

bool is_preflight_for_token(const HttpHead& head, const Credentials& credentials) {
  return head.method == "OPTIONS" && head.has("Origin") && head.has("Access-Control-Request-Method") &&
         (!credentials.from_query.empty() ||
          boost::icontains(head["Access-Control-Request-Headers"], "x-ramet-token"));
}

void allow_origin(HttpHead& answer, const std::string& origin) {
  answer.set("Access-Control-Allow-Origin", origin);
  answer.erase("Access-Control-Allow-Credentials");
  answer.add("Access-Control-Expose-Headers", "*");
  answer.add("Vary", "Origin");
}

HttpHead answer_to_preflight(const HttpHead& head) {
  HttpHead answer{.status = 204, .reason = "No Content"};
  allow_origin(answer, head["Origin"]);
  answer.set("Access-Control-Allow-Methods", head["Access-Control-Request-Method"]);
  answer.set("Access-Control-Allow-Headers", head["Access-Control-Request-Headers"]);
  answer.set("Access-Control-Max-Age", "7200");
  return answer;
}

void note_forwarding(HttpHead& head, const std::string& visitor, bool is_from_proxy,
                     const PreviewSite& site) {
  std::string earlier;
  for (const std::string& list : head.all("X-Forwarded-For")) {
    earlier += is_from_proxy ? list + ", " : "";
  }
  if (!is_from_proxy) {
    std::erase_if(head.fields, [](const HttpHead::Field& field) {
      return boost::istarts_with(field.name, "X-Forwarded-");
    });
    head.erase("Forwarded");
    head.erase("X-Real-IP");
  }
  head.set("X-Forwarded-For", earlier + visitor);
  if (!head.has("X-Forwarded-Proto")) {
    head.set("X-Forwarded-Proto", site.scheme());
  }
  if (!head.has("X-Forwarded-Host")) {
    head.set("X-Forwarded-Host", head["Host"]);
  }
}

void address_to_localhost(HttpHead& head, const std::string& own_origin, uint16_t port) {
  const std::string host = concat("localhost:", port);
  head.set("Host", host);
  head.set("X-Ramet-Origin", own_origin);
  if (boost::iequals(head["Origin"], own_origin)) {
    head.set("Origin", "http://" + host);
    head.set("X-Forwarded-Host", host);
    head.set("X-Forwarded-Proto", "http");
  }
}

void redirect_from_localhost(HttpHead& head, const std::string& own_origin, uint16_t port) {
  const std::string location(head["Location"]);
  for (const char* scheme : {"http", "https"}) {
    if (const std::string local = concat(scheme, "://localhost:", port);
        location.starts_with(local) && (location + "/").find_first_of("/?#", local.size()) == local.size()) {
      head.set("Location", own_origin + location.substr(local.size()));
    }
  }
}

void drop_hop_fields(HttpHead& fields) {
  for (const char* field :
       {"Connection", "Keep-Alive", "Proxy-Connection", "TE", "Trailer", "Transfer-Encoding"}) {
    fields.erase(field);
  }
}

}  // namespace ramet
