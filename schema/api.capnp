@0xd1c8a3f07b5e4921;
# Ramet's public API. A connection's bootstrap capability is a `Gateway`.
#
# Errors: a failed call throws an exception whose text holds `ramet:CODE: message`, where CODE is the name of
# an `ErrorCode`. RPC libraries put words of their own in front, so search for the first `ramet:`. An
# exception without it comes from the transport.
#
# Unless a method says otherwise, it is safe to retry, and dropping a capability changes nothing. Calls may
# overtake each other: where their order matters, wait for the first one's answer. A change that the node has begun, or
# has in line, is not undone by cancelling its call.
#
# annotations.capnp explains the marks behind each method and field, such as which tokens may call it.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::api");

using import "annotations.capnp".audit;
using import "annotations.capnp".deletes;
using import "annotations.capnp".internal;
using import "annotations.capnp".message;
using import "annotations.capnp".optional;
using import "annotations.capnp".required;
using import "annotations.capnp".route;
using import "annotations.capnp".scope;
using Git = import "git.capnp";
using Images = import "images.capnp";
using Nodes = import "nodes.capnp";
using Recipe = import "recipe.capnp".Recipe;
using Tenants = import "tenants.capnp";

enum ErrorCode {
  # Why a call has failed.

  internal @0;           # A fault in Ramet or its host. Treat codes that you don't know like this one.
  invalidArgument @1;    # The request is wrong as it stands.
  notFound @2;           # Nothing that this token may see has this id.
  unauthenticated @3;    # The token is missing, wrong, expired or revoked.
  permissionDenied @4;   # The token's scope, or the rights of the guest's user, don't allow this.
  wrongState @5;         # The object's state doesn't allow this.
  noCapacity @6;         # The node lacks the room. Nothing was created.
  unavailable @7;        # A passing condition: try again.
  deadlineExceeded @8;   # The guest or its VMM didn't answer in time.
  corrupt @9;            # Stored bytes failed their check.
  incompatible @10;      # A format, protocol or CPU feature that this node can't handle.
  guestFailed @11;       # The guest or its agent crashed, or broke the protocol.
  programNotFound @12;   # exec: the guest has no such program.
  directoryNotFound @13; # exec: the guest has no such working directory.
  userNotFound @14;      # exec: the guest has no such user.
  alreadyExists @15;     # Something else has this name.
  cursorExpired @16;     # The events after this cursor are no longer kept. Subscribe from now, and list again.
  fileNotFound @17;      # The guest or the repository has nothing at this path.
  portClosed @18;        # Nothing listens on this port of the guest.
  quotaExceeded @19;     # The tenant's quota doesn't allow it. Nothing was created.
  stepFailed @20;        # A step of a recipe, or the start of a service. The message names it, and ends with its output.
  remoteFailed @21;      # A git server or a granted service can't be reached, or refuses. Or the bucket refuses.
}

const maxCpus :UInt32 = 32;
const minMemoryBytes :UInt64 = 0x8000000;     # 128 MiB
const maxMemoryBytes :UInt64 = 0x1000000000;  # 64 GiB
const maxDiskBytes :UInt64 = 0x10000000000;   # 1 TiB
const maxForkCount :UInt32 = 1000;
const maxPageSize :UInt32 = 1000;
const maxPageBytes :UInt32 = 0x100000;        # 1 MiB: a page ends with the entry that reaches this.
const maxInlineBytes :UInt32 = 0x10000;       # 64 KiB: a file whose content comes with `Files.list`.
const maxKeyBytes :UInt32 = 256;              # An idempotency key.
const maxCommandBytes :UInt32 = 0x100000;     # 1 MiB: a `Command`, with its arguments and environment.
const maxMessageBytes :UInt32 = 0x400000;     # 4 MiB: a larger message to the node ends the connection.
const maxOpenCalls :UInt32 = 0x10000;         # So do more calls than this whose results are yet to be released.
const maxLabels :UInt32 = 32;
const maxNameBytes :UInt32 = 63;              # A VM's or a snapshot's name, or a label's key.
const maxLabelValueBytes :UInt32 = 255;
const maxPriority :UInt8 = 10;
const minIdleMillis :UInt64 = 1000;
const maxWaitMillis :UInt64 = 31536000000;    # 365 days: an idle timeout, a lifetime, or the grace of `Vm.stop`.
const maxEgressRules :UInt32 = 256;
const maxPublicPorts :UInt32 = 64;
const maxPathBytes :UInt32 = 4095;
const maxNotesBytes :UInt32 = 0x8000;         # 32 KiB: the notes of a VM, or of a command.
const maxAttributesBytes :UInt32 = 0x2000;    # 8 KiB: the names and values of one file's attributes.

interface Gateway {
  login @0 (token :Text) -> (tenant :Tenant) $scope(any) $audit(ifRefused) $route(here);
  # On the node's unix socket, which only its owner can open, an empty token stands for the administrator's.
  # A TCP connection that hasn't logged in after 10 seconds is closed.
  #
  # When the token expires or is revoked, all that came from this call breaks with `unauthenticated`, and counts as
  # dropped.
}

interface Tenant {
  # Everything that one token may do. What its scope doesn't cover is `permissionDenied`, and what belongs to another
  # tenant is `notFound`. Names, idempotency keys and cached steps are each tenant's own. An administrator finds any
  # tenant's things by their ids and in the lists, and makes its own in the tenant "default".

  create @0 (spec :VmSpec, idempotencyKey :Text, output :ByteSink) -> (vm :Vm, info :VmInfo)
      $scope(tenant) $audit(always) $route(custom) $message("Create");
  # Returns when the VM takes commands. The first VM of each size waits for a boot; later ones are restored
  # from its snapshot.
  #
  # Steps of the recipe that are not cached run first, in a VM of their own that counts toward the quota. Their names
  # and output go to `output`, if that is given. Equal requests share one build, which ends if all are cancelled.
  #
  # Safe to retry only with a key: for 24 hours, the same key and request give the same answer and create
  # nothing more. The same key with another request is `invalidArgument`. If what the first request made has been
  # deleted since, the answer is `notFound`.

  getVm @1 (id :Text) -> (vm :Vm) $scope(vm) $audit(ifMissing) $route(custom) $message("GetVm");
  # Here and in every other call, a VM's name works in place of its id.

  listVms @2 (cursor :Text, limit :UInt32 = 100, states :List(VmState), labels :List(Label))
      -> (vms :List(VmInfo), nextCursor :Text) $scope(tenant) $audit(ifRefused) $route(custom) $message("ListVms");
  # The VMs that have one of the `states`, if any is given, and all of the `labels`. Oldest first. Start with an
  # empty cursor; `nextCursor` is empty after the last page. Any page may be short, and with a filter empty.

