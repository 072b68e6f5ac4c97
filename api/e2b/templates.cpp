#include "ramet/api/e2b/templates.h"

#include <boost/uuid/random_generator.hpp>
#include <boost/uuid/uuid_io.hpp>

#include "guest_scripts.h"
#include "ramet/api/e2b/scripts.h"
#include "ramet/api/specs/temporary_vm.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::e2b {
namespace {

constexpr const char* kInterpreterTemplate = "code-interpreter-v1";
constexpr const char* kInterpreterPath = "/usr/local/lib/ramet/code_interpreter.py";
constexpr uint64_t kInterpreterMemoryBytes = kGiB;
constexpr std::chrono::milliseconds kLongestBuild = std::chrono::hours(2);

// The labels of a snapshot. They are a stored format.
constexpr const char* kNameLabel = "e2b/template";
constexpr const char* kTagLabel = "e2b/tag";
constexpr const char* kBuildLabel = "e2b/build";
constexpr const char* kSandboxLabel = "e2b/sandbox";
constexpr const char* kUserLabel = "e2b/user";
constexpr const char* kDirectoryLabel = "e2b/directory";

// The steps are cached for each tenant, so only its first sandbox waits for them.
Message<api::VmSpec> spec_of_image(const std::string& image, const std::vector<const char*>& steps) {
  return Message<api::VmSpec>::build([&](api::VmSpec::Builder spec) {
    spec.setImage(image);
    spec.getBuildEgress().initValue().setOpen();
    auto recipe = spec.initRecipe();
    // This step also installs what lets services read the sandbox's variables.
    fill_variables(recipe.initEnvironment(1), {{"E2B_SANDBOX", "true"}});
    auto setup = recipe.initSetup(steps.size());
    for (unsigned index = 0; index < steps.size(); ++index) {
      setup[index].setScript(as_spec_step(steps[index]));
    }
  });
}

Message<api::VmSpec> spec_of_base(const std::string& image) {
  return spec_of_image(image, {"prepare_base"});
}

Message<api::VmSpec> spec_of_interpreter(const std::string& image) {
  return spec_of_image(image, {"prepare_base", "install_jupyter"}).with([](api::VmSpec::Builder spec) {
    spec.getMemory().setBytes(kInterpreterMemoryBytes);
    auto file = spec.getRecipe().initFiles(1)[0];
    file.setPath(kInterpreterPath);
    file.setContent(data_of(bytes_of(std::string_view(kCodeInterpreterScript))));
    auto server = spec.getRecipe().initDevServer();
    server.setCommand(concat("exec /usr/bin/python3 ", kInterpreterPath));
    server.setPort(kInterpreterPort);
    server.setHealthPath("/health");
  });
}

Template template_of(api::SnapshotInfo::Reader snapshot) {
  return {Message<api::VmSpec>::build([&](auto spec) { spec.setSnapshot(snapshot.getId()); }),
          Edition::of(snapshot).defaults};
}

kj::Promise<std::optional<Message<api::SnapshotInfo>>> find_snapshot(api::Tenant::Client& tenant,
                                                                     const std::string& id_or_name) {
  using Found = std::optional<Message<api::SnapshotInfo>>;
  auto request = tenant.getSnapshotRequest();
  request.setIdOrName(id_or_name);
  return request.send().getSnapshot().infoRequest().send().then(
      [](auto found) { return Found(found.getInfo()); },
      [](kj::Exception&& failure) {
        if (to_failure(failure).code != ErrorCode::NOT_FOUND) {
          kj::throwFatalException(kj::mv(failure));
        }
        return Found();
      });
}

bool is_word(std::string_view text, std::string_view signs) {
  constexpr size_t kMaxBytes = 128;
  return !text.empty() && text.size() <= kMaxBytes && std::ranges::all_of(text, [&](unsigned char letter) {
    return (letter < 0x80 && std::isalnum(letter) != 0) ||
           signs.find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

}  // namespace

bool is_built_in(std::string_view name) {
  return name == kBaseTemplate || name == kInterpreterTemplate;
}

TemplateName TemplateName::parse(const std::string& text) {
  std::string_view rest = text;
  const std::string_view name = take_field(rest, ':');
  return {std::string(name), std::string(rest)};
}

void TemplateName::require_valid() const {
  if (!is_word(name, "._-/") || (!tag.empty() && !is_word(tag, "._-"))) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text()),
         "' can't be a template's name and tag: each has up to 128 letters, digits and any of ._-");
  }
  if (is_built_in(name) || is_whole_id(SnapshotKind::kPrefix, name)) {
    fail(ErrorCode::INVALID_ARGUMENT, "the name '", name, "' is taken by a built-in template or a snapshot");
  }
}

Edition Edition::of(api::SnapshotInfo::Reader snapshot) {
  TextMap labels = to_map(snapshot.getLabels());
  return {{labels[kNameLabel], labels[kTagLabel]},
          labels[kBuildLabel],
          labels[kSandboxLabel],
          {labels[kUserLabel], labels[kDirectoryLabel]}};
}

TextMap Edition::labels() const {
  TextMap labels = {own_label(),
                    {kNameLabel, name.name},
                    {kTagLabel, name.tag},
                    {kBuildLabel, build},
                    {kSandboxLabel, sandbox},
                    {kUserLabel, defaults.user},
                    {kDirectoryLabel, defaults.directory}};
  std::erase_if(labels, [](const auto& label) { return label.second.empty(); });
  return labels;
}

