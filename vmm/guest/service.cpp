#include "ramet/vmm/guest/service.h"

#include <unistd.h>

#include "ramet/schema/connection.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

namespace ramet::guest {

Service::Service(kj::AsyncIoContext& io, System& system, fs::path cgroup_root)
    : io_(io), system_(system), cgroup_root_(std::move(cgroup_root)), background_(ignore_failures()) {}

kj::Promise<void> Service::hello(HelloContext context) {
  context.getResults().setVersion(agent::PROTOCOL_VERSION);
  return kj::READY_NOW;
}

kj::Promise<void> Service::setClock(SetClockContext context) {
  system_.set_clock(context.getParams().getUnixNanos());
  return kj::READY_NOW;
}

kj::Promise<void> Service::takeOver(TakeOverContext context) {
  system_.reseed(bytes_of(context.getParams().getEntropy()));
  for (auto& entry : commands_) {
    entry.second->detach();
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
    if (commands_.size() >= kMaxCommands) {
      fail(ErrorCode::NO_CAPACITY, "the guest runs ", kMaxCommands, " commands, which is the limit");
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
