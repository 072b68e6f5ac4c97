// The part of a node's actor that starts VMs ahead of the creates that will take them. Until then such a VM
// has no record, no reservation and no network, and so the next node would end it.
#pragma once

#include <deque>

#include "ramet/actors/node/node_actor.h"

namespace ramet {

class VmPool : public ActorState<NodeActor> {
 public:
  using Template = Message<records::Template>;

  struct Ready {
    Template source;
    Message<msg::Launched> vmm;
  };

  using ActorState::ActorState;

  // Says that a VM was created from this template, so that more are likely to be.
  void note_use(const Template& source);

  // The caller records it, abandons it, or gives it back unused.
  std::optional<Ready> take(const std::string& tenant, api::VmSize::Reader size, const std::string& image);

  void give_back(Ready ready);

  // Has all its VMs ended, until the next use. The task ends when none is starting any more.
  Task<Done> clear();

  [[nodiscard]] size_t size() const { return ready_.size(); }

 private:
  Task<Done> tend();
  Task<Done> fill();
  [[nodiscard]] std::optional<Template> next_to_start() const;
  Task<Done> start(Template source);
  void drop_unwanted();
  void drop_one_of(const Template& source);
  [[nodiscard]] bool is_wanted(const Template& source) const;
  [[nodiscard]] size_t count_of(const Template& source) const;
  [[nodiscard]] uint64_t room_for(const Template& source) const;

  std::deque<Template> wanted_;  // The last one used comes first.
  std::deque<Ready> ready_;      // The oldest comes first.
  std::optional<Task<Done>> tending_;
  std::optional<Task<Done>> starting_;
};

}  // namespace ramet
