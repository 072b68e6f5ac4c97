// Repositories and grants as people write them. Each throws `invalidArgument`, and never repeats a URL, which
// may hold a password.
#pragma once

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/message.h"

namespace ramet::cli {

// Over HTTP or HTTPS.
std::string parse_git_url(const std::string& text);

// A hosted repository's name or id.
std::string parse_repository_name(const std::string& text);

// Either of the two.
Message<api::RepositorySource> parse_source(const std::string& text);

// The same, then ":read", which is the default, or ":write".
Message<api::Grant> parse_grant(const std::string& text);

// The name, the id or the URL, as it was written.
std::string_view spelling_of(api::RepositorySource::Reader source);

}  // namespace ramet::cli
