// One CAF process hands a VM's actor to another, which knows nothing of the node.
//
//   two-processes publish HOME VM    prints the port at which the actor is, and runs until it is killed
//   two-processes monitor PORT       forks and suspends the VM, and prints why its actor ended

#include <ramet/actors/fleet.h>
#include <unistd.h>

#include <caf/all.hpp>
#include <caf/io/middleman.hpp>
#include <iostream>

namespace fleet = ramet::fleet;
using ramet::Message;

namespace {

template <typename Value>
Value must(caf::expected<Value> result) {
  if (!result) {
    throw std::runtime_error(fleet::message_of(result.error()));
  }
  return std::move(*result);
}

template <typename Reply, typename Actor, typename Request>
Reply ask(caf::scoped_actor& self, const Actor& actor, const Message<Request>& request) {
  Reply reply;
  self->request(actor, caf::infinite, request)
      .receive([&](const Reply& answer) { reply = answer; },
               [](const caf::error& error) { throw std::runtime_error(fleet::message_of(error)); });
  return reply;
}

void publish(caf::actor_system& system, const char* home, const char* id) {
  const fleet::Fleet node = must(fleet::Fleet::connect(system, {.home = home}));
  caf::scoped_actor self(system);
  const auto vm =
      ask<fleet::Vm>(self, node.actor(), Message<fleet::GetVm>::build([&](auto root) { root.setId(id); }));
  std::cout << must(system.middleman().publish(vm.actor, 0, "127.0.0.1")) << '\n' << std::flush;
  ::pause();
}

void monitor(caf::actor_system& system, uint16_t port) {
  const auto vm = must(system.middleman().remote_actor<fleet::VmActor>("127.0.0.1", port));
  caf::scoped_actor self(system);
  self->monitor(vm);

  const fleet::Vm fork = ask<fleet::Forks>(self, vm, Message<fleet::Fork>()).vms.at(0);
  const auto echo =
      Message<fleet::Run>::build([](auto root) { root.getCommand().setArgv({"echo", "from a fork"}); });
  std::cout << ramet::view(ramet::bytes_of(ask<Message<fleet::Ran>>(self, fork.actor, echo)->getStdout()));
  ask<Message<fleet::Done>>(self, fork.actor, Message<fleet::Delete>());
  if (ask<Message<ramet::api::VmInfo>>(self, vm, Message<fleet::Suspend>())->getState() ==
      ramet::api::VmState::SUSPENDED) {
    std::cout << "suspended\n" << std::flush;
  }

  self->receive([](const caf::down_msg& down) {
    const bool is_deleted = fleet::code_of(down.reason) == ramet::api::ErrorCode::NOT_FOUND;
    std::cout << (is_deleted ? "notFound: " : "another code: ") << fleet::message_of(down.reason) << '\n';
  });
}

}  // namespace

int main(int argc, char** argv) try {
  caf::actor_system_config config;
  config.load<caf::io::middleman>();
  fleet::add_message_types(config);
  caf::actor_system system(config);
  if (argc == 4) {
    publish(system, argv[2], argv[3]);
  } else {
    monitor(system, std::stoi(argv[2]));
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