  getNode @3 () -> (node :Node) $scope(admin) $audit(ifMissing) $route(here);
  # The node that serves this connection. For administrators. All other calls concern the whole cluster.

  getSnapshot @4 (idOrName :Text) -> (snapshot :Snapshot) $scope(tenant) $audit(ifMissing) $route(custom);

  listSnapshots @5 (cursor :Text, limit :UInt32 = 100, labels :List(Label))
      -> (snapshots :List(SnapshotInfo), nextCursor :Text)
      $scope(tenant) $audit(ifRefused) $route(custom) $message("ListSnapshots");
  # Filtered and paged like `listVms`.

  subscribe @6 (from :EventPosition) -> (subscription :Subscription, cursor :Text)
      $scope(tenant) $audit(ifRefused) $route(custom) $message("Subscribe");
  # `cursor` is where the subscription begins. To follow all VMs, subscribe first and list them afterwards.

  beginImport @7 (name :Text, idempotencyKey :Text) -> (archive :ByteSink, import :Import)
      $scope(tenant) $audit(always) $route(custom);
  # Takes what `exportTo` wrote. A snapshot gets this `name`, if one is given, in place of its own. A VM gets only this
  # name, and no public port. Keys work as in `create`, but a retry must send the archive again.

  info @8 () -> (tenant :Tenants.TenantInfo, token :Tenants.TokenInfo, gatewayUrl :Text)
      $scope(any) $audit(ifRefused) $route(here);
  # For any scope. The node's own token has no id. `gatewayUrl` is that of the node's HTTP gateway, or empty.

  getAdmin @9 () -> (admin :Admin) $scope(admin) $audit(ifMissing) $route(custom);
  # For administrators.

  createToken @10 (scope :Tenants.Scope, lifetimeMillis :UInt64 = 2592000000, description :Text, standalone :Bool)
      -> (secret :Text, info :Tenants.TokenInfo) $scope(tenant) $audit(always) $route(custom);
  # The secret is for `login` and for git, and the node keeps only its hash. The lifetime is 30 days by default, up to
  # 365, or 0 for ever. Only an administrator makes tokens for a whole tenant, or for administrators. A token expires
  # no later than the one that made it, and is revoked with that one, unless an administrator asks for a `standalone`
  # one. Not safe to retry.

  listTokens @11 (cursor :Text, limit :UInt32 = 100) -> (tokens :List(Tenants.TokenInfo), nextCursor :Text)
      $scope(tenant) $audit(ifRefused) $route(here);
  # Those that have not expired, paged like `listVms`. Only an administrator sees those of administrators.

  revokeToken @12 (id :Text) $scope(tenant) $audit(always) $route(custom);
  # When it returns, the token works nowhere, open connections included, and neither do the tokens and previews that
  # were made with it. If some nodes of a cluster could not be told, the answer is `unavailable` and names them: they
  # honour the token until they reach etcd again. A retry gives `notFound`.

  usage @13 (cursor :Text, limit :UInt32 = 100)
      -> (total :Tenants.TenantUsage, vms :List(Tenants.VmUsage), nextCursor :Text)
      $scope(tenant) $audit(ifRefused) $route(custom);
  # This tenant's alone, paged like `listVms`. A deleted VM's last figures are in its event.

  createRepository @14 (name :Text, origin :Git.RepositoryOrigin, idempotencyKey :Text)
      -> (repository :Repository, info :Git.RepositoryInfo) $scope(tenant) $audit(always) $route(custom);
  # A name has up to 63 letters, digits and any of "._-", doesn't begin as ids do and doesn't end in ".git". By default
  # it is the id. Keys work as in `create`.

  getRepository @15 (idOrName :Text) -> (repository :Repository) $scope(repository) $audit(ifMissing) $route(custom);

  listRepositories @16 (cursor :Text, limit :UInt32 = 100)
      -> (repositories :List(Git.RepositoryInfo), nextCursor :Text) $scope(tenant) $audit(ifRefused) $route(custom);
  # Paged like `listVms`.

  clearCache @17 () -> (steps :UInt64) $scope(tenant) $audit(always) $route(custom);
  # Forgets this tenant's cached steps, so that they run again, and the cached layers of its images.

  deleteVms @18 (labels :List(Label)) -> (count :UInt64) $scope(tenant) $audit(always) $route(custom);
  # Deletes this tenant's VMs that have all of the labels, of which there must be one. Even an administrator's call
  # spares other tenants. If some can't be deleted, it fails after deleting the rest.

  addImage @19 (name :Text, source :Images.ImageSource, egress :Egress, output :ByteSink)
      -> (input :ByteSink, addition :ImageAddition) $scope(tenant) $audit(always) $route(custom);
  # Makes an OCI image one that `VmSpec.image` can name, in the place of any that has this name. A name is made like a
  # label's key, but may have ":" and "@" too, and 255 bytes. Unless the source is a reference, send it to `input`.
  #
  # The image is fetched, built and unpacked in a VM of its own, which counts toward the quota. That VM may connect to
  # `egress`, which by default is open. Progress goes to `output`, if that is given, and its `end` is not called.

  listImages @20 (cursor :Text, limit :UInt32 = 100) -> (images :List(Images.ImageInfo), nextCursor :Text)
      $scope(tenant) $audit(ifRefused) $route(custom);
  # Paged like `listVms`. The node's own images are not among them.

  deleteImage @21 (name :Text) $scope(tenant) $audit(always) $route(custom);
  # VMs that came from it live on. A retry gives `notFound`.
}

interface Admin {
  putTenant @0 (name :Text, quota :Tenants.Quota) -> (info :Tenants.TenantInfo)
      $scope(admin) $audit(always) $route(custom);
  # Makes a tenant, or replaces its quota.

  updateTenant @12 (name :Text, quota :Tenants.QuotaChange) -> (info :Tenants.TenantInfo)
      $scope(admin) $audit(always) $route(custom);
  # Changes some limits of a tenant that exists, and leaves the others as they are.

  listTenants @1 (cursor :Text, limit :UInt32 = 100) -> (tenants :List(Tenants.TenantInfo), nextCursor :Text)
      $scope(admin) $audit(ifRefused) $route(here);
  # By name, and paged like `Tenant.listVms`.

  deleteTenant @2 (name :Text) $scope(admin) $audit(always) $route(custom);
  # With its tokens, cache and usage. `wrongState` while it has a VM, a snapshot, an image or a repository. A retry
  # gives `notFound`.

  actAs @3 (name :Text) -> (tenant :Tenant) $scope(admin) $audit(ifRefused) $route(custom);
  # What that tenant's own token would give, except that this one can make such tokens.

  listNodes @4 () -> (nodes :List(MemberInfo)) $scope(admin) $audit(ifRefused) $route(custom) $message("ListNodes");
  # By id. A node that is in no cluster lists itself, and answers the calls below with `wrongState`.

