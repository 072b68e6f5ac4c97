#pragma once

#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/beast/http/message.hpp>

#include "ramet/cluster/http_reader.h"
#include "ramet/cluster/preview_address.h"

// What the gateway takes out of a message's head, and puts in. Only preview_exchange.cpp includes this, since
// Beast is slow to compile.
namespace ramet {

using RequestHead = http::request_header<>;
using ResponseHead = http::response_header<>;

struct Credentials {
  static constexpr size_t kMaxTokens = 8;

  std::vector<std::string> tokens;
  std::string from_query;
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
    credentials.tokens.emplace_back(head["X-Ramet-Token"]);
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

// So that the page's own requests need no token. Over HTTPS it works in a frame on another site, too.
inline std::string cookie_for(const std::string& token, const PreviewSite& site) {
  return concat(kTokenParameter, "=", token, "; Path=/; HttpOnly; ",
                site.is_secure() ? "Secure; SameSite=None; Partitioned" : "SameSite=Lax");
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
