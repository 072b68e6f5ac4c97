// The API's structs, as `--json` shows them.
#pragma once

#include <capnp/dynamic.h>

#include <nlohmann/json.hpp>

#include "ramet/cli/output.h"

namespace ramet::cli {

// The keys are the fields' names in snake case, and those of a VM's size and policy stand beside its own. A
// time is shown as text, and an $optional field that holds nothing as null.
Json to_json(capnp::DynamicStruct::Reader record);

// These differ from that rule.
Json to_json(capnp::List<api::Label>::Reader labels);
Json to_json(api::CommandInfo::Reader command);
Json to_json(api::GrantInfo::Reader grant);
Json to_json(api::TokenInfo::Reader token);
Json to_json(api::MemberInfo::Reader node);
Json to_json(api::VmUsage::Reader vm);

Json text_or_null(capnp::Text::Reader text);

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
