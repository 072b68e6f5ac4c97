// A VM that nobody has been given yet. It is deleted with this, or else by the next node, unless it is kept.
#pragma once

#include "ramet/actors/node/runtime.h"

namespace ramet {

class TemporaryVm {
 public:
  TemporaryVm(Runtime& runtime, const Message<msg::Create>& request);
  TemporaryVm(const TemporaryVm&) = delete;
  ~TemporaryVm();

  kj::Promise<IdempotentResult> when_created() { return created_.addBranch(); }
  void keep() { is_dealt_with_ = true; }

  // Never fails.
  kj::Promise<void> remove();

 private:
  Runtime& runtime_;
  kj::ForkedPromise<IdempotentResult> created_;
  bool is_dealt_with_ = false;
};

// Gives the spec of such a VM the label by which its tenant knows it, and no other.
void label_as_build(api::VmSpec::Builder spec);

}  // namespace ramet
