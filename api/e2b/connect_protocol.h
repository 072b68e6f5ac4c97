// The Connect protocol with its JSON codec, in which E2B's SDKs call for commands and files. Its reference is
// https://connectrpc.com/docs/protocol.
#pragma once

#include "ramet/api/e2b/exchange.h"

namespace ramet::e2b {

// In a stream, each message has a flag byte and its length in front. Throws unless the request has that form.
void require_json_codec(const HttpHead& head, bool is_stream);

// The next message of a request's stream, or nothing at its end.
Async<std::optional<Json>> read_message(Exchange& exchange);

// The only message of a request whose answer is a stream.
Async<Json> read_only_message(Exchange& exchange);

// The first one begins the answer.
kj::Promise<void> write_message(Exchange& exchange, const Json& message);
kj::Promise<void> end_messages(Exchange& exchange, const std::optional<Failure>& failure);

// For a call that has no stream.
kj::Promise<void> answer_with_error(Exchange& exchange, const Failure& failure);

// What the client asks for in its headers. 0 is none.
uint64_t timeout_millis_of(const HttpHead& head);
kj::Duration keepalive_interval_of(const HttpHead& head);

}  // namespace ramet::e2b
