// Forks a VM, has each fork try another way to sort a file, and keeps the first that is done.
//
//   race HOME    runs a node of its own, with its state in that directory

#include <ramet/actors/fleet.h>

#include <caf/all.hpp>
#include <iostream>
#include <optional>

namespace fleet = ramet::fleet;
using ramet::Message;

namespace {

constexpr const char* kPreparation = "seq 2000 | shuf > /dev/shm/numbers";
constexpr std::array kAttempts = {
    "sort -n /dev/shm/numbers | tail -1",
    "perl -e 'print((sort { $a <=> $b } <>)[-1])' /dev/shm/numbers",
    "python3 -c 'print(sorted(map(int, open(\"/dev/shm/numbers\")))[-1])'",
};

Message<fleet::Run> script(const char* text) {
  return Message<fleet::Run>::build([&](auto run) { run.getCommand().setArgv({"sh", "-c", text}); });
}

template <typename Reply, typename Actor, typename Request>
Reply ask(caf::scoped_actor& self, const Actor& actor, const Message<Request>& request) {
  Reply reply;
  self->request(actor, caf::infinite, request)
      .receive([&](const Reply& answer) { reply = answer; },
               [](const caf::error& error) { throw std::runtime_error(fleet::message_of(error)); });
  return reply;
}

// Asks all at once, and deletes the others as soon as one has succeeded.
void referee(caf::event_based_actor* self, const fleet::Forks& forks, const caf::actor& spectator) {
  const auto is_won = std::make_shared<bool>(false);
  for (size_t index = 0; index < forks.vms.size(); ++index) {
    const auto on_end = [=](const Message<fleet::Ran>& ran) {
      if (!ran->getExit().isCode() || ran->getExit().getCode() != 0 || std::exchange(*is_won, true)) {
        return;
      }
      self->send(spectator, index, ran);
      for (const fleet::Vm& other : forks.vms) {
        if (other.actor != forks.vms[index].actor) {
          caf::anon_send(other.actor, Message<fleet::Delete>());
        }
      }
    };
    self->request(forks.vms[index].actor, caf::infinite, script(kAttempts.at(index)))
        .then(on_end, [](caf::error& /*it_was_deleted*/) {});
  }
}

void race(caf::actor_system& system, const fleet::FleetActor& node) {
  caf::scoped_actor self(system);
  const auto parent = ask<fleet::Vm>(self, node, Message<fleet::Create>());
  ask<Message<fleet::Ran>>(self, parent.actor, script(kPreparation));
  const auto forks = ask<fleet::Forks>(
      self, parent.actor, Message<fleet::Fork>::build([](auto fork) { fork.setCount(kAttempts.size()); }));
  ask<Message<fleet::Done>>(self, parent.actor, Message<fleet::Delete>());
  std::cout << forks.vms.size() << " forks, for a pause of " << forks.pause.count() / 1000 << " µs\n";

  self->monitor(system.spawn(referee, forks, caf::actor(self)));
  for (const fleet::Vm& fork : forks.vms) {
    self->monitor(fork.actor);
  }
  std::optional<size_t> winner;
  self->receive(
      [&](size_t index, const Message<fleet::Ran>& ran) {
        winner = index;
        std::cout << "won by `" << kAttempts.at(index)
                  << "`: " << ramet::view(ramet::bytes_of(ran->getStdout()));
      },
      [](const caf::down_msg& /*the_referee*/) {});
  if (!winner) {
    throw std::runtime_error("no fork has succeeded");
  }
  // A VM's actor ends when the VM is deleted. So does the referee, with its last answer.
  for (size_t ended = 0; ended < forks.vms.size(); ++ended) {
    self->receive([](const caf::down_msg& /*down*/) {});
  }
  std::cout << "kept " << forks.vms[*winner].info->getId().cStr() << "\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    throw std::runtime_error("usage: race HOME");
  }
  caf::actor_system_config config;
  caf::actor_system system(config);
  // Or, for a node that runs already: fleet::Fleet::connect(system, {.home = argv[1]})
  const auto node = fleet::Fleet::spawn_node(system, {.home = argv[1]});
  if (!node) {
    throw std::runtime_error(fleet::message_of(node.error()));
  }
  race(system, node->actor());
} catch (const std::exception& failure) {
  std::cerr << failure.what() << "\n";
  return 1;
}
