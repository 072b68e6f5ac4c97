#include <sys/resource.h>

#include "ramet/storage/layers/disk.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using storage::Disk;
using storage::Layer;
using storage::LayerStack;

Layer new_layer(const fs::path& path) {
  return Layer::create(path.filename(), File::open(path, O_RDWR | O_CREAT | O_EXCL));
}

Layer open_layer(const fs::path& path) {
  return Layer::open(path.filename(), File::open(path));
}

std::string contents(const Disk& disk) {
  std::vector<uint8_t> bytes(disk.size_bytes());
  disk.read(0, bytes);
  return std::string(view(bytes));
}

void flip_byte(const fs::path& path, uint64_t offset) {
  const File file = File::open(path, O_RDWR);
  uint8_t byte = 0;
  file.read_at(offset, writable_object_bytes(byte));
  byte ^= 1;
  file.write_at(offset, object_bytes(byte));
}

TEST_CASE("A disk reads back its writes, and each cut stays as it was") {
  const uint64_t seed = GENERATE(1, 2, 3, 4, 5);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const TemporaryDirectory directory;
  constexpr uint64_t kSize = 64 * kPageBytes;
  Disk disk(kSize, {}, new_layer(directory / "0"));
  std::string model(kSize, 0);
  std::vector<std::string> cuts;

  for (int layer = 1; layer <= 8; ++layer) {
    for (int write = 0; write < 6; ++write) {
      const uint64_t offset = random() % kSize;
      const std::string data = random_text(1 + random() % std::min(kSize - offset, 5 * kPageBytes), random());
      disk.write(offset, bytes_of(std::string_view(data)));
      model.replace(offset, data.size(), data);
      REQUIRE((contents(disk) == model));
    }
    disk.cut(new_layer(directory / std::to_string(layer)));
    cuts.push_back(model);
  }
  disk.flush();

  for (size_t depth = 0; depth < cuts.size(); ++depth) {
    LayerStack stack;
    for (size_t layer = 0; layer <= depth; ++layer) {
      stack.push(open_layer(directory / std::to_string(layer)));
    }
    const Disk reopened(kSize, std::move(stack), new_layer(directory / concat("top", depth)));
    CHECK((contents(reopened) == cuts[depth]));
  }
}

TEST_CASE("A disk of scattered layers is right in whatever order its regions are first used") {
  const uint64_t seed = GENERATE(1, 2, 3);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const TemporaryDirectory directory;
  constexpr uint64_t kPages = 4096;
  std::string model(kPages * kPageBytes, 0);
  const auto open_layers = [&](int count) {
    LayerStack stack;
    for (int layer = 0; layer < count; ++layer) {
      stack.push(open_layer(directory / std::to_string(layer)));
    }
    return stack;
  };

  for (int layer = 0; layer < 6; ++layer) {
    Disk disk(model.size(), open_layers(layer), new_layer(directory / std::to_string(layer)));
    for (int step = 0; step < (layer % 3 == 1 ? 10 : 800); ++step) {
      const uint64_t offset = random() % (kPages - 2) * kPageBytes;
      std::vector<uint8_t> pages((1 + random() % 2) * kPageBytes, random() % 4);
      if (step % 4 != 0) {
        disk.write(offset, pages);
        model.replace(offset, pages.size(), view(pages));
        continue;
      }
      if (!disk.read_if_cached(offset, pages)) {
        disk.read(offset, pages);
      }
      REQUIRE((view(pages) == model.substr(offset, pages.size())));
    }
    if (layer == 4) {
      disk.replace_below("3", open_layers(3));
    }
    REQUIRE((contents(disk) == model));
    std::move(disk).into_shared().seal_and_sync();
    CHECK(open_layer(directory / std::to_string(layer)).has_large_index() == (layer % 3 != 1));
  }
}

TEST_CASE("Damage anywhere in a large index is found, at the latest when its extents are needed") {
  const TemporaryDirectory directory;
  constexpr uint32_t kExtents = 600;
  Layer layer = new_layer(directory / "layer");
  for (uint32_t index = 0; index < kExtents; ++index) {
    layer.append_zeros(2 * index, 1);
  }
  layer.seal_and_sync();
  // The header's fields, and all from the first extent on.
  for (const auto& [start, end] : {std::pair<uint64_t, uint64_t>{12, 24},
                                   {32, 48},
                                   {kPageBytes + 32, fs::file_size(directory / "layer")}}) {
    for (uint64_t offset = start; offset < end; offset += 3) {
      CAPTURE(offset);
      flip_byte(directory / "layer", offset);
      REQUIRE(failure_of([&] { open_layer(directory / "layer").verify(); }).code == ErrorCode::CORRUPT);
      flip_byte(directory / "layer", offset);
    }
  }
  CHECK(open_layer(directory / "layer").extents().size() == kExtents);
}

