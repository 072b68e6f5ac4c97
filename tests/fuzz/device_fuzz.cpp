#include <linux/virtio_blk.h>
#include <sys/socket.h>

#include "driver.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/vmm/devices/balloon.h"
#include "ramet/vmm/devices/block.h"
#include "ramet/vmm/devices/entropy.h"
#include "ramet/vmm/devices/serial.h"
#include "ramet/vmm/devices/virtio_mmio.h"
#include "ramet/vmm/devices/vsock.h"

#ifdef __SANITIZE_THREAD__
// The sanitizer's headers don't declare it.
extern "C" void AnnotateBenignRaceSized(const char* file, int line, const void* start, size_t size,
                                        const char* why);
#endif

namespace ramet::fuzz {
namespace {

// Mostly `step` offers something, and sometimes the rings are overwritten.
void drive(Input& input, Driver& driver, vmm::VirtioDevice& device, const std::function<void()>& step) {
  for (bool going = true; going && !input.empty(); going = driver.let_work(device)) {
    input.take() % 8 == 7 ? driver.scribble(input) : step();
  }
}

// For the devices whose requests are nothing but buffers.
void drive_with_buffers(Input& input, Driver& driver, vmm::VirtioDevice& device) {
  drive(input, driver, device, [&] {
    driver.offer(input.take() % driver.queues.size(),
                 {{input.take_some(), input.take<uint16_t>()}, {{}, input.take<uint16_t>()}});
  });
}

}  // namespace

void fuzz_virtqueue(Input& input) {
  Driver driver;
  vmm::Virtqueue& queue = driver.queues[0];
  while (!input.empty()) {
    switch (input.take() % 4) {
      case 0:
        queue.setup() = {input.take<uint16_t>(), true, input.take<uint64_t>(), input.take<uint64_t>(),
                         input.take<uint64_t>()};
        break;
      case 1:
        driver.scribble(input);
        break;
      default:
        tolerate([&] {
          if (auto chain = queue.pop()) {
            std::array<uint8_t, 64> buffer{};
            queue.complete(*chain, chain->writable.remaining());
            queue.take_interrupt(input.take() % 2 == 0);
            chain->readable.read(MutableBytes(buffer).first(input.take() % buffer.size()));
            chain->writable.take_last_byte() = 0;
            chain->writable.write(input.take_some());
          }
        });
    }
  }
}

void fuzz_mmio(Input& input) {
  const Driver driver;
  vmm::Entropy entropy;
  vmm::Gate gate;
  vmm::VirtioMmio transport(entropy, driver.memory, [](bool /*raised*/) {});
  transport.start(gate);
  gate.open();
  while (!input.empty()) {
    std::array<uint8_t, 8> buffer{};
    const uint8_t choice = input.take();
    const uint64_t offset = choice % 2 == 0 ? input.take() * 4 : input.take<uint16_t>() % kPageBytes;
    const size_t size = choice % 2 == 0 ? 4 : input.take() % buffer.size() + 1;
    if (choice % 8 < 2) {
      transport.read(offset, MutableBytes(buffer).first(size));
    } else {
      transport.write(offset, input.take_bytes(size));
    }
  }
  gate.dismiss();
}

void fuzz_balloon(Input& input) {
  Driver driver;
  vmm::Balloon balloon(driver.memory);
  drive_with_buffers(input, driver, balloon);
}

void fuzz_entropy(Input& input) {
  Driver driver;
  vmm::Entropy entropy;
  drive_with_buffers(input, driver, entropy);
}

void fuzz_block(Input& input) {
  Driver driver;
#ifdef __SANITIZE_THREAD__
  AnnotateBenignRaceSized(__FILE__, __LINE__, driver.memory.bytes().data(), driver.memory.bytes().size(),
                          "A guest that gives two requests the same buffer harms only itself.");
#endif
  storage::Disk disk = make_disk();
  vmm::DiskBudget budget;
  budget.set({}, UINT64_MAX, 0);
  vmm::Gate gate;
  gate.open();
  vmm::Block block(disk, budget, gate);
  drive(input, driver, block, [&] {
    const uint64_t sector = input.take() % 8 == 0 ? input.take<uint64_t>() : input.take();
    const virtio_blk_outhdr header{input.take() % 16U, 0, sector};
    const Bytes start = input.take_some();
    std::vector<uint8_t> data(start.begin(), start.end());
    data.resize(std::max(data.size(), size_t{input.take()} % 17 * 512));
    driver.offer(0, {{object_bytes(header)}, {data, input.take() % 17 * 512U}, {{}, 1}});
  });
  block.reset();
  // No request may leave the disk unreadable.
  std::vector<uint8_t> start(32 * kPageBytes);
  disk.read(0, start);
}

void fuzz_serial(Input& input) {
  vmm::ConsoleLog log(make_memory_file("console"), {});
  vmm::Serial serial(log, [](bool /*raised*/) {});
  while (!input.empty()) {
    const uint8_t choice = input.take();
    if (choice < 16) {
      tolerate([&] { serial.type(std::vector<uint8_t>(size_t{input.take()} * 20, choice)); });
    } else if (choice < 128) {
      serial.read(choice % 8);
    } else {
      serial.write(choice % 8, input.take());
    }
  }
}

void fuzz_vsock(Input& input) {
  Driver driver;
  vmm::Vsock vsock;
  std::array<File, 4> sockets;
  drive(input, driver, vsock, [&] {
    const uint8_t choice = input.take();
    File& socket = sockets[choice / 8 % sockets.size()];
    if (choice % 8 == 0) {
      auto pair = make_socket_pair();
      socket = std::move(pair.first);
      vsock.connect(1, std::move(pair.second));
    } else if (choice % 8 == 1) {
      const Bytes data = input.take_some();
      data.empty() ? ::shutdown(socket.get(), SHUT_WR)
                   : ::send(socket.get(), data.data(), data.size(), MSG_DONTWAIT);
    } else if (choice % 8 < 4) {
      driver.offer(0, {{{}, input.take() + 1U}});
    } else if (choice % 8 < 7) {
      const vmm::VsockHeader header{vmm::Vsock::kGuestAddress,
                                    vmm::Vsock::kHostAddress,
                                    1,
                                    input.take() % 8U,
                                    input.take(),
                                    VIRTIO_VSOCK_TYPE_STREAM,
                                    input.take(),
                                    input.take(),
                                    input.take<uint32_t>(),
                                    input.take<uint32_t>()};
      driver.offer(1, {{object_bytes(header)}, {input.take_some()}});
    } else {
      driver.offer(1, {{input.take_some()}});
    }
  });
}

}  // namespace ramet::fuzz
