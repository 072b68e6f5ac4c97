#include "ramet/actors/queries.h"

#include "ramet/schema/error.h"

namespace ramet {
namespace {

// Fetches one record more than the page holds, to learn whether there is another page.
template <typename Request, typename Fetch>
auto fetch_page(Request request, const Fetch& fetch) {
  const uint32_t limit = request.getLimit();
  if (limit < 1 || limit > api::MAX_PAGE_SIZE) {
    fail(ErrorCode::INVALID_ARGUMENT, "a page holds from 1 to ", api::MAX_PAGE_SIZE, " entries, not ", limit);
  }
  const std::string_view cursor = view(request.getCursor());
  if (!cursor.empty() && !is_id(VmKind::kPrefix, cursor)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(cursor), "' is not a cursor that this node gave out");
  }
  auto found = fetch(cursor, limit + 1);
  std::string next_cursor;
  if (found.size() > limit) {
    found.pop_back();
    next_cursor = view(found.back()->getId());
  }
  return std::pair(std::move(found), next_cursor);
}

}  // namespace

Message<msg::VmPage> list_vms(const storage::Catalog& catalog, msg::ListVms::Reader request) {
  const auto page =
      fetch_page(request, [&](std::string_view after, size_t limit) { return catalog.vms(after, limit); });
  return Message<msg::VmPage>::build([&](auto root) {
    auto list = root.initVms(page.first.size());
    for (unsigned index = 0; index < list.size(); ++index) {
      list.setWithCaveats(index, *describe_vm(*page.first[index], catalog.node_id()));
    }
    root.setNextCursor(page.second);
  });
}

Message<msg::TreePage> list_tree(const storage::Catalog& catalog, msg::ListTree::Reader request) {
  const TreeId tree(catalog.vm(VmId(request.getVm()))->getTree());
  const auto page = fetch_page(
      request, [&](std::string_view after, size_t limit) { return catalog.members(tree, after, limit); });
  return Message<msg::TreePage>::build([&](auto root) {
    auto list = root.initMembers(page.first.size());
    for (unsigned index = 0; index < list.size(); ++index) {
      const auto& member = page.first[index];
      list[index].setId(member->getId());
      list[index].setParent(member->getParent());
      list[index].setPauseNanos(member->getPauseNanos());
      if (const auto vm = catalog.find_vm(VmId(member->getId()))) {
        list[index].setState((*vm)->getState());
      }
    }
    root.setNextCursor(page.second);
  });
}

Message<api::VmSize> resolve_size(const Services& services, api::VmSpec::Reader spec) {
  const NodeSettings& settings = services.settings;
  auto size = Message<api::VmSize>::build([&](auto root) {
    root.setCpus(spec.getCpus().isCount() ? spec.getCpus().getCount() : settings.default_cpus);
    root.setMemoryBytes(spec.getMemory().isBytes() ? spec.getMemory().getBytes()
                                                   : settings.default_memory_bytes);
    root.setDiskBytes(spec.getDisk().isBytes() ? spec.getDisk().getBytes() : settings.default_disk_bytes);
  });
  require_valid_size(*size);
  if (size->getDiskBytes() < services.guest.root_bytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "the guest image needs a disk of at least ",
         format_bytes(services.guest.root_bytes), ", not ", format_bytes(size->getDiskBytes()));
  }
  return size;
}

void for_each_running_vm(const storage::Catalog& catalog,
                         const std::function<void(records::Vm::Reader)>& visit) {
  for (auto page = catalog.vms("", api::MAX_PAGE_SIZE); !page.empty();
       page = catalog.vms(view(page.back()->getId()), api::MAX_PAGE_SIZE)) {
    for (const auto& record : page) {
      if (has_vmm(*record)) {
        visit(*record);
      }
    }
  }
}

}  // namespace ramet
