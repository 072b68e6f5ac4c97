// GET /sandboxes/ID/metrics. These are the guest's own figures. Each call takes a sample, so a sandbox that
// nobody asks about does no work for them.

#include "ramet/api/e2b/rest.h"
#include "ramet/api/e2b/scripts.h"

namespace ramet::e2b {
namespace {

constexpr size_t kMaxSamples = 100;

Async<Json> take_sample(Session& session) {
  const Script measuring("measure");
  const std::string printed = co_await output_of(session.vm, measuring);
  std::istringstream figures(printed);
  uint64_t busy_ticks = 0;
  uint64_t all_ticks = 0;
  figures >> busy_ticks >> all_ticks;
  Json sample;
  for (const char* name : {"memTotal", "memUsed", "memCache", "diskTotal", "diskUsed"}) {
    uint64_t bytes = 0;
    figures >> bytes;
    sample[name] = bytes;
  }
  if (!figures) {
    fail(ErrorCode::GUEST_FAILED, "the sandbox could not measure itself: ", printable(printed));
  }
  const int64_t now = unix_nanos_now();
  sample["cpuUsedPct"] =
      100.0 * static_cast<double>(busy_ticks) / static_cast<double>(std::max<uint64_t>(all_ticks, 1));
  sample["cpuCount"] = session.sandbox.info->getSize().getCpus();
  sample["timestamp"] = format_time(now);
  sample["timestampUnix"] = now / 1'000'000'000;
  co_return sample;
}

}  // namespace

Async<Answer> show_metrics(RestCall& call) {
  const uint64_t start = call.exchange.number_in_query("start").value_or(0);
  const uint64_t end = call.exchange.number_in_query("end").value_or(UINT64_MAX);
  const std::string secret = api_key_in(call.exchange.head());
  const std::shared_ptr<Session> session = co_await call.sessions.open(call.ids[0], secret);
  std::deque<Json>& samples = session->samples;
  if (!session->sandbox.is_paused() &&
      (samples.empty() || samples.back()["timestampUnix"] != std::time(nullptr))) {
    Json sample = co_await take_sample(*session);
    samples.push_back(std::move(sample));
  }
  if (samples.size() > kMaxSamples) {
    samples.pop_front();
  }
  Answer answer{200, Json::array()};
  std::ranges::copy_if(samples, std::back_inserter(answer.content), [&](const Json& sample) {
    const auto time = sample["timestampUnix"].get<uint64_t>();
    return start <= time && time <= end;
  });
  co_return answer;
}

}  // namespace ramet::e2b
