// Who may see a preview. Its token is "EXPIRY-SIGNATURE", and then a dot and the id of the API token that
// made it, if that has one. The signature is an HMAC of those, the VM, the port and the VM's preview epoch,
// under the key in HOME/preview.key. So nothing is stored for it. A cluster has the key of its first node.
#pragma once

#include "ramet/api/rpc/backend.h"
#include "ramet/schema/previews.capnp.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {

void describe_preview(const Services& services, api::VmInfo::Reader vm, api::TokenInfo::Reader maker,
                      api::Vm::PreviewParams::Reader params, api::Preview::Builder preview);

api::PortStream::Client serve_stream_end(kj::Promise<void> served);

std::string preview_key(const Services& services);

// Answers an `openGit`. `serve` takes the stream.
template <typename Context, typename Serve>
void answer_with_git(Context& context, const Serve& serve) {
  auto stream = kj::heap<SinkStream>();
  context.getResults().setInput(stream->take_sink());
  stream->join(context.getParams().getOutput(), kj::READY_NOW);
  context.getResults().setStream(serve_stream_end(serve(kj::mv(stream))));
}

// For the I/O thread.
previews::Previews::Client make_previews(Backend& backend);

}  // namespace ramet
