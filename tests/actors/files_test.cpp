#include "ramet/tests/access_cases.h"
#include "ramet/tests/actors/stand_in.h"
#include "ramet/tests/rig/anonymous_memory.h"

namespace ramet::testing {
namespace {

using Depth = api::Files::Depth;

// The stand-in's files are the host's.
struct Files : StandIn {
  [[nodiscard]] std::string place(const std::string& name = "") const {
    return vm + ":" + (guest / name).string();
  }

  template <typename Request>
  Request about(const std::string& name, Request request) {
    const std::string path = guest / name;
    request.setPath(capnp::Text::Reader(path.c_str(), path.size()));
    return request;
  }

  template <typename Request>
  ErrorCode code_of(Request request) {
    return failure_of([&] { api.client.call(request); }).code;
  }

  api::ByteSink::Client begin_write(const std::string& name, std::string_view content) {
    auto sink = api.client.call(about(name, files.writeRequest())).getContent();
    auto request = sink.writeRequest();
    request.setData(data_of(bytes_of(content)));
    request.send().wait(api.io.waitScope);
    return sink;
  }

  TemporaryDirectory guest;
  Api api{node};
  api::Files::Client files = api.client.vm(vm).filesRequest().send().getFiles();
};

TEST_CASE_METHOD(Files, "Files of any size go both ways") {
  for (const size_t size : {0, 1, 262144, 262145, 5'000'000}) {
    check_file_goes_both_ways(node, place("file"), size);
  }
}

TEST_CASE_METHOD(Files, "A gigabyte goes both ways, and the node's memory stays flat") {
  const TemporaryDirectory here;
  std::ofstream(here / "large") << random_text(kMiB, 1);
  fs::resize_file(here / "large", 1'000'000'000);
  const uint64_t before = anonymous_bytes(node.pid());
  uint64_t most = 0;
  for (const Words& command :
       {Words{"cp", here / "large", place("large")}, Words{"cp", place("large"), here / "back"}}) {
    Background copying(node.command(command));
    eventually("it was copied", [&] {
      most = std::max(most, anonymous_bytes(node.pid()));
      return !is_alive(copying.pid());
    });
    CHECK(copying.wait().err.empty());
  }
  CHECK(Background({"cmp", here / "large", here / "back"}).wait().code == 0);
  CHECK(most < before + 32 * kMiB);
}

TEST_CASE_METHOD(Files, "Folders go both ways, with their modes, links and odd names") {
  check_folder_goes_both_ways(node, place());
}

TEST_CASE_METHOD(Files, "cp says what it can't do") {
  const TemporaryDirectory here;
  std::ofstream(here / "file") << "text";
  check(::mkfifo((guest / "pipe").c_str(), 0600), "make a pipe");
  std::ofstream(guest / "program") << "text";
  fs::permissions(guest / "program", fs::perms(06755));
  CHECK(node.run({"cp", here / "missing", place()}).err == containing("No such file"));
  CHECK(node.run({"cp", place("missing"), here.path()}).err == containing("the guest has nothing at"));
  CHECK(node.run({"cp", here / "file", place("missing/")}).err == containing("there is no folder"));
  CHECK(node.run({"cp", here / "file", here / "other"}).err == containing("VM:PATH"));
  CHECK(node.run({"cp", "--user", "nemo", here / "file", place()}).err == containing("no user 'nemo'"));
  const Result result = node.run({"cp", place("."), here.path()});
  CHECK(result.code == 1);
  CHECK(result.err == containing("skipped"));
  CHECK(fs::status(here / "program").permissions() == fs::perms(0755));
  CHECK(node.ramet({"cp", place("program"), "/dev/stdout"}) == "text");
}

TEST_CASE_METHOD(Files, "What a guest sends can't write outside the target folder") {
  const TemporaryDirectory outside;
  fs::create_directory(outside / "target");
  set_fault("hostile-files");
  const auto copy = [&](const std::string& trick) {
    return node.run({"cp", vm + ":" + trick + "/.", outside / "target"}).err;
  };
  CHECK(copy("/top") == containing("answers with a link"));
  CHECK(copy("/parent") == containing("names a file '..'"));
  CHECK(copy("/slash") == containing("names a file '../escaped'"));
  CHECK(copy("/link" + outside.path().string()) == containing("trap': Not a directory"));
  CHECK(fs::is_symlink(outside / "target/trap"));
  CHECK(std::distance(fs::directory_iterator(outside.path()), {}) == 1);
}

TEST_CASE_METHOD(Files, "A write replaces its file at the end, or not at all") {
  std::ofstream(guest / "file") << "old";
  fs::permissions(guest / "file", fs::perms(0700));
  fs::create_symlink("file", guest / "link");
  begin_write("file", "dropped");
  begin_write("new", "dropped");
  auto sink = begin_write("link", "new");
  api.client.call(about("file", files.statRequest()));
  CHECK(read_file(guest / "file") == "old");
  api.client.call(sink.endRequest());
  CHECK(read_file(guest / "file") == "new");
  CHECK(fs::status(guest / "file").permissions() == fs::perms(0700));
  CHECK(fs::is_symlink(guest / "link"));
  CHECK(std::distance(fs::directory_iterator(guest.path()), {}) == 2);
}

TEST_CASE_METHOD(Files, "A part of a file can be read") {
  std::ofstream(guest / "file") << "0123456789";
  const File output = make_memory_file("part");
  auto request = about("file", files.readRequest());
  request.setContent(sink_for(output.get()));
  request.setOffset(2);
  request.setLimit(3);
  CHECK(api.client.call(request).getInfo().getSizeBytes() == 10);
  CHECK(output.read_all() == "234");
}

TEST_CASE_METHOD(Files, "Directories are made, listed in pages, renamed and removed") {
  for (const char* name : {"top/c", "top/a/deep", "top/b", "top/b"}) {
    api.client.call(about(name, files.makeDirectoryRequest()));
  }
  auto renaming = files.renameRequest();
  renaming.setFrom((guest / "top/c").string());
  renaming.setTo((guest / "top/d").string());
  api.client.call(renaming);
  Words pages;
  for (std::string cursor; pages.empty() || !cursor.empty();) {
    auto request = about("top", files.listRequest());
    request.setCursor(cursor);
    request.setLimit(2);
    const auto page = api.client.call(request);
    pages.emplace_back();
    for (const auto entry : page.getEntries()) {
      pages.back() += view(entry.getName());
    }
    cursor = page.getNextCursor();
  }
  CHECK(pages == Words{"ab", "d"});
  CHECK(code_of(about("top", files.removeRequest())) == ErrorCode::INVALID_ARGUMENT);
  auto removing = about("top", files.removeRequest());
  removing.setDepth(Depth::RECURSIVE);
  api.client.call(removing);
  CHECK(fs::is_empty(guest.path()));
}

TEST_CASE_METHOD(Files, "Each mistake with a file has its code") {
  std::ofstream(guest / "file") << "text";
  CHECK(code_of(about("missing", files.statRequest())) == ErrorCode::FILE_NOT_FOUND);
  CHECK(code_of(about("missing", files.removeRequest())) == ErrorCode::FILE_NOT_FOUND);
  CHECK(code_of(about("missing", files.listRequest())) == ErrorCode::FILE_NOT_FOUND);
  CHECK(code_of(about("missing/file", files.writeRequest())) == ErrorCode::FILE_NOT_FOUND);
  CHECK(code_of(about("file", files.makeDirectoryRequest())) == ErrorCode::ALREADY_EXISTS);
  CHECK(code_of(about("", files.readRequest())) == ErrorCode::INVALID_ARGUMENT);
  CHECK(code_of(about("", files.writeRequest())) == ErrorCode::INVALID_ARGUMENT);
  CHECK(code_of(about(std::string("file\0", 5), files.statRequest())) == ErrorCode::INVALID_ARGUMENT);
  CHECK(code_of(files.statRequest()) == ErrorCode::INVALID_ARGUMENT);
}

TEST_CASE_METHOD(Files, "A watch follows new directories too, and keeps no VM awake") {
  auto request = about("", files.watchRequest());
  request.setDepth(Depth::RECURSIVE);
  auto watch = api.client.call(request).getWatch();
  const auto await_change = [&](const std::string& wanted) {
    for (bool seen = false; !seen;) {
      const auto response = api.client.call(watch.nextRequest());
      for (const auto change : response.getChanges()) {
        CHECK(view(change.getPath()).find("partial") == std::string::npos);
        seen |= concat(enum_name(change.getKind()), " ", view(change.getPath())) == wanted;
      }
    }
  };
  fs::create_directories(guest / "new/deep");
  api.client.call(begin_write("new/deep/file", "text").endRequest());
  await_change("created new/deep/file");
  fs::rename(guest / "new", guest / "moved");
  await_change("removed new");
  std::ofstream(guest / "moved/deep/file") << "changed";
  await_change("changed moved/deep/file");
  CHECK(node.ramet({"ps", vm}).empty());

  const auto waiting = watch.nextRequest().send();
  node.ramet({"set", vm, "--idle-timeout", "1s"});
  eventually("it was suspended", [&] { return node.state(vm) == "suspended"; });
  node.ramet({"cp", place("moved/deep/file"), guest / "copy"});
  CHECK(read_file(guest / "copy") == "changed");
}

}  // namespace
}  // namespace ramet::testing
