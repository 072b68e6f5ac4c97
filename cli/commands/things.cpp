// `ramet inspect` and `ramet rm`, which take a VM, a snapshot or a repository.
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"
#include "ramet/cli/specs/spec_options.h"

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

void remove_labelled(Client& client, const std::vector<std::string>& labels, Format format) {
  auto request = client.tenant().deleteVmsRequest();
  fill_labels(request.initLabels(labels.size()), labels);
  const uint64_t count = client.call(request).getCount();
  if (format == Format::kJson) {
    print({{"count", count}});
  } else {
    say(concat("deleted ", count, count == 1 ? " VM" : " VMs"));
  }
}

}  // namespace

Thing thing_named(Client& client, const std::string& word, bool may_be_repository) {
  if (is_whole_id(VmKind::kPrefix, word)) {
    return Thing::kVm;
  }
  if (is_whole_id(SnapshotKind::kPrefix, word)) {
    return Thing::kSnapshot;
  }
  if (is_whole_id(RepositoryKind::kPrefix, word)) {
    return Thing::kRepository;
  }
  auto vm = client.tenant().getVmRequest();
  vm.setId(word);
  auto snapshot = client.tenant().getSnapshotRequest();
  snapshot.setIdOrName(word);
  auto repository = client.tenant().getRepositoryRequest();
  repository.setIdOrName(word);
  std::vector<std::pair<Thing, const char*>> found;
  if (is_found(client, kj::mv(vm))) {
    found.emplace_back(Thing::kVm, "a VM");
  }
  if (is_found(client, kj::mv(snapshot))) {
    found.emplace_back(Thing::kSnapshot, "a snapshot");
  }
  if (may_be_repository && is_found(client, kj::mv(repository))) {
    found.emplace_back(Thing::kRepository, "a repository");
  }
  if (found.size() > 1) {
    fail(ErrorCode::INVALID_ARGUMENT, "both ", found[0].second, " and ", found[1].second, " are named '",
         printable(word), "'; give the id, from `ramet ls`, `ramet ls --snapshots` or `ramet repo ls`");
  }
  if (found.empty()) {
    fail(ErrorCode::NOT_FOUND, "there is no VM '", printable(word), "', and no snapshot",
         may_be_repository ? " or repository" : "", " of that name");
  }
  return found.front().first;
}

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
  auto& labels = parser.hold<std::vector<std::string>>();
  parser.add("rm", "Delete VMs, snapshots or repositories; what came from them lives on")
      .optional_arguments("ID", ids, "Their ids or names")
      .labels(labels,
              "Delete the tenant's VMs that have this label instead; may be repeated, and all must match")
      .excludes("ID")
      .runs([&] {
        if (ids.empty() && labels.empty()) {
          say("ID or --label is required; see `ramet rm --help`");
          return kUsageError;
        }
        auto io = kj::setupAsyncIo();
        Client client(io, parser.target());
        if (!ids.empty()) {
          return remove(client, ids, parser.format());
        }
        remove_labelled(client, labels, parser.format());
        return EXIT_SUCCESS;
      });
  auto& id = parser.hold<std::string>();
  parser.add("inspect", "Describe a VM, a snapshot or a repository in JSON")
      .argument("ID", id, "Its id or name")
      .calls([&](Client& client, Format /*format*/) { inspect(client, id); });
}

}  // namespace ramet::cli
