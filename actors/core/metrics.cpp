#include "ramet/actors/core/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <deque>
#include <fstream>

#include "ramet/actors/host/system/memory.h"
#include "ramet/actors/host/system/proc_sizes.h"
#include "ramet/schema/id.h"

namespace ramet {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Load = Message<api::Vitals::Load>;
using Timing = Message<api::Vitals::Timing>;

constexpr auto kLoadInterval = 4500ms;  // Those who ask every 5 seconds get a sample each time.
constexpr std::chrono::nanoseconds kLoadSpan = 30min;
constexpr size_t kKeptTimings = 200;

struct CpuTime {
  uint64_t busy = 0;
  uint64_t total = 0;
};

CpuTime read_cpu_time() {
  constexpr int kIdle = 3;
  constexpr int kWaitingForDisk = 4;
  constexpr int kColumns = 8;  // The rest is guests' time, which is in the first two as well.
  std::ifstream line("/proc/stat");
  std::string label;
  line >> label;
  CpuTime time;
  uint64_t ticks = 0;
  for (int column = 0; column < kColumns && line >> ticks; ++column) {
    time.total += ticks;
    time.busy += column == kIdle || column == kWaitingForDisk ? 0 : ticks;
  }
  return time;
}

float share(uint64_t part, uint64_t whole) {
  return static_cast<float>(std::min(part, whole)) / static_cast<float>(std::max<uint64_t>(whole, 1));
}

template <typename Enum>
std::string label_of(Enum value) {
  return std::string(enum_name(value));
}

template <typename Enum>
std::vector<Enum> all_of() {
  std::vector<Enum> values;
  for (const auto enumerant : capnp::Schema::from<Enum>().getEnumerants()) {
    values.push_back(static_cast<Enum>(enumerant.getOrdinal()));
  }
  return values;
}

}  // namespace

struct Metrics::State {
  prometheus::Registry registry;
  prometheus::Family<prometheus::Histogram>& times = prometheus::BuildHistogram()
                                                         .Name("ramet_operation_duration_seconds")
                                                         .Help("How long the operations took that succeeded")
                                                         .Register(registry);
  prometheus::Family<prometheus::Counter>& failures = prometheus::BuildCounter()
                                                          .Name("ramet_operation_failures_total")
                                                          .Help("Operations that began and then failed")
                                                          .Register(registry);
  prometheus::Family<prometheus::Counter>& peer_messages =
      prometheus::BuildCounter()
          .Name("ramet_peer_messages_total")
          .Help("Requests that other nodes have sent to this node's actors")
          .Register(registry);
  std::map<Operation, prometheus::Histogram*> histograms;

  std::mutex mutex;
  std::map<Operation, std::deque<Timing>> timings;
  std::deque<Load> load;
  Clock::time_point next_sample = Clock::now() + 1s;  // The kernel counts CPU time in coarse ticks.
  CpuTime cpu_time = read_cpu_time();
};

Metrics::Metrics() : state_(std::make_unique<State>()) {
  const prometheus::Histogram::BucketBoundaries seconds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                                           0.5,   1,      2.5,   5,    10,    30,   60};
  for (const Operation operation : all_of<Operation>()) {
    state_->histograms[operation] = &state_->times.Add({{"operation", label_of(operation)}}, seconds);
  }
}

Metrics::~Metrics() = default;

void Metrics::note_time(Operation operation, std::chrono::nanoseconds time) {
  const std::lock_guard lock(state_->mutex);
  state_->histograms.at(operation)->Observe(std::chrono::duration<double>(time).count());
  auto& kept = state_->timings[operation];
  kept.push_back(Timing::build([&](auto root) {
    root.setUnixNanos(unix_nanos_now());
    root.setOperation(operation);
    root.setNanos(time.count());
  }));
  if (kept.size() > kKeptTimings) {
    kept.pop_front();
  }
}

void Metrics::note_failure(Operation operation, api::ErrorCode code) {
  const std::lock_guard lock(state_->mutex);
  state_->failures.Add({{"operation", label_of(operation)}, {"code", label_of(code)}}).Increment();
}

void Metrics::note_peer_message(const std::string& title) {
  const std::lock_guard lock(state_->mutex);
  state_->peer_messages.Add({{"message", title}}).Increment();
}

