// `ramet events`.
#include <iomanip>

#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

struct EventOptions {
  std::string after;
  bool from_oldest = false;
};

bool has_usage(api::Event::Reader event) {
  return event.getDetails().isVm() && event.getDetails().getVm().hasUsage();
}

Json json_of(api::Event::Reader event) {
  const auto details = event.getDetails();
  return {{"cursor", view(event.getCursor())},
          {"time", format_time(event.getUnixNanos())},
          {"kind", enum_name(event.getKind())},
          {"subject", view(event.getSubject())},
          {"name", text_or_null(event.getName())},
          {"node", view(event.getNode())},
          {"tenant", view(event.getTenant())},
          {"state", details.isVm() ? Json(enum_name(details.getVm().getState())) : Json()},
          {"labels", to_json(event.getLabels())},
          {"cause", enum_name(event.getCause())},
          {"reason", details.isVm() ? text_or_null(details.getVm().getReason()) : Json()},
          {"snapshot", details.isVm() ? text_or_null(details.getVm().getSnapshot()) : Json()},
          {"usage", has_usage(event) ? to_json(details.getVm().getUsage()) : Json()},
          {"changes", details.isPush() ? to_json_array(details.getPush().getChanges()) : Json()},
          {"change_count", details.isPush() ? Json(details.getPush().getChangeCount()) : Json()}};
}

std::string describe_vm(api::Event::Reader event) {
  const auto vm = event.getDetails().getVm();
  std::string text = concat(" ", enum_name(vm.getState()), " (", enum_name(event.getCause()), ")");
  if (vm.getSnapshot().size() > 0) {
    text += concat(", to ", view(vm.getSnapshotName().size() > 0 ? vm.getSnapshotName() : vm.getSnapshot()));
  }
  if (has_usage(event)) {
    text += concat(std::fixed, std::setprecision(1), ", used ", vm.getUsage().getCpuSeconds(), " CPU-s and ",
                   vm.getUsage().getMemoryByteSeconds() / kGiB, " GiB-s");
  }
  return vm.getReason().size() > 0 ? concat(text, ": ", view(vm.getReason())) : text;
}

std::string describe_push(api::Event::Details::Push::Reader push) {
  const auto side = [](capnp::Text::Reader commit) {
    return commit.size() == 0 ? "none" : short_commit(commit);
  };
  std::string text;
  for (const auto change : push.getChanges()) {
    text += concat(text.empty() ? " " : ", ", view(change.getName()), " ", side(change.getBefore()), "..",
                   side(change.getAfter()));
  }
  const uint64_t unlisted = push.getChangeCount() - push.getChanges().size();
  return unlisted > 0 ? concat(text, ", and ", unlisted, " more") : text;
}

std::string describe(api::Event::Reader event) {
  std::string text = concat(view(event.getCursor()), " ", format_time(event.getUnixNanos()), " ",
                            view(event.getSubject()), " ", enum_name(event.getKind()));
  if (event.getDetails().isVm()) {
    text += describe_vm(event);
  } else if (event.getDetails().isPush()) {
    text += describe_push(event.getDetails().getPush());
  }
  if (view(event.getTenant()) != kDefaultTenant) {
    text += concat(" [", view(event.getTenant()), "]");
  }
  return plain_line(text);
}

// Follows them until the node or the reader is gone.
void events(Client& client, const EventOptions& options, Format format) {
  auto request = client.tenant().subscribeRequest();
  if (options.from_oldest) {
    request.getFrom().setOldest();
  } else if (!options.after.empty()) {
    request.getFrom().setAfter(options.after);
  }
  const auto subscribed = client.call(request);
  std::string cursor = subscribed.getCursor();
  try {
    while (std::cout.flush()) {
      const auto batch = client.call(subscribed.getSubscription().nextRequest());
      for (const auto event : batch.getEvents()) {
        std::cout << (format == Format::kJson ? on_one_line(json_of(event)) : describe(event)) << "\n";
        cursor = event.getCursor();
      }
    }
  } catch (const kj::Exception& exception) {
    if (!is_disconnect(exception)) {
      throw;
    }
    fail(ErrorCode::UNAVAILABLE, "the node is gone; `ramet events --after ", cursor, "` goes on from here");
  }
}

}  // namespace

void add_events(Parser& parser) {
  auto& options = parser.hold<EventOptions>();
  parser.add("events", "Print changes of VMs, snapshots and repositories, one a line")
      .flag("--all", options.from_oldest, "Begin with the oldest that is kept")
      .option("--after", "CURSOR", options.after, parse_word, "Begin after the event with this cursor")
      .excludes("--all")
      .calls([&](Client& client, Format format) { events(client, options, format); });
}

}  // namespace ramet::cli
