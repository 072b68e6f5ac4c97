#include "ramet/storage/bucket/objects/bucket.h"
#include "ramet/tests/bucket/backed_up.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

std::string largest_part(const TestBucket& bucket, const std::string& other_than = "") {
  return std::ranges::max(bucket.names("data/"), {}, [&](const std::string& name) {
    return name == other_than ? 0 : bucket.objects().get(name).value_or("").size();
  });
}

void put(const TestBucket& bucket, const std::string& name, std::string_view content) {
  bucket.objects().put(name, bytes_of(content));
}

TEST_CASE_METHOD(BackedUp, "While the bucket is down, slow or full, local work goes on and the lag is shown",
                 "[bucket]") {
  const std::string vm = make_vm(1);
  node.ramet({"sync"});
  const auto work_locally = [&](char value) {
    write_cells(node, vm, value);
    node.ramet({"rm", node.fork(vm).at(0), node.snapshot(vm), node.create()});
    node.ramet({"suspend", vm});
  };

  bucket.set_faults({{"hang", true}});
  work_locally(2);
  CHECK(node.inspect(vm)["bucket"]["unsent"] == true);

  bucket.set_faults({{"drop", "request"}});
  work_locally(3);
  CHECK(node.run({"sync", vm}).err == containing("cannot "));
  CHECK(node.run({"doctor"}).out == containing("problem  bucket"));
  CHECK(bucket_status(node)["lag_nanos"] > 0);
  {
    Api api(node);
    const std::string metrics = api.client.call(api.client.node().metricsRequest()).getText();
    CHECK(metrics == containing("\nramet_bucket_failing 1"));
    CHECK(metrics == containing("\nramet_bucket_lag_seconds "));
  }
  CHECK(node.run({"down"}).err == containing("the bucket lacks the latest changes"));
  CHECK(node.run({"up"}).err == containing("nothing reaches the bucket"));

  bucket.set_faults({{"method", "PUT"}, {"path", "/part."}, {"status", 507}, {"code", "XMinioStorageFull"}});
  work_locally(4);
  eventually("the bucket was found full",
             [&] { return node.run({"sync", vm}).err == containing("XMinioStorageFull"); });

  bucket.set_faults({});
  node.ramet({"sync"});
  CHECK(node.inspect(vm)["bucket"]["unsent"] == false);
  CHECK(node.run({"doctor"}).out == containing("up to date"));
  CHECK(ask_woken(recover(), vm, 's') == cells(4));
}

TEST_CASE_METHOD(BackedUp, "A full bucket takes deletions, and so gets room again", "[bucket]") {
  const std::string old = make_vm(1);
  FreestandingVm::ask(node, old, 'n');
  node.ramet({"sync"});
  const std::string part = largest_part(bucket);
  bucket.set_faults({{"method", "PUT"}, {"path", "/part."}, {"status", 400}, {"code", "QuotaExceeded"}});
  node.ramet({"suspend", make_vm(2)});
  CHECK(node.run({"sync"}).err == containing("QuotaExceeded"));
  node.ramet({"rm", old});
  eventually("its objects were removed",
             [&] { return node.run({"sync"}).code != 0 && !bucket.objects().get(part); });
}

TEST_CASE_METHOD(BackedUp, "A listed name with dots as a folder never reaches another object", "[bucket]") {
  node.ramet({"sync"});
  for (const char* folders : {"./", "other/../"}) {
    CHECK(failure_of([&] { bucket.objects().remove(concat(folders, storage::kMarkerName)); }).message ==
          containing("has '.' or '..' as a folder"));
  }
  CHECK(bucket.objects().get(storage::kMarkerName).has_value());
}

TEST_CASE_METHOD(BackedUp, "A stranger's key with dots as a folder holds no collection up", "[bucket]") {
  const std::string vm = make_vm(1);
  node.ramet({"suspend", vm});
  node.ramet({"sync"});
  const std::string part = largest_part(bucket);
  bucket.set_faults({{"stranger", "/../stranger"}});
  node.ramet({"rm", vm});
  eventually("its objects were removed",
             [&] { return node.run({"sync"}).code == 0 && !bucket.objects().get(part); });
}

TEST_CASE_METHOD(BackedUp, "Throttling and lost answers cost only time", "[bucket]") {
  const json faults = GENERATE(json{{"every", 5}, {"status", 503}, {"code", "SlowDown"}},
                               json{{"every", 5}, {"drop", "answer"}});
  bucket.set_faults(faults);
  const std::string vm = make_vm(1);
  FreestandingVm::ask(node, vm, 'n');
  node.ramet({"sync"});
  const TestNode& back = recover();
  CHECK(ask_woken(back, vm, 'N') == "noise 1");
  back.ramet({"rm", vm});
  back.ramet({"sync"});
  CHECK(bucket.names() == Words{storage::kMarkerName});
}

