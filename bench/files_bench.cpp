// Many small files in a Debian guest: `ramet cp` against tar, and a listing at ten times the size.

#include <iostream>

#include "ramet/tests/rig/private_network.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr int kRounds = 3;

// 10,000 files of 1 KiB in 100 folders, and two folders of empty ones.
constexpr const char* kMakeFiles = R"(import os
for folder in range(100):
    os.makedirs(f"tree/{folder}")
    for name in range(100):
        with open(f"tree/{folder}/{name}", "wb") as file:
            file.write(b"x" * 1024)
for count in 10_000, 100_000:
    os.mkdir(str(count))
    for name in range(count):
        os.mknod(f"{count}/{name}")
os.sync())";

// Joins the output of one program to the input of another.
void run_pipeline(const Words& writer, const Words& reader) {
  Pipe pipe = make_pipe();
  const pid_t reading = Program{reader, pipe.read_end.get()}.start();
  const Result written = Background(writer, "", pipe.write_end.get()).wait();
  pipe = {};
  if (wait_for_process(reading) != 0 || written.code != 0) {
    fail(ErrorCode::INTERNAL, "tar has failed: ", written.err);
  }
}

double micros_for_each_entry(Api& api, const std::string& vm, size_t count) {
  auto files = api.client.call(api.client.vm(vm).filesRequest()).getFiles();
  size_t listed = 0;
  const double time = millis_of([&] {
    std::string cursor;
    do {
      auto request = files.listRequest();
      request.setPath(concat(count));
      request.setCursor(cursor);
      request.setLimit(api::MAX_PAGE_SIZE);
      const auto page = api.client.call(request);
      listed += page.getEntries().size();
      cursor = page.getNextCursor();
    } while (!cursor.empty());
  });
  require_answer(concat(listed, "."), concat(count, "."));
  return 1000 * time / static_cast<double>(count);
}

}  // namespace

void measure_files(const Report& report) {
  std::cerr << "many small files in a Debian guest\n";
  const PrivateNetwork network;
  const TestNode node("");
  const std::string where = host_of(node);
  const std::string vm = node.create();
  node.ramet({"exec", vm, "--", "python3", "-c", kMakeFiles});
  Api api(node);

  Figure copy{"copy_10000_files_out", "ms", "tar over exec", {}, {}, {3}};
  Figure listing{"list_100000_entries", "us each", "10,000 entries", {}, {}, kNoFasterThanTheWork};
  for (int round = 0; round < kRounds; ++round) {
    const TemporaryDirectory here;
    const double by_tar = millis_of([&] {
      run_pipeline(node.command({"exec", vm, "--", "tar", "--create", "tree"}),
                   {"tar", "--extract", "--directory", here.path()});
    });
    copy.add(millis_of([&] { node.ramet({"cp", vm + ":tree", here / "copy"}); }), by_tar);
    listing.add(micros_for_each_entry(api, vm, 100'000), micros_for_each_entry(api, vm, 10'000));
  }
  report.print_all({copy, listing}, where);
}

}  // namespace ramet::testing
