// Walks every method of the public schema by reflection, so a new one is tried without a change here.

#include <capnp/dynamic.h>

#include "ramet/tests/access_cases.h"
#include "ramet/tests/actors/stand_in.h"
#include "ramet/tests/rig/working_copy.h"

namespace ramet::testing {
namespace {

using Method = capnp::InterfaceSchema::Method;
using Params = capnp::DynamicStruct::Builder;

std::string name_of(const Method& method) {
  return concat(view(method.getContainingInterface().getShortDisplayName()), ".",
                view(method.getProto().getName()));
}

// The methods of all interfaces that a login leads to.
std::vector<Method> public_methods() {
  std::vector<Method> methods;
  std::set<uint64_t> seen;
  std::function<void(capnp::Type)> visit = [&](capnp::Type type) {
    if (type.isList()) {
      visit(type.asList().getElementType());
    } else if (type.isStruct() && seen.insert(type.asStruct().getProto().getId()).second) {
      for (const auto field : type.asStruct().getFields()) {
        visit(field.getType());
      }
    } else if (type.isInterface() && seen.insert(type.asInterface().getProto().getId()).second) {
      for (const auto method : type.asInterface().getMethods()) {
        methods.push_back(method);
        visit(method.getResultType());
      }
    }
  };
  visit(capnp::Schema::from<api::Tenant>());
  return methods;
}

// A tenant with one of each thing.
struct Estate {
  Estate(const TestNode& node, const std::string& tenant) : name(tenant) {
    const auto made = [&](Words arguments) {
      arguments.insert(arguments.end(), {"--tenant", name});
      return node.value(arguments);
    };
    made({"tenant", "set", name});
    vm = made({"create", "--label", "of=" + name});
    snapshot = made({"snapshot", vm, "--name", name + "-snapshot"});
    repository = made({"repo", "create", name + "-repository"});
    const auto issued = nlohmann::json::parse(made({"token", "create", "--json"}));
    token = issued.at("id");
    secret = issued.at("secret");
  }

  [[nodiscard]] Words handles() const {
    return {name, vm, snapshot, name + "-snapshot", repository, name + "-repository", token};
  }

  std::string name;
  std::string vm;
  std::string snapshot;
  std::string repository;
  std::string token;
  std::string secret;
};

class Caller {
 public:
  Caller(const TestNode& node, const Estate& estate, const std::string& secret)
      : api_(Target{node.home(), "", secret}), home_(node.home()), estate_(estate) {}

  // The results as text, with the `info` of each capability among them, or else the failure.
  std::string call(const Method& method, const std::function<void(Params)>& fill = [](Params) {}) {
    auto request = capability_for(method.getContainingInterface()).newRequest(method);
    fill(request);
    // Some calls wait for what never comes.
    auto silence =
        api_.io.provider->getTimer().afterDelay(2 * kj::SECONDS).then([] { return std::string("silence"); });
    auto answer = request.send().then([](auto results) { return describe(results).attach(kj::mv(results)); });
    return answer.catch_([](kj::Exception&& failure) { return to_text(to_failure(failure)); })
        .exclusiveJoin(kj::mv(silence))
        .wait(api_.io.waitScope);
  }

 private:
  static kj::Promise<std::string> describe(capnp::DynamicStruct::Reader results) {
    kj::Promise<std::string> text = std::string(kj::str(results).cStr());
    for (const auto field : results.getSchema().getFields()) {
      if (field.getType().isInterface() && results.has(field) &&
          field.getType().asInterface().findMethodByName("info") != nullptr) {
        auto info = results.get(field).as<capnp::DynamicCapability>().newRequest("info").send();
        text = text.then([info = kj::mv(info)](std::string before) mutable {
          return info.then(
              [before](auto more) { return before + kj::str(capnp::DynamicStruct::Reader(more)).cStr(); });
        });
      }
    }
    return text;
  }

