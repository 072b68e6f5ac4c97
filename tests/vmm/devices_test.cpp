#include <linux/virtio_config.h>
#include <sys/socket.h>

#include "ramet/storage/layers/file_capability.h"
#include "ramet/tests/rig/test_node.h"
#include "ramet/tests/testing.h"
#include "ramet/tests/vmm/driver.h"
#include "ramet/vmm/devices/balloon.h"
#include "ramet/vmm/devices/block.h"
#include "ramet/vmm/devices/entropy.h"
#include "ramet/vmm/devices/serial.h"
#include "ramet/vmm/devices/virtio_mmio.h"
#include "ramet/vmm/devices/vsock.h"

namespace ramet::testing {
namespace {

using vmm::VsockHeader;

storage::Disk make_disk(const TemporaryDirectory& directory) {
  return {kMiB, {}, storage::Layer::create("top", File::open(directory / "top", O_RDWR | O_CREAT))};
}

TEST_CASE("A virtqueue refuses what no honest driver gives") {
  Driver driver;
  SECTION("a loop") {
    driver.offer(0, {{kData, 1, kNext, 0}});
  }
  SECTION("a buffer outside RAM") {
    driver.offer(0, {{4 * kMiB - 1, 2}});
  }
  SECTION("a descriptor outside the table") {
    driver.offer(0, {{kData, 1, kNext, kQueueSize}});
  }
  SECTION("an indirect table that holds itself") {
    driver.offer(0, {{0, sizeof(Descriptor), kIndirect}});
  }
  SECTION("more requests than fit") {
    driver.memory.write(kPageBytes + 2, object_bytes(uint16_t{kQueueSize + 1}));
  }
  SECTION("a size of zero") {
    driver.queues[0].setup().size = 0;
  }
  CHECK(failure_of([&] { driver.queues[0].pop(); }).code == ErrorCode::GUEST_FAILED);
}

TEST_CASE("Devices fail cleanly on random requests") {
  const uint64_t seed = GENERATE(1, 2, 3);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const TemporaryDirectory directory;
  storage::Disk disk = make_disk(directory);
  vmm::DiskBudget budget;
  budget.set({}, UINT64_MAX, 0);
  vmm::Gate gate;
  gate.open();
  vmm::Block block(disk, budget, gate);
  vmm::Entropy entropy;
  vmm::Vsock vsock;
  int served = 0;
  for (int round = 0; round < 300; ++round) {
    Driver driver;
    for (uint8_t& byte : driver.memory.at(kData, 256)) {
      byte = random() % 4 == 0 ? random() % 6 : 0;
    }
    for (size_t queue = 0; queue < 2; ++queue) {
      std::vector<Descriptor> chain(4);
      for (Descriptor& descriptor : chain) {
        descriptor = {random() % 16 == 0 ? random() : kData + random() % 128,
                      static_cast<uint32_t>(random() % 600), static_cast<uint16_t>(random() % 5),
                      static_cast<uint16_t>(random() % 4)};
      }
      driver.offer(queue, chain);
    }
    vmm::VirtioDevice& device = *std::array<vmm::VirtioDevice*, 3>{&block, &entropy, &vsock}[round % 3];
    const Failure failure = failure_of([&] { device.work(driver.queues); });
    REQUIRE((failure.message.empty() || failure.code == ErrorCode::GUEST_FAILED));
    served += driver.completed(0) + driver.completed(1);
    block.reset();  // Its requests in flight lie in this driver's RAM.
  }
  CHECK(served > 0);
}

TEST_CASE("The balloon frees the whole pages that the guest reports") {
  Driver driver;
  vmm::Balloon balloon(driver.memory);
  driver.memory.write(kData, std::vector<uint8_t>(3 * kPageBytes, 1));
  driver.offer(2, {{kData + 1, 3 * kPageBytes - 2, kWritable}});
  balloon.work(driver.queues);
  CHECK(driver.completed(2) == 1);
  const Bytes pages = driver.memory.at(kData, 3 * kPageBytes);
  CHECK(std::count(pages.begin(), pages.end(), 0) == kPageBytes);
  CHECK(pages[kPageBytes] == 0);
}

struct VsockDriver : Driver {
  VsockHeader receive(vmm::Vsock& device) {
    memory.write(kData, object_bytes(VsockHeader{}));
    offer(0, {{kData, 4096, kWritable}});
    device.work(queues);
    return memory.load<VsockHeader>(kData);
  }