  migrate @5 (vm :Text, node :Text, watcher :Nodes.MigrationWatcher)
      -> (info :VmInfo, progress :Nodes.MigrationProgress)
      $scope(admin) $audit(always) $route(custom) $message("Migrate");
  # Moves a VM in any state to this node, or else to the best one. One that runs goes on running, but for a short pause.
  # Its commands go on too; its connections, file transfers and file watches are reset. If this fails, or the call is
  # cancelled before the hand-over, the VM stays where it is. `watcher` is optional.
  #
  # If etcd or a node fails during the hand-over, the answer is `unavailable`, and the VM ends up on one of the two.

  cancelMigration @6 (vm :Text) $scope(admin) $audit(always) $route(custom);
  # `wrongState` if none is under way, or it is too late.

  drain @7 (node :Text, watcher :Nodes.DrainWatcher) -> (progress :Nodes.DrainProgress)
      $scope(admin) $audit(always) $route(custom);
  # Places nothing on this node any more, and moves its VMs, snapshots and repositories to others. If some can't be
  # moved, it fails after moving the rest, and the node tries again each minute. `watcher` is optional.
  #
  # The drain goes on when the call is cancelled, and after the node restarts. Another call follows it, and `undrain`
  # ends it.

  undrain @8 (node :Text) $scope(admin) $audit(always) $route(custom);

  removeNode @9 (node :Text, contents :Contents) -> (things :List(Nodes.Rescued), count :UInt64)
      $scope(admin) $audit(always) $route(custom);
  # Forgets a node that is down. If it is started again, it joins anew.
  #
  # With a bucket, the other nodes take over what that has of the node's things. `things` has the first 10,000 of
  # `count`: the lost ones, and then the VMs that ran. If the call fails midway, repeat it.

  getNode @10 (id :Text) -> (node :Node) $scope(admin) $audit(ifMissing) $route(custom);
  # Any node of the cluster, or the one that is in none.

  sync @11 (thorough :Bool) $scope(admin) $audit(always) $route(custom);
  # Does `Vm.sync` for everything on every node, and then removes from the bucket what is no longer needed. A
  # `thorough` call also lists the whole bucket, sends again what is missing there, and removes stray objects.

  enum Contents {
    none @0;     # `wrongState` if it has a VM, a snapshot or a repository of which no bucket has a copy.
    abandon @1;  # They are forgotten too.
  }
}

interface Repository {
  # A git repository on the node. It lives until it is deleted.
  #
  # A revision is a branch, a tag, a commit or the like of "main~2", and if empty the default branch. An unknown one is
  # `notFound`, and an unknown path `fileNotFound`. Paths start at the root. Pages work as in `Tenant.listVms`, and all
  # pages of one list show the same commit.

  info @0 () -> (info :Git.RepositoryInfo) $scope(repository) $audit(ifRefused) $route(custom);

  delete @1 () $scope(tenant) $audit(always) $route(owner) $deletes;
  # Its forks and clones live on. A retry gives `notFound`.

  listBranches @2 (cursor :Text, limit :UInt32 = 100) -> (branches :List(Git.Branch), nextCursor :Text)
      $scope(repository) $audit(ifRefused) $route(owner);

  listCommits @3 (revision :Text, path :Text, cursor :Text, limit :UInt32 = 100)
      -> (commits :List(Git.Commit), nextCursor :Text) $scope(repository) $audit(ifRefused) $route(owner);
  # The newest first. With a path, only those that changed it.

  listTree @4 (revision :Text, path :Text, cursor :Text, limit :UInt32 = 100)
      -> (entries :List(Git.TreeEntry), nextCursor :Text) $scope(repository) $audit(ifRefused) $route(owner);
  # One directory.

  readFile @5 (revision :Text, path :Text, content :ByteSink) $scope(repository) $audit(always) $route(owner);
  # Returns when the content has been delivered.

  diff @6 (base :Text, revision :Text, patch :ByteSink, cursor :Text, limit :UInt32)
      -> (files :List(Git.ChangedFile), nextCursor :Text) $scope(repository) $audit(always) $route(owner);
  # From `base`, or if that is empty from the revision's first parent. The revision "main...fix", with no `base`, is
  # what `fix` has changed since it left `main`. `patch` is optional, and takes the whole patch.
  #
  # With a `limit`, the files are paged. Without one, they come at once, or `noCapacity` says that they are too many.

  listOverwritten @7 (cursor :Text, limit :UInt32 = 100) -> (refs :List(Git.OverwrittenRef), nextCursor :Text)
      $scope(tenant) $audit(ifRefused) $route(owner);
  # What pushes have deleted or rewound in the last 30 days, the oldest first.

  restore @8 (id :Text) -> (ref :Git.OverwrittenRef) $scope(tenant) $audit(always) $route(owner);
  # Puts one of those back. What it replaces is kept in turn.

  sync @9 () $scope(tenant) $audit(always) $route(owner);
  # Like `Vm.sync`.
}

interface Node {
  info @0 () -> (info :NodeInfo) $scope(admin) $audit(ifRefused) $route(here);

  shutDown @1 () -> (bucketProblem :Text) $scope(admin) $audit(always) $route(here);
  # Suspends every running VM and ends the node. If a VM can't be suspended, it and the node run on. A bucket gets up to
  # `deadlines.answer` to catch up. If it lacks changes after that, `bucketProblem` says why.

  measureMemory @2 () -> (vmmBytes :UInt64) $scope(admin) $audit(ifRefused) $route(here);
  # What the running VMMs take, with their page tables. A shared page counts once. Takes milliseconds for each VM.

  checkStore @3 () -> (report :StoreReport) $scope(admin) $audit(always) $route(here);
  # Reads every record and every stored page, while the VMs run on. Changes nothing.

  vitals @4 () -> (vitals :Nodes.Vitals) $scope(admin) $audit(ifRefused) $route(here);

  measureVms @5 (vms :List(Text)) -> (vms :List(Nodes.VmMemory)) $scope(admin) $audit(ifRefused) $route(here);
  # Those that run here, of up to 1,000. Takes milliseconds for each.

  metrics @6 () -> (text :Text) $scope(admin) $audit(ifRefused) $route(here);
  # In Prometheus's text format.
}

interface Vm {
  # A VM lives until it is deleted, whoever holds this capability.

  info @0 () -> (info :VmInfo) $scope(vm) $audit(ifRefused) $route(custom) $message("Inspect");

  exec @1 (command :Command, stdout :ByteSink, stderr :ByteSink)
      -> (process :Process, stdin :ByteSink, id :Text, pid :UInt32) $scope(vm) $audit(always) $route(custom);
  # Starts a command, and returns once it runs. Wakes a suspended VM. Not safe to retry.
  #
  # A slow sink slows the command down; an absent one discards the output. The command's standard input stays
  # open until `stdin.end()`. Input that it no longer reads is discarded. If the VM is suspended meanwhile, the
  # streams and `wait` stand still, and go on when it resumes. `pid` is as in `CommandInfo`.

