// A VM that runs tests/freestanding, driven through its console.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

class FreestandingVm {
 public:
  struct Forks;

  static FreestandingVm create(Client& client, uint64_t memory_bytes, uint32_t cpus = 1);

  // Each of these two makes its calls at once.
  static std::vector<FreestandingVm> create_from(Client& client, const std::string& snapshot, int count);
  static Words ask_all(const std::vector<FreestandingVm>& vms, const std::string& command);

  // One question, on a connection of its own.
  static std::string ask(const TestNode& node, const std::string& id, char command) {
    Api api(node);
    return FreestandingVm(api.client, id).ask(command);
  }

  // The same, for a command whose answer is not awaited.
  static void type(const TestNode& node, const std::string& id, char command) {
    Api api(node);
    FreestandingVm(api.client, id).type(command);
  }

  FreestandingVm(Client& client, std::string id) : client_(&client), id_(std::move(id)) {}

  [[nodiscard]] const std::string& id() const { return id_; }

  void type(char command) const { type(std::string(1, command)); }
  void type(const std::string& command) const;

  // Types a command, and returns the line that the guest answers with.
  std::string ask(char command) const { return ask(std::string(1, command)); }
  std::string ask(const std::string& command) const;

  void suspend() const { client_->call(client_->vm(id_).suspendRequest()); }
  void resume() const { client_->call(client_->vm(id_).resumeRequest()); }

  [[nodiscard]] Forks fork(uint32_t count) const;
  void remove() const;

 private:
  [[nodiscard]] std::string await_line(uint64_t start) const;

  Client* client_;
  std::string id_;
};

struct FreestandingVm::Forks {
  std::vector<FreestandingVm> vms;
  std::chrono::nanoseconds pause;
};

}  // namespace ramet::testing
