#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "ramet/cli/client.h"

// The command line's commands. They throw what they can't do, and some return their exit code.
namespace ramet::cli {

enum class Format { kText, kJson };

// A line of progress, on the standard error.
void say(const std::string& line);

struct NodeOptions {
  fs::path config_file;
  int ready_descriptor = -1;  // From `up`: log to a file, and report here.
  bool inside_emulated_host = false;
};

int doctor(const Target& target, const fs::path& config_file, Format format);
void up(const Target& target, const fs::path& config_file, Format format);
void down(const Target& target);
int run_node(const fs::path& home, const NodeOptions& options);

struct CreateOptions {
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_bytes;
  std::optional<uint64_t> disk_bytes;
};

void create(Client& client, const CreateOptions& options, Format format);
void fork(Client& client, const std::string& vm, uint32_t count, Format format);
void list(Client& client, Format format);
void inspect(Client& client, const std::string& vm);
void tree(Client& client, const std::string& vm, Format format);
void logs(Client& client, const std::string& vm, Format format);
int remove(Client& client, const std::vector<std::string>& vms, Format format);

struct ExecOptions {
  std::vector<std::string> argv;
  std::string user;
  std::string directory;
  std::vector<std::string> environment;  // NAME=VALUE
  std::chrono::milliseconds timeout{};
};

// Returns the command's exit code, or else one of those that `ramet exec --help` lists.
int exec(const Target& target, const std::string& vm, const ExecOptions& options);

}  // namespace ramet::cli
