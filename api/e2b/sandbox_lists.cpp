// GET /v2/sandboxes. E2B lists the newest first, and Ramet the oldest.

#include <kj/encoding.h>

#include <set>

#include "ramet/api/e2b/rest.h"

namespace ramet::e2b {
namespace {

using VmInfo = Message<api::VmInfo>;

std::string decoded(std::string_view text, bool is_form) {
  return kj::str(
             kj::decodeBinaryUriComponent(kj::arrayPtr(text.data(), text.size()), {false, is_form}).asChars())
      .cStr();
}

class Filter {
 public:
  explicit Filter(const Exchange& exchange) : template_id_(exchange.query("template")) {
    // It is a query within the query. The SDKs encode its names and values once more.
    const std::string metadata = exchange.query("metadata");
    for (std::string_view rest = metadata; !rest.empty();) {
      std::string_view pair = take_field(rest, '&');
      const std::string name = decoded(decoded(take_field(pair, '='), true), false);
      metadata_[name] = decoded(decoded(pair, true), false);
    }
    for (const std::string& states : exchange.all_in_query("state")) {
      for (std::string_view rest = states; !rest.empty();) {
        const std::string_view state = take_field(rest, ',');
        if (state != "running" && state != "paused") {
          fail(ErrorCode::INVALID_ARGUMENT, "a state is running or paused, not '", printable(state), "'");
        }
        paused_.insert(state == "paused");
      }
    }
    if (const std::string time = exchange.query("startedAfter"); !time.empty()) {
      earliest_nanos_ = parse_time(time);
    }
  }

  [[nodiscard]] bool takes(const Sandbox& sandbox) const {
    return std::ranges::includes(sandbox.settings.metadata, metadata_) &&
           (paused_.empty() || paused_.contains(sandbox.is_paused())) &&
           (template_id_.empty() || template_id_ == sandbox.settings.template_id) &&
           sandbox.info->getCreatedUnixNanos() >= earliest_nanos_;
  }

 private:
  std::string template_id_;
  TextMap metadata_;
  std::set<bool> paused_;
  int64_t earliest_nanos_ = 0;
};

// Where a list goes on. Going backwards takes the cursors of all of Ramet's earlier pages, or each page of
// E2B's would cost as much as the whole list.
struct Position {
  static Position parse(const std::string& token) {
    const auto bytes = kj::decodeBase64(kj::arrayPtr(token.c_str(), token.size()));
    Fields fields(parse_json(view(Bytes(bytes.begin(), bytes.size()))), "nextToken");
    return {fields.text("last"), fields.texts("cursors")};
  }

  [[nodiscard]] std::string token() const {
    const std::string text = to_json_text({{"last", last}, {"cursors", cursors}});
    return to_base64(text);
  }

  std::string last;  // The id that was listed last, or empty.
  std::vector<std::string> cursors;
};

struct Page {
  std::vector<VmInfo> vms;
  std::string next_cursor;
};

kj::Promise<Page> read_page(api::Tenant::Client& tenant, const std::string& cursor) {
  auto request = tenant.listVmsRequest();
  request.setCursor(cursor);
  request.setLimit(api::MAX_PAGE_SIZE);
  fill_labels(request.initLabels(1), {own_label()});
  return request.send().then([](auto listed) {
    const auto vms = items_of(listed.getVms());
    return Page{std::vector<VmInfo>(vms.begin(), vms.end()), listed.getNextCursor()};
  });
}

class Listing {
 public:
  Listing(RestCall& call, Position position)
      : tenant_(call.caller.tenant),
        filter_(call.exchange),
        limit_(page_size_of(call.exchange)),
        position_(std::move(position)) {}

  Async<void> go_forwards() {
    position_.cursors.resize(1);
    for (std::string& cursor = position_.cursors[0]; !next_;) {
      const Page page = co_await read_page(tenant_, cursor);
      for (const VmInfo& vm : page.vms) {
        if (view(vm->getId()) > position_.last) {
          offer(vm);
        }
      }
      if (cursor = page.next_cursor; cursor.empty()) {
        break;
      }
    }
  }

  Async<void> go_backwards() {
    if (position_.last.empty()) {
      co_await find_cursors();
    }
    while (!next_ && !position_.cursors.empty()) {
      const std::vector<VmInfo> vms = co_await read_up_to_last(position_.cursors.back());
      std::for_each(vms.rbegin(), vms.rend(), [this](const VmInfo& vm) { offer(vm); });
      position_.cursors.pop_back();
    }
  }

  [[nodiscard]] const Json& found() const { return found_; }
  [[nodiscard]] const std::optional<Position>& next() const { return next_; }

 private:
  Async<void> find_cursors() {
    position_.cursors.clear();
    std::string cursor;
    do {
      position_.cursors.push_back(cursor);
      const Page page = co_await read_page(tenant_, cursor);
      cursor = page.next_cursor;
    } while (!cursor.empty());
  }

  // The pages may have shifted since their cursors were noted.
  Async<std::vector<VmInfo>> read_up_to_last(std::string cursor) {
    std::vector<VmInfo> vms;
    do {
      const Page page = co_await read_page(tenant_, cursor);
      for (const VmInfo& vm : page.vms) {
        if (!position_.last.empty() && view(vm->getId()) >= position_.last) {
          co_return vms;
        }
        vms.push_back(vm);
      }
      cursor = page.next_cursor;
    } while (!cursor.empty());
    co_return vms;
  }

  void offer(const VmInfo& vm) {
    const std::optional<Sandbox> sandbox = next_ ? std::nullopt : Sandbox::of(*vm);
    if (sandbox && filter_.takes(*sandbox)) {
      if (found_.size() == limit_) {
        next_ = position_;
      } else {
        found_.push_back(sandbox->describe());
      }
    }
    position_.last = vm->getId();
  }

  api::Tenant::Client& tenant_;
  Filter filter_;
  size_t limit_;
  Position position_;
  Json found_ = Json::array();
  std::optional<Position> next_;
};

}  // namespace

Async<Answer> list_sandboxes(RestCall& call) {
  const std::string order = call.exchange.query("order");
  if (!order.empty() && order != "asc" && order != "desc") {
    fail(ErrorCode::INVALID_ARGUMENT, "the order is asc or desc");
  }
  Listing listing(call, Position::parse(call.exchange.query("nextToken")));
  if (order == "asc") {
    co_await listing.go_forwards();
  } else {
    co_await listing.go_backwards();
  }
  if (const std::optional<Position>& next = listing.next()) {
    call.exchange.add_field("X-Next-Token", next->token());
  }
  co_return Answer{200, listing.found()};
}

}  // namespace ramet::e2b
