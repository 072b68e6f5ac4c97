// Any node serves any call.

#include <list>

#include "ramet/tests/cluster/trio.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Trio, "Commands, files, ports and previews work through a node that doesn't have the VM") {
  const std::string vm = nodes.create_on(1);
  const TestNode& other = nodes[2];
  const std::string bytes = random_text(3 * kMiB, 1);
  CHECK(other.run({"exec", vm, "--", "cat"}, bytes).out == bytes);
  CHECK(other.run({"exec", vm, "--", "sh", "-c", "exit 3"}).code == 3);
  CHECK(other.run({"exec", vm, "--", "no-such-program"}).code == 127);
  CHECK(other.run({"connect", vm, "ssh"}, "echoed").out == "echoed");

  const TemporaryDirectory directory;
  std::ofstream(directory / "sent") << bytes;
  other.ramet({"cp", directory / "sent", concat(vm, ":", (directory / "kept").string())});
  other.ramet({"suspend", vm});
  other.ramet({"cp", concat(vm, ":", (directory / "kept").string()), directory / "back"});
  CHECK(read_file(directory / "back") == bytes);

  const Background server(
      nodes[1].within({"env", "-C", directory.path(), "python3", "-m", "http.server", "8000"}));
  const std::string url = other.value({"url", vm, "8000"});
  const auto fetch = [&](const std::string& wanted) {
    return run_beside(2, {"curl", "--silent", "--noproxy", "*", "--location", "--cookie", "", wanted}).out;
  };
  eventually("the preview answered", [&] { return fetch(url) == containing("kept"); });
  CHECK(fetch(url.substr(0, url.find('?'))) == containing("private"));
  other.ramet({"rm", vm});
  CHECK(nodes[0].run({"inspect", vm}).err == containing("there is no VM"));
}

TEST_CASE("A timeout holds through another node, even if the guest hangs") {
  TestCluster nodes(TestNode::with_test_vmm() + "\n[deadlines]\nanswer = '2s'\n", 2);
  nodes.up();
  const Result result = nodes[1].run(
      {"exec", "--timeout", "1s", nodes.create_on(0), "--", "sh", "-c", "read -r go; kill -STOP $PPID"},
      "go\n");
  CHECK(result.code == 125);
  CHECK(result.err == containing("the guest hangs"));
}

TEST_CASE_METHOD(Trio, "New VMs spread over the nodes, and lists and events cover them all") {
  Api api(nodes[0]);
  std::string cursor = api.client.call(api.client.tenant().subscribeRequest()).getCursor();
  Words made;
  std::set<size_t> owners;
  for (int index = 0; index < 12; ++index) {
    made.push_back(nodes[0].create({"--memory", "1G", "--label", concat("odd=", index % 2)}));
    owners.insert(nodes.owner_of(made.back()));
  }
  CHECK(owners.size() == 3);
  CHECK(nodes[1].list() == made);
  CHECK(nodes[2].list({"--label", "odd=1"}).size() == 6);

  Words paged;
  auto request = api.client.tenant().listVmsRequest();
  for (std::string next; paged.empty() || !next.empty(); request = api.client.tenant().listVmsRequest()) {
    request.setCursor(next);
    request.setLimit(5);
    const auto page = api.client.call(request);
    CHECK(page.getVms().size() <= 5);
    std::ranges::transform(items_of(page.getVms()), std::back_inserter(paged), &api::VmInfo::Reader::getId);
    next = page.getNextCursor();
  }
  CHECK(paged == made);

  // Each event through another connection, by the cursor of the last.
  std::multiset<std::string> created;
  while (created.size() < made.size()) {
    Client client(api.io, {nodes[created.size() % 3].home()});
    auto subscribing = client.tenant().subscribeRequest();
    subscribing.getFrom().setAfter(cursor);
    const auto batch = client.call(subscribing.send().getSubscription().nextRequest());
    created.insert(batch.getEvents()[0].getSubject());
    cursor = batch.getEvents()[0].getCursor();
  }
  CHECK(created == std::multiset(made.begin(), made.end()));
}

TEST_CASE_METHOD(Trio, "A token works on every node, and its revocation ends its connections on all") {
  nodes[0].ramet({"tenant", "set", "acme"});
  const auto token = nlohmann::json::parse(nodes[1].ramet({"token", "create", "--tenant", "acme", "--json"}));
  const std::string foreign = nodes.create_on(0);
  Api api(Target{nodes[2].home(), "", token["secret"]});
  const std::string vm = api.client.call(api.client.tenant().createRequest()).getInfo().getId();
  CHECK(failure_of([&] { api.client.call(api.client.vm(foreign).infoRequest()); }).code ==
        ErrorCode::NOT_FOUND);

  nodes[0].ramet({"migrate", vm, "--to", nodes.id(0)});
  const std::string narrow = nodes[1].value({"token", "create", "--vm", vm});
  nodes[0].ramet({"migrate", vm, "--to", nodes.id(1)});
  Client holder(api.io, {nodes[2].home(), "", narrow});
  CHECK(view(holder.call(holder.vm(vm).infoRequest()).getInfo().getNode()) == nodes.id(1));
  CHECK(nodes[2].run({"tenant", "rm", "acme"}).err == containing("still has VMs (1)"));
  nodes[0].ramet({"rm", vm});
  CHECK(failure_of([&] { holder.call(holder.tenant().infoRequest()); }).code == ErrorCode::UNAUTHENTICATED);

  nodes[0].ramet({"token", "revoke", token["id"]});
  CHECK(failure_of([&] { api.client.call(api.client.tenant().infoRequest()); }).code ==
        ErrorCode::UNAUTHENTICATED);
  nodes[2].ramet({"tenant", "rm", "acme"});
  CHECK(nodes[1].ramet({"tenant", "ls"}) == "default\n");
}

