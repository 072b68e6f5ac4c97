// A node's contact with etcd and with the other nodes. It is for the I/O thread, as all of cluster/ is.
#pragma once

#include "ramet/cluster/peers/directory.h"
#include "ramet/cluster/peers/publisher.h"
#include "ramet/cluster/peers/registrar.h"

namespace ramet {

struct Peers {
  Peers(Runtime& runtime, const ClusterSettings& settings)
      : tls(runtime.host().io, settings),
        etcd(tls, runtime.timer(), settings.etcd, runtime.services().settings.deadlines.peer),
        mirror(runtime, etcd, settings.advertise),
        registrar(runtime, etcd, mirror),
        directory(etcd, mirror, runtime.services().catalog.node_id()),
        members(runtime, tls, mirror, settings.listen.value()),
        publisher(members) {}

  [[nodiscard]] const std::string& self() const { return members.self(); }

  MutualTls tls;
  Etcd etcd;
  Mirror mirror;
  Registrar registrar;
  Directory directory;
  Members members;
  Publisher publisher;
  BackgroundTasks tasks;  // They end when the node leaves its cluster.
};

}  // namespace ramet
