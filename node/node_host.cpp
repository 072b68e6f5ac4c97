#include "ramet/node/node_host.h"

#include "ramet/api/access/audit.h"
#include "ramet/api/client/client.h"
#include "ramet/api/e2b/front.h"
#include "ramet/api/gateway/http_gateway.h"
#include "ramet/console/web_server.h"
#include "ramet/node/emulated/emulated_bucket.h"
#include "ramet/node/emulated/emulated_host.h"
#include "ramet/node/emulated/emulator.h"
#include "ramet/node/home.h"
#include "ramet/node/host.h"
#include "ramet/node/recovering.h"
#include "ramet/node/serving.h"
#include "ramet/schema/network/egress.h"

namespace ramet {
namespace {

// The ports are taken before the node starts, since it must know its URLs.
struct Ports {
  File gateway;
  File console;
  File metrics;
};

File bind_site(const TcpSettings& tcp, const fs::path& memory, const std::string& host, std::string& url) {
  if (!tcp.address) {
    return {};
  }
  File listener = bind_lasting_port(*tcp.address, memory);
  if (url.empty()) {
    url = concat(tcp.certificate.empty() ? "http" : "https", "://", host, ":", port_of(listener));
  }
  return listener;
}

// An address, which no preview's name is below.
std::string console_host(const TcpSettings& tcp) {
  const std::string host = tcp.address ? tcp.address->text.substr(0, tcp.address->text.rfind(':')) : "";
  return host == "0.0.0.0" || host == "[::]" ? "127.0.0.1" : host;
}

Ports bind_ports(Config& config) {
  NodeSettings& node = config.node;
  return {
      bind_site(config.gateway, node.home / "gateway.port", "localhost", node.preview_url),
      bind_site(config.console, node.home / "console.port", console_host(config.console), node.console_url),
      config.metrics ? bind_lasting_port(*config.metrics, node.home / "metrics.port") : File()};
}

// Serves a node's offerings for as long as it exists.
class Listeners {
 public:
  Listeners(kj::AsyncIoContext& io, const Config& config, Ports ports, Offerings offered,
            const NodeHost& host)
      : audited_(audited(offered.gateway, make_audit_log(config.node.home))),
        frontend_(io, config.node.home, config.tcp, audited_, host.log) {
    if (ports.gateway) {
      host.log->info("previews are on TCP port {}", port_of(ports.gateway));
      const PreviewSite site = PreviewSite::parse(config.node.preview_url);
      Interceptor e2b = e2b::make_front({io.provider->getTimer(), site, config.e2b,
                                         parse_egress(config.node.default_egress), config.node.home, audited_,
                                         offered.gateway, offered.previews});
      previews_ = kj::heap<HttpGateway>(io, std::move(ports.gateway), config.gateway, site, config.proxying,
                                        kj::mv(offered.previews), std::move(e2b), host.log);
    }
    if (ports.console) {
      host.log->info("the console is on TCP port {}", port_of(ports.console));
    }
    if (ports.metrics) {
      host.log->info("metrics are on TCP port {}", port_of(ports.metrics));
    }
    if (ports.console || ports.metrics) {
      web_.emplace(host.system,
                   console::WebServer::Settings{config.node.home, config.node.console_url, config.console},
                   std::move(ports.console), std::move(ports.metrics), host.log);
    }
  }

 private:
  std::optional<console::WebServer>
      web_;  // Ends last, since its thread may wait for an answer of the frontend.
  api::Gateway::Client audited_;
  Frontend frontend_;
  kj::Own<HttpGateway> previews_;
};

void run_on_kvm(const Config& config, Ports ports, const KvmSupport& kvm, const NodeHost& host) {
  NodeSettings settings = complete_settings(config);
  settings.host_kind = kvm.kind == KvmSupport::Kind::kHardware ? "hardware KVM" : "software KVM";
  recover_store(settings, *host.log);
  end_recovery(settings.home);
  Runtime runtime(host.system, settings, host.log);
  serve_until_done(runtime, config.cluster, [&](kj::AsyncIoContext& io, Offerings offered) {
    auto listeners = kj::heap<Listeners>(io, config, std::move(ports), kj::mv(offered), host);
    host.log->info("{} is up, on {}", runtime.services().catalog.node_id(), settings.host_kind);
    return host.until(io).attach(kj::mv(listeners));
  });
}

void run_around_emulated_host(const Config& config, Ports ports, const File& home_lock,
                              const NodeHost& host) {
  auto io = make_event_loop();
  EmulatedHost emulated(io, config, home_lock, host.log);
  end_recovery(config.node.home);
  const Listeners listeners(io, config, std::move(ports), {emulated.gateway(), emulated.previews()}, host);
  host.log->info("the node is up, in the emulated host");
  emulated.when_ended().exclusiveJoin(host.until(io)).wait(io.waitScope);
}

}  // namespace

File take_home(const fs::path& home) {
  make_home(home);
  File lock = lock_home(home, LOCK_NB);
  if (!lock) {
    fail(ErrorCode::WRONG_STATE, "another node runs in ", home.string());
  }
  return lock;
}

void host_node(Config config, const File& home_lock, const NodeHost& host) {
  const KvmSupport kvm = probe_kvm(config.node.kvm_device);
  const bool is_emulated = needs_emulation(config, kvm);
  require_own_store(config, kvm);
  require_unused_bucket(config);
  Ports ports = bind_ports(config);
  if (is_emulated) {
    host.log->info("starting the emulated host: {}", kvm.finding);
    run_around_emulated_host(config, std::move(ports), home_lock, host);
  } else {
    run_on_kvm(config, std::move(ports), kvm, host);
  }
  host.log->info("the node has ended");
}

void host_inner_node(const Config& config, caf::actor_system& system, const Log& log) {
  NodeSettings settings = complete_settings(config);
  settings.host_kind = "emulated host";
  settings.bucket.outer_loopback = kOuterLoopback;
  settings.bucket.relay_url = environment(kRelayVariable);
  settings.bucket.recovery = recovery_in("/");
  recover_store(settings, *log);
  Runtime runtime(system, settings, log);
  ClusterSettings cluster = config.cluster;
  cluster.outer_loopback = kOuterLoopback;
  serve_until_done(runtime, cluster, [&](kj::AsyncIoContext& io, Offerings offered) {
    auto outside = connect_to_outside(io, offered.gateway, offered.previews);
    // VMs can't outlive the emulated host.
    auto suspended =
        outside->when_closed().then([&] { return done(runtime.ask_node(Message<msg::SuspendAll>())); });
    return suspended.attach(kj::mv(outside));
  });
}

}  // namespace ramet
