@0x9d13c6f8b04e7a25;
# What the node inside the emulated host offers to the process outside, over a virtual serial port. That process
# accepts the clients, and Cap'n Proto passes their calls through.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::emulated");

using Api = import "api.capnp";
using Previews = import "previews.capnp".Previews;

interface Host {
  # When this connection closes, the node suspends its VMs and ends.

  gateway @0 () -> (gateway :Api.Gateway, previews :Previews);
  # An empty token stands for the administrator's.

  setClock @1 (unixNanos :Int64);
  # The emulated real-time clock is good to a second only.
}
