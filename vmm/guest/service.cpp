#include "ramet/vmm/guest/service.h"

#include <unistd.h>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/vmm/guest/file_worker.h"

namespace ramet::guest {

using Role = agent::Agent::Role;

Service::Service(kj::AsyncIoContext& io, System& system, Callers& callers, fs::path cgroup_root)
    : io_(io),
      system_(system),
      callers_(callers),
      cgroup_root_(std::move(cgroup_root)),
      background_(ignore_failures()) {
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

kj::Promise<void> Service::readClock(ReadClockContext context) {
  context.getResults().setUnixNanos(unix_nanos_now());
  return kj::READY_NOW;
}

kj::Promise<void> Service::slewClock(SlewClockContext context) {
  system_.slew_clock(context.getParams().getNanos());
  return kj::READY_NOW;
}

kj::Promise<void> Service::takeOver(TakeOverContext context) {
  system_.reseed(bytes_of(context.getParams().getEntropy()));
  std::set<std::string_view> followed;
  for (const auto id : context.getParams().getFollowed()) {
    followed.insert(view(id));
  }
  for (auto next = commands_.begin(); next != commands_.end();) {
    if (const std::string id = (next++)->first; !followed.contains(id)) {
      detach_or_end(id);
    }
  }
  if (context.getParams().getNewName().size() > 0) {
    system_.rename(context.getParams().getNewName());
  } else if (context.getParams().getOwnName().size() > 0) {
    system_.complete_identity(context.getParams().getOwnName());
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
    const Role role = context.getParams().getRole();
    Message<api::Command> wanted(context.getParams().getCommand());
    if (role == Role::FILE_WORKER) {
      auto argv = system_.file_worker();
      argv.push_back(stamp_of_accounts());
      wanted = wanted.with([&](auto root) { fill_texts(root.initArgv(argv.size()), argv); });
    }
    auto command = kj::refcounted<Command>(io_, background_, *wanted,
                                           cgroup_root_.empty() ? fs::path() : cgroup_root_ / id.str());
    // This reference has the process reaped, even if the command is forgotten first.
    background_.add(
        command->when_ended().then([this] { remove_empty_cgroups(); }).attach(kj::addRef(*command)));
    command->set_detached(role == Role::DETACHED);
    commands_.emplace(id.str(), kj::mv(command));
    if (role == Role::FILE_WORKER) {
      file_workers_.insert(id.str());
    }
  }
  auto command = find(context.getParams().getId());
  context.getResults().setPid(command->pid());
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

kj::Promise<void> Service::feed(FeedContext context) {
  auto command = find(context.getParams().getId());
  return command->feed(bytes_of(context.getParams().getData())).attach(kj::addRef(*command));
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
  const auto found = commands_.find(context.getParams().getId());
  if (found == commands_.end() || !found->second->has_ended() || !found->second->has_run_detached()) {
    end(context.getParams().getId());
    return kj::READY_NOW;
  }
  // Its reader may crash before it has used the result.
  Command& command = *found->second;
  command.set_detached(true);
  command.output(agent::Agent::Stream::OUT).rewind();
  command.output(agent::Agent::Stream::ERR).rewind();
  return kj::READY_NOW;
}

kj::Promise<void> Service::settle(SettleContext /*context*/) {
  system_.settle();
  return kj::READY_NOW;
}

kj::Promise<void> Service::list(ListContext context) {
  drop_old_commands();
  auto list = context.getResults().initCommands(commands_.size() - file_workers_.size());
  unsigned index = 0;
  // The node takes no message of more than 1 MiB.
  size_t notes_bytes_left = size_t{2} * agent::MAX_CHUNK_BYTES;
  for (const auto& [id, command] : commands_) {
    if (file_workers_.contains(id)) {
      continue;
    }
    auto info = list[index++];
    info.setId(id);
    info.setSummary(command->summary());
    info.setRunning(!command->has_ended());
    info.setAttached(!command->is_detached());
    info.setHasTerminal(command->has_terminal());
    info.setPid(command->pid());
    if (!command->has_ended() && command->notes().size() <= notes_bytes_left) {
      notes_bytes_left -= command->notes().size();
      info.setNotes(command->notes());
    }
  }
  return kj::READY_NOW;
}

kj::Promise<void> Service::attach(AttachContext context) {
  auto command = find(context.getParams().getId());
  command->set_detached(false);
  auto results = context.getResults();
  const Output& output = command->output(agent::Agent::Stream::OUT);
  const Output& errors = command->output(agent::Agent::Stream::ERR);
  results.setOutOffset(output.front_offset());
  results.setErrOffset(errors.front_offset());
  results.setLostBytes(output.lost_bytes() + errors.lost_bytes());
  results.setInOffset(command->input_offset());
  return kj::READY_NOW;
}

kj::Promise<void> Service::detach(DetachContext context) {
  detach_or_end(context.getParams().getId());
  return kj::READY_NOW;
}

kj::Promise<void> Service::powerOff(PowerOffContext /*context*/) {
  system_.power_off();
  return kj::READY_NOW;
}

kj::Promise<void> Service::resize(ResizeContext context) {
  find(context.getParams().getId())->resize(context.getParams().getSize());
  return kj::READY_NOW;
}

kj::Promise<void> Service::awaitCaller(AwaitCallerContext context) {
  allow_cancellation(context);
  return callers_.when_waiting();
}

void Service::detach_or_end(const std::string& id) {
  if (file_workers_.contains(id)) {
    end(id);
  } else {
    find(id)->set_detached(true);
  }
}

void Service::end(const std::string& id) {
  file_workers_.erase(id);
  if (auto entry = commands_.extract(id)) {
    entry.mapped()->kill();
  }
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
