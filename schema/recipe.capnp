@0xd526c1f2ae69a10f;
# The part of the public API that says what a new VM has on top of its image.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::api");

using import "annotations.capnp".required;
using Git = import "git.capnp";

const maxRecipeItems :UInt32 = 256;        # In any one list.
const maxVariablesBytes :UInt32 = 0x10000; # 64 KiB: the environment, and the secrets.
const maxScriptBytes :UInt32 = 0x10000;    # 64 KiB: one script or command.
const maxCachedSteps :UInt32 = 4096;       # Of one tenant. Beyond that, the least recently used go.
const devServerName :Text = "dev-server";  # Its name as a service.
const entrypointName :Text = "entrypoint";

struct Recipe {
  # The fields are steps, which run in a VM in this order. The VM's state after each is cached for the tenant, under
  # the hash of the steps so far, and a later request carries on from the last state that it shares.
  #
  # Scripts and commands are run by `bash -e`, or in an image without bash by `sh -e`. All other text is only ever
  # text. A step's empty user is root.

  users @0 :List(User);

  environment @1 :List(Variable);
  # For every step, command, service and SSH session.

  directory @2 :Text;
  # Where steps, commands, services and relative paths start, once it exists. By default the first repository's path,
  # or else the user's home. It is absolute, and is made after the repositories, for the first of the `users`.

  packages @3 :List(Text);  # Debian's, as NAME or NAME=VERSION.
  runtimes @4 :List(Runtime);
  repositories @5 :List(Checkout);
  files @6 :List(File);     # Those in /etc/apt are written before the packages are installed.
  setup @7 :List(Script);
  services @8 :List(Service);
  devServer @9 :DevServer;

  entrypoint @10 :Bool;
  # Runs an OCI image's ENTRYPOINT and CMD as the service "entrypoint". If there are secrets, it waits for them.

  user @11 :Text;  # The default for the VM's commands and files, in place of the image's USER or root.

  struct Variable {
    name @0 :Text;  # Letters, digits and underscores.
    value @1 :Text;
  }

  struct User {
    # One that exists gets the groups and the right.
    name @0 :Text $required;
    groups @1 :List(Text);
    sudo @2 :Bool;  # Without a password.
  }

  struct Runtime {
    union {
      node @0 :Void;  # Debian's, with npm.
      bun @1 :Text;   # A version as npm takes it, such as "1.2". Empty: the newest 1.x. It brings Node, for npm.
    }
  }

  struct Checkout {
    grant @0 :Git.Grant;  # The new VM gets it. Steps may only read.

    revision @1 :Text;
    # A branch, a tag or a commit, and by default the default branch. Each request looks it up anew. A commit on
    # another server must be given in full.

    path @2 :Text;  # Absolute. By default /workspace/NAME.
    user @3 :Text;  # Its owner.
  }

  struct File {
    # A file that a spec writes into the guest.

    path @0 :Text $required;  # Missing directories are made.
    content @1 :Data $required;
    mode @2 :UInt16 = 0x1a4;  # 0644 by default.
    user @3 :Text;  # Who writes it.
  }

  struct Script {
    # A script that a spec runs in the guest.

    script @0 :Text $required;
    user @1 :Text;
    directory @2 :Text;
  }

  struct Service {
    # It starts at each boot, and again if it fails. Except in an OCI image, it is a systemd service.

    name @0 :Text $required;  # Letters, digits, dashes and underscores.
    command @1 :Text $required;
    user @2 :Text;
    directory @3 :Text;

    needsSecrets @4 :Bool;
    # It starts in each new VM, when that has its secrets. Otherwise it runs in the cached state already, and sees them
    # only after a restart.
  }

  struct DevServer {
    # A service that has answered before the state is cached, so a new VM's first request meets a warm process.

    command @0 :Text $required;  # It gets the port in PORT.
    install @1 :Text;  # An optional script, which is a step of its own.
    port @2 :UInt16 = 3000;     # 3000 by default.
    healthPath @3 :Text = "/";  # It is healthy when a GET of this, by default "/", has a status below 400.
    user @4 :Text;
    directory @5 :Text;
    needsSecrets @6 :Bool;      # As for a service.
    healthTimeoutMillis @7 :UInt64;  # 0: the node's `deadlines.health`.
  }
}
