// The API's structs, as `--json` shows them.
#pragma once

#include <nlohmann/json.hpp>

#include "ramet/cli/output.h"

namespace ramet::cli {

Json text_or_null(capnp::Text::Reader text);
Json to_json(capnp::List<api::Label>::Reader labels);
Json to_json(api::VmInfo::Reader vm);
Json to_json(api::SnapshotInfo::Reader snapshot);
Json to_json(api::CommandInfo::Reader command);
Json to_json(api::RepositoryInfo::Reader repository);
Json to_json(api::Branch::Reader branch);
Json to_json(api::Commit::Reader commit);
Json to_json(api::TreeEntry::Reader entry);
Json to_json(api::ChangedFile::Reader file);
Json to_json(api::OverwrittenRef::Reader ref);
Json to_json(api::RefChange::Reader change);
Json to_json(api::GrantInfo::Reader grant);
Json to_json(api::TenantInfo::Reader tenant);
Json to_json(api::TokenInfo::Reader token);
Json to_json(api::MemberInfo::Reader node);
Json to_json(api::Usage::Reader usage);
Json to_json(api::VmUsage::Reader vm);

template <typename List>
Json to_json_array(List list) {
  Json array = Json::array();
  for (const auto item : list) {
    array.push_back(to_json(item));
  }
  return array;
}

template <typename Item>
Json to_json_array(const std::vector<Message<Item>>& items) {
  Json array = Json::array();
  for (const auto& item : items) {
    array.push_back(to_json(*item));
  }
  return array;
}

}  // namespace ramet::cli
