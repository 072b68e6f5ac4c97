// Wraps any message so that it can go to an actor that is named by an id, on this node or on another.
#pragma once

#include <capnp/any.h>

#include "ramet/schema/error.h"
#include "ramet/schema/message.h"
#include "ramet/schema/messages.capnp.h"

namespace ramet {

using Envelope = Message<msg::Envelope>;

// An empty id stands for the node's own actor.
template <typename Struct>
Envelope envelope(const std::string& to, const Message<Struct>& content) {
  return Envelope::build([&](msg::Envelope::Builder root) {
    root.setTo(to);
    root.setType(capnp::typeId<Struct>());
    root.getContent().setAs<Struct>(*content);
  });
}

template <typename Struct>
Message<Struct> content_of(const Envelope& envelope) {
  if (envelope->getType() != capnp::typeId<Struct>()) {
    fail(ErrorCode::INTERNAL, "an actor has not answered with ",
         view(capnp::Schema::from<Struct>().getShortDisplayName()));
  }
  return Message<Struct>(envelope->getContent().getAs<Struct>());
}

}  // namespace ramet
