#include "ramet/actors/node/dispatch.h"

#include "ramet/actors/node/node_actor.h"
#include "ramet/actors/snapshot/snapshot_actor.h"
#include "ramet/actors/vm/vm_actor.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet {
namespace {

// One line of an actor's protocol.
struct Line {
  std::string title;
  caf::strong_actor_ptr (*find_actor)(const Context& context, capnp::Text::Reader id);
  caf::message (*unwrap)(const Envelope& request);
  Envelope (*wrap)(const caf::message& reply);
};

using Lines = std::map<uint64_t, Line>;  // By the request's type.

template <typename Request>
std::string title_of() {
  const Method* method = Method::taking(capnp::typeId<Request>());
  return method != nullptr ? method->title : capnp::Schema::from<Request>().getShortDisplayName().cStr();
}

template <typename... Requests, typename... Replies>
Lines lines_of(caf::detail::type_list<Answers<Requests, Replies>...> /*protocol*/,
               decltype(Line::find_actor) find_actor) {
  return {{capnp::typeId<Requests>(),
           Line{title_of<Requests>(), find_actor,
                [](const Envelope& request) { return caf::make_message(content_of<Requests>(request)); },
                [](const caf::message& reply) {
                  return envelope("", Mailbox::only_part_of<Message<Replies>>(reply));
                }}}...};
}

Lines all_lines() {
  Lines lines = lines_of(NodeActor::signatures(), [](const Context& context, capnp::Text::Reader /*id*/) {
    return caf::actor_cast<caf::strong_actor_ptr>(node_actor(context));
  });
  lines.merge(lines_of(VmActor::signatures(), [](const Context& context, capnp::Text::Reader id) {
    return caf::actor_cast<caf::strong_actor_ptr>(vm_actor(context, VmId(id)));
  }));
  lines.merge(lines_of(SnapshotActor::signatures(), [](const Context& context, capnp::Text::Reader id) {
    return caf::actor_cast<caf::strong_actor_ptr>(snapshot_actor(context, SnapshotId(id)));
  }));
  return lines;
}

const Line& line_for(const Envelope& request) {
  static const Lines kLines = all_lines();
  const auto found = kLines.find(request->getType());
  if (found == kLines.end()) {
    fail(ErrorCode::INCOMPATIBLE, "no actor of this node takes a message of type ", std::hex,
         request->getType());
  }
  return found->second;
}

}  // namespace

void dispatch(const Context& context, Mailbox& mailbox, const Envelope& request,
              const Finish<Envelope>& finish) {
  KJ_DEFER(leave_caf());
  try {
    const Line& line = line_for(request);
    mailbox.request(line.find_actor(context, request->getTo()), line.unwrap(request),
                    [&line, finish](const Outcome<caf::message>& reply) {
                      finish(outcome_of([&] { return line.wrap(value_of(reply)); }));
                    });
  } catch (...) {
    finish(current_failure());
  }
}

std::string title_of(const Envelope& request) {
  return line_for(request).title;
}

}  // namespace ramet
