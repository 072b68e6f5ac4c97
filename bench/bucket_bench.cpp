// What a bucket costs, and how fast it is. The S3 server is the one that RAMET_TEST_S3 names, or else moto.
#include "ramet/tests/rig/private_network.h"
#include "ramet/tests/rig/test_bucket.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr int kNoiseMib = 16;
constexpr int kChangeRounds = 24;
constexpr int kForks = 100;
constexpr int kTransferRounds = 3;
constexpr int kLatencyRounds = 60;

double mib(uint64_t bytes) {
  return static_cast<double>(bytes) / kMiB;
}

void sync_all(Api& api) {
  api.client.call(api.client.admin().syncRequest());
}

// Also what merges make it send.
double mib_sent_by(Api& api, const std::function<void()>& work) {
  const uint64_t before = api.node_info()->getBucket().getSentBytes();
  work();
  sync_all(api);
  api.wait_until_settled();
  sync_all(api);
  return mib(api.node_info()->getBucket().getSentBytes() - before);
}

class Rig {
 public:
  // Each has a prefix of its own, and goes around the proxy.
  std::string new_config(const std::string& guests = TestNode::with_freestanding_guest()) {
    return guests + server.config_for(concat(server.direct_url(), ++prefixes_));
  }

  // With its default settings, to the same server.
  [[nodiscard]] double rclone_millis(const std::string& from, const std::string& to) const {
    const std::string endpoint = server.direct_url().substr(0, server.direct_url().find("/ramet"));
    return millis_of([&] {
      output_of({"rclone", "copyto", from, to, "--config=", "--s3-provider=Other", "--s3-env-auth",
                 "--s3-no-check-bucket", "--s3-endpoint=" + endpoint});
    });
  }

  TestBucket server;

 private:
  int prefixes_ = 0;
};

Figures measure_changes(Rig& rig) {
  const TestNode node(rig.new_config());
  node.up();
  Api api(node);
  const FreestandingVm vm = FreestandingVm::create(api.client, 512 * kMiB);
  sync_all(api);
  Figure each{"sent_after_16_mib", "MiB", "changed", {}, {}, {1.5}};
  double all = 0;
  for (int round = 0; round < kChangeRounds; ++round) {
    each.add(mib_sent_by(api, [&] { require_answer(vm.ask('n'), "noise"); }), kNoiseMib);
    all += each.values.back();
  }
  return {each, {"sent_after_24_such", "MiB", "changed", {all}, {kChangeRounds * kNoiseMib}, {1.5}}};
}

// Each fork has run, and has a checkpoint of its own.
Figure measure_idle_forks(const TestNode& node) {
  node.up();
  Api api(node);
  const std::string vm = node.create({"--memory", "256M"});
  sync_all(api);
  const uint64_t before = api.node_info()->getBucket().getSentBytes();
  for (int forks = 0; forks < kForks; forks += kForks / 10) {
    std::ignore = node.fork(vm, kForks / 10);
  }
  sync_all(api);
  return {"idle_fork", "MiB", "2 MiB", {mib(api.node_info()->getBucket().getSentBytes() - before) / kForks},
          {2},         {1}};
}

struct Transfer {
  double upload_rate;
  double download_rate;
  double rclone_upload_rate;
  double rclone_download_rate;
  double upload_peak_mib;
  double download_peak_mib;
};

// A download is the whole wake of a recovered VM, and so has the sync of its files.
Transfer transfer(Rig& rig, int noise_mib) {
  const auto rate = [&](double millis) { return noise_mib * 1000 / millis; };
  const std::string config = rig.new_config();
  const TestNode node(config);
  node.up();
  Transfer result{};
  std::string id;
  {
    Api api(node);
    const FreestandingVm vm = FreestandingVm::create(api.client, kGiB);
    sync_all(api);
    for (int written = 0; written < noise_mib; written += kNoiseMib) {
      require_answer(vm.ask('n'), "noise");
    }
    vm.suspend();
    result.upload_rate = rate(millis_of([&] { api.client.call(api.client.vm(id = vm.id()).syncRequest()); }));
    api.wait_until_settled();
  }
  result.upload_peak_mib = mib(node.peak_memory_bytes());
  const std::vector<fs::path> files(fs::directory_iterator(node.home() / "files"), {});
  const fs::path layer =
      std::ranges::max(files, {}, [](const fs::path& path) { return fs::file_size(path); });
  const std::string remote = ":s3:ramet/rclone/" + layer.filename().string();
  result.rclone_upload_rate = rate(rig.rclone_millis(layer, remote));
  lose(node);
  result.rclone_download_rate = rate(rig.rclone_millis(remote, node.home() / "copy"));
  fs::remove(node.home() / "copy");

  const TestNode back(config);
  back.ramet({"recover"});
  {
    Api api(back);
    const FreestandingVm vm(api.client, id);
    result.download_rate = rate(millis_of([&] { vm.resume(); }));
    require_answer(vm.ask('N'), "noise");
  }
  result.download_peak_mib = mib(back.peak_memory_bytes());
  return result;
}

