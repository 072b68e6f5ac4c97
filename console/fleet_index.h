// The console's copy of a fleet, and the answers to the page's questions. console.capnp says what those mean.
#pragma once

#include <deque>
#include <map>

#include "ramet/schema/console.capnp.h"
#include "ramet/schema/message.h"

namespace ramet::console {

class FleetIndex {
 public:
  static constexpr size_t kKeptEvents = 100'000;

  void put(api::VmInfo::Reader vm);
  void put(api::SnapshotInfo::Reader snapshot);
  void erase(const std::string& id);
  // Marks the VMs of the nodes that map to false.
  void mark_unreachable(const std::map<std::string, bool>& nodes);
  void remember(api::Event::Reader event);
  void forget_events() { events_.clear(); }

  // What has not been put between these two is erased.
  void begin_listing();
  void end_listing();

  void fill(Model::OverviewResults::Builder results) const;
  void fill(Model::VmsParams::Reader query, Model::VmsResults::Builder results) const;
  void fill(Model::TreesParams::Reader query, Model::TreesResults::Builder results) const;
  void fill(Model::TreeParams::Reader query, Model::TreeResults::Builder results) const;
  void fill(Model::SnapshotsParams::Reader query, Model::SnapshotsResults::Builder results) const;
  void fill(Model::HistoryParams::Reader query, Model::HistoryResults::Builder results) const;

 private:
  template <typename Info>
  struct Row {
    Message<Info> info;
    std::string words;  // What is searched, folded.
    uint64_t listing = 0;
  };

  // Ids sort by age.
  std::map<std::string, Row<api::VmInfo>> vms_;
  std::map<std::string, Row<api::SnapshotInfo>> snapshots_;
  std::deque<Message<api::Event>> events_;
  uint64_t listing_ = 0;
  bool is_complete_ = false;
};

}  // namespace ramet::console
