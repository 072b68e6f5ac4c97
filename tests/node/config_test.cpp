#include "ramet/node/config/config.h"
#include "ramet/node/config/units.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

Config parse(const std::string& text) {
  const TemporaryDirectory home;
  std::ofstream(home / "ramet.toml") << text;
  return load_config(home.path(), {});
}

std::string complaint(const std::string& text) {
  return failure_of([&] { parse(text); }).message;
}

TEST_CASE("The commented configuration gives the defaults") {
  const Config documented = load_config("/nowhere", RAMET_SOURCE_DIR "/config/ramet.toml");
  const Config defaults;
  CHECK(to_toml(documented.node, documented.cluster, documented.log_level) ==
        to_toml(defaults.node, defaults.cluster, defaults.log_level));
  CHECK(documented.mode == defaults.mode);
  CHECK(documented.image == defaults.image);
  CHECK(documented.node.kvm_device == defaults.node.kvm_device);
  CHECK(documented.emulated_memory_bytes == defaults.emulated_memory_bytes);
  CHECK(documented.emulated_store_bytes == defaults.emulated_store_bytes);
}

TEST_CASE("A mistake in the configuration is named, with its line") {
  CHECK(complaint("[defaults]\n\ncpu = 2") == containing("line 3: unknown key 'cpu' in [defaults]"));
  CHECK(complaint("\n[Defaults]") == containing("line 2: unknown section [Defaults]"));
  CHECK(complaint("cpus = 2") == containing("line 1: unknown key 'cpus'"));
  CHECK(complaint("[defaults]\ncpus = 0") == containing("line 2: bad value for defaults.cpus"));
  CHECK(complaint("[defaults]\ncpus = 1.5") == containing("whole number"));
  CHECK(complaint("[defaults]\nmemory = 'lots'") == containing("'lots' is not a size"));
  CHECK(complaint("[defaults]\nmemory = '1M'") == containing("from 128 MiB"));
  CHECK(complaint("[admission]\novercommit = nan") == containing("line 2"));
  CHECK(complaint("[host]\nmode = 'KVM'") == containing(R"(one of "auto", "emulated", "kvm")"));
  CHECK(complaint("[guest]\nkernel = 'missing'") == containing("there is no file"));
  CHECK(complaint("[api]\nlisten = '127.0.0.1:70000'") == containing("line 2: bad value for api.listen"));
  CHECK(complaint("[api]\nlisten = '127.0.0.1:7400'") ==
        containing("line 2: api.listen needs api.certificate"));
  CHECK(complaint("[log]\nlevel = info") == containing("line 2"));
  CHECK(complaint("\xff\xfe[") == containing("UTF-16"));
}

TEST_CASE("Other images are recipes' names or paths, each with a name of its own") {
  const TemporaryDirectory images;
  fs::create_directory(images / "small");
  const std::string list = concat("[guest]\nother_images = [", images / "small/", ",\n");
  CHECK(parse(list + "'large']").other_images == Words{images / "small", "large"});
  CHECK(complaint(list + "'small']") == containing("line 3: bad value for guest.other_images: two images"));
  CHECK(complaint(list + "'./missing']") == containing("there is no file"));
}

TEST_CASE("Settings for images, specs and git survive being written and read") {
  const TemporaryDirectory image;
  NodeSettings settings = parse(
                              "[guest]\nname = 'base'\nkernel = '/dev/null'\n[git]\nca_file = '/dev/null'\n"
                              "[deadlines]\nstep = '1s'\nhealth = '2s'\ngit = '3s'")
                              .node;
  settings.other_images[image.path().filename()] = image.path();
  const Config copy = parse(to_toml(settings, {}, spdlog::level::info));
  CHECK(copy.node.image_name == "base");
  CHECK(copy.other_images == Words{image.path()});
  CHECK(copy.node.git_ca_file == "/dev/null");
  CHECK(copy.node.deadlines.step.count() == 1000);
  CHECK(copy.node.deadlines.health.count() == 2000);
  CHECK(copy.node.deadlines.git.count() == 3000);
}

TEST_CASE("A configuration reads the same with a byte order mark and CRLF") {
  CHECK(parse("\xef\xbb\xbf\r\n[defaults]\r\n\r\nmemory = \"1g\"  \r\n").node.default_memory_bytes == kGiB);
}

TEST_CASE("Quantities are read as people write them") {
  CHECK(parse_size("512M") == 512 * kMiB);
  CHECK(parse_size("1.5 GiB") == 1536 * kMiB);
  CHECK(parse_size("010m") == 10 * kMiB);
  CHECK(parse_duration("1.5s").count() == 1500);
  CHECK(parse_duration("2").count() == 2000);
  CHECK(parse_duration("0.1ms").count() == 1);
  for (const std::string bad : {"", "-1", "G", "1X", "1e3", "inf", "99999999999999T"}) {
    CAPTURE(bad);
    CHECK(failure_of([&] { parse_size(bad); }).code == ErrorCode::INVALID_ARGUMENT);
    CHECK(failure_of([&] { parse_duration(bad); }).code == ErrorCode::INVALID_ARGUMENT);
    CHECK(failure_of([&] { parse_count(bad); }).code == ErrorCode::INVALID_ARGUMENT);
  }
}

}  // namespace
}  // namespace ramet::testing