TEST_CASE_METHOD(BackedUp, "A marker that arrives after a recovery does not undo it", "[bucket]") {
  const std::string vm = make_vm(1);
  node.ramet({"sync"});
  const std::string late = bucket.objects().get(storage::kMarkerName).value();
  const TestNode& back = recover();
  put(bucket, storage::kMarkerName, late);
  write_cells(back, vm, 2);
  back.ramet({"sync"});
  CHECK(bucket.objects().get(storage::kMarkerName) != late);
  lose(*heir);
  CHECK(ask_woken(recover(), vm, 's') == cells(2));
}

TEST_CASE_METHOD(BackedUp, "A late marker doesn't give the bucket back to a home that was recovered since",
                 "[bucket]") {
  node.ramet({"suspend", make_vm(1)});
  node.ramet({"sync"});
  const std::string late = bucket.objects().get(storage::kMarkerName).value();
  const TestNode& second = recover();
  second.ramet({"down"});
  const TestNode third(config());
  third.ramet({"recover"});
  third.ramet({"down"});
  put(bucket, storage::kMarkerName, late);
  CHECK(second.run({"up"}).err == containing("to another home"));
  CHECK(bucket.objects().get(storage::kMarkerName) == late);
  lose(second);
}

TEST_CASE_METHOD(BackedUp, "A damaged, missing or swapped object is named, and never run", "[bucket]") {
  const std::string vm = make_vm(1);
  FreestandingVm::ask(node, vm, 'n');
  node.ramet({"suspend", vm});
  node.ramet({"sync"});
  const TestNode& back = recover();
  back.ramet({"sync"});

  const std::string name = largest_part(bucket);
  const std::string whole = bucket.objects().get(name).value();
  const auto check_refused = [&](const std::string& how) {
    CHECK(back.run({"resume", vm}).err == containing(concat(name, " ", how)));
    CHECK(back.state(vm) == "suspended");
  };
  std::string flipped = whole;
  flipped[flipped.size() / 2] ^= 1;
  put(bucket, name, flipped);
  check_refused("is damaged");
  put(bucket, name, whole.substr(0, 20));
  check_refused("is damaged");
  put(bucket, name, bucket.objects().get(largest_part(bucket, name)).value());
  check_refused("is damaged, or is not the one that belongs there");
  bucket.objects().remove(name);
  check_refused("is missing");
  CHECK(back.run({"sync", "--thorough"}).err == containing(name.substr(0, name.rfind('/'))));

  put(bucket, name, whole);
  back.ramet({"sync"});
  CHECK(ask_woken(back, vm, 'N') == "noise 1");
  CHECK(back.run({"fsck"}).code == 0);
}

TEST_CASE_METHOD(BackedUp, "A thorough sync sends again what the bucket has lost, and removes strays",
                 "[bucket]") {
  const std::string vm = make_vm(1);
  FreestandingVm::ask(node, vm, 'n');
  node.ramet({"suspend", vm});
  node.ramet({"sync"});
  bucket.objects().remove(largest_part(bucket));
  bucket.objects().remove(bucket.names("logs/").back());
  put(bucket, "data/blob-stray/part.000000", "late");
  put(bucket, "somebody else's", "stays");
  node.ramet({"sync", "--thorough"});
  CHECK(bucket.names("data/blob-stray/").empty());
  CHECK(bucket.names("somebody").size() == 1);
  CHECK(ask_woken(recover(), vm, 'N') == "noise 1");
}

TEST_CASE_METHOD(BackedUp, "A damaged log stops a recovery, which changes nothing until it is told to go on",
                 "[bucket]") {
  const std::string first = make_vm(1);
  node.ramet({"suspend", first});
  node.ramet({"sync"});
  node.ramet({"tenant", "set", "lost"});
  node.ramet({"sync"});
  const std::string segment = bucket.names("logs/").back();
  const std::string second = make_vm(2);
  node.ramet({"sync"});
  lose(node);
  put(bucket, segment, "damaged");
  const Words before = bucket.names();

  heir.emplace(config());
  CHECK(heir->run({"recover"}).err == containing(segment + " is damaged"));
  CHECK(heir->run({"up"}).err == containing(segment + " is damaged"));
  CHECK(bucket.names() == before);
  heir->ramet({"recover", "--abandon"});
  CHECK(read_file(log_path(heir->home())) == containing(segment));
  CHECK(ask_woken(*heir, first, 's') == cells(1));
  CHECK(ask_woken(*heir, second, 's') == cells(2));
}