Figures measure_transfers(Rig& rig) {
  Figure upload{"upload_rate", "MiB/s", "rclone", {}, {}, {0, 0.8}};
  Figure download{"download_rate", "MiB/s", "rclone", {}, {}, {0, 0.8}};
  Figure upload_memory{"upload_peak_memory", "MiB", "a tenth of the size", {}, {}, kNoFasterThanTheWork};
  Figure download_memory{"download_peak_memory", "MiB", "a tenth of the size", {}, {}, kNoFasterThanTheWork};
  for (int round = 0; round < kTransferRounds; ++round) {
    const Transfer small = transfer(rig, 5 * kNoiseMib);
    const Transfer large = transfer(rig, 50 * kNoiseMib);
    upload.add(large.upload_rate, large.rclone_upload_rate);
    download.add(large.download_rate, large.rclone_download_rate);
    upload_memory.add(large.upload_peak_mib, small.upload_peak_mib);
    download_memory.add(large.download_peak_mib, small.download_peak_mib);
  }
  return {upload, download, upload_memory, download_memory};
}

// The node with the bucket sends what each round has stored while the next ones run.
Figures measure_local_work(Rig& rig) {
  const TestNode with(rig.new_config());
  const TestNode without(TestNode::with_freestanding_guest());
  with.up();
  without.up();
  auto io = kj::setupAsyncIo();
  Client one(io, {with.home()});
  Client other(io, {without.home()});
  const std::array vms = {FreestandingVm::create(one, 256 * kMiB), FreestandingVm::create(other, 256 * kMiB)};
  std::array<Samples, 2> pauses;
  std::array<Samples, 2> wakes;
  for (int round = 0; round < 2 * kLatencyRounds; ++round) {
    const FreestandingVm& vm = vms.at(round % 2);
    require_answer(vm.ask(scatter(1) + "l"), "last");
    const auto forks = vm.fork(1);
    pauses.at(round % 2).push_back(millis(forks.pause));
    forks.vms.front().remove();
    vm.suspend();
    (round % 2 == 0 ? with : without).await_spare();
    wakes.at(round % 2).push_back(millis_of([&] {
      vm.resume();
      require_answer(vm.ask('l'), "last");
    }));
  }
  // The rest is for noise.
  constexpr Goal kNoSlower{1.1};
  return {{"fork_pause", "ms", "no bucket", pauses[0], pauses[1], kNoSlower},
          {"local_wake", "ms", "no bucket", wakes[0], wakes[1], kNoSlower}};
}

// Each VM has layers of its own.
double recovery_millis(Rig& rig, int vms) {
  const std::string config = rig.new_config();
  const TestNode node(config);
  node.up();
  {
    Api api(node);
    for (int count = 0; count < vms; ++count) {
      const FreestandingVm vm = FreestandingVm::create(api.client, 128 * kMiB);
      require_answer(vm.ask({'d', 0, 1}), "disk 0");
      vm.suspend();
    }
    sync_all(api);
  }
  lose(node);
  const TestNode back(config);
  const double time = millis_of([&] { back.ramet({"recover"}); });
  if (std::ssize(back.list()) != vms || Api(back).node_info()->getStoredBytes() > 0) {
    fail(ErrorCode::INTERNAL, "the recovery has lost a VM, or has fetched a layer");
  }
  lose(back);
  return time;
}

}  // namespace

void measure_bucket(const Report& report) {
  const PrivateNetwork network;
  Rig rig;
  const std::string server =
      TestBucket::checks_signatures() ? fs::path(environment("RAMET_TEST_S3")).filename() : "moto";
  const auto place_of = [&](const TestNode& node) {
    return concat(host_of(node), ", ", server, " on the same host");
  };
  const std::string where = place_of(TestNode(TestNode::with_freestanding_guest()));
  report.print_all(measure_changes(rig), where);
  report.print_all(measure_transfers(rig), where);
  report.print_all(measure_local_work(rig), where);
  const double few = recovery_millis(rig, 200);
  report.print({"recover_2000_vms", "ms", "200 VMs", {recovery_millis(rig, 2000)}, {few}, {10}}, where);

  const TestNode debian(rig.new_config("[defaults]\ndisk = '1G'\n[admission]\novercommit = 1000\n"));
  report.print(measure_idle_forks(debian), "Debian, " + place_of(debian));
}

}  // namespace ramet::testing