TEST_CASE("A layer whose writer has died holds all that was flushed, and no later page") {
  const uint64_t seed = GENERATE(1, 2, 3);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const TemporaryDirectory directory;
  constexpr uint64_t kPages = 2048;
  std::string model(kPages * kPageBytes, 1);
  LayerStack base;
  base.push(new_layer(directory / "base"));
  base.write(0, bytes_of(std::string_view(model)));
  Disk disk(model.size(), std::move(base), new_layer(directory / "top"));
  // Enough separate pages for a journal of several slots.
  for (int change = 0; change < 1500; ++change) {
    const uint64_t offset = (1 + random() % (kPages - 1)) * kPageBytes;
    const std::string page = change % 5 == 0 ? std::string(kPageBytes, 0) : random_text(kPageBytes, random());
    disk.write(offset, bytes_of(std::string_view(page)));
    model.replace(offset, kPageBytes, page);
    if (random() % 400 == 0) {
      disk.flush();
    }
  }
  disk.flush();
  disk.write(0, bytes_of(std::string_view(random_text(kPageBytes, 1))));

  CHECK(failure_of([&] { open_layer(directory / "top"); }).message == containing("never finished"));
  Layer::salvage("top", File::open(directory / "top", O_RDWR)).seal_and_sync();
  LayerStack stack;
  stack.push(open_layer(directory / "base"));
  stack.push(open_layer(directory / "top"));
  const Disk salvaged(model.size(), std::move(stack), new_layer(directory / "next"));
  CHECK((contents(salvaged) == model));
}

TEST_CASE("Zeros and trimmed pages take no space, and writing them again takes no new slot") {
  const TemporaryDirectory directory;
  Disk disk(16 * kMiB, {}, new_layer(directory / "top"));
  const File file = File::open(directory / "top");
  disk.write(8 * kMiB, std::vector<uint8_t>(8 * kMiB, 0));
  CHECK(file.size() == 0);
  for (int round = 0; round < 3; ++round) {
    disk.write(0, std::vector<uint8_t>(8 * kMiB, 1));
    CHECK(file.size() == 8 * kMiB + kPageBytes);
    disk.trim(0, 16 * kMiB);
    CHECK(file.allocated_bytes() < 64 * kKiB);
  }
  CHECK((contents(disk) == std::string(16 * kMiB, 0)));
}

TEST_CASE("A write that fails half way leaves pages that can be read") {
  const TemporaryDirectory directory;
  Disk disk(4 * kPageBytes, {}, new_layer(directory / "top"));
  disk.write(0, std::vector<uint8_t>(4 * kPageBytes, 1));
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{Layer::offset_of(2), usual.rlim_max};
  ::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &tight);
  const Failure failure = failure_of([&] { disk.write(0, std::vector<uint8_t>(4 * kPageBytes, 2)); });
  ::setrlimit(RLIMIT_FSIZE, &usual);
  CHECK(failure.message == containing("too large"));
  CHECK((contents(disk) == std::string(2 * kPageBytes, 2) + std::string(2 * kPageBytes, 1)));
}

TEST_CASE("Cutting an idle disk adds no layer") {
  const TemporaryDirectory directory;
  Disk disk(kMiB, {}, new_layer(directory / "first"));
  disk.cut(new_layer(directory / "second"));
  CHECK(disk.top_name() == "first");
}

TEST_CASE("A disk refuses a transfer beyond its end") {
  const TemporaryDirectory directory;
  Disk disk(kPageBytes, {}, new_layer(directory / "top"));
  std::vector<uint8_t> two(2);
  CHECK(failure_of([&] { disk.read(kPageBytes - 1, two); }).code == ErrorCode::INVALID_ARGUMENT);
  CHECK(failure_of([&] { disk.write(UINT64_MAX, two); }).code == ErrorCode::INVALID_ARGUMENT);
}

TEST_CASE("Damage to any part of a layer is found and named") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "victim";
  Layer layer = new_layer(path);
  layer.write(7, bytes_of(std::string_view(random_text(2 * kPageBytes, 1))));
  layer.seal_and_sync();
  open_layer(path).verify();

  ErrorCode expected = ErrorCode::CORRUPT;
  SECTION("its magic number") {
    flip_byte(path, 0);
  }
  SECTION("its version") {
    flip_byte(path, 9);
    expected = ErrorCode::INCOMPATIBLE;
  }
  SECTION("a page") {
    flip_byte(path, Layer::offset_of(1) + 5);
  }
  SECTION("a page's checksum") {
    flip_byte(path, Layer::offset_of(2));
  }
  SECTION("its index") {
    flip_byte(path, fs::file_size(path) - 1);
  }
  SECTION("its length") {
    fs::resize_file(path, fs::file_size(path) - 8);
  }
  const Failure failure = failure_of([&] { open_layer(path).verify(); });
  CHECK(failure.code == expected);
  CHECK(failure.message == containing("victim"));
}

TEST_CASE("A read that may not wait gives a sealed layer's pages, and never a damaged one") {
  const TemporaryDirectory directory;
  constexpr uint32_t kPages = 130;
  const std::string data = random_text(kPages * kPageBytes, 1);
  const File file = File::open(directory / "layer", O_RDWR | O_CREAT);
  auto written = storage::Layer::create("layer", File::duplicate(file.get()));
  written.write(0, bytes_of(std::string_view(data)));
  written.seal_and_sync();
  const auto layer = storage::Layer::open("layer", File::duplicate(file.get()));

  std::vector<uint8_t> pages(70 * kPageBytes);
  if (!holds_or_skips(file.read_cached_at(0, pages), "this filesystem can't read without waiting")) {
    return;
  }
  for (const uint32_t first : {0, 60, 0}) {
    REQUIRE(layer.read_if_cached(first, pages));
    CHECK((view(pages) == std::string_view(data).substr(first * kPageBytes, pages.size())));
  }
  file.write_at(storage::Layer::offset_of(kPages - 1), bytes_of(std::string_view("damage")));
  CHECK(!layer.read_if_cached(60, pages));
}

}  // namespace
}  // namespace ramet::testing