  void send(vmm::Vsock& device, uint32_t host_port, uint16_t operation, uint32_t size = 0) {
    const VsockHeader header{3, 2, 700, host_port, size, VIRTIO_VSOCK_TYPE_STREAM, operation, 0, 4, 0};
    memory.write(2 * kMiB, object_bytes(header));
    offer(1, {{2 * kMiB, static_cast<uint32_t>(sizeof header + size)}});
    device.work(queues);
  }
};

TEST_CASE("vsock keeps both sides to their credit") {
  vmm::Vsock vsock;
  VsockDriver driver;
  auto [ours, theirs] = make_socket_pair();
  vsock.connect(700, std::move(theirs));
  const VsockHeader request = driver.receive(vsock);
  REQUIRE(+request.op == VIRTIO_VSOCK_OP_REQUEST);
  driver.send(vsock, request.src_port, VIRTIO_VSOCK_OP_RESPONSE);

  REQUIRE(::send(ours.get(), "0123456789", 10, 0) == 10);
  CHECK(+driver.receive(vsock).len == 4);

  driver.send(vsock, request.src_port, VIRTIO_VSOCK_OP_RW, vmm::VsockConnection::kBufferBytes + 1);
  CHECK(+driver.receive(vsock).op == VIRTIO_VSOCK_OP_RST);
}

TEST_CASE("vsock refuses the guest's own connections, and a restore resets the open ones") {
  vmm::Vsock vsock;
  VsockDriver driver;
  driver.send(vsock, 22, VIRTIO_VSOCK_OP_REQUEST);
  CHECK(+driver.receive(vsock).op == VIRTIO_VSOCK_OP_RST);

  auto [ours, theirs] = make_socket_pair();
  vsock.connect(700, std::move(theirs));
  const uint32_t port = driver.receive(vsock).src_port;
  const auto state = Message<saved::Virtio>::build([&](auto root) { vsock.save(root.getDevice()); });

  vmm::Vsock restored;
  restored.restore(state->getDevice());
  const VsockHeader reset = driver.receive(restored);
  CHECK(+reset.op == VIRTIO_VSOCK_OP_RST);
  CHECK(+reset.src_port == port);
  auto second = make_socket_pair();
  restored.connect(700, std::move(second.first));
  CHECK(+driver.receive(restored).src_port != port);
}

TEST_CASE("vsock interrupts for each packet that it gives, and for every eighth that it takes") {
  vmm::Vsock vsock;
  VsockDriver driver;
  vmm::Virtqueue& sent = driver.queues[1];
  sent.setup().size = vmm::Virtqueue::kMaxSize;
  for (int packet = 1; packet <= 16; ++packet) {
    driver.send(vsock, 22, VIRTIO_VSOCK_OP_REQUEST);
    CHECK(sent.take_interrupt(false) == (packet % 8 == 0));
    CHECK(sent.owes_interrupt() == (packet % 8 != 0));
    driver.receive(vsock);
    CHECK(driver.queues[0].take_interrupt(false));
  }
}

TEST_CASE("vsock interrupts at once for a large packet, whose sender may wait until that is freed") {
  vmm::Vsock vsock;
  VsockDriver driver;
  vmm::Virtqueue& sent = driver.queues[1];
  sent.setup().size = vmm::Virtqueue::kMaxSize;
  for (const auto& [size_bytes, interrupts] : std::initializer_list<std::pair<uint32_t, bool>>{
           {64 * kKiB, true}, {100, false}, {10 * kKiB, false}, {10 * kKiB, true}, {100, false}}) {
    driver.send(vsock, 22, VIRTIO_VSOCK_OP_RW, size_bytes);
    CHECK(sent.take_interrupt(false) == interrupts);
  }
}

TEST_CASE("An interrupt that was held back at a save comes at the restore") {
  vmm::Vsock vsock;
  Driver driver;
  driver.queues[1].setup().size = vmm::Virtqueue::kMaxSize;
  driver.offer(1, {{kData, sizeof(VsockHeader)}});
  std::atomic<int> interrupts = 0;
  const auto count = [&](bool raised) { interrupts += raised ? 1 : 0; };
  vmm::Gate gate;
  vmm::VirtioMmio transport(vsock, driver.memory, count);
  const auto save = [&] { return Message<saved::Virtio>::build([&](auto root) { transport.save(root); }); };
  transport.restore(*save().with([&](auto root) {
    root.setStatus(VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
    driver.queues[1].save(root.getQueues()[1]);
  }));
  KJ_DEFER(gate.dismiss());
  transport.start(gate);
  gate.open();
  eventually("the packet was taken", [&] { return save()->getQueues()[1].getNextUsed() == 1; });
  CHECK(interrupts == 0);

  vmm::Vsock copy;
  vmm::VirtioMmio(copy, driver.memory, count).restore(*save());
  CHECK(interrupts == 1);
}

TEST_CASE("The serial port bounds its input, and its log takes bounded space") {
  const TemporaryDirectory directory;
  vmm::ConsoleLog log(File::open(directory / "log", O_RDWR | O_CREAT), {});
  bool raised = false;
  vmm::Serial serial(log, [&](bool level) { raised = level; });
  serial.write(1, 1);
  serial.type(bytes_of(std::string_view("x")));
  CHECK(raised);
  CHECK(failure_of([&] { serial.type(std::vector<uint8_t>(4096)); }).code == ErrorCode::UNAVAILABLE);
  CHECK(serial.read(0) == 'x');
  CHECK(!raised);

  for (int megabyte = 0; megabyte < 10; ++megabyte) {
    log.append(std::vector<uint8_t>(kMiB, 'a'));
  }
  CHECK(::lseek(log.file().get(), 0, SEEK_DATA) >= static_cast<off_t>(7 * kMiB));
  CHECK(log.scrollback().size() == vmm::ConsoleLog::kScrollbackBytes);
}

}  // namespace
}  // namespace ramet::testing
