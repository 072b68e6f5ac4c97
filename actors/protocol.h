// How Ramet's messages appear to CAF: in an actor's protocol, and on the wire.
#pragma once

#include <caf/error.hpp>
#include <caf/meta/load_callback.hpp>
#include <caf/meta/type_name.hpp>
#include <caf/sec.hpp>
#include <caf/typed_actor.hpp>

#include "ramet/schema/message.h"

namespace ramet {

// One line of an actor's protocol. It is what caf::replies_to yields.
template <typename Request, typename Reply>
using Answers = caf::typed_mpi<caf::detail::type_list<Message<Request>>, caf::output_tuple<Message<Reply>>>;

// A message travels in Cap'n Proto's own serialization, and is checked when it arrives. CAF prints only its
// type, since it may hold secrets.
template <typename Inspector, typename Struct>
typename Inspector::result_type inspect(Inspector& inspector, Message<Struct>& message) {
  if constexpr (std::is_void_v<typename Inspector::result_type>) {
    inspector(caf::meta::type_name(capnp::Schema::from<Struct>().getShortDisplayName().cStr()));
  } else if constexpr (Inspector::reads_state) {
    std::string bytes(view(message.bytes()));
    return inspector(bytes);
  } else {
    std::string bytes;
    return inspector(bytes, caf::meta::load_callback([&]() -> caf::error {
                       try {
                         message = Message<Struct>::parse(bytes_of(std::string_view(bytes)));
                         return {};
                       } catch (const kj::Exception&) {
                         return caf::sec::invalid_argument;
                       }
                     }));
  }
}

}  // namespace ramet
