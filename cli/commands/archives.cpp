// `ramet export` and `ramet import`.
#include <kj/async-unix.h>
#include <kj/debug.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

constexpr size_t kChunkBytes = 128 * kKiB;

// Where an export goes. A regular file is replaced only by a whole archive, so a failed backup keeps the last
// one.
class Destination {
 public:
  explicit Destination(const std::string& name) {
    if (name == "-") {
      file_ = File::duplicate(STDOUT_FILENO);
    } else if (fs::exists(name) && !fs::is_regular_file(name)) {
      file_ = File::open(name, O_WRONLY);
    } else {
      path_ = fs::weakly_canonical(fs::absolute(name));
      partial_ = concat(path_.string(), ".", random_hex(4), ".partial");
      file_ = File(
          check(::open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "write ", path_));
    }
    if (::isatty(file_.get()) == 1) {
      fail(ErrorCode::INVALID_ARGUMENT,
           "an archive is not for a terminal: name a file, or redirect the output");
    }
  }
  Destination(const Destination&) = delete;
  ~Destination() { ::unlink(partial_.c_str()); }

  [[nodiscard]] uint64_t size() const { return size_; }

  void write(Bytes bytes) {
    check(write_all(file_.get(), bytes) ? 0 : -1, "write the archive");
    size_ += bytes.size();
  }

  void finish() {
    if (!partial_.empty()) {
      file_.sync();
      fs::rename(partial_, path_);
      File::open(path_.parent_path()).sync();
    }
  }

 private:
  File file_;
  fs::path path_;
  fs::path partial_;
  uint64_t size_ = 0;
};

kj::Promise<void> fail_on_signal(kj::UnixEventPort& port, int number) {
  kj::UnixEventPort::captureSignal(number);
  return port.onSignal(number).then(
      [](siginfo_t /*signal*/) { fail(ErrorCode::UNAVAILABLE, "the export was interrupted"); });
}

void export_archive(Client& client, const std::string& id, const std::string& file, Format format) {
  const auto destination = std::make_shared<Destination>(file);
  const auto send = [&](auto request) {
    request.setArchive(sink_to([destination](std::string_view data) { destination->write(bytes_of(data)); },
                               [destination] { destination->finish(); }));
    return done(request.send());
  };
  auto exported = thing_named(client, id, false) == Thing::kVm ? send(client.vm(id).exportToRequest())
                                                               : send(client.snapshot(id).exportToRequest());
  if (file != "-") {
    // So that the partial file is removed.
    kj::UnixEventPort& port = client.io().unixEventPort;
    exported =
        exported.exclusiveJoin(fail_on_signal(port, SIGINT)).exclusiveJoin(fail_on_signal(port, SIGTERM));
  }
  exported.wait(client.io().waitScope);
  if (format == Format::kJson && file != "-") {
    print({{"id", id}, {"file", file}, {"bytes", destination->size()}});
  } else {
    say(concat("exported ", id, ": ", format_bytes(destination->size())));
  }
}

void import_archive(Client& client, const std::string& file, const std::string& name, Format format) {
  const File source = file == "-" ? File::duplicate(STDIN_FILENO) : File::open(file);
  auto beginning = client.tenant().beginImportRequest();
  beginning.setName(name);
  const auto begun = client.call(beginning);
  send_file(client, source, file, begun.getArchive());
  client.call(begun.getArchive().endRequest());
  const auto response = client.call(begun.getImport().waitRequest());
  if (const auto imported = response.getImported(); imported.isVm()) {
    print_new(imported.getVm(), format);
  } else {
    print_new(imported.getSnapshot(), format);
  }
}

}  // namespace

void send_file(Client& client, const File& source, const std::string& name, api::ByteSink::Client sink) {
  std::vector<uint8_t> buffer(kChunkBytes);
  while (const ssize_t count = check(TEMP_FAILURE_RETRY(::read(source.get(), buffer.data(), buffer.size())),
                                     "read ", printable(name))) {
    auto request = sink.writeRequest();
    request.setData(data_of(Bytes(buffer).first(count)));
    request.send().wait(client.io().waitScope);
  }
}

void add_archives(Parser& parser) {
  auto& name = parser.hold<std::string>();
  auto& file = parser.hold<std::string>();
  parser.add("export", "Write a VM or a snapshot to an archive, without stopping it")
      .argument("ID", name, "The id or the name of a VM or a snapshot")
      .argument("FILE", file, "The archive, which is replaced, or - for the standard output")
      .calls([&](Client& client, Format format) { export_archive(client, name, file, format); });
  parser.add("import", "Make a VM or a snapshot from an archive, and print its id")
      .argument("FILE", file, "The archive, or - for the standard input")
      .option("--name", "NAME", name, parse_word, "A name for the VM, or another for the snapshot")
      .calls([&](Client& client, Format format) { import_archive(client, file, name, format); });
}

}  // namespace ramet::cli
