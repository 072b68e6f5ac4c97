// A node's load and the times of its operations, for the console and for Prometheus. Any thread may use it.
#pragma once

#include <chrono>

#include "ramet/actors/core/actor_counts.h"
#include "ramet/schema/api.capnp.h"

namespace ramet {

using Operation = api::Vitals::Operation;

class Metrics {
 public:
  Metrics();
  ~Metrics();

  void note_time(Operation operation, std::chrono::nanoseconds time);
  void note_failure(Operation operation, api::ErrorCode code);
  void note_peer_message(const std::string& title);

  // Takes a sample, unless the last one is recent.
  void note_load(size_t running_vms);

  void describe(const ActorCounts& actor_counts, api::Vitals::Builder vitals) const;

  // In Prometheus's text format.
  [[nodiscard]] std::string render(api::NodeInfo::Reader node, const std::map<api::VmState, uint64_t>& vms,
                                   const ActorCounts& actor_counts) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace ramet