  // One of the caller's own. It is pipelined, so a refusal to give it shows in the call.
  capnp::DynamicCapability::Client capability_for(capnp::InterfaceSchema schema) {
    Client& client = api_.client;
    const auto vm = [&] { return client.vm(estate_.vm); };
    const auto files = [&] { return vm().filesRequest().send().getFiles(); };
    const auto exec = [&] {
      auto request = vm().execRequest();
      request.getCommand().setArgv({"true"});
      return request.send();
    };
    const std::map<std::string_view, std::function<capnp::Capability::Client()>> sources = {
        {"Tenant", [&] { return client.tenant(); }},
        {"Admin", [&] { return client.admin(); }},
        {"Node", [&] { return client.node(); }},
        {"Vm", vm},
        {"Snapshot", [&] { return client.snapshot(estate_.snapshot); }},
        {"Repository", [&] { return client.repository(estate_.repository); }},
        {"Import", [&] { return client.tenant().beginImportRequest().send().getImport(); }},
        // It has no source, since the stand-in would fetch that on this host.
        {"ImageAddition", [&] { return client.tenant().addImageRequest().send().getAddition(); }},
        {"Subscription",
         [&] {
           auto request = client.tenant().subscribeRequest();
           request.getFrom().setOldest();
           return request.send().getSubscription();
         }},
        {"Process", [&] { return exec().getProcess(); }},
        {"ByteSink", [&] { return exec().getStdin(); }},
        {"PortStream", [&] { return vm().connectSshRequest().send().getStream(); }},
        {"Files", files},
        {"FileWatch", [&] {
           auto request = files().watchRequest();
           request.setPath((home_ / "repositories").string());
           return request.send().getWatch();
         }}};
    return sources.at(view(schema.getShortDisplayName()))().castAs<capnp::DynamicCapability>(schema);
  }

  Api api_;
  fs::path home_;
  const Estate& estate_;
};

// The ways to name a thing that lie deeper than a method's own parameters.
std::vector<std::function<void(Params)>> nested_uses(const std::string& method, const std::string& handle) {
  using Tenant = api::Tenant;
  if (method == "Tenant.create") {
    const auto spec = [](Params params) { return params.as<Tenant::CreateParams>().getSpec(); };
    return {[=](Params params) { spec(params).setSnapshot(handle); },
            [=](Params params) { spec(params).initGrants(1)[0].getSource().setHosted(handle); },
            [=](Params params) {
              spec(params).getRecipe().initRepositories(1)[0].getGrant().getSource().setHosted(handle);
            }};
  }
  if (method == "Tenant.createToken") {
    const auto scope = [](Params params) { return params.as<Tenant::CreateTokenParams>().getScope(); };
    return {[=](Params params) { scope(params).setVm(handle); },
            [=](Params params) { scope(params).initRepository().setId(handle); }};
  }
  if (method == "Tenant.createRepository") {
    return {[=](Params params) { params.as<Tenant::CreateRepositoryParams>().getOrigin().setFork(handle); }};
  }
  if (method == "Vm.update") {
    return {[=](Params params) {
              params.as<api::Vm::UpdateParams>().initGrant(1)[0].getSource().setHosted(handle);
            },
            [=](Params params) { params.as<api::Vm::UpdateParams>().initRevoke(1)[0].setHosted(handle); }};
  }
  return {};
}

// On the stand-in these would reach this host's own files and services, whichever tenant asks.
bool acts_on_this_host(const std::string& method) {
  return method.starts_with("Files.") || method.ends_with("Service") || method.ends_with("ServiceLog");
}

struct ClusterHooks : StandIn {
  [[nodiscard]] std::string portrait(const std::string& tenant) const {
    std::string text;
    for (Words arguments :
         std::vector<Words>{{"ls"}, {"ls", "--snapshots"}, {"repo", "ls"}, {"token", "ls"}}) {
      arguments.insert(arguments.end(), {"--json", "--tenant", tenant});
      text += node.ramet(arguments);
    }
    return text;
  }

