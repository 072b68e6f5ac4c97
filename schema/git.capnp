@0x9f7588d7854a86ef;
# The part of the public API that describes repositories. api.capnp has the calls.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::api");

using import "annotations.capnp".optional;
using import "annotations.capnp".required;

const maxGrants :UInt32 = 64;
const maxUrlBytes :UInt32 = 2048;           # Also a user name, or a password.
const maxPackBytes :UInt64 = 0x80000000;    # 2 GiB: one push, or one import.
const maxRepositories :UInt32 = 1000000;    # Of one tenant.
const maxCommitMessageBytes :UInt32 = 0x80000;  # 512 KiB: a list of commits has only this much of a message.

enum Access {
  # What may be done with a repository.

  read @0;
  write @1;    # To read and to push. With this, a VM can't delete or rewind a hosted repository's default branch.
  rewrite @2;  # That too.
}

struct Remote {
  # A repository on another server, over HTTP or HTTPS. The node connects to it, and only where its own `network`
  # settings let a guest connect. It follows up to 5 redirects under the same rule, and sends the credentials to no
  # other host.

  url @0 :Text $required;  # A user name and a password in it count as those below.
  username @1 :Text;
  password @2 :Text;  # Or a token. No call returns it, and no guest, snapshot or export gets it.
}

struct RepositorySource {
  union {
    hosted @0 :Text;  # An id or a name.
    outside @1 :Remote;
  }
}

struct Grant {
  # Lets git in a VM use a repository, with no credential and whatever the VM's egress policy. Forks inherit it.
  # Snapshots and exports don't hold it.

  source @0 :RepositorySource;
  access @1 :Access;
}

struct GrantInfo {
  # A repository or a service that a VM may use.

  union {
    hosted @0 :Text;   # An id.
    outside @1 :Text;  # A URL.
    service @4 :Text;  # The URL of a `ServiceGrant`.
  }
  access @2 :Access;   # For a service, it is `write`.
  guestUrl @3 :Text;   # What git, or the service's client, is given inside the VM.
}

struct RepositoryOrigin {
  union {
    empty @0 :Void;
    fork @1 :Text;      # The id or the name of a hosted repository, whose branches and tags are copied.
    remote @2 :Remote;  # The same, from another server. Its credentials are not kept.
  }
}

struct RepositoryInfo {
  # A hosted git repository.

  id @0 :Text;
  name @1 :Text;
  tenant @2 :Text;

  url @3 :Text $optional;
  # For git over HTTP, with a token as the password and any user name. Empty if the node has no HTTP gateway.

  defaultBranch @4 :Text;  # "main" in an empty repository. If no branch has this name, the first that exists takes over.
  storedBytes @5 :UInt64;
  createdUnixNanos @6 :Int64;
}

struct Branch {
  # A branch, with the commit that it points to.

  name @0 :Text;
  commit @1 :Text;
}

struct Commit {
  # Bytes that are not UTF-8 are replaced.

  id @0 :Text;
  parents @1 :List(Text);
  author @2 :Signature;
  committer @3 :Signature;
  message @4 :Text;

  struct Signature {
    # Who wrote or made a commit, and when.

    name @0 :Text;
    email @1 :Text;
    unixNanos @2 :Int64;
  }
}

struct TreeEntry {
  # One name in a folder of a repository.

  name @0 :Text;  # The repository's bytes, which need not be UTF-8.
  kind @1 :Kind;
  sizeBytes @2 :UInt64;
  id @3 :Text;

  enum Kind {
    # What has the name.

    file @0;
    executable @1;
    directory @2;
    link @3;
    submodule @4;
  }
}

struct ChangedFile {
  # A file that differs between two revisions.

  kind @0 :Kind;
  path @1 :Text;
  oldPath @2 :Text $optional;  # Of one that was renamed.

  enum Kind {
    # How it differs.

    modified @0;
    added @1;
    removed @2;
    renamed @3;
  }
}

struct OverwrittenRef {
  # A branch or a tag that a push has deleted or rewound.

  id @0 :Text;
  name @1 :Text;    # Such as "refs/heads/main".
  object @2 :Text;  # What it named before the push. A commit can be read, fetched and compared by this.
  unixNanos @3 :Int64;
}

struct RefChange {
  # What a push has done to one branch or tag.

  name @0 :Text;    # Such as "refs/heads/main".
  before @1 :Text $optional;  # Empty for a new one.
  after @2 :Text $optional;  # Empty for one that was deleted.
}
