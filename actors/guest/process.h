// Starts and follows commands in a guest.
#pragma once

#include "ramet/actors/guest/agent_link.h"
#include "ramet/schema/messages.capnp.h"

namespace ramet {

// A command in a guest, as the API shows it.
struct GuestProcess {
  CommandId id;
  api::Process::Client process;
  api::ByteSink::Client input;
  uint32_t pid = 0;                  // After a start.
  Message<api::CommandInfo> info{};  // These two, after an attach.
  uint64_t lost_bytes = 0;
};

using OptionalSink = std::optional<api::ByteSink::Client>;

// Resolves once the command runs. Its streams go on from their offsets if the agent's connection breaks.
kj::Promise<GuestProcess> start_guest_process(AgentLink& agent, api::Command::Reader command,
                                              OptionalSink output, OptionalSink errors,
                                              const CommandId& id = CommandId::generate());

// The same for a detached command.
kj::Promise<GuestProcess> attach_guest_process(AgentLink& agent, const CommandId& id, OptionalSink output,
                                               OptionalSink errors);

// Serves agent::FileWorker on its streams. Following it is no use of the VM.
kj::Promise<GuestProcess> start_file_worker(AgentLink& agent, const std::string& user,
                                            api::ByteSink::Client output);

kj::Promise<CommandId> spawn_guest_command(AgentLink& agent, api::Command::Reader command,
                                           const CommandId& id = CommandId::generate());
kj::Promise<void> signal_guest_command(AgentLink& agent, const CommandId& id, uint8_t number);

// `input` must outlive the promise.
kj::Promise<void> send_to_guest_command(AgentLink& agent, const CommandId& id,
                                        api::CommandInput::Reader input);

kj::Promise<Message<msg::Commands>> list_guest_commands(AgentLink& agent);

// Throws `invalidArgument` for what no guest could run.
void require_valid_command(api::Command::Reader command);
void require_no_nul(const char* what, capnp::Text::Reader text);

}  // namespace ramet
