// `ramet stats`.
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/listing.h"
#include "ramet/cli/specs/spec_options.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

using Stats = Message<api::VmStats>;

constexpr auto kWindow = 1 * kj::SECONDS;
constexpr size_t kAskedAtOnce = 64;

struct Line {
  Message<api::VmInfo> vm;
  std::optional<Stats> stats{};  // None for a listed VM that has gone since, or is unreachable.
  double cpu_percent = 0;
};

std::vector<Line> choose(Client& client, const std::vector<std::string>& vms,
                         const std::vector<std::string>& labels) {
  std::vector<Line> lines;
  lines.reserve(vms.size());
  for (const std::string& vm : vms) {
    lines.push_back({Message<api::VmInfo>(client.call(client.vm(vm).infoRequest()).getInfo())});
  }
  const auto make_request = [&] {
    auto request = client.tenant().listVmsRequest();
    fill_labels(request.initLabels(labels.size()), labels);
    return request;
  };
  if (vms.empty()) {
    for (const auto& vm :
         fetch_all<api::VmInfo>(client, make_request, [](const auto& page) { return page.getVms(); })) {
      lines.push_back({vm});
    }
  }
  return lines;
}

void take_sample(Line& line, api::VmStats::Reader now) {
  if (const auto before = std::exchange(line.stats, Stats(now))) {
    // A reboot counts anew.
    const double used = std::max(0.0, static_cast<double>(now.getWork().getCpuNanos()) -
                                          static_cast<double>((*before)->getWork().getCpuNanos()));
    line.cpu_percent =
        100 * used /
        static_cast<double>(std::max<int64_t>(1, now.getUnixNanos() - (*before)->getUnixNanos()));
  }
}

// Returns whether all have answered.
bool sample(Client& client, std::span<Line* const> lines) {
  bool is_whole = true;
  for (size_t first = 0; first < lines.size(); first += kAskedAtOnce) {
    std::vector<kj::Promise<std::optional<Failure>>> answers;
    for (Line* line : lines.subspan(first, std::min(kAskedAtOnce, lines.size() - first))) {
      answers.push_back(
          failure_in(client.vm(line->vm->getId()).statsRequest().send().then([line](auto answer) {
            take_sample(*line, answer.getStats());
          })));
    }
    for (auto& answer : answers) {
      if (const auto failure = answer.wait(client.io().waitScope);
          failure && failure->code != ErrorCode::NOT_FOUND) {
        say(failure->message);
        is_whole = false;
      }
    }
  }
  return is_whole;
}

Row row_of(const Line& line, api::VmStats::Reader stats) {
  const auto work = stats.getWork();
  return {stats.getId(),
          std::string(enum_name(stats.getState())),
          concat(std::lround(line.cpu_percent), "%"),
          concat(work.getCpuNanos() / 1'000'000'000, "s"),
          format_bytes(stats.getPrivateMemoryBytes()),
          format_bytes(stats.getSharedMemoryBytes()),
          format_bytes(stats.getStoredBytes()),
          format_bytes(work.getDiskReadBytes()),
          format_bytes(work.getDiskWrittenBytes()),
          format_bytes(work.getReceivedBytes()),
          format_bytes(work.getSentBytes()),
          line.vm->getName()};
}

int show_stats(Client& client, const std::vector<std::string>& vms, const std::vector<std::string>& labels,
               Format format) {
  std::vector<Line> lines = choose(client, vms, labels);
  std::vector<Line*> asked;
  std::ranges::transform(lines, std::back_inserter(asked), [](Line& line) { return &line; });
  bool is_whole = sample(client, asked);
  std::erase_if(asked, [](const Line* line) { return !line->stats || line->vm->getVmmPid() == 0; });
  if (!asked.empty()) {
    client.io().provider->getTimer().afterDelay(kWindow).wait(client.io().waitScope);
    is_whole &= sample(client, asked);
  }

  Json objects = Json::array();
  std::vector<Row> rows = {{"ID", "STATE", "CPU", "CPU TIME", "MEMORY", "SHARED", "STORED", "READ", "WRITTEN",
                            "RECEIVED", "SENT", "NAME"}};
  for (const Line& line : lines) {
    if (line.stats) {
      objects.push_back(to_json(**line.stats));
      objects.back().update({{"name", text_or_null(line.vm->getName())}, {"cpu_percent", line.cpu_percent}});
      rows.push_back(row_of(line, **line.stats));
    }
  }
  format == Format::kJson ? print(objects) : print_table(rows);
  return is_whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

void add_stats(Parser& parser) {
  auto& vms = parser.hold<std::vector<std::string>>();
  auto& labels = parser.hold<std::vector<std::string>>();
  parser.add("stats", "Show the CPU, memory, disk and network that VMs really use, without waking them")
      .footer("CPU is measured over one second, and 100% is one of the host's cores.")
      .optional_arguments("VM", vms, "Their ids or names (default: all)")
      .labels(labels, "Only those with this label; may be repeated")
      .excludes("VM")
      .calls([&](Client& client, Format format) { return show_stats(client, vms, labels, format); });
}

}  // namespace ramet::cli
