@0xb3e8a1f5c7d24960;
# What the HTTP gateway asks of its node, which may be in the emulated host.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::previews");

using Api = import "api.capnp";

interface Previews {
  open @0 (vm :Text, port :UInt16, tokens :List(Text), output :Api.ByteSink)
      -> (input :Api.ByteSink, stream :Api.PortStream, token :Text);
  # Like `Vm.connect`, if the port is public or one of the tokens is good for it. Otherwise `unauthenticated`, whether
  # or not the VM exists. `token` is the good one, if any.

  openGit @1 (output :Api.ByteSink) -> (input :Api.ByteSink, stream :Api.PortStream);
  # A connection to the node's git server, which speaks HTTP and checks each request's token itself.

  ticket @2 (vm :Text, token :Text) -> (secret :Text);
  # What logs in for this one VM, as long as the token with this id lives. api/access/tickets.h says more.
}
