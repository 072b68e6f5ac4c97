@0xc4e19a7d53b08f26;
# The part of the public API that describes a tenant's own images. api.capnp has the calls.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::api");

using import "annotations.capnp".optional;
using import "annotations.capnp".required;
using Recipe = import "recipe.capnp".Recipe;

const maxImageNameBytes :UInt32 = 255;  # Also a reference.
const maxRegistryLogins :UInt32 = 16;

struct ImageSource {
  union {
    reference @0 :Text;  # As `docker pull` takes it, such as "python:3.13" or "ghcr.io/acme/app@sha256:...".
    archive @1 :Void;    # The input is one image from `docker save`, or from skopeo's oci-archive. It may be compressed.

    dockerfile :group {
      # The input is a tar archive of the folder that it is built in.

      path @2 :Text;    # Within that folder. Default: Dockerfile, or else Containerfile.
      target @3 :Text;  # The stage to build. Default: the last.
      arguments @4 :List(Recipe.Variable);  # For its ARG lines.
    }
  }

  logins @5 :List(RegistryLogin);
  insecure @6 :Bool;  # Registries may speak plain HTTP, and their certificates are not checked.

  cpus @7 :UInt32;
  memoryBytes @8 :UInt64;
  # Of the VM that does the work. 0 stands for the node's default, and for a Dockerfile's memory for 2 GiB.
}

struct RegistryLogin {
  # Only the VM that fetches the image gets it, and it goes with that VM.

  registry @0 :Text;  # Such as "ghcr.io" or "registry.example.com:5000". By default that of the reference.
  username @1 :Text $required;
  password @2 :Text $required;  # Or a token.
}

struct ImageInfo {
  # A tenant's OCI image.

  id @0 :Text;  # It changes when another image replaces this one.
  name @1 :Text;
  tenant @2 :Text;
  reference @3 :Text $optional;  # What was pulled. Empty for an archive or a Dockerfile.
  digest @4 :Text;       # That which the reference stood for, or else that of the image's configuration.
  storedBytes @5 :UInt64;
  createdUnixNanos @6 :Int64;
  user @7 :Text $optional;  # Its USER.
  directory @8 :Text;       # Its WORKDIR.
  entrypoint @9 :List(Text);  # Its ENTRYPOINT, and then its CMD.
}