  fork @2 (count :UInt32 = 1, idempotencyKey :Text, names :List(Text), labels :List(Label))
      -> (forks :List(Fork), pauseNanos :UInt64) $scope(tenant) $audit(always) $route(custom) $message("Fork");
  # Makes `count` VMs whose processes, memory and disk carry on from one instant of this one: all, or none.
  # Returns when all take commands. `pauseNanos` is how long this VM stood still. Keys work as in `create`.
  # A suspended VM stays suspended. The forks inherit the policy, the labels and the grants. Their lifetime begins anew.
  #
  # `names` is empty, or has one for each fork, in the order of the answer. `labels` go on top of the inherited ones.

  tree @3 (cursor :Text, limit :UInt32 = 100) -> (members :List(TreeMember), nextCursor :Text)
      $scope(tenant) $audit(ifRefused) $route(custom);
  # The fork tree that this VM belongs to, paged like `listVms`.

  readConsole @4 (offset :UInt64) -> (data :Data, nextOffset :UInt64) $scope(vm) $audit(ifRefused) $route(owner);
  # What the guest has written to its serial port from `offset` on. The last 1 MiB is kept, so `data` may begin
  # later than asked. A new VM's log begins with the last 32 KiB of its parent's.

  writeConsole @5 (data :Data) $scope(vm) $audit(always) $route(owner);
  # Types on the serial port. `unavailable` if more than 4 KiB would be waiting. Not safe to retry.

  delete @6 () $scope(tenant) $audit(always) $route(actor) $deletes;
  # Ends the VM at once and frees what no other VM shares. Its forks live on. A retry gives `notFound`.

  snapshot @7 (name :Text, labels :List(Label), idempotencyKey :Text)
      -> (snapshot :Snapshot, info :SnapshotInfo, pauseNanos :UInt64)
      $scope(tenant) $audit(always) $route(custom) $message("TakeSnapshot");
  # Stores the VM as it is, and returns when that is durable. A running VM pauses as for a fork, and a suspended
  # one is not woken. Of a stopped or failed VM, only the disk is stored. Keys work as in `create`.
  #
  # A name is optional, and unique in its tenant. It is made like a label's key, and doesn't begin as ids do.

  suspend @8 () -> (info :VmInfo) $scope(vm) $audit(always) $route(actor);
  # Stores the VM whole and ends its process. If that fails, it runs on.

  resume @9 () -> (info :VmInfo) $scope(vm) $audit(always) $route(actor);
  # Wakes a suspended VM, as `exec` would.

  stop @10 (graceMillis :UInt64 = .defaultGraceMillis, exactGrace :Bool) -> (info :VmInfo)
      $scope(vm) $audit(always) $route(actor);
  # Has the guest shut down, and cuts its power if it is still on after the grace. The disk stays. A suspended VM is
  # woken for this, unless the grace is 0. A second call may shorten the grace. An ephemeral VM is then deleted, and
  # `info` is its last.
  #
  # The default stands for the node's `deadlines.stop`, unless `exactGrace` says that 60 seconds are meant.

  start @11 () -> (info :VmInfo) $scope(vm) $audit(always) $route(actor);
  # Boots a stopped or failed VM from its disk, or wakes a suspended one. Returns when it takes commands.

  reboot @27 (graceMillis :UInt64 = .defaultGraceMillis, exactGrace :Bool) -> (info :VmInfo)
      $scope(vm) $audit(always) $route(actor);
  # Like `stop` and then `start`, but no other request comes between them, no other VM takes its room, and an ephemeral
  # VM is not deleted. A retry reboots it again.

  rollback @12 (snapshot :Text) -> (info :VmInfo) $scope(tenant) $audit(always) $route(custom) $message("Rollback");
  # Replaces the VM's memory, disk and size with those of a snapshot of its tenant. The id, policy, grants and
  # labels stay. A VM that ran goes on running. Any other is suspended afterwards, or stopped if the snapshot has no
  # memory. Not safe to retry once the VM is in use again: that work would be discarded too.

  update @13 (policy :PolicyChange, setLabels :List(Label), removeLabels :List(Text),
              grant :List(Git.Grant), revoke :List(Git.RepositorySource),
              grantServices :List(ServiceGrant), revokeServices :List(Text)) -> (info :VmInfo)
      $scope(tenant) $audit(always) $route(actor);
  # In any state. Idleness is counted anew. A grant replaces any for the same repository. When it returns, the
  # connections that the new egress policy or grants forbid are reset. To revoke an unknown repository, or a URL or a
  # service that is not granted, is `notFound`. A lifetime that is given counts from now.

  resize @28 (cpus :UInt32, memoryBytes :UInt64, diskBytes :UInt64) -> (info :VmInfo)
      $scope(tenant) $audit(always) $route(owner);
  # What is 0 stays as it is. A disk can only grow, and does so at once with its filesystem, for which a suspended VM
  # is woken. CPUs and memory change at once only in a VM that is stopped or failed. Otherwise `info.nextSize` has
  # them, until a `reboot` or until the VM stops.

  stats @29 () -> (stats :VmStats) $scope(vm) $audit(ifRefused) $route(owner);
  # This is no activity, and doesn't wake the VM.

  exportTo @14 (archive :ByteSink) $scope(tenant) $audit(always) $route(owner);
  # Streams the VM as `snapshot` would store it, with its policy and labels. The archive is whole only if `end` was
  # called.

  listCommands @15 () -> (commands :List(CommandInfo)) $scope(vm) $audit(ifRefused) $route(owner);
  # Those that run, and the last 64 that ended while detached. This is no activity, and needs a running VM.

  attach @16 (id :Text, stdout :ByteSink, stderr :ByteSink)
      -> (process :Process, stdin :ByteSink, info :CommandInfo, lostBytes :UInt64)
      $scope(vm) $audit(always) $route(custom);
  # Follows a detached command from its first output that nobody has read. Of that, the last 512 KiB of each stream
  # are sure to be there, and `lostBytes` says how much is not. A command is detached after `spawn`, in a fork, and
  # when it loses its client while its VM is suspended or its node is away. Dropping this `process` detaches it again.
  # Wakes a suspended VM.
  #
  # One that has ended can be read again, for as long as it is listed: the last 512 KiB of each stream, and its exit.

  spawn @17 (command :Command) -> (id :Text) $scope(vm) $audit(always) $route(custom);
  # Starts a command detached, with its standard input open for whoever attaches. Otherwise like `exec`.

  signalCommand @18 (id :Text, number :UInt8) $scope(vm) $audit(always) $route(owner);
  # Like `Process.signal`, for any command. Wakes a suspended VM.