TEST_CASE_METHOD(BackedUp, "A layer that is damaged on the node's disk is not sent, and holds up no other",
                 "[bucket]") {
  if (!has_kvm_or_skips()) {
    return;
  }
  bucket.set_faults({{"drop", "request"}});
  const std::string damaged = make_vm(1);
  FreestandingVm::ask(node, damaged, 'n');
  const std::string whole = make_vm(2);
  node.ramet({"down"});
  const std::vector<fs::path> files(fs::directory_iterator(node.home() / "files"), {});
  const fs::path layer = std::ranges::max(files, {}, [](const auto& path) { return fs::file_size(path); });
  File::open(layer, O_RDWR).write_at(fs::file_size(layer) / 2, bytes_of(std::string_view("damage")));
  bucket.set_faults({});
  node.up();
  CHECK(node.run({"sync"}).err == containing(damaged + " is not in the bucket: slot"));
  CHECK(recover().list() == Words{whole});
}

TEST_CASE("A list has more than one page, and a request's pauses grow and heed the server", "[bucket]") {
  const TestBucket server;
  const auto store =
      storage::open_store(TestBucket::settings_for(server.url()), {4, std::chrono::seconds(30)});
  storage::Bucket bucket(store, storage::Key());
  bucket.for_each(1010, [&](size_t index) { server.objects().put(concat("many/", index), {}); });
  CHECK(bucket.names("many/").size() == 1010);
  CHECK(bucket.names("many/100").size() == 11);

  const auto pauses_after = [&](const json& faults, ErrorCode code) {
    server.set_faults(faults);
    const size_t before = server.requests().size();
    CHECK(failure_of([&] { std::ignore = store->get("many/1"); }).code == code);
    const Words requests = server.requests();
    std::vector<double> pauses;
    for (size_t index = before + 1; index < requests.size(); ++index) {
      pauses.push_back(std::stod(requests[index]) - std::stod(requests[index - 1]));
    }
    return pauses;
  };
  const auto growing = pauses_after({{"status", 500}, {"code", "InternalError"}}, ErrorCode::UNAVAILABLE);
  REQUIRE(growing.size() == 3);
  CHECK(growing[0] >= 0.1);
  CHECK(growing[2] >= 0.4);
  CHECK(pauses_after({{"status", 503}, {"code", "SlowDown"}, {"retry_after", 1}}, ErrorCode::UNAVAILABLE)
            .at(0) >= 1);
  CHECK(pauses_after({{"status", 403}, {"code", "AccessDenied"}}, ErrorCode::REMOTE_FAILED).empty());
  // Only S3's own word counts as "there is none".
  CHECK(pauses_after({{"status", 404}, {"code", "NoSuchBucket"}}, ErrorCode::REMOTE_FAILED).empty());

  if (TestBucket::checks_signatures()) {
    storage::BucketSettings forged = TestBucket::settings_for(server.direct_url());
    forged.secret_key.front() = 'f';
    const auto stranger = storage::open_store(forged, {1, std::chrono::seconds(30)});
    CHECK(failure_of([&] { std::ignore = stranger->get("many/1"); }).message == containing("HTTP 403"));
  }
}

TEST_CASE("A key's file may be saved in any usual way, and a wrong one or a wrong URL is named") {
  const TemporaryDirectory directory;
  const auto read = [&](const std::string& text) {
    replace_file(directory / "key", text);
    return storage::Key::read(directory / "key");
  };
  const std::string object = read(std::string(64, 'a')).seal("name", bytes_of(std::string_view("content")));
  CHECK(read("\xef\xbb\xbf\r\n" + std::string(64, 'A') + " \r\n\r\n").open("name", object) == "content");
  for (const std::string& text :
       {std::string(), std::string(63, 'a'), std::string(66, 'a'), std::string(64, 'g')}) {
    CHECK(failure_of([&] { read(text); }).message == containing("must have 64 hexadecimal digits"));
  }
  std::string later = object;
  later[8] = 2;
  CHECK(failure_of([&] { std::ignore = storage::Key().open("name", later); }).message ==
        containing("format version 2"));

  CHECK(storage::checked_bucket_url("https://[::1]:9000/ramet/a/b//") == "https://[::1]:9000/ramet/a/b");
  for (const char* url :
       {"s3://ramet", "https://host", "https://host/ramet/../other", "http://host/a b", "file://relative"}) {
    CHECK(failure_of([&] { storage::checked_bucket_url(url); }).message ==
          containing("is not like https://HOST/BUCKET"));
  }
  CHECK(failure_of([] { storage::checked_bucket_url("https://me:secret@host/ramet"); }).message !=
        containing("secret@"));
}

TEST_CASE("A VMM doesn't get the bucket's credentials") {
  ::setenv("AWS_SECRET_ACCESS_KEY", "the-secret", 1);
  const TestNode node(TestNode::with_test_vmm());
  node.up();
  const pid_t vmm = node.inspect(node.create()).at("vmm_pid");
  CHECK(read_file(concat("/proc/", node.pid(), "/environ")) == containing("the-secret"));
  CHECK(read_file(concat("/proc/", vmm, "/environ")) != containing("the-secret"));
}

}  // namespace
}  // namespace ramet::testing