TEST_CASE_METHOD(Trio, "Quotas hold across the cluster, also against requests that come at once") {
  nodes[0].ramet({"tenant", "set", "acme", "--vms", "4", "--cpus", "3"});
  const Words create = {"create", "--tenant", "acme"};
  std::list<Background> racing;
  for (size_t index = 0; index < 9; ++index) {
    racing.emplace_back(nodes[index % 3].command(create));
  }
  for (Background& each : racing) {
    const Result result = each.wait();
    CHECK((result.code == 0 || result.err == containing("tenant acme")));
  }
  CHECK(nodes[0].list().size() <= 3);
  while (nodes[0].list().size() < 3) {
    nodes[1].ramet(create);
  }
  CHECK(nodes[2].run(create).err == containing("vCPUs"));

  const std::string first = nodes[0].list().front();
  nodes[0].ramet({"suspend", first});
  const std::string fourth = nodes[0].value(create);
  CHECK(nodes[1].run({"resume", first}).err == containing("vCPUs"));
  nodes[1].ramet({"migrate", fourth});
  nodes[1].ramet({"suspend", fourth});
  CHECK(nodes[2].run(create).err == containing("VMs"));
  CHECK(nlohmann::json::parse(nodes[2].ramet({"usage", "--tenant", "acme", "--json"}))["vms"].size() == 4);
}

TEST_CASE_METHOD(Trio,
                 "One idempotency key makes one VM, whichever nodes are asked, and wherever it has gone") {
  Api api(nodes[0]);
  std::list<Client> clients;
  std::vector<kj::Promise<std::string>> answers;
  for (size_t index = 0; index < 6; ++index) {
    auto request = clients.emplace_back(api.io, Target{nodes[index % 3].home()}).tenant().createRequest();
    request.setIdempotencyKey("once");
    answers.push_back(
        request.send().then([](auto response) { return std::string(response.getInfo().getId()); }));
  }
  std::set<std::string> ids;
  for (auto& answer : answers) {
    ids.insert(answer.wait(api.io.waitScope));
  }
  REQUIRE(ids.size() == 1);

  const auto fork = [&] {
    auto request = api.client.vm(*ids.begin()).forkRequest();
    request.setIdempotencyKey("twice");
    return std::string(api.client.call(request).getForks()[0].getInfo().getId());
  };
  const std::string child = fork();
  nodes[0].ramet({"migrate", *ids.begin()});
  CHECK(fork() == child);
  CHECK(nodes[1].list().size() == 2);
  CHECK(nodes[2].ramet({"tree", child}) == containing(*ids.begin()));
}

TEST_CASE_METHOD(Trio, "A name is unique in the cluster, and a snapshot serves VMs on any node") {
  const std::string vm = nodes.create_on(0);
  const std::string other = nodes.create_on(1);
  const std::string snapshot = nodes[2].snapshot(vm, {"--name", "base"});
  CHECK(nodes[2].run({"snapshot", other, "--name", "base"}).err == containing("already"));
  CHECK(nodes[1].inspect("base")["id"] == snapshot);
  nodes[2].ramet({"rollback", other, "base"});
  CHECK(nodes.owner_of(nodes[1].create({"--snapshot", "base"})) == 0);
  CHECK(nodes[1].list({"--snapshots"}) == Words{snapshot});

  const TemporaryDirectory directory;
  nodes[1].ramet({"export", "base", directory / "archive"});
  nodes[1].ramet({"rm", "base"});
  CHECK(nodes[2].run({"rollback", other, snapshot}).err == containing("there is no snapshot"));
  const std::string imported = nodes[2].value({"import", directory / "archive"});
  CHECK(nodes[0].inspect("base")["id"] == imported);
}

TEST_CASE_METHOD(Trio, "git reaches a repository through every node, and from a VM on any") {
  nodes[0].ramet({"repo", "create", "app"});
  for (size_t index = 0; index < 3; ++index) {
    CHECK(nodes[index].run({"repo", "create", "app"}).err == containing("already"));
    push(index, "app", random_text(2 * kMiB, index));
    CHECK(nodes[(index + 1) % 3].ramet({"repo", "show", "app", "file"}) == random_text(2 * kMiB, index));
  }
  nodes[1].ramet({"repo", "create", "copy", "--fork", "app"});
  CHECK(lines_of(nodes[2].ramet({"repo", "ls"})).size() == 2);

  const std::string vm = nodes[0].create({"--grant", "app"});
  for (size_t index = 0; index < 3; ++index) {
    nodes[0].ramet({"migrate", vm, "--to", nodes.id(index)});
    Api api(nodes[0]);
    auto request = api.client.vm(vm).writeConsoleRequest();
    request.setData(data_of(bytes_of(std::string_view("port"))));
    api.client.call(request);
    const std::string url =
        concat("http://127.0.0.1:", read_file(nodes[index].home() / "caller-port"), "/app.git");
    CHECK(run_beside(index, copy.command({"ls-remote", url})).out == containing("refs/heads/main"));
    CHECK(run_beside(index, copy.command({"push", url, "main:other"})).err == containing("may only read"));
    CHECK(nodes[index]
              .run({"create", "--spec", "-"}, "repositories = [{ name = 'app', revision = 'v9' }]")
              .err == containing("has no revision 'v9'"));
  }
}

}  // namespace
}  // namespace ramet::testing
