// The calls that E2B's program in the guest, envd, would answer. The gateway answers them in its place.
#pragma once

#include "ramet/api/e2b/sessions.h"

namespace ramet::e2b {

// What it refers to outlives the call.
struct EnvdCall {
  Exchange& exchange;
  Session& session;
  std::string user;  // Empty for the default one.
  Fields request;
};

// A call with a stream for an answer writes that itself, and yields null.
using EnvdHandler = Async<Json> (*)(EnvdCall& call);

// processes.cpp
Async<Json> start_process(EnvdCall& call);
Async<Json> connect_to_process(EnvdCall& call);
Async<Json> list_processes(EnvdCall& call);
Async<Json> update_process(EnvdCall& call);
Async<Json> send_input(EnvdCall& call);
Async<Json> stream_input(EnvdCall& call);
Async<Json> send_signal(EnvdCall& call);
Async<Json> close_input(EnvdCall& call);

// filesystem.cpp
Async<Json> stat_path(EnvdCall& call);
Async<Json> make_directory(EnvdCall& call);
Async<Json> move_path(EnvdCall& call);
Async<Json> list_directory(EnvdCall& call);
Async<Json> remove_path(EnvdCall& call);

// watches.cpp
Async<Json> watch_directory(EnvdCall& call);
Async<Json> create_watcher(EnvdCall& call);
Async<Json> poll_watcher(EnvdCall& call);
Async<Json> remove_watcher(EnvdCall& call);

// file_transfers.cpp
Async<void> download_file(Exchange& exchange, Session& session);
Async<void> upload_files(Exchange& exchange, Session& session);

// envd.cpp
[[nodiscard]] bool is_for_envd(const std::vector<std::string>& path);
Async<void> serve_envd(Node& node, Sessions& sessions, Exchange& exchange, std::string sandbox);

}  // namespace ramet::e2b
