@0xf3b81c6a92d7e054;
# Between the console's actor, its server and its page, which are always of one release.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::console");

using Api = import "api.capnp";

const maxRows :UInt32 = 2000;  # In one answer.

interface Model {
  # What the console's actor knows of the fleet. The parameters and results are its messages.

  overview @0 () -> (nodes :List(Api.MemberInfo), states :List(Count), tenants :List(Count), snapshots :UInt32,
                     complete :Bool, problem :Text);
  # Until it is complete, the fleet is still being listed. `problem` says why all answers may be out of date.

  vms @1 (words :Text, state :Text, tenant :Text, node :Text, newestFirst :Bool, offset :UInt32, limit :UInt32,
          expiring :Bool)
      -> (vms :List(Api.VmInfo), matches :UInt32, complete :Bool);
  # search.h says what `words` find. What is empty matches all. With `expiring`, only those whose lifetime is running
  # are listed, the next to end first.

  trees @2 (offset :UInt32, limit :UInt32) -> (trees :List(Tree), matches :UInt32);
  # The largest first.

  tree @3 (id :Text) -> (vms :List(Api.VmInfo));

  snapshots @4 (words :Text, vms :List(Text), offset :UInt32, limit :UInt32, tenant :Text)
      -> (snapshots :List(Api.SnapshotInfo), matches :UInt32);
  # The newest first. With `vms`, only those that were taken of them.

  history @5 (subject :Text, limit :UInt32) -> (events :List(Api.Event));
  # The newest first. Without a subject, the whole fleet's.

  awaitChange @6 (revision :UInt64) -> (revision :UInt64, ticks :UInt64);

  tick @7 ();
  # No event tells of a node's load or its loss, so the actor looks at the nodes now. It also takes up what has failed.
}

struct Close {}
# To the actor, when no page is left.

struct Count {
  name @0 :Text;
  count @1 :UInt32;
}

struct Tree {
  oldest @0 :Api.VmInfo;
  members @1 :UInt32;
  running @2 :UInt32;
}

struct Request {
  # From the page, as JSON.

  id @0 :UInt32;

  union {
    login @1 :Text;
    call @2 :Call;
    acknowledge @3 :Void;  # The call's last push is dealt with.
    release @4 :Void;      # Cancels the call, or drops its results.
  }

  struct Call {
    union {
      # Where the steps begin.
      tenant @0 :Void;
      model @1 :Void;
      kept :group {
        call @2 :UInt32;
        field @3 :Text;
      }
    }
    steps @4 :List(Step);  # The last one's results are the answer.
    keep @5 :Bool;         # They are held until the release.
  }

  struct Step {
    method @0 :Text;
    params @1 :Text;        # As JSON.
    listen @2 :List(Text);  # Parameters that are capabilities, whose calls are pushed to the page.
    take @3 :Text;          # The result that the next step calls.
  }
}
