#include "ramet/actors/admission.h"

#include "ramet/schema/error.h"

namespace ramet {

std::vector<Admission::Seat> Admission::admit(uint32_t count, uint64_t memory_bytes, uint64_t starting,
                                              const HostMemory& host) {
  const std::string wanted = concat(count, count == 1 ? " VM of " : " VMs of ", format_bytes(memory_bytes));
  if (committed_bytes() + count * memory_bytes > limit_bytes(host)) {
    fail(ErrorCode::NO_CAPACITY, "no room for ", wanted, ": the node's VMs have ",
         format_bytes(committed_bytes()), " of the ", format_bytes(limit_bytes(host)),
         " that admission.overcommit allows");
  }
  if (host.available_bytes < settings_.memory_floor_bytes + (starting + count) * kStartBytes) {
    fail(ErrorCode::NO_CAPACITY, "no room for ", wanted, ": ", format_bytes(host.available_bytes),
         " of memory is available, each VM needs ", format_bytes(kStartBytes),
         " to start, and admission.memory_floor is ", format_bytes(settings_.memory_floor_bytes));
  }
  std::vector<Seat> seats(count);
  for (Seat& place : seats) {
    place = seat(memory_bytes);
  }
  return seats;
}

Admission::Seat Admission::seat(uint64_t memory_bytes) {
  ++account_->vms;
  account_->bytes += memory_bytes;
  return {nullptr, [account = account_, memory_bytes](void* /*nothing*/) {
            --account->vms;
            account->bytes -= memory_bytes;
          }};
}

uint64_t Admission::limit_bytes(const HostMemory& host) const {
  return static_cast<uint64_t>(static_cast<double>(host.total_bytes) * settings_.overcommit);
}

}  // namespace ramet