  sendToCommand @30 (id :Text, input :CommandInput) $scope(vm) $audit(always) $route(owner);
  # Reaches a command's input without attaching to it, and so also while another client is attached. Returns when the
  # command has taken it. Wakes a suspended VM. Not safe to retry.

  files @19 (user :Text) -> (files :Files) $scope(vm) $audit(ifRefused) $route(custom);
  # The guest's files, with the rights of this user: a name or a number. The default is as in `Command`.

  connect @20 (port :UInt16, output :ByteSink) -> (input :ByteSink, stream :PortStream)
      $scope(vm) $audit(always) $route(owner);
  # Opens a TCP connection to this port of the guest's loopback, over IPv4 or else IPv6. Wakes a suspended VM, which
  # is not idle while the stream is open. `input.end()` closes one direction.

  connectSsh @21 (output :ByteSink) -> (input :ByteSink, stream :PortStream) $scope(vm) $audit(always) $route(owner);
  # The same, to an SSH server that lets in any user without a password or a key. Only this call reaches it.

  preview @22 (port :UInt16, lifetimeMillis :UInt64) -> (preview :Preview) $scope(vm) $audit(always) $route(custom);
  # The address of this port on the node's HTTP gateway. A lifetime of 0 is that of the VM. In any case the address
  # ends with the token that asked for it. Doesn't wake the VM. Port 0 stands for the dev server's.

  revokePreviews @26 () $scope(tenant) $audit(always) $route(actor);
  # Ends all the preview tokens that were made for this VM so far, and the connections that they have open.

  readServiceLog @23 (name :Text, output :ByteSink, lines :UInt32 = 1000, reach :LogReach)
      $scope(vm) $audit(always) $route(owner);
  # The last lines that a service has printed. An empty name stands for the dev server. Wakes a suspended VM.

  restartService @24 (name :Text) $scope(vm) $audit(always) $route(owner);
  # The same names. Returns when it runs again, and the dev server when it is healthy, or else fails with `stepFailed`.

  usage @25 () -> (usage :Tenants.Usage) $scope(tenant) $audit(ifRefused) $route(owner);
  # Its line of `Tenant.usage`.

  sync @31 () $scope(vm) $audit(always) $route(owner);
  # Returns when the bucket has the VM as it is now, so that it outlives its node. A running VM pauses as for a fork.
  # `wrongState` without a bucket, and for an ephemeral VM. If the bucket can't be reached, the answer is `unavailable`,
  # and the node goes on trying.

  enum LogReach {
    past @0;
    future @1;  # Goes on until the call is cancelled, and keeps the VM awake.
  }

  struct Fork {
    vm @0 :Vm;
    info @1 :VmInfo;
  }
}

interface Snapshot {
  # A snapshot lives until it is deleted, whatever becomes of its VM. `VmSpec.snapshot` starts VMs from it.

  info @0 () -> (info :SnapshotInfo) $scope(tenant) $audit(ifRefused) $route(owner);

  exportTo @1 (archive :ByteSink) $scope(tenant) $audit(always) $route(owner);

  delete @2 () $scope(tenant) $audit(always) $route(actor) $deletes;
  # VMs that came from it live on. A retry gives `notFound`.

  sync @3 () $scope(tenant) $audit(always) $route(owner);
  # Like `Vm.sync`.
}

interface Import {
  # Dropping this and its sink before the archive's end undoes the import.

  wait @0 () -> (imported :Imported, vm :Vm, snapshot :Snapshot) $scope(tenant) $audit(always) $route(custom);
  # Returns after the archive's end, once all is checked and durable, and a VM runs. What was imported has a new id,
  # and only its capability is set.

  struct Imported {
    union {
      vm @0 :VmInfo;
      snapshot @1 :SnapshotInfo;
    }
  }
}

interface ImageAddition {
  # Dropping this and its input before the end gives the image up.

  wait @0 () -> (info :Images.ImageInfo) $scope(tenant) $audit(always) $route(here);
  # Returns when the image is durable. If it can't be fetched, built or run, this fails with `stepFailed`.
}

interface Subscription {
  next @0 (limit :UInt32 = 100) -> (events :List(Event)) $scope(tenant) $audit(ifRefused) $route(custom);
  # Waits until there are events, and returns them in order. After a lost answer, subscribe again with the cursor of
  # the last event that arrived.
}

interface Process {
  # Dropping what `exec` returned, before the command has ended, kills the command and all that it started. While
  # the VM is suspended, which memory pressure may bring about unasked, it detaches the command instead.

  wait @0 () -> (exit :Exit) $scope(vm) $audit(ifRefused) $route(here);
  # Returns when the command's first process has ended and its output has been delivered. Processes that it
  # left in the background live on, and what they print later is discarded.

  signal @1 (number :UInt8) $scope(vm) $audit(ifRefused) $route(here);
  # Sends a Linux signal to the command's process group. Not safe to retry.

  resize @2 (size :TerminalSize) $scope(vm) $audit(ifRefused) $route(here);
  # For a command with a terminal.
}

interface PortStream {
  # Dropping this and its input closes the connection. So does a suspension. In a fork, the guest sees it closed.

  wait @0 () $scope(vm) $audit(ifRefused) $route(here);
  # Returns when the guest's side has ended and its output has been delivered.
}

interface Files {
  # A relative path starts where a command would. Names are the guest's bytes, which need not be UTF-8. Each call wakes
  # a suspended VM, and goes on across a suspension.
  # A call has the rights that the user has at that time. A change is on the guest's disk when its call returns.

  read @0 (path :Text, content :ByteSink, offset :UInt64, limit :UInt64 = 0xffffffffffffffff) -> (info :FileInfo)
      $scope(vm) $audit(always) $route(owner);
  # Streams up to `limit` bytes of a regular file, and returns when they have been delivered.

  write @1 (path :Text, mode :UInt16 = .defaultMode, method :Method, owner :Owner, attributes :List(Label))
      -> (content :ByteSink) $scope(vm) $audit(always) $route(owner);
  # Makes or replaces a regular file, all at once, at `content.end()`. Dropping the sink before that changes nothing.
  # A file that is replaced keeps its owner, if the user may give it that. A symbolic link is followed.
  #
  # The last three are optional. `attributes` are as in `FileInfo`, and the file has no others of that kind afterwards.

  stat @2 (path :Text, links :Links) -> (info :FileInfo) $scope(vm) $audit(ifRefused) $route(owner);

  list @3 (path :Text, cursor :Text, limit :UInt32 = 100, withContents :Bool)
      -> (entries :List(FileInfo), nextCursor :Text, contents :List(Content))
      $scope(vm) $audit(ifRefused) $route(owner);
  # A directory's entries, by name, and paged like `Tenant.listVms`. Their links are not followed. An entry that is
  # made after the first page may be left out.
  #
  # `withContents` spares a call to `read` for files of up to `maxInlineBytes`. Any of them may still be missing.

