#include "ramet/schema/rpc/fair_limit.h"

namespace ramet {

FairLimit::Slot FairLimit::try_take(const std::string& owner) {
  const std::lock_guard lock(account_->mutex);
  const auto found = account_->held.find(owner);
  const bool is_first = found == account_->held.end();
  if (is_first ? account_->taken >= 2 * total_ : account_->taken + found->second >= total_) {
    return nullptr;
  }
  ++account_->held[owner];
  ++account_->taken;
  return {account_.get(), [account = account_, owner](void* /*account*/) {
            const std::lock_guard release(account->mutex);
            --account->taken;
            if (--account->held[owner] == 0) {
              account->held.erase(owner);
            }
          }};
}

}  // namespace ramet
