#pragma once

#include <chrono>
#include <optional>

#include "ramet/api/client/client.h"
#include "ramet/cli/output.h"

// `ramet nodes`, `console`, `migrate`, `drain` and `forget`.
namespace ramet::cli {

void list_nodes(Client& client, Format format);

// With a new token for an administrator, unless it has no lifetime.
void print_console_url(Client& client, std::optional<std::chrono::milliseconds> lifetime, Format format);

// Without a node, to the best.
void migrate(Client& client, const std::string& vm, const std::string& node, Format format);
void cancel_migration(Client& client, const std::string& vm);

void drain(Client& client, const std::string& node, Format format);
void undrain(Client& client, const std::string& node);
void forget_node(Client& client, const std::string& node, api::Admin::Contents contents);

}  // namespace ramet::cli
