// The questions that a node has only in a cluster.

#include "ramet/storage/catalog/catalog_reader.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

constexpr std::string_view kMovingWords = " is moving to another node; try again";

// A VM that has more ancestors loses the oldest from its tree when it moves.
constexpr size_t kMaxLineage = 1000;

}  // namespace

void fail_as_moving(std::string_view subject) {
  fail(ErrorCode::UNAVAILABLE, printable(subject), kMovingWords);
}

bool is_moving(const Failure& failure) {
  return failure.code == ErrorCode::UNAVAILABLE && failure.message.ends_with(kMovingWords);
}

bool CatalogReader::is_in_cluster() const {
  return count_at(keys::kLastNotice) > 0;
}

std::string CatalogReader::tenant_of(std::string_view id) const {
  if (is_id(VmKind::kPrefix, id)) {
    const auto record = find_vm(VmId(id));
    return record ? (*record)->getTenant() : "";
  }
  if (is_id(SnapshotKind::kPrefix, id)) {
    const auto info = find_record<api::SnapshotInfo>(source_, keys::published(SnapshotId(id)));
    return info ? (*info)->getTenant() : "";
  }
  const auto record = find_repository(RepositoryId(id));
  return record ? (*record)->getInfo().getTenant() : "";
}

std::vector<Message<records::Notice>> CatalogReader::notices(std::string_view after, size_t limit) const {
  return list_records<records::Notice>(source_, keys::kNotices, after, limit);
}

std::optional<Message<records::Notice>> CatalogReader::find_notice(std::string_view subject) const {
  return find_record<records::Notice>(source_, keys::notice(subject));
}

std::optional<std::string> CatalogReader::shared(std::string_view key) const {
  const auto copy = find_record<records::Shared>(source_, keys::shared(key));
  return copy ? std::optional<std::string>(view(bytes_of((*copy)->getValue()))) : std::nullopt;
}

std::map<std::string, std::string> CatalogReader::all_shared(std::string_view prefix) const {
  std::map<std::string, std::string> found;
  source_.scan(keys::shared(prefix), "", [&](std::string_view key, std::string_view value) {
    found.emplace(key.substr(keys::kShared.size()),
                  view(bytes_of(decode<records::Shared>(key, value)->getValue())));
    return true;
  });
  return found;
}

std::optional<RepositoryRecord> CatalogReader::find_repository_anywhere(const RepositoryId& id) const {
  if (auto record = find_repository(id)) {
    return record;
  }
  const auto path = shared(shared_keys::repository(id.str()));
  if (!path) {
    return std::nullopt;
  }
  return RepositoryRecord::build([&](auto root) {
    root.getInfo().setId(id.str());
    root.getInfo().setTenant(path->substr(0, path->find('/')));
    root.getInfo().setName(path->substr(path->find('/') + 1));
  });
}

std::vector<PreparedHandover> CatalogReader::handovers() const {
  return list_records<records::PreparedHandover>(source_, keys::kHandovers);
}

std::optional<PreparedHandover> CatalogReader::find_handover(std::string_view id) const {
  return find_record<records::PreparedHandover>(source_, keys::handover(id));
}

bool CatalogReader::is_in_handover(std::string_view subject) const {
  return source_.get(keys::in_handover(subject)).has_value();
}

void CatalogReader::require_no_handover(std::string_view subject) const {
  if (is_in_handover(subject)) {
    fail_as_moving(subject);
  }
}

std::vector<Message<records::TreeMember>> CatalogReader::lineage(records::Vm::Reader vm) const {
  const TreeId tree(vm.getTree());
  std::vector<Message<records::TreeMember>> found;
  for (std::string next = vm.getId(); !next.empty() && found.size() < kMaxLineage;) {
    const auto member = find_record<records::TreeMember>(source_, keys::member(tree, VmId(next)));
    if (!member) {
      break;
    }
    next = found.emplace_back(*member)->getParent();
  }
  return found;
}

std::vector<Message<records::IdempotentResult>> CatalogReader::results(std::string& cursor,
                                                                       size_t limit) const {
  std::vector<Message<records::IdempotentResult>> found;
  source_.scan(keys::kExpiries, std::string(cursor), [&](std::string_view key, std::string_view value) {
    cursor = key.substr(keys::kExpiries.size());
    const auto reference = decode<records::Reference>(key, value);
    if (const auto result = find_result(view(reference->getTenant()), view(reference->getTarget()))) {
      found.push_back(*result);
    }
    return found.size() < limit;
  });
  return found;
}

}  // namespace ramet::storage