  makeDirectory @4 (path :Text, mode :UInt16 = .defaultMode, owner :Owner) $scope(vm) $audit(always) $route(owner);
  # With its missing parents. All that is made gets the `owner`, if one is given. One that exists is left as it is.

  makeLink @5 (path :Text, target :Text) $scope(vm) $audit(always) $route(owner);
  # Makes a symbolic link, in the place of any link or file that is there.

  setMode @6 (path :Text, mode :UInt16) $scope(vm) $audit(always) $route(owner);

  rename @7 (from :Text, to :Text) $scope(vm) $audit(always) $route(owner);
  # Like rename(2), it replaces a file or an empty directory. A retry gives `fileNotFound`.

  remove @8 (path :Text, depth :Depth) $scope(vm) $audit(always) $route(owner);
  # A directory that holds anything needs `recursive`. A retry gives `fileNotFound`.

  watch @9 (path :Text, depth :Depth) -> (watch :FileWatch) $scope(vm) $audit(ifRefused) $route(owner);
  # Follows the changes in a directory from now on, until the watch is dropped.

  struct Content {
    entry @0 :UInt32;  # Its position in the page.
    data @1 :Data;
  }

  struct Owner {
    uid @0 :UInt32;
    gid @1 :UInt32;
  }

  enum Method {
    replace @0;
    inPlace @1;  # The file is emptied at once, and grows with each write. It keeps its hard links.
  }

  enum Links {
    follow @0;
    keep @1;
  }

  enum Depth {
    shallow @0;
    recursive @1;
  }
}

const defaultGraceMillis :UInt64 = 60000;
const defaultMode :UInt16 = 0xffff;  # That of the file that is replaced, or else 0644. For a directory, 0755.

interface FileWatch {
  next @0 () -> (changes :List(FileChange)) $scope(vm) $audit(ifRefused) $route(here);
  # Waits until there are changes. Waiting is no activity, and doesn't wake the VM. Not safe to retry.

  poll @1 () -> (changes :List(FileChange)) $scope(vm) $audit(ifRefused) $route(here);
  # The same, but gives none if there are none yet.
}

interface ByteSink {
  write @0 (data :Data) -> stream $scope(vm) $audit(ifRefused) $route(here);

  end @1 () $scope(vm) $audit(ifRefused) $route(here);
  # No more data follows. Reports the failure of any earlier write.
}

struct VmSpec {
  # The node's configuration decides what is left out.

  cpus :union {
    default @0 :Void;
    count @1 :UInt32;
  }
  memory :union {
    default @2 :Void;
    bytes @3 :UInt64;  # A multiple of 2 MiB.
  }
  disk :union {
    default @4 :Void;
    bytes @5 :UInt64;  # A multiple of 1 MiB. The root filesystem fills the disk.
  }

  snapshot @6 :Text;
  # An id or a name. The VM carries on from there, or boots if the snapshot has no memory. It has the snapshot's
  # egress unless `policy` gives another, and none of the snapshot's secrets. It has the snapshot's size too, unless
  # another is given. A disk can only be larger. For other CPUs or memory the guest is rebooted, so its processes end.

  policy @7 :PolicyChange;
  labels @8 :List(Label);

  image @9 :Text;
  # One of the tenant's or of the node's, in place of the default. Not with a snapshot. A reference that has a ":", a "/"
  # or an "@" is pulled at its first use, and kept as an image of that name.

  recipe @10 :Recipe;

  buildEgress :union {
    # Where the recipe's steps may connect to.
    same @11 :Void;
    value @12 :Egress;
  }

  secrets @13 :List(Recipe.Variable);
  # Like the recipe's environment, but given to this VM alone, after the steps, and so never cached. They are on its
  # disk, where all its users can read them, and in its forks, snapshots and exports.

  grants @14 :List(Git.Grant);  # Besides those of the recipe's repositories.
  showsBoot @15 :Bool;          # If the guest has to boot first, its console goes to the `output` of `create`.

  name @16 :Text;
  # Optional, and unique in its tenant: up to 63 letters, digits and any of "._-". It doesn't begin as ids do.

  serviceGrants @17 :List(ServiceGrant);  # The recipe's steps don't get them.
}

struct ServiceGrant {
  # Lets a VM call an HTTP service, at http://127.0.0.1:702/service/NAME and whatever its egress policy. The node adds
  # the key to each request. Forks inherit the grant, and no guest, snapshot, export or log gets the key.

  name @0 :Text $required;  # Made like a VM's. A grant replaces any of the same name.
  url @1 :Text $required;   # The service's base URL. The guest reaches only what lies below it.
  key @2 :Text $required;
  header @3 :Text;  # The header whose value is the key, such as "x-api-key". By default "Authorization: Bearer KEY".
}

struct Label {
  key @0 :Text;    # Letters, digits and any of "._-/", beginning with a letter or a digit.
  value @1 :Text;  # UTF-8, without control characters.
}

enum Persistence {
  # When the node may delete a VM by itself.

  persistent @0;  # Stays until it is deleted.
  sticky @1;      # While it doesn't run, the node may evict it to keep to its storage quota.
  ephemeral @2;   # Is deleted when it idles or stops.
}

enum LifetimeEnd {
  # What happens to a VM when its lifetime is over.

  delete @0;
  suspend @1;  # Its lifetime begins anew when it next runs.
  stop @2;     # The same, but the guest shuts down, and only its disk is kept.
}

struct VmPolicy {
  # What the node does with a VM by itself, and what the VM may reach.

  idleTimeoutMillis @0 :UInt64 $optional;  # After so long without activity, the VM is suspended. 0: never.
  persistence @1 :Persistence;
  priority @2 :UInt8 = 5;        # Of sticky VMs, the lowest is evicted first, and then the least recently used.
  egress @3 :Egress;
  publicPorts @4 :List(UInt16);  # Their previews need no token.
  lifetimeMillis @5 :UInt64 $optional;  # So long after this is set, the VM ends, whatever it is doing. 0: never.
  afterLifetime @6 :LifetimeEnd;        # How it ends.
  notes @7 :Text $optional;             # Any text, for a client's own use. The node only keeps it.
}

struct Egress {
  # Where the guest may connect to. It never reaches what its node forbids: by default, all but the public internet.

  union {
    none @0 :Void;
    open @1 :Void;

    allow @2 :List(Text);
    # Addresses ("192.0.2.7"), ranges ("2001:db8::/32"), names ("example.com"), and all the names below one
    # ("*.example.com"). Only these names resolve, and each allows the addresses that the guest has got for it.
    #
    # The rule "*" allows all else too, except the addresses and ranges that are given with a "!" in front.
  }
}

struct PolicyChange {
  # It has a union for each field of `VmPolicy`, in the same order.

