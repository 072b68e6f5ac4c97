#include <list>

#include "firecracker.h"
#include "qemu_peer.h"
#include "ramet/tests/rig/in_thread.h"
#include "saved_peer.h"

namespace ramet::testing {
namespace {

// Its processes are started before the clock is, and have no jailer. Each maps the snapshot's one flat file.
class SavedFirecracker final : public SavedPeer {
 public:
  SavedFirecracker(kj::AsyncIoContext& io, uint64_t memory_bytes, const std::string& commands) : io_(io) {
    Firecracker guest(io);
    guest.boot(memory_bytes).wait(io.waitScope);
    require_answer(guest.ask("w").wait(io.waitScope), "wrote");
    guest.ask(commands).wait(io.waitScope);
    guest.save(snapshot_.path()).wait(io.waitScope);
  }

  [[nodiscard]] std::string name() const override { return "Firecracker"; }

  double millis_to_answer(int count, const std::string& commands) override {
    std::list<Firecracker> processes;
    while (std::ssize(processes) < count) {
      processes.emplace_back(io_);
    }
    return millis_of([&] {
      kj::Vector<kj::Promise<void>> answers;
      for (Firecracker& each : processes) {
        answers.add(each.restore(snapshot_.path())
                        .then([&] { return each.ask(commands); })
                        .then([](const std::string& answer) { require_answer(answer, "last"); }));
      }
      kj::joinPromises(answers.releaseAsArray()).wait(io_.waitScope);
    });
  }

  bool leave_page_cache() override {
    std::ranges::for_each(fs::directory_iterator(snapshot_.path()), drop_from_page_cache);
    return true;
  }

 private:
  kj::AsyncIoContext& io_;
  TemporaryDirectory snapshot_;
};

class SavedQemu final : public SavedPeer {
 public:
  SavedQemu(uint64_t memory_bytes, const std::string& commands)
      : machine_(QemuMachine::freestanding(memory_bytes)) {
    QemuPeer guest(machine_, make_memory_file("ram"));
    guest.await_ready();
    require_answer(guest.ask('w'), "wrote");
    guest.type(commands);
    guest.read_until("\n");
    image_ = guest.stop_and_copy();
  }

  [[nodiscard]] std::string name() const override { return "QEMU in place of Firecracker"; }

  double millis_to_answer(int count, const std::string& commands) override {
    std::vector<std::optional<QemuPeer>> guests(count);
    return millis_of([&] {
      std::vector<std::future<void>> answers;
      answers.reserve(guests.size());
      for (auto& guest : guests) {
        answers.push_back(in_thread([&] {
          QemuPeer& restored = guest.emplace(machine_, image_);
          restored.type(commands);
          require_answer(restored.read_until("\n"), "last");
        }));
      }
      std::ranges::for_each(answers, &std::future<void>::get);
    });
  }

  bool leave_page_cache() override { return false; }

 private:
  QemuMachine machine_;
  QemuImage image_;
};

}  // namespace

std::unique_ptr<SavedPeer> SavedPeer::make(kj::AsyncIoContext& io, uint64_t memory_bytes,
                                           const std::string& commands) {
  if (Firecracker::is_installed()) {
    return std::make_unique<SavedFirecracker>(io, memory_bytes, commands);
  }
  return std::make_unique<SavedQemu>(memory_bytes, commands);
}

void drop_from_page_cache(const fs::path& file) {
  const File opened = File::open(file);
  opened.sync();
  if (const int error = ::posix_fadvise(opened.get(), 0, 0, POSIX_FADV_DONTNEED); error != 0) {
    fail_with_errno(error, concat("drop ", file, " from the page cache"));
  }
}

}  // namespace ramet::testing
