// `ramet inspect` and `ramet rm`, which take a VM, a snapshot or a repository.
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"

namespace ramet::cli {
namespace {

template <typename Request>
bool is_found(Client& client, Request request) {
  try {
    client.call(request);
    return true;
  } catch (const kj::Exception& exception) {
    // A token for one repository may ask for no snapshot.
    if (const ErrorCode code = to_failure(exception).code;
        code != ErrorCode::NOT_FOUND && code != ErrorCode::PERMISSION_DENIED) {
      throw;
    }
    return false;
  }
}

enum class Thing { kVm, kSnapshot, kRepository };

// An id says what it is. A name is looked up, and one that nothing has is taken for what it looks like.
Thing thing_named(Client& client, const std::string& word) {
  if (is_whole_id(VmKind::kPrefix, word)) {
    return Thing::kVm;
  }
  if (is_whole_id(SnapshotKind::kPrefix, word)) {
    return Thing::kSnapshot;
  }
  if (is_whole_id(RepositoryKind::kPrefix, word)) {
    return Thing::kRepository;
  }
  auto snapshot = client.tenant().getSnapshotRequest();
  snapshot.setIdOrName(word);
  auto repository = client.tenant().getRepositoryRequest();
  repository.setIdOrName(word);
  if (!is_found(client, kj::mv(repository))) {
    return names_vm(word) ? Thing::kVm : Thing::kSnapshot;
  }
  if (is_found(client, kj::mv(snapshot))) {
    fail(ErrorCode::INVALID_ARGUMENT, "both a snapshot and a repository are named '", printable(word),
         "'; give the id, from `ramet ls --snapshots` or `ramet repo ls`");
  }
  return Thing::kRepository;
}

void inspect(Client& client, const std::string& id) {
  if (const Thing thing = thing_named(client, id); thing == Thing::kVm) {
    print(to_json(client.call(client.vm(id).infoRequest()).getInfo()));
  } else if (thing == Thing::kRepository) {
    print(to_json(client.call(client.repository(id).infoRequest()).getInfo()));
  } else {
    print(to_json(client.call(client.snapshot(id).infoRequest()).getInfo()));
  }
}

int remove(Client& client, const std::vector<std::string>& ids, Format format) {
  return remove_each(ids, format, [&](const std::string& id) {
    if (const Thing thing = thing_named(client, id); thing == Thing::kVm) {
      client.call(client.vm(id).deleteRequest());
    } else if (thing == Thing::kRepository) {
      client.call(client.repository(id).deleteRequest());
    } else {
      client.call(client.snapshot(id).deleteRequest());
    }
  });
}

}  // namespace

int remove_each(const std::vector<std::string>& ids, Format format,
                const std::function<void(const std::string&)>& remove_one) {
  Json deleted = Json::array();
  for (const std::string& id : ids) {
    try {
      remove_one(id);
      deleted.push_back(id);
    } catch (...) {
      say(explain_current_failure());
    }
  }
  if (format == Format::kJson) {
    print({{"deleted", deleted}});
  }
  return deleted.size() == ids.size() ? EXIT_SUCCESS : EXIT_FAILURE;
}

void add_things(Parser& parser) {
  auto& ids = parser.hold<std::vector<std::string>>();
  parser.add("rm", "Delete VMs, snapshots or repositories; what came from them lives on")
      .arguments("ID", ids, "Their ids or names")
      .calls([&](Client& client, Format format) { return remove(client, ids, format); });
  auto& id = parser.hold<std::string>();
  parser.add("inspect", "Describe a VM, a snapshot or a repository in JSON")
      .argument("ID", id, "Its id or name")
      .calls([&](Client& client, Format /*format*/) { inspect(client, id); });
}

}  // namespace ramet::cli