void Metrics::note_load(size_t running_vms) {
  const std::lock_guard lock(state_->mutex);
  if (Clock::now() < state_->next_sample) {
    return;
  }
  state_->next_sample = Clock::now() + kLoadInterval;
  const CpuTime before = std::exchange(state_->cpu_time, read_cpu_time());
  const HostMemory memory = read_host_memory();
  const int64_t now = unix_nanos_now();
  state_->load.push_back(Load::build([&](auto root) {
    root.setUnixNanos(now);
    root.setRunningVms(running_vms);
    root.setCpuShare(share(state_->cpu_time.busy - before.busy, state_->cpu_time.total - before.total));
    root.setMemoryShare(1 - share(memory.available_bytes, memory.total_bytes));
  }));
  // The clock may have been set back.
  while (std::abs(now - state_->load.front()->getUnixNanos()) > kLoadSpan.count()) {
    state_->load.pop_front();
  }
}

void Metrics::describe(const ActorCounts& actor_counts, api::Vitals::Builder vitals) const {
  const auto counts = actor_counts.counts();
  auto actors = vitals.initActors(counts.size());
  unsigned index = 0;
  for (const auto& [kind, count] : counts) {
    actors[index].setKind(kind);
    actors[index++].setCount(count);
  }
  const std::lock_guard lock(state_->mutex);
  fill_structs(vitals.initLoad(state_->load.size()), state_->load);
  std::vector<Timing> timings;
  for (const auto& entry : state_->timings) {
    timings.insert(timings.end(), entry.second.begin(), entry.second.end());
  }
  std::ranges::sort(timings, {}, [](const Timing& timing) { return timing->getUnixNanos(); });
  fill_structs(vitals.initTimings(timings.size()), timings);
}

std::string Metrics::render(api::NodeInfo::Reader node, const std::map<api::VmState, uint64_t>& vms,
                            const ActorCounts& actor_counts) const {
  prometheus::Registry now;
  const auto gauge = [&](const char* name, const char* help, uint64_t value,
                         const prometheus::Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Register(now).Add(labels).Set(static_cast<double>(value));
  };
  gauge("ramet_node_info", "Always 1", 1,
        {{"node", node.getId()}, {"version", node.getVersion()}, {"host", node.getHost()}});
  for (const api::VmState state : all_of<api::VmState>()) {
    if (state != api::VmState::UNREACHABLE) {
      gauge("ramet_vms", "This node's VMs", vms.contains(state) ? vms.at(state) : 0,
            {{"state", label_of(state)}});
    }
  }
  for (const auto& [kind, count] : actor_counts.counts()) {
    gauge("ramet_actors", "This node's actors", count, {{"kind", kind}});
  }
  gauge("ramet_committed_memory_bytes", "The sum of the running VMs' sizes", node.getCommittedMemoryBytes());
  gauge("ramet_memory_limit_bytes", "What that sum may reach", node.getMemoryLimitBytes());
  gauge("ramet_available_memory_bytes", "The host's available memory", node.getAvailableMemoryBytes());
  gauge("ramet_node_peak_memory_bytes", "The most that the node's own process has had resident",
        read_proc_size("/proc/self/status", "VmHWM:"));
  gauge("ramet_stored_bytes", "What all layers and repositories take on disk", node.getStoredBytes());
  gauge("ramet_storage_quota_bytes", "What they may take, or 0 for no limit", node.getQuotaBytes());
  gauge("ramet_pending_snapshots", "Snapshots of forks that are still being written",
        node.getPendingSnapshots());
  gauge("ramet_ready_vms", "VMs in the pool, which wait for a create", node.getReadyVms());
  if (const auto bucket = node.getBucket(); node.hasBucket()) {
    const auto counter = [&](const char* name, const char* help, uint64_t value) {
      prometheus::BuildCounter().Name(name).Help(help).Register(now).Add({}).Increment(
          static_cast<double>(value));
    };
    gauge("ramet_bucket_failing", "1 while something can't be sent to the bucket",
          bucket.getProblem().size() > 0 ? 1 : 0);
    gauge("ramet_bucket_unsent", "Things, tenants and tokens with changes that the bucket lacks",
          bucket.getUnsent());
    gauge("ramet_bucket_lag_seconds", "The age of the oldest such change",
          bucket.getLagNanos() / std::nano::den);
    gauge("ramet_bucket_dropped_bytes", "Of the layers that only the bucket has", bucket.getDroppedBytes());
    counter("ramet_bucket_sent_bytes_total", "Sent to the bucket", bucket.getSentBytes());
    counter("ramet_bucket_fetched_bytes_total", "Fetched from the bucket", bucket.getFetchedBytes());
  }

  auto families = now.Collect();
  const std::lock_guard lock(state_->mutex);
  std::ranges::move(state_->registry.Collect(), std::back_inserter(families));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace ramet