  idleTimeout :union {
    unchanged @0 :Void;
    millis @1 :UInt64;
  }
  persistence :union {
    unchanged @2 :Void;
    value @3 :Persistence;
  }
  priority :union {
    unchanged @4 :Void;
    value @5 :UInt8;
  }
  egress :union {
    unchanged @6 :Void;
    value @7 :Egress;
  }
  publicPorts :union {
    unchanged @8 :Void;
    value @9 :List(UInt16);
  }
  lifetime :union {
    unchanged @10 :Void;
    millis @11 :UInt64;
  }
  afterLifetime :union {
    unchanged @12 :Void;
    value @13 :LifetimeEnd;
  }
  notes :union {
    unchanged @14 :Void;
    value @15 :Text;
  }
}

struct VmSize {
  # A VM's CPUs, memory and disk.

  cpus @0 :UInt32;
  memoryBytes @1 :UInt64;
  diskBytes @2 :UInt64;
}

enum VmState {
  # What a VM is doing.

  starting @0;   # It boots, after `Vm.start`.
  running @1;
  suspending @2;
  suspended @3;  # Stored whole, with no process. The next command wakes it.
  migrating @4;  # It takes calls as in the state that it had before.
  stopped @5;    # Powered off. Only its disk is kept.
  failed @6;     # Like `stopped`, but its VMM died. See `VmInfo.reason`.
  unreachable @7; # Its node is. It returns with that, and until then its calls fail with `unavailable`.
  held @8;       # It runs, but its writes to disk wait until there is room. See `VmInfo.cause` and `reason`.
}

enum Cause {
  # Why a VM is in its state.

  request @0;
  idle @1;
  memoryPressure @2;
  storageQuota @3;
  guest @4;         # It powered off by itself.
  fault @5;         # A VMM, an operation, the node or its host failed.
  nodeShutDown @6;
  diskSpace @7;     # The node's disk is at its floor of free space.
  lifetime @8;
}

struct VmInfo {
  # A VM at one moment.

  id @0 :Text;
  state @1 :VmState;
  reason @2 :Text $optional;   # Why the VM failed, is held, or was not shut down cleanly.
  node @3 :Text;
  parent @4 :Text $optional;   # The VM that it was forked from, which may be gone. Empty after `create`.
  tree @5 :Text;
  size @6 :VmSize;
  createdUnixNanos @7 :Int64;
  vmmPid @8 :UInt32 $optional;  # Its process on the node's host, or 0. For operators.
  policy @9 :VmPolicy;
  labels @10 :List(Label);     # Sorted by key.
  cause @11 :Cause;            # Of its state.
  tenant @12 :Text;
  grants @13 :List(Git.GrantInfo);
  devPort @14 :UInt16 $optional;  # That of its dev server, or 0.
  previewEpoch @15 :UInt32 $internal;  # How often its previews have been revoked.
  abridged @16 :Bool $internal;
  # Only in the answer to a fork that would exceed `maxPageBytes`: the labels, the grants, the egress, the public
  # ports and the notes are left out. `Vm.info` gives them.

  name @17 :Text $optional;
  expiresUnixNanos @18 :Int64 $optional;  # The end of its lifetime, or 0.
  nextSize @19 :VmSize $optional;         # What it will have after its next reboot or stop. Null if that is `size`.
  bucket @20 :Nodes.VmCopy $optional;     # Only in the answer to `Vm.info`, and only if the node has a bucket.
}

struct VmStats {
  # What a VM really uses.

  id @0 :Text;
  state @1 :VmState;
  unixNanos @2 :Int64;            # When they were taken.
  privateMemoryBytes @3 :UInt64;  # The host's RAM that only this VM uses. 0 unless it runs.
  sharedMemoryBytes @4 :UInt64;   # The RAM that it shares, as with its forks.
  storedBytes @5 :UInt64;         # The host's disk space, counted as in `Usage`.
  work @6 :Work;
}

struct Work {
  # What a VM has done since it was created, or last stopped, rebooted or rolled back.

  cpuNanos @0 :UInt64;  # The host's CPU time for its vCPUs and devices.
  diskReadBytes @1 :UInt64;
  diskWrittenBytes @2 :UInt64;
  receivedBytes @3 :UInt64;  # From the network, without headers. Grants, previews and the API's streams don't count.
  sentBytes @4 :UInt64;
}

struct SnapshotInfo {
  # A stored state of a VM.

  id @0 :Text;
  name @1 :Text $optional;
  labels @2 :List(Label);
  vm @3 :Text;  # The VM that it was taken of, which may be gone.
  size @4 :VmSize;
  createdUnixNanos @5 :Int64;
  hasMemory @6 :Bool;
  tenant @7 :Text = "default";
  egress @8 :Egress $optional;  # That of its VM. Null in a snapshot that did not record it, whose VMs get the node's default.
  image @9 :Images.ImageInfo $internal;  # A node stores an image as a snapshot that has this, and that no call shows.
}

struct EventPosition {
  union {
    now @0 :Void;
    oldest @1 :Void;
    after @2 :Text;  # A cursor. It stays good across connections and restarts, while it is among the
                     # node's last 100,000 events, or among its tenant's 10,000 before those.
  }
}

struct Event {
  # It is stored together with the change that it tells of, so neither exists without the other.

  cursor @0 :Text;
  unixNanos @1 :Int64;
  kind @2 :Kind;
  subject @3 :Text;  # The id of the VM, the snapshot, the image or the repository.
  labels @4 :List(Label);
  cause @5 :Cause;

  details :union {
    none @6 :Void;
    vm :group {
      # A VM, after its change.

      state @7 :VmState;  # Its new one, or its last.
      reason @8 :Text $optional;
      usage @10 :Tenants.Usage;  # Its compute, when it is deleted or evicted.
      snapshot @15 :Text $optional;      # The id of the snapshot to which it was rolled back,
      snapshotName @16 :Text $optional;  # and its name.
    }
    push :group {
      # What a push has changed.

      changes @11 :List(Git.RefChange);  # The first 100. Pushes that end at the same time may share an event.
      changeCount @12 :UInt64;
    }
  }

  tenant @9 :Text = "default";
  name @13 :Text $optional;  # The subject's.
  node @14 :Text;            # Where it happened.

  enum Kind {
    # Skip the kinds that you don't know.
    vmCreated @0;
    vmChangedState @1;
    vmRolledBack @2;
    vmDeleted @3;
    vmEvicted @4;  # Deleted, for the storage quota.
    snapshotCreated @5;
    snapshotDeleted @6;
    vmUpdated @7;  # By `Vm.update` or `Vm.resize`.
    repositoryCreated @8;
    repositoryPushed @9;
    repositoryDeleted @10;
    vmMigrated @11;  # It has arrived on another node.
    imageAdded @12;
    imageDeleted @13;  # Also by another of its name.
  }
}

