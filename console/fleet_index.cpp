#include "ramet/console/fleet_index.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ramet/console/search.h"
#include "ramet/schema/error.h"

namespace ramet::console {
namespace {

template <typename Info>
std::string words_of(Info info) {
  std::string words = info.getName();
  for (const auto label : info.getLabels()) {
    words.append("\n").append(view(label.getKey())).append("=").append(view(label.getValue()));
  }
  return fold(words);
}

bool admits(capnp::Text::Reader wanted, std::string_view value) {
  return wanted.size() == 0 || view(wanted) == value;
}

template <typename Item, typename Query>
std::span<const Item> page_of(const std::vector<Item>& matches, Query query) {
  const auto rest = std::span(matches).subspan(std::min<size_t>(query.getOffset(), matches.size()));
  return rest.first(std::min<size_t>({rest.size(), query.getLimit(), MAX_ROWS}));
}

void fill_counts(capnp::List<Count>::Builder list, const std::map<std::string_view, uint32_t>& counts) {
  unsigned index = 0;
  for (const auto& [name, count] : counts) {
    list[index].setName(std::string(name));
    list[index++].setCount(count);
  }
}

}  // namespace

void FleetIndex::put(api::VmInfo::Reader vm) {
  vms_.insert_or_assign(vm.getId(), Row<api::VmInfo>{Message<api::VmInfo>(vm), words_of(vm), listing_});
}

void FleetIndex::put(api::SnapshotInfo::Reader snapshot) {
  snapshots_.insert_or_assign(
      snapshot.getId(),
      Row<api::SnapshotInfo>{Message<api::SnapshotInfo>(snapshot),
                             concat(words_of(snapshot), "\n", view(snapshot.getTenant())), listing_});
}

void FleetIndex::erase(const std::string& id) {
  vms_.erase(id);
  snapshots_.erase(id);
}

void FleetIndex::mark_unreachable(const std::map<std::string, bool>& nodes) {
  for (auto& [id, row] : vms_) {
    if (const auto node = nodes.find(row.info->getNode()); node != nodes.end() && !node->second) {
      row.info = row.info.with([](auto root) { root.setState(api::VmState::UNREACHABLE); });
    }
  }
}

void FleetIndex::remember(api::Event::Reader event) {
  events_.emplace_back(event);
  if (events_.size() > kKeptEvents) {
    events_.pop_front();
  }
}

void FleetIndex::begin_listing() {
  ++listing_;
}

void FleetIndex::end_listing() {
  const auto is_stale = [this](const auto& entry) { return entry.second.listing != listing_; };
  std::erase_if(vms_, is_stale);
  std::erase_if(snapshots_, is_stale);
  is_complete_ = true;
}

void FleetIndex::fill(Model::OverviewResults::Builder results) const {
  std::map<api::VmState, uint32_t> by_state;
  std::map<std::string_view, uint32_t> tenants;
  for (const auto& entry : vms_) {
    ++by_state[entry.second.info->getState()];
    ++tenants[view(entry.second.info->getTenant())];
  }
  std::map<std::string_view, uint32_t> states;
  for (const auto& [state, count] : by_state) {
    states[enum_name(state)] += count;
  }
  fill_counts(results.initStates(states.size()), states);
  fill_counts(results.initTenants(tenants.size()), tenants);
  results.setSnapshots(snapshots_.size());
  results.setComplete(is_complete_);
}

void FleetIndex::fill(Model::VmsParams::Reader query, Model::VmsResults::Builder results) const {
  const Search search(view(query.getWords()));
  std::vector<const api::VmInfo::Reader*> matches;
  for (const auto& entry : vms_) {
    const api::VmInfo::Reader& vm = *entry.second.info;
    if (search.finds(entry.second.words, entry.first, view(vm.getTree())) &&
        admits(query.getTenant(), view(vm.getTenant())) &&
        (!query.getExpiring() || vm.getExpiresUnixNanos() != 0) &&
        admits(query.getNode(), view(vm.getNode())) &&
        (query.getState().size() == 0 || view(query.getState()) == enum_name(vm.getState()))) {
      matches.push_back(&vm);
    }
  }
  if (query.getExpiring()) {
    std::ranges::stable_sort(matches, {}, [](const auto* vm) { return vm->getExpiresUnixNanos(); });
  }
  if (query.getNewestFirst()) {
    std::ranges::reverse(matches);
  }
  const auto page = page_of(matches, query);
  fill_structs(results.initVms(page.size()), page);
  results.setMatches(matches.size());
  results.setComplete(is_complete_);
}

void FleetIndex::fill(Model::TreesParams::Reader query, Model::TreesResults::Builder results) const {
  struct Tally {
    const api::VmInfo::Reader* oldest;
    uint32_t members = 0;
    uint32_t running = 0;
  };
  std::vector<Tally> trees;
  std::unordered_map<std::string_view, size_t> places;
  for (const auto& entry : vms_) {
    const api::VmInfo::Reader& vm = *entry.second.info;
    const auto [place, is_new] = places.emplace(view(vm.getTree()), trees.size());
    Tally& tree = is_new ? trees.emplace_back(Tally{&vm}) : trees[place->second];
    ++tree.members;
    tree.running += vm.getState() == api::VmState::RUNNING || vm.getState() == api::VmState::HELD ? 1 : 0;
  }
  std::ranges::stable_sort(trees, std::greater(), &Tally::members);
  const auto page = page_of(trees, query);
  auto list = results.initTrees(page.size());
  for (unsigned index = 0; index < list.size(); ++index) {
    list[index].setOldest(*page[index].oldest);
    list[index].setMembers(page[index].members);
    list[index].setRunning(page[index].running);
  }
  results.setMatches(trees.size());
}

void FleetIndex::fill(Model::TreeParams::Reader query, Model::TreeResults::Builder results) const {
  std::vector<const api::VmInfo::Reader*> members;
  for (const auto& entry : vms_) {
    if (members.size() < MAX_ROWS && entry.second.info->getTree() == query.getId()) {
      members.push_back(&*entry.second.info);
    }
  }
  fill_structs(results.initVms(members.size()), members);
}

void FleetIndex::fill(Model::SnapshotsParams::Reader query, Model::SnapshotsResults::Builder results) const {
  const Search search(view(query.getWords()));
  std::set<std::string_view> vms;
  for (const auto vm : query.getVms()) {
    vms.insert(view(vm));
  }
  std::vector<const api::SnapshotInfo::Reader*> matches;
  for (const auto& entry : snapshots_) {
    const api::SnapshotInfo::Reader& snapshot = *entry.second.info;
    if (search.finds(entry.second.words, entry.first, view(snapshot.getVm())) &&
        admits(query.getTenant(), view(snapshot.getTenant())) &&
        (vms.empty() || vms.contains(view(snapshot.getVm())))) {
      matches.push_back(&snapshot);
    }
  }
  std::ranges::reverse(matches);
  const auto page = page_of(matches, query);
  fill_structs(results.initSnapshots(page.size()), page);
  results.setMatches(matches.size());
}

void FleetIndex::fill(Model::HistoryParams::Reader query, Model::HistoryResults::Builder results) const {
  std::vector<const api::Event::Reader*> matches;
  for (const auto& event : events_) {
    if (admits(query.getSubject(), view(event->getSubject()))) {
      matches.push_back(&*event);
    }
  }
  // Each node's events are in order, but not those of several.
  std::ranges::reverse(matches);
  std::ranges::stable_sort(matches, std::greater(), [](const auto* event) { return event->getUnixNanos(); });
  matches.resize(std::min<size_t>({matches.size(), query.getLimit(), MAX_ROWS}));
  fill_structs(results.initEvents(matches.size()), matches);
}

}  // namespace ramet::console
