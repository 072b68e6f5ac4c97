// A sandbox's files as E2B sees them. All is done with root's rights. The user of a call only says where its
// relative paths start, and who owns what it makes.
#pragma once

#include "ramet/api/e2b/sandbox.h"
#include "ramet/schema/rpc/async.h"

namespace ramet::e2b {

// A file's metadata are those of its attributes whose names begin with this.
constexpr std::string_view kMetadataPrefix = "e2b.";

struct Place {
  std::string path;
  std::optional<Message<api::Files::Owner>> owner;
};

class GuestFiles {
 public:
  GuestFiles(api::Vm::Client vm, Defaults defaults) : vm_(kj::mv(vm)), defaults_(std::move(defaults)) {}

  // It is kept, since it has a worker in the guest.
  api::Files::Client& client();

  // An empty user is the default one, and an empty path the default directory.
  Async<Place> locate(std::string user, std::string path);

  Async<Message<api::FileInfo>> stat(std::string path, api::Files::Links links);

  // With its missing parents.
  Async<void> make_directory(Place place);

  // E2B's EntryInfo, in which a link has the kind and the mode of its target.
  Async<Json> describe(std::string path, Message<api::FileInfo> info);
  Async<Json> describe(std::string path);

  Async<std::string> read_text(std::string path);

 private:
  struct Account {
    uint32_t uid = 0;
    uint32_t gid = 0;
    std::string home;
  };

  Async<void> load_accounts();

  api::Vm::Client vm_;
  Defaults defaults_;
  std::optional<api::Files::Client> client_;
  std::map<std::string, Account> accounts_;
  std::map<uint32_t, std::string> user_names_;
  std::map<uint32_t, std::string> group_names_;
};

// The promise's value, or nothing if it fails with `fileNotFound`.
template <typename Value>
kj::Promise<std::optional<Value>> if_present(kj::Promise<Value>&& promise) {
  return promise.then([](Value&& value) { return std::optional<Value>(std::in_place, std::move(value)); },
                      [](kj::Exception&& failure) -> std::optional<Value> {
                        if (to_failure(failure).code != ErrorCode::FILE_NOT_FOUND) {
                          kj::throwFatalException(kj::mv(failure));
                        }
                        return std::nullopt;
                      });
}

std::string parent_of(const std::string& path);
std::string join_path(const std::string& directory, std::string_view name);

}  // namespace ramet::e2b
