#include "ramet/cluster/routing/merged_lists.h"

#include "ramet/actors/rules/paging.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/cluster/routing/routing.h"

namespace ramet {
namespace {

using Tenant = api::Tenant::Client;

template <typename Item>
using Part = Page<Message<Item>>;

template <typename Item>
using Pager = std::function<kj::Promise<Part<Item>>(const std::string& node)>;

template <typename Item>
using Reading = std::function<std::optional<Message<Item>>(records::Listing::Reader)>;

// Two nodes may name the same VM: during its move, or as an ancestor in its tree.
template <typename Item>
int weight_of(const Message<Item>& item) {
  if constexpr (std::is_same_v<Item, api::VmInfo>) {
    return item->getState() == api::VmState::UNREACHABLE ? 0 : 1;
  } else if constexpr (std::is_same_v<Item, api::TreeMember>) {
    return (item->isState() ? 2 : 0) + (item->getParent().size() > 0 ? 1 : 0);
  } else {
    return 0;
  }
}

// A page reaches only as far as every node has looked.
template <typename Item>
Part<Item> merge(const kj::Array<Part<Item>>& parts, size_t limit) {
  Part<Item> page;
  std::map<std::string_view, const Message<Item>*> items;
  for (const Part<Item>& part : parts) {
    if (!part.next_cursor.empty() && (page.next_cursor.empty() || part.next_cursor < page.next_cursor)) {
      page.next_cursor = part.next_cursor;
    }
    for (const Message<Item>& item : part.records) {
      const Message<Item>*& known = items[view(item->getId())];
      known = known == nullptr || weight_of(item) > weight_of(*known) ? &item : known;
    }
  }
  PageBudget budget(limit);
  for (const auto& [id, item] : items) {
    if (!page.next_cursor.empty() && id > page.next_cursor) {
      break;
    }
    if (budget.is_spent()) {
      page.next_cursor = view(page.records.back()->getId());
      break;
    }
    page.records.push_back(*item);
    budget.add(**item);
  }
  return page;
}

template <typename Item, typename List>
Part<Item> part_of(List list, capnp::Text::Reader next_cursor) {
  const auto items = items_of(list);
  return {{items.begin(), items.end()}, next_cursor};
}

template <typename Item>
Async<Part<Item>> read_listings(Routing& routing, std::string node, std::string kind, std::string cursor,
                                size_t limit, Reading<Item> read) {
  Part<Item> part{{}, cursor};
  for (size_t seen = 0; seen == 0 || (!part.next_cursor.empty() && part.records.size() < limit &&
                                      seen < kMaxRecordsPerPage);) {
    const size_t step = seen == 0 ? limit : api::MAX_PAGE_SIZE;
    const Directory::Page page =
        co_await routing.peers.directory.listings(node, kind, part.next_cursor, step);
    for (const Directory::Listing& listing : page.listings) {
      if (const auto item = read(*listing)) {
        part.records.push_back(*item);
      }
    }
    part.next_cursor = page.next_cursor;
    seen += step;
  }
  co_return part;
}

template <typename Item, typename Kind, typename Params>
Pager<Item> from_etcd(Routing& routing, const std::string& tenant, Params params, Reading<Item> read) {
  require_valid_page_size(params.getLimit());
  const std::string cursor(view(params.getCursor()));
  if (!cursor.empty() && !is_id(Kind::kPrefix, cursor)) {
    fail_for_cursor(cursor);
  }
  return [=, &routing, limit = params.getLimit()](const std::string& node) -> kj::Promise<Part<Item>> {
    return read_listings<Item>(
        routing, node, std::string(Kind::kPrefix), cursor, limit, [=](records::Listing::Reader listing) {
          return tenant.empty() || view(listing.getTenant()) == tenant ? read(listing) : std::nullopt;
        });
  };
}

template <typename Item, typename Context, typename Method, typename Get>
Pager<Item> from_nodes(Routing& routing, const Rights& rights, Context context, Method method, Get get) {
  return [=, &routing](const std::string& node) mutable {
    Tenant tenant = routing.tenant_on(node, rights);
    return same_request(context, tenant, method).send().then([get](auto response) {
      return part_of<Item>(get(response), response.getNextCursor());
    });
  };
}

template <typename Item, typename Context, typename Init>
kj::Promise<void> answer(Routing& routing, Context context, const Pager<Item>& nodes,
                         const Pager<Item>& absent, Init init) {
  return routing.peers.members.ask_each<Part<Item>>(nodes, absent)
      .then([context, init](kj::Array<Part<Item>> parts) mutable {
        const Part<Item> page = merge<Item>(parts, context.getParams().getLimit());
        fill_structs(init(context.getResults(), page.records.size()), page.records);
        context.getResults().setNextCursor(page.next_cursor);
      });
}

void add_to(api::TenantUsage::Builder total, api::TenantUsage::Reader more) {
  total.setVms(total.getVms() + more.getVms());
  total.setCpus(total.getCpus() + more.getCpus());
  total.setMemoryBytes(total.getMemoryBytes() + more.getMemoryBytes());
  auto usage = total.getUsage();
  usage.setCpuSeconds(usage.getCpuSeconds() + more.getUsage().getCpuSeconds());
  usage.setMemoryByteSeconds(usage.getMemoryByteSeconds() + more.getUsage().getMemoryByteSeconds());
  usage.setStoredBytes(usage.getStoredBytes() + more.getUsage().getStoredBytes());
}

}  // namespace

Message<api::VmInfo> as_unreachable(records::Listing::Reader listing) {
  return Message<api::VmInfo>(listing.getVm()).with([&](auto root) {
    root.setNode(listing.getNode());
    root.setState(api::VmState::UNREACHABLE);
    root.setCause(api::Cause::FAULT);
    root.setReason("its node is unreachable");
    root.setVmmPid(0);
  });
}

kj::Promise<void> list_everywhere(Routing& routing, const Rights& rights,
                                  Call<api::Tenant::ListVmsParams, api::Tenant::ListVmsResults> context) {
  using Item = api::VmInfo;
  const auto params = context.getParams();
  const bool is_wanted = params.getStates().size() == 0 ||
                         std::ranges::count(items_of(params.getStates()), api::VmState::UNREACHABLE) > 0;
  const Pager<Item> listed = from_etcd<Item, VmKind>(
      routing, rights.visible_tenant(), params, [labels = Labels(params.getLabels())](auto listing) {
        return labels.are_among(listing.getVm().getLabels()) ? std::optional(as_unreachable(listing))
                                                             : std::nullopt;
      });
  return answer<Item>(
      routing, context,
      from_nodes<Item>(routing, rights, context, &Tenant::listVmsRequest,
                       [](auto& response) { return response.getVms(); }),
      is_wanted ? listed : [](const std::string& /*node*/) { return Part<Item>(); },
      [](auto results, size_t size) { return results.initVms(size); });
}

kj::Promise<void> list_everywhere(
    Routing& routing, const Rights& rights,
    Call<api::Tenant::ListSnapshotsParams, api::Tenant::ListSnapshotsResults> context) {
  using Item = api::SnapshotInfo;
  const auto params = context.getParams();
  return answer<Item>(
      routing, context,
      from_nodes<Item>(routing, rights, context, &Tenant::listSnapshotsRequest,
                       [](auto& response) { return response.getSnapshots(); }),
      from_etcd<Item, SnapshotKind>(routing, rights.visible_tenant(), params,
                                    [labels = Labels(params.getLabels())](auto listing) {
                                      return !listing.getSnapshot().hasImage() &&
                                                     labels.are_among(listing.getSnapshot().getLabels())
                                                 ? std::optional(Message<Item>(listing.getSnapshot()))
                                                 : std::nullopt;
                                    }),
      [](auto results, size_t size) { return results.initSnapshots(size); });
}

kj::Promise<void> list_everywhere(
    Routing& routing, const Rights& rights,
    Call<api::Tenant::ListRepositoriesParams, api::Tenant::ListRepositoriesResults> context) {
  using Item = api::RepositoryInfo;
  auto listed = answer<Item>(
      routing, context,
      from_nodes<Item>(routing, rights, context, &Tenant::listRepositoriesRequest,
                       [](auto& response) { return response.getRepositories(); }),
      from_etcd<Item, RepositoryKind>(routing, rights.visible_tenant(), context.getParams(),
                                      [](auto listing) { return Message<Item>(listing.getRepository()); }),
      [](auto results, size_t size) { return results.initRepositories(size); });
  return listed.then([&routing, context]() mutable {
    for (auto info : context.getResults().getRepositories()) {
      info.setUrl(routing.backend.repositories.with_url(info)->getUrl());
    }
  });
}

kj::Promise<void> list_everywhere(
    Routing& routing, const Rights& rights,
    Call<api::Tenant::ListImagesParams, api::Tenant::ListImagesResults> context) {
  using Item = api::ImageInfo;
  return answer<Item>(
      routing, context,
      from_nodes<Item>(routing, rights, context, &Tenant::listImagesRequest,
                       [](auto& response) { return response.getImages(); }),
      from_etcd<Item, SnapshotKind>(routing, rights.visible_tenant(), context.getParams(),
                                    [](auto listing) {
                                      return listing.getSnapshot().hasImage()
                                                 ? std::optional(describe_image(listing.getSnapshot()))
                                                 : std::nullopt;
                                    }),
      [](auto results, size_t size) { return results.initImages(size); });
}

// A bill must not lack a node, but one that was drained has left its part with another.
kj::Promise<void> list_everywhere(Routing& routing, const Rights& rights,
                                  Call<api::Tenant::UsageParams, api::Tenant::UsageResults> context) {
  using Item = api::VmUsage;
  const auto take = [context](auto& response) {
    add_to(kj::cp(context).getResults().getTotal(), response.getTotal());
    return response.getVms();
  };
  const Pager<Item> absent = [&routing](const std::string& node) {
    if (!routing.peers.members.is_drained(node)) {
      fail(ErrorCode::UNAVAILABLE, node, " is unreachable, and has a part of the usage");
    }
    return Part<Item>();
  };
  return answer<Item>(routing, context,
                      from_nodes<Item>(routing, rights, context, &Tenant::usageRequest, take), absent,
                      [](auto results, size_t size) { return results.initVms(size); });
}

kj::Promise<void> list_tree_everywhere(Routing& routing, api::VmInfo::Reader vm,
                                       Call<api::Vm::TreeParams, api::Vm::TreeResults> context) {
  using Item = api::TreeMember;
  const std::string tree = vm.getTree();
  const Pager<Item> nodes = [&routing, tree, params = context.getParams()](const std::string& node) {
    auto request = routing.peers.members.peer(node).treeRequest();
    request.getRequest().setTree(tree);
    request.getRequest().setCursor(params.getCursor());
    request.getRequest().setLimit(params.getLimit());
    return request.send().then([](auto response) {
      return part_of<Item>(response.getPage().getMembers(), response.getPage().getNextCursor());
    });
  };
  const Reading<Item> read = [tree](records::Listing::Reader listing) -> std::optional<Message<Item>> {
    if (view(listing.getVm().getTree()) != tree) {
      return std::nullopt;
    }
    return Message<Item>::build([&](auto root) {
      root.setId(listing.getVm().getId());
      root.setParent(listing.getVm().getParent());
      root.setName(listing.getVm().getName());
      root.setState(api::VmState::UNREACHABLE);
    });
  };
  return answer<Item>(routing, context, nodes,
                      from_etcd<Item, VmKind>(routing, "", context.getParams(), read),
                      [](auto results, size_t size) { return results.initMembers(size); });
}

}  // namespace ramet
