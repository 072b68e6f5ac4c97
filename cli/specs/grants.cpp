#include "ramet/cli/specs/grants.h"

#include <boost/algorithm/string/predicate.hpp>

#include "ramet/cli/option_values.h"

namespace ramet::cli {
namespace {

constexpr std::string_view kAfterScheme = "://";

// Where ":ACCESS" begins, or `npos`. In a URL, a colon before the path belongs to a password or a port.
size_t find_access(const std::string& text) {
  const size_t scheme = text.find(kAfterScheme);
  const size_t path = scheme == std::string::npos ? 0 : text.find('/', scheme + kAfterScheme.size());
  const size_t colon = text.find_last_of(":/");
  return colon != std::string::npos && text[colon] == ':' && colon >= path ? colon : std::string::npos;
}

}  // namespace

std::string parse_git_url(const std::string& text) {
  if (!boost::istarts_with(text, "http://") && !boost::istarts_with(text, "https://")) {
    fail(ErrorCode::INVALID_ARGUMENT, "a repository on another server needs a URL with https:// or http://");
  }
  return text;
}

std::string parse_repository_name(const std::string& text) {
  if (text.empty() || text.find_first_of(":/@") != std::string::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be only the name or the id of a hosted repository");
  }
  return text;
}

Message<api::RepositorySource> parse_source(const std::string& text) {
  return Message<api::RepositorySource>::build([&](api::RepositorySource::Builder source) {
    if (text.find_first_of("/@") == std::string::npos) {
      source.setHosted(parse_repository_name(text));
    } else {
      source.initOutside().setUrl(parse_git_url(text));
    }
  });
}

Message<api::Grant> parse_grant(const std::string& text) {
  const size_t colon = find_access(text);
  return Message<api::Grant>::build([&](api::Grant::Builder grant) {
    grant.setSource(*parse_source(text.substr(0, colon)));
    if (colon != std::string::npos) {
      grant.setAccess(parse_choice<api::Access>(text.substr(colon + 1)));
    }
  });
}

std::string_view spelling_of(api::RepositorySource::Reader source) {
  return view(source.isHosted() ? source.getHosted() : source.getOutside().getUrl());
}

}  // namespace ramet::cli