  Estate victim{node, "victim"};
};

TEST_CASE_METHOD(ClusterHooks, "No method lets one tenant see or touch another's things") {
  const std::set<std::string> lookups = {"Tenant.getVm", "Tenant.getSnapshot", "Tenant.getRepository",
                                         "Tenant.revokeToken", "Vm.rollback"};
  const std::string before = portrait(victim.name);
  const std::vector<Method> methods = public_methods();
  REQUIRE(methods.size() > 70);
  for (const Method& method : methods) {
    const std::string name = name_of(method);
    CAPTURE(name);
    const Estate own(node, concat("intruder-", &method - methods.data()));
    if (name.starts_with("Vm.") && acts_on_this_host(name)) {
      node.ramet({"stop", own.vm});
    }
    Caller caller(node, own, own.secret);
    // An answer may repeat what it was given.
    const auto check_blind = [&](const std::string& answer, const std::string& given) {
      for (const std::string& handle : victim.handles()) {
        CHECK((given == containing(handle) || answer.find(handle) == std::string::npos));
      }
    };
    for (const std::string& handle : name.starts_with("Files.") ? Words() : victim.handles()) {
      CAPTURE(handle);
      for (const auto& use : nested_uses(name, handle)) {
        CHECK(caller.call(method, use).starts_with("ramet:notFound"));
      }
      for (const auto field : method.getParamType().getFields()) {
        if (field.getType().isText()) {
          const std::string answer =
              caller.call(method, [&](Params params) { params.set(field, handle.c_str()); });
          CAPTURE(answer);
          check_blind(answer, handle);
          CHECK((!lookups.contains(name) || answer.starts_with("ramet:notFound")));
        }
      }
    }
    const std::string answer = caller.call(method);
    CAPTURE(answer);
    check_blind(answer, "");
    CHECK(((!name.starts_with("Admin.") && !name.starts_with("Node.")) ||
           answer.starts_with("ramet:permissionDenied")));
    for (const std::string& id : node.list({"--tenant", own.name})) {
      node.ramet({"rm", id});
    }
  }
  CHECK(portrait(victim.name) == before);
}

TEST_CASE_METHOD(ClusterHooks,
                 "Previews, git over HTTP, cached steps and idempotency keys are each tenant's own") {
  const Estate own(node, "intruder");
  const Preview theirs(node, victim.vm, "1");
  const Preview ours(node, own.vm, "1");
  CHECK(Background(
            {"curl", "--silent", "--noproxy", "*", "--header", "X-Ramet-Token: " + ours.token, theirs.origin})
            .wait()
            .out == containing("this preview is private"));

  const std::string url = node.value({"repo", "url", victim.repository, "--no-token"});
  const auto list_with = [](const std::string& secret, const std::string& address) {
    return WorkingCopy().run(
        {"-c", "http.extraHeader=Authorization: Bearer " + secret, "ls-remote", address});
  };
  CHECK(list_with(victim.secret, url).code == 0);
  CHECK(list_with(own.secret, url).err == containing("there is no repository"));
  CHECK(list_with(own.secret, concat(url.substr(0, url.find("/victim/")), "/intruder/", victim.repository))
            .err == containing("there is no repository"));

  const fs::path ran = node.home() / "ran";
  const auto create = [&](const Estate& estate, const char* key) {
    Api api(Target{node.home(), "", estate.secret});
    auto request = api.client.tenant().createRequest();
    request.getSpec().getRecipe().initSetup(1)[0].setScript(concat("echo >> ", ran));
    request.setIdempotencyKey(key);
    return std::string(api.client.call(request).getInfo().getId());
  };
  const std::string first = create(victim, "key");
  CHECK(create(own, "key") != first);
  CHECK(read_file(ran).size() == 2);
  node.ramet({"cache", "clear", "--tenant", own.name});
  CHECK(create(victim, "key") == first);
  create(victim, "another");
  CHECK(read_file(ran).size() == 2);
}

TEST_CASE_METHOD(ClusterHooks,
                 "A token for one VM or one repository opens no other, and can't change or copy its own") {
  const bool is_for_vm = GENERATE(true, false);
  const std::string secret = node.value(
      {"token", "create", is_for_vm ? "--vm" : "--repo", is_for_vm ? victim.vm : victim.repository});
  Estate other = victim;
  other.vm = node.create({"--tenant", victim.name});
  other.repository = node.value({"repo", "create", "--tenant", victim.name});
  node.ramet({"stop", victim.vm});
  std::set<std::string> open;
  for (const Method& method : public_methods()) {
    const std::string name = name_of(method);
    if (name.starts_with("Vm.") || name.starts_with("Repository.")) {
      const std::string answer = Caller(node, other, secret).call(method);
      CHECK((answer.starts_with("ramet:notFound") || answer.starts_with("ramet:permissionDenied")));
    }
    if (name != "Vm.start" &&
        !Caller(node, victim, secret).call(method).starts_with("ramet:permissionDenied")) {
      open.insert(name);
    }
  }
  for (const std::string& name : open) {
    CAPTURE(name);
    CHECK(!std::set<std::string>{"Vm.fork", "Vm.delete", "Vm.snapshot", "Vm.rollback", "Vm.update",
                                 "Vm.resize", "Vm.exportTo", "Vm.tree", "Repository.delete"}
               .contains(name));
    CHECK((name == "Tenant.info" || name == (is_for_vm ? "Tenant.getVm" : "Tenant.getRepository") ||
           !name.starts_with("Tenant.")));
    CHECK(!(name.starts_with("Admin.") || name.starts_with("Node.") || name.starts_with("Snapshot.")));
  }
  CHECK(open.contains(is_for_vm ? "Vm.exec" : "Repository.listTree"));
}

}  // namespace
}  // namespace ramet::testing