struct TreeMember {
  # One VM of a fork tree.

  id @0 :Text;
  parent @1 :Text $optional;  # Empty for the root.
  pauseNanos @2 :UInt64;  # How long the parent stood still for this fork.
  union {
    deleted @3 :Void;     # Listed for as long as it has descendants.
    state @4 :VmState;
  }
  name @5 :Text $optional;
}

struct Command {
  argv @0 :List(Text);             # No shell is involved. A bare program name is looked up in PATH.
  user @1 :Text;                   # USER or USER:GROUP, by name or number. Default: the spec's, the image's or root.
  directory @2 :Text;              # Default: the recipe's, or the user's home. A relative path starts there too.
  environment @3 :List(Variable);  # On top of PATH, HOME, USER, LOGNAME, SHELL, LANG, and the spec's.
  timeoutMillis @4 :UInt64;        # Then the command and all that it started are killed. 0: never.

  streams :union {
    pipes @5 :Void;

    terminal @6 :TerminalSize;
    # All output comes on `stdout`, and the end of `stdin` types Ctrl-D. TERM is xterm-256color unless it is set.
  }

  outlivesClient @7 :Bool;  # Dropping what `exec` returned then detaches the command, and doesn't kill it.
  notes @8 :Text;           # Any text, which `listCommands` gives back.

  struct Variable {
    name @0 :Text;
    value @1 :Text;
  }
}

struct CommandInput {
  union {
    data @0 :Data;          # For its standard input.
    end @1 :Void;           # Of that.
    size @2 :TerminalSize;  # For its terminal.
  }
}

struct CommandInfo {
  # A command that runs in a guest, or has ended.

  id @0 :Text;
  summary @1 :Text;  # The beginning of its arguments, on one line.
  running @2 :Bool;
  attached @3 :Bool;
  hasTerminal @4 :Bool;
  pid @5 :UInt32 $optional;  # Of its first process, in the guest. 0 if the guest's agent is from before there was this.
  notes @6 :Text $internal;  # While it runs, and as far as those of all commands fit into 512 KiB.
}

struct TerminalSize {
  columns @0 :UInt16 = 80;
  rows @1 :UInt16 = 24;
}

struct FileInfo {
  # A file, a folder or a link in a guest.

  name @0 :Text;  # The last part of its path.
  kind @1 :Kind;
  mode @2 :UInt16;  # The permission bits.
  sizeBytes @3 :UInt64;
  uid @4 :UInt32;
  gid @5 :UInt32;
  modifiedUnixNanos @6 :Int64;
  linkTarget @7 :Text $optional;
  attributes @8 :List(Label) $internal;  # Its extended attributes whose names begin with "user.", without that.

  enum Kind {
    # What is at the path.

    other @0;  # A device, a pipe or a socket.
    file @1;
    directory @2;
    link @3;
  }
}

struct FileChange {
  # One change that a watch has seen.

  kind @0 :Kind;
  path @1 :Text;  # From the watched directory. Empty for that itself.
  byRename @2 :Bool $internal;    # It was created or removed by a rename.
  onlyStatus @3 :Bool $internal;  # Its mode, owner, times or attributes have changed, and not its content.

  enum Kind {
    # What has happened to the path.

    overflow @0;  # Changes were lost: list again.
    created @1;   # Also by a rename, and so by `Files.write`.
    changed @2;
    removed @3;
  }
}

struct Preview {
  url @0 :Text;     # For a browser or curl. Unless the port is public, it carries the token.
  origin @1 :Text;  # The same, without the path and the token.

  token @2 :Text;
  # Opens this port of this VM, as the query parameter or the cookie `ramet_token`, or the header `X-Ramet-Token`.
}

struct Exit {
  union {
    code @0 :UInt8;
    signal @1 :UInt8;
    timedOut @2 :Void;
  }
}

struct NodeInfo {
  # A node, and what its host offers.

  id @0 :Text;
  version @1 :Text;
  runningVms @2 :UInt32;
  committedMemoryBytes @3 :UInt64;  # The sum of the running VMs' sizes.
  memoryLimitBytes @4 :UInt64;      # What that sum may reach: the host's RAM times the overcommit ratio.
  availableMemoryBytes @5 :UInt64;
  pendingSnapshots @6 :UInt32;      # Snapshots of forks that are still being written.
  host @7 :Text;                    # "hardware KVM", "software KVM" or "emulated host".
  storedBytes @8 :UInt64;           # What all layers and repositories take on disk.
  quotaBytes @9 :UInt64 $optional;  # 0: none.
  tidying @10 :Bool;                # Work in the background may yet change `storedBytes`.
  cacheBytes @11 :UInt64;           # The part of the node's RAM that is bounded caches.
  jailed @12 :Bool;                 # New VMMs run unprivileged, in namespaces, under seccomp.
  cgroup @13 :Text $optional;       # Where its VMs are capped. Empty if they are not.
  cappedProcesses @14 :UInt32;      # VMMs and keepers in cgroups of their own.
  memoryCapBytes @15 :UInt64;       # The sum of the fork trees' caps.
  consoleUrl @16 :Text $optional;   # Empty if it serves no console.
  freeDiskBytes @17 :UInt64;
  diskFloorBytes @18 :UInt64;       # What stays free: `storage.floor`, and the room to suspend the VMs that run.
  readyVms @19 :UInt32;             # Started ahead of a `create`, under `pool.vms`.
  bucket @20 :Nodes.BucketStatus $optional;  # Null if it has none.
  drain @21 :Nodes.DrainProgress $internal;  # Only in a heartbeat, which carries it to `MemberInfo`.
}

struct MemberInfo {
  # A node, as its cluster knows it.

  id @0 :Text;
  address @1 :Text $optional;  # Where the other nodes reach it.
  reachable @2 :Bool;   # From the node that answers.
  draining @3 :Bool;
  reachesEtcd @4 :Bool; # Its lease is alive, as far as the node that answers can tell.
  info @5 :NodeInfo $optional;  # From its last heartbeat. Null unless it is reachable.
  drained @6 :Bool;     # Its drain is complete, so it can be ended.
  drain @7 :Nodes.DrainProgress $optional;  # Null unless it is reachable, and is being drained or has been.
}

struct StoreReport {
  # What a check of a store has found.

  vms @0 :UInt64;
  snapshots @1 :UInt64;
  layers @2 :UInt64;
  checkedBytes @3 :UInt64;
  strayFiles @4 :UInt64;    # Nothing refers to them. Work in progress has some, and a node's start removes the rest.
  problemCount @5 :UInt64;
  problems @6 :List(Problem);  # The first 1,000, or as many as fit into a page.

  struct Problem {
    # One thing that is wrong in a store.

    description @0 :Text;
    affected @1 :List(Text);  # The first 100 VMs and snapshots that need what is damaged.
  }
}
