#include "ramet/storage/archive/zstd_stream.h"
#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

std::string compressed(const std::string& content) {
  std::string frame;
  storage::Compressor stream([&](Bytes bytes) { frame += view(bytes); });
  stream.write(bytes_of(std::string_view(content)));
  stream.finish();
  return frame;
}

TEST_CASE_METHOD(StandIn, "An export keeps a VM's policy and labels, and a snapshot's name") {
  node.ramet({"set", vm, "--label", "a=1", "--priority", "7"});
  node.ramet({"export", vm, node.home() / "vm.ramet"});
  const std::string named = node.ramet({"export", node.snapshot(vm, {"--name", "base"}), "-"});
  CHECK(node.history(vm).size() == 1);

  const StandIn other;
  const auto imported =
      nlohmann::json::parse(other.node.ramet({"import", "--json", node.home() / "vm.ramet"}));
  CHECK(imported["state"] == "running");
  CHECK(imported["labels"]["a"] == "1");
  CHECK(imported["priority"] == 7);
  const Words printed = lines_of(other.node.run({"import", "-"}, named).out);
  CHECK(printed == other.node.list({"--snapshots"}));
  CHECK(other.node.state(other.node.create({"--snapshot", "base"})) == "running");
  CHECK(other.node.run({"import", "-"}, named).err == containing("has the name 'base' already"));
  CHECK(other.node.run({"import", "--name", "copy", "-"}, named).code == 0);
  CHECK(other.node.inspect("copy")["vm"] == vm);
  CHECK(other.node.run({"import", "--name", "x/y", node.home() / "vm.ramet"}).err ==
        containing("a VM's name"));
}

TEST_CASE_METHOD(StandIn,
                 "A VM from another CPU is refused by its header, and its snapshot replaces no VM's memory") {
  const std::string archive = node.ramet({"export", vm, "-"});
  const std::string stored = node.ramet({"export", node.snapshot(vm), "-"});
  const StandIn other;
  std::ofstream(other.node.home() / "lacks-cpu") << "ramet:incompatible: this host lacks AVX";
  // Its end is never looked at.
  CHECK(other.node.run({"import", "-"}, archive + "more").err == containing("lacks AVX"));

  const std::string snapshot = lines_of(other.node.run({"import", "-"}, stored).out).at(0);
  CHECK(other.node.run({"rollback", other.vm, snapshot}).err == containing("lacks AVX"));
  CHECK(other.node.state(other.vm) == "running");
  other.node.ramet({"stop", other.vm});
  CHECK(other.node.run({"rollback", other.vm, snapshot}).code == 0);
}

TEST_CASE_METHOD(StandIn, "A failed export leaves the last one in place") {
  fs::create_directory(node.home() / "backups");
  const fs::path file = node.home() / "backups/vm.ramet";
  std::ofstream(file) << "yesterday's";
  set_fault("fail-store");
  CHECK(node.run({"export", vm, file}).err == containing("disk is full"));
  CHECK(read_file(file) == "yesterday's");
  CHECK(node.count_files("backups") == 1);
}

TEST_CASE_METHOD(StandIn, "An archive that is damaged, cut short or forged is refused, and leaves nothing") {
  tell_vmm(vm, "write");
  const std::string archive = node.ramet({"export", vm, "-"});
  const std::string content = Background({"zstd", "--decompress"}, archive).wait().out;
  REQUIRE(content.starts_with("RAMETARC"));
  Api(node).wait_until_settled();
  const size_t files = node.count_files("files");
  const auto refusal = [&](const std::string& bytes) { return node.run({"import", "-"}, bytes).err; };

  CHECK(refusal("") == containing("cut short"));
  CHECK(refusal(archive.substr(0, archive.size() - 1)) == containing("cut short"));
  CHECK(refusal(archive + "\n") == containing("more bytes after its end"));
  CHECK(refusal(random_text(4 * kMiB, 1)) == containing("is not one that `ramet export` wrote"));
  CHECK(refusal(compressed("a tar file, perhaps")) == containing("not an archive"));
  CHECK(refusal(compressed(std::string(content).replace(8, 1, "\2"))) == containing("format version 2"));
  CHECK(refusal(compressed(std::string(content).replace(19, 1, "\1"))) == containing("header is larger"));
  CHECK(refusal(compressed(std::string(content).replace(content.size() - 8, 4, "\1\1\1\1"))) ==
        containing("impossible run"));
  std::mt19937_64 random(1);
  for (int round = 0; round < 30; ++round) {
    std::string damaged = archive;
    damaged[8 + random() % (archive.size() - 8)] ^= '\x55';
    CHECK(node.run({"import", "-"}, damaged).code == 1);
  }
  CHECK(node.list() == Words{vm});
  CHECK(node.count_files("files") == files);
  CHECK(node.run({"import", "-"}, compressed(content)).code == 0);
}

TEST_CASE_METHOD(StandIn, "An archive that is larger than the quota is refused, and evicts nothing") {
  tell_vmm(vm, "fill");
  const StandIn small("[storage]\nquota = '4M'\n");
  small.node.ramet({"set", small.vm, "--persistence", "sticky"});
  small.node.ramet({"suspend", small.vm});
  CHECK(small.node.run({"import", "-"}, node.ramet({"export", vm, "-"})).err == containing("storage.quota"));
  CHECK(small.node.list() == Words{small.vm});
}

TEST_CASE("An import that stalls is given up") {
  const StandIn rig("[deadlines]\nstore = '2s'\n");
  Api api(rig.node);
  const auto begun = api.client.call(api.client.tenant().beginImportRequest());
  CHECK(failure_of([&] { api.client.call(begun.getImport().waitRequest()); }).code ==
        ErrorCode::DEADLINE_EXCEEDED);
}

TEST_CASE_METHOD(StandIn,
                 "Imports that stall are limited, and hold up neither other calls nor the node's end") {
  Api api(node);
  std::vector<capnp::Response<api::Tenant::BeginImportResults>> stalled;
  while (stalled.size() < 16) {
    stalled.push_back(api.client.call(api.client.tenant().beginImportRequest()));
  }
  CHECK(node.run({"export", vm, "-"}).err == containing("its share of the 32 exports, imports and checks"));
  CHECK(node.shell(vm, "echo alive") == "alive");
  CHECK(node.run({"down"}).code == 0);
}

}  // namespace
}  // namespace ramet::testing
