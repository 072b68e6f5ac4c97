#include <nlohmann/json.hpp>

#include "ramet/cli/commands.h"
#include "ramet/schema/error.h"

namespace ramet::cli {
namespace {

void print_event(api::Event::Reader event, Format format) {
  const bool of_vm = event.getDetails().isVm();
  const std::string_view state = of_vm ? enum_name(event.getDetails().getVm().getState()) : "";
  const capnp::Text::Reader reason = of_vm ? event.getDetails().getVm().getReason() : "";
  if (format == Format::kJson) {
    print_on_one_line({{"cursor", view(event.getCursor())},
                       {"time", format_time(event.getUnixNanos())},
                       {"kind", enum_name(event.getKind())},
                       {"subject", view(event.getSubject())},
                       {"state", of_vm ? Json(state) : Json()},
                       {"labels", to_json(event.getLabels())},
                       {"cause", enum_name(event.getCause())},
                       {"reason", text_or_null(reason)}});
    return;
  }
  std::cout << view(event.getCursor()) << " " << format_time(event.getUnixNanos()) << " "
            << view(event.getSubject()) << " " << enum_name(event.getKind());
  if (of_vm) {
    std::cout << " " << state << " (" << enum_name(event.getCause()) << ")";
  }
  std::cout << (reason.size() > 0 ? ": " : "") << view(reason) << "\n";
}

}  // namespace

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
        print_event(event, format);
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

}  // namespace ramet::cli