Async<Snapshots> find_editions(api::Tenant::Client tenant, TemplateName name) {
  Snapshots found;
  TextMap labels;
  labels[kNameLabel] = name.name;
  std::string cursor;
  while (is_word(name.name, "._-/")) {
    auto request = tenant.listSnapshotsRequest();
    request.setCursor(cursor);
    request.setLimit(api::MAX_PAGE_SIZE);
    fill_labels(request.initLabels(labels.size()), labels);
    auto page = co_await request.send();
    for (const auto snapshot : page.getSnapshots()) {
      if (const Edition edition = Edition::of(snapshot);
          name.tag.empty() || name.tag == edition.name.tag || name.tag == edition.build) {
        found.emplace_back(snapshot);
      }
    }
    if (cursor = page.getNextCursor(); cursor.empty()) {
      break;
    }
  }
  co_return found;
}

Async<void> delete_snapshots(api::Tenant::Client tenant, Snapshots snapshots) {
  for (const Message<api::SnapshotInfo>& snapshot : snapshots) {
    auto request = tenant.getSnapshotRequest();
    request.setIdOrName(snapshot->getId());
    auto deleting = done(request.send().getSnapshot().deleteRequest().send());
    const std::optional<Failure> failure = co_await failure_in(kj::mv(deleting));
    if (failure && failure->code != ErrorCode::NOT_FOUND) {
      fail(failure->code, failure->message);
    }
  }
}

Async<Message<api::SnapshotInfo>> store_edition(api::Tenant::Client tenant, api::Vm::Client vm,
                                                Edition edition) {
  if (!edition.name.name.empty() && edition.name.tag.empty()) {
    edition.name.tag = kDefaultTag;
  }
  Snapshots earlier = co_await find_editions(tenant, edition.name);
  std::erase_if(earlier,
                [&](const auto& snapshot) { return Edition::of(*snapshot).name.tag != edition.name.tag; });
  auto request = vm.snapshotRequest();
  const TextMap labels = edition.labels();
  fill_labels(request.initLabels(labels.size()), labels);
  auto taken = co_await request.send();
  co_await delete_snapshots(tenant, earlier);
  co_return Message<api::SnapshotInfo>(taken.getInfo());
}

Async<void> store_under_tags(api::Tenant::Client tenant, api::Vm::Client vm, Edition edition,
                             std::vector<std::string> tags) {
  co_await vm.suspendRequest().send();
  for (const std::string& tag : tags) {
    edition.name.tag = tag;
    co_await store_edition(tenant, vm, edition);
  }
}

Async<std::optional<Message<api::ImageInfo>>> find_image(api::Tenant::Client tenant, std::string name) {
  std::string cursor;
  do {
    auto request = tenant.listImagesRequest();
    request.setCursor(cursor);
    auto page = co_await request.send();
    for (const auto image : page.getImages()) {
      if (view(image.getName()) == name) {
        co_return Message<api::ImageInfo>(image);
      }
    }
    cursor = page.getNextCursor();
  } while (!cursor.empty());
  co_return std::nullopt;
}

Async<Template> find_template(Options options, api::Tenant::Client tenant, std::string id) {
  if (id.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "the request lacks its templateID");
  }
  TemplateName name = TemplateName::parse(id);
  name.tag = name.tag.empty() ? kDefaultTag : name.tag;
  Template found;
  found.defaults.user = kDefaultUser;
  if (is_built_in(name.name) && name.tag == kDefaultTag) {
    found.spec =
        name.name == kBaseTemplate ? spec_of_base(options.image) : spec_of_interpreter(options.image);
    co_return found;
  }
  if (!is_whole_id(SnapshotKind::kPrefix, id)) {
    if (const Snapshots editions = co_await find_editions(tenant, name); !editions.empty()) {
      co_return template_of(*editions.back());
    }
  }
  if (const auto snapshot = co_await find_snapshot(tenant, id); snapshot) {
    co_return template_of(**snapshot);
  }
  if (const auto image = co_await find_image(tenant, id); !image) {
    fail(ErrorCode::NOT_FOUND, "template '", printable(id), "' not found");
  }
  co_return template_of_image(id);
}

Template template_of_image(const std::string& name) {
  return {spec_of_image(name, {"prepare"}), {kDefaultUser, ""}};
}

void take_size(Fields& request, api::VmSpec::Builder spec) {
  if (const std::optional<uint32_t> count = request.number("cpuCount")) {
    spec.getCpus().setCount(*count);
  }
  if (const std::optional<uint32_t> mebibytes = request.number("memoryMB")) {
    spec.getMemory().setBytes(*mebibytes * kMiB);
  }
}

std::vector<std::string> take_tags(Fields& request, const std::string& name) {
  constexpr size_t kMaxTags = 32;
  std::vector<std::string> tags = request.texts("tags");
  if (tags.size() > kMaxTags || std::ranges::count(tags, "") > 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "give up to ", kMaxTags, " tags, of which none is empty");
  }
  for (const std::string& tag : tags) {
    TemplateName{name, tag}.require_valid();
  }
  return tags;
}

Async<void> then_delete(api::Vm::Client vm, kj::Promise<void>&& work) {
  const std::optional<Failure> failure = co_await failure_in(kj::mv(work));
  auto deleting = failure_in(done(vm.deleteRequest().send()));
  co_await kj::mv(deleting);
  if (failure) {
    fail(failure->code, failure->message);
  }
}

void make_temporary(api::VmSpec::Builder spec) {
  label_as_build(spec);
  spec.getPolicy().getIdleTimeout().setMillis(0);
  spec.getPolicy().getLifetime().setMillis(kLongestBuild.count());
  spec.getPolicy().getEgress().initValue().setOpen();
}

std::string new_build_id() {
  return boost::uuids::to_string(boost::uuids::random_generator()());
}

}  // namespace ramet::e2b
