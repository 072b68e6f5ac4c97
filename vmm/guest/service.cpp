#include "ramet/vmm/guest/service.h"

#include <unistd.h>

#include <set>

#include "ramet/schema/connection.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

namespace ramet::guest {

Service::Service(kj::AsyncIoContext& io, System& system, fs::path cgroup_root)
    : io_(io), system_(system), cgroup_root_(std::move(cgroup_root)), background_(ignore_failures()) {
  fill_random(writable_object_bytes(instance_));
}

kj::Promise<void> Service::hello(HelloContext context) {
  context.getResults().setVersion(agent::PROTOCOL_VERSION);
  context.getResults().setInstance(instance_);
  return kj::READY_NOW;
}

kj::Promise<void> Service::setClock(SetClockContext context) {
  system_.set_clock(context.getParams().getUnixNanos());
  return kj::READY_NOW;
}

kj::Promise<void> Service::takeOver(TakeOverContext context) {
  system_.reseed(bytes_of(context.getParams().getEntropy()));
  std::set<std::string_view> followed;
  for (const auto id : context.getParams().getFollowed()) {
    followed.insert(view(id));
  }
  for (auto& [id, command] : commands_) {
    if (!followed.contains(id)) {
      command->set_detached(true);
    }
  }
  if (context.getParams().getNewName().size() > 0) {
    system_.rename(context.getParams().getNewName());
  }
  return kj::READY_NOW;
}

kj::Promise<void> Service::start(StartContext context) {
  const CommandId id(context.getParams().getId());
  if (!commands_.contains(id.str())) {
    drop_old_commands();
    if (commands_.size() >= agent::MAX_COMMANDS) {
      fail(ErrorCode::NO_CAPACITY, "the guest runs ", agent::MAX_COMMANDS, " commands, which is the limit");
    }
    auto command = kj::refcounted<Command>(io_, background_, context.getParams().getCommand(),
                                           cgroup_root_.empty() ? fs::path() : cgroup_root_ / id.str());
    // This reference has the process reaped, even if the command is forgotten first.
    background_.add(
        command->when_ended().then([this] { remove_empty_cgroups(); }).attach(kj::addRef(*command)));
    commands_.emplace(id.str(), kj::mv(command));
  }
  auto command = find(context.getParams().getId());
  return command->when_started().attach(kj::addRef(*command));
}

kj::Promise<void> Service::read(ReadContext context) {
  allow_cancellation(context);
  auto command = find(context.getParams().getId());
  Output& output = command->output(context.getParams().getStream());
  return output.wait_beyond(context.getParams().getOffset())
      .then([context, &output]() mutable {
        auto results =
            context.getResults(capnp::MessageSize{output.front().size() / sizeof(capnp::word) + 8, 0});
        results.setData(data_of(output.front()));
        results.setOffset(output.front_offset());
      })
      .attach(kj::mv(command));
}

kj::Promise<void> Service::write(WriteContext context) {
  const auto params = context.getParams();
  auto command = find(params.getId());
  return command->write(params.getOffset(), bytes_of(params.getData())).attach(kj::addRef(*command));
}

kj::Promise<void> Service::closeInput(CloseInputContext context) {
  auto command = find(context.getParams().getId());
  return command->close_input().attach(kj::addRef(*command));
}

kj::Promise<void> Service::wait(WaitContext context) {
  allow_cancellation(context);
  auto command = find(context.getParams().getId());
  auto ended = command->when_ended();
  return ended.then([context, command = kj::mv(command)]() mutable {
    command->describe_exit(context.getResults().initExit());
  });
}

kj::Promise<void> Service::signal(SignalContext context) {
  find(context.getParams().getId())->signal(context.getParams().getNumber());
  return kj::READY_NOW;
}

kj::Promise<void> Service::forget(ForgetContext context) {
  if (auto entry = commands_.extract(context.getParams().getId())) {
    entry.mapped()->kill();
  }
  return kj::READY_NOW;
}

kj::Promise<void> Service::settle(SettleContext /*context*/) {
  system_.settle();
  return kj::READY_NOW;
}

kj::Promise<void> Service::list(ListContext context) {
  drop_old_commands();
  auto list = context.getResults().initCommands(commands_.size());
  unsigned index = 0;
  for (const auto& [id, command] : commands_) {
    auto info = list[index++];
    info.setId(id);
    info.setSummary(command->summary());
    info.setRunning(!command->has_ended());
    info.setAttached(!command->is_detached());
  }
  return kj::READY_NOW;
}

kj::Promise<void> Service::attach(AttachContext context) {
  auto command = find(context.getParams().getId());
  command->set_detached(false);
  auto results = context.getResults();
  results.setOutOffset(command->output(agent::Agent::Stream::OUT).front_offset());
  results.setErrOffset(command->output(agent::Agent::Stream::ERR).front_offset());
  results.setInOffset(command->input_offset());
  return kj::READY_NOW;
}

kj::Promise<void> Service::detach(DetachContext context) {
  find(context.getParams().getId())->set_detached(true);
  return kj::READY_NOW;
}

kj::Promise<void> Service::powerOff(PowerOffContext /*context*/) {
  system_.power_off();
  return kj::READY_NOW;
}

kj::Own<Command> Service::find(capnp::Text::Reader id) {
  const auto found = commands_.find(id);
  if (found == commands_.end()) {
    fail(ErrorCode::NOT_FOUND, "there is no command '", printable(view(id)), "'");
  }
  return kj::addRef(*found->second);
}

void Service::drop_old_commands() {
  std::vector<std::string> ended;
  for (const auto& [id, command] : commands_) {
    if (command->is_detached() && command->has_ended()) {
      ended.push_back(id);
    }
  }
  for (size_t index = 0; index + kMaxEndedDetachedCommands < ended.size(); ++index) {
    commands_.erase(ended[index]);
  }
}

void Service::remove_empty_cgroups() const {
  std::error_code no_cgroups;
  for (const auto& entry : fs::directory_iterator(cgroup_root_, no_cgroups)) {
    const std::string name = entry.path().filename();
    const auto found = commands_.find(name);
    // The kernel refuses while background processes live there.
    if (is_id(CommandKind::kPrefix, name) && (found == commands_.end() || found->second->has_ended())) {
      ::rmdir(entry.path().c_str());
    }
  }
}

}  // namespace ramet::guest
