#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "ramet/api/client/client.h"
#include "ramet/cli/output.h"
#include "ramet/cli/specs/spec_options.h"

// The command line's commands. They throw what they can't do, and some return their exit code.
namespace ramet::cli {

struct NodeOptions {
  fs::path config_file;
  fs::path home;              // From `up`: in place of RAMET_HOME.
  int ready_descriptor = -1;  // From `up`: log to a file, and report here.
  std::string jail_group;     // Unless the configuration has one.
  bool inside_emulated_host = false;
};

int doctor(const Target& target, const fs::path& config_file, Format format);
void renew_images(const Target& target, const fs::path& config_file);
void up(const Target& target, const fs::path& config_file, std::optional<uint32_t> nodes, Format format);
void down(const Target& target);
int run_node(const fs::path& home, const NodeOptions& options);

int fsck(const Target& target, Format format);

void create(Client& client, const Message<api::VmSpec>& spec, Format format);
void fork(Client& client, const std::string& vm, uint32_t count, Format format);
void snapshot(Client& client, const std::string& vm, const std::string& name,
              const std::vector<std::string>& labels, Format format);
void suspend(Client& client, const std::string& vm, Format format);
void resume(Client& client, const std::string& vm, Format format);
void stop(Client& client, const std::string& vm, std::optional<std::chrono::milliseconds> grace,
          Format format);
void start(Client& client, const std::string& vm, Format format);
void rollback(Client& client, const std::string& vm, const std::string& snapshot, Format format);

struct Removals {
  std::vector<std::string> labels;  // Their keys.
  std::vector<Message<api::RepositorySource>> grants;
};

void set(Client& client, const std::string& vm, const Traits& traits, const Removals& removals,
         Format format);

// An empty service is the dev server.
void restart(Client& client, const std::string& vm, const std::string& service, Format format);

struct LogOptions {
  std::string service;
  bool dev_server = false;  // With neither, it is the serial console.
  std::optional<uint32_t> lines;
  bool follow = false;
};

void logs(Client& client, const std::string& vm, const LogOptions& options, Format format);

// An id is a VM's, a snapshot's or a repository's, or a name that only one of the last two has.
void inspect(Client& client, const std::string& id);
int remove(Client& client, const std::vector<std::string>& ids, Format format);

// Goes on past those that fail, and returns the exit code.
int remove_each(const std::vector<std::string>& ids, Format format,
                const std::function<void(const std::string&)>& remove_one);

// Of a VM or a snapshot. "-" is the standard output or input.
void export_archive(Client& client, const std::string& id, const std::string& file, Format format);
void import_archive(Client& client, const std::string& file, const std::string& name, Format format);

struct ListOptions {
  bool snapshots = false;
  std::vector<api::VmState> states;
  std::vector<std::string> labels;
};

void list(Client& client, const ListOptions& options, Format format);
void tree(Client& client, const std::string& vm, Format format);
void list_commands(Client& client, const std::string& vm, Format format);

struct EventOptions {
  std::string after;
  bool from_oldest = false;
};

// Follows them until the node or the reader is gone.
void events(Client& client, const EventOptions& options, Format format);

bool names_vm(const std::string& id);

struct ExecOptions {
  std::string attach_to;  // A detached command's id, in place of all the rest.
  std::vector<std::string> argv;
  std::string user;
  std::string directory;
  std::vector<std::string> environment;  // NAME=VALUE
  std::chrono::milliseconds timeout{};
  bool terminal = false;
  bool detach = false;
};

// Returns the command's exit code, or else one of those that `ramet exec --help` lists.
int exec(const Target& target, const std::string& vm, const ExecOptions& options, Format format);
void signal_command(Client& client, const std::string& vm, const std::string& command, uint8_t signal);

// One of the two is VM:PATH. Returns the exit code, since it goes on past a file that it must skip.
int copy(Client& client, const std::string& source, const std::string& target, const std::string& user);

// Port 0 is the dev server's.
void url(Client& client, const std::string& vm, uint16_t port, std::chrono::milliseconds lifetime,
         Format format);

void revoke_previews(Client& client, const std::string& vm);

// Joins the standard input and output to a port, or without one to the SSH server.
void connect(Client& client, const std::string& vm, std::optional<uint16_t> port);

// Becomes ssh. The destination is [USER@]VM.
[[noreturn]] void ssh(const Target& target, const std::string& destination,
                      const std::vector<std::string>& arguments);
void ssh_config(const Target& target, Format format);

}  // namespace ramet::cli
