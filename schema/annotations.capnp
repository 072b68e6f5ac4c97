@0xb7d2c94e1f60a835;
# What the public schemas say of their methods and fields, besides their types. The node has no other list of its
# methods, and the build fails for one that lacks any of the first three annotations.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::annotations");

annotation scope @0xe3a1f07c5b92d461 (method) :Scope;
annotation audit @0xe3a1f07c5b92d462 (method) :Audit;
annotation route @0xe3a1f07c5b92d463 (method) :Route;

annotation deletes @0xe3a1f07c5b92d464 (method) :Void;
# The method ends its thing. In a cluster, the answer waits until the other nodes know.

annotation message @0xe3a1f07c5b92d465 (method) :Text;
# The method's parameters are a message for embedded actors, under this name in `ramet::fleet`. A method of `Vm` with
# $route(actor) is one anyway, under its own name.

annotation optional @0xe3a1f07c5b92d466 (field) :Void;
# Empty, 0 or null stands for "none" in this field, which the SDKs show as None or undefined.

annotation internal @0xe3a1f07c5b92d467 (field) :Void;
# The SDKs' records leave this field out.

annotation required @0xe3a1f07c5b92d468 (field) :Void;
# The SDKs refuse an argument that lacks this field.

enum Scope {
  # The narrowest token that may call the method. A tenant's may call all but `admin`, and an administrator's all.
  admin @0;
  tenant @1;
  vm @2;
  repository @3;
  any @4;
}

enum Audit {
  # When a call gets a line in the audit log.
  always @0;
  ifRefused @1;  # With `permissionDenied`.
  ifMissing @2;  # Also with `notFound`. A call that is pipelined on a failed lookup never arrives, so this stands for it.
}

enum Route {
  # Who answers a call.
  here @0;    # The node that gave out the capability.
  owner @1;   # The node that has the VM, the snapshot or the repository.
  actor @2;   # Its actor on that node, which gets the parameters as a message. The results are `info`, or nothing.
  custom @3;  # In a cluster, code of its own in cluster/routing.
}
