#include "ramet/api/images/image_order.h"

#include <nlohmann/json.hpp>

#include "ramet/actors/guest/process.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/api/access/digest.h"
#include "ramet/api/specs/temporary_vm.h"

namespace ramet {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kBuildMemoryBytes = 2 * kGiB;
constexpr uint64_t kMaxSourceBytes = 256 * kKiB;

// What is shown of the image's own texts. The guest gets them whole.
constexpr size_t kMaxShownBytes = 1024;
constexpr size_t kMaxShownWords = 64;

void require_valid_source(api::ImageSource::Reader source) {
  if (source.totalSize().wordCount * sizeof(capnp::word) > kMaxSourceBytes ||
      source.getLogins().size() > api::MAX_REGISTRY_LOGINS) {
    fail(ErrorCode::INVALID_ARGUMENT, "an image's source may have ", api::MAX_REGISTRY_LOGINS,
         " logins, and ", format_bytes(kMaxSourceBytes), " with its arguments");
  }
  if (source.isReference()) {
    require_valid_image_name("an image's reference", source.getReference());
  } else if (source.isDockerfile()) {
    require_no_nul("a Dockerfile's path", source.getDockerfile().getPath());
    require_no_nul("a stage's name", source.getDockerfile().getTarget());
    for (const auto argument : source.getDockerfile().getArguments()) {
      require_no_nul("a build argument", argument.getName());
      require_no_nul("a build argument", argument.getValue());
    }
  } else if (!source.isArchive()) {
    fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that source of an image");
  }
}

Message<api::VmSpec> worker_for(const Services& services, api::Tenant::AddImageParams::Reader params) {
  const NodeSettings& settings = services.settings;
  const auto source = params.getSource();
  const uint64_t usual_memory_bytes =
      source.isDockerfile() ? kBuildMemoryBytes : settings.default_memory_bytes;
  // The input, the cache, a build's stages and the filesystem that comes out all lie on it at once.
  const uint64_t disk_bytes =
      (8 * settings.max_image_bytes + services.guests.front().root_bytes) / kGiB * kGiB + 2 * kGiB;
  return Message<api::VmSpec>::build([&](api::VmSpec::Builder spec) {
    spec.getCpus().setCount(source.getCpus() != 0 ? source.getCpus() : settings.default_cpus);
    spec.getMemory().setBytes(source.getMemoryBytes() != 0 ? source.getMemoryBytes() : usual_memory_bytes);
    spec.getDisk().setBytes(std::min(disk_bytes, api::MAX_DISK_BYTES));
    label_as_build(spec);
    auto policy = spec.initPolicy();
    policy.getIdleTimeout().setMillis(0);
    if (source.isArchive()) {
      policy.getEgress().initValue().setNone();
    } else if (params.hasEgress()) {
      policy.getEgress().setValue(params.getEgress());
    } else {
      policy.getEgress().initValue().setOpen();
    }
  });
}

std::string shown(const Json& text) {
  return printable(text.get<std::string>().substr(0, kMaxShownBytes));
}

}  // namespace

ImageOrder::ImageOrder(const Services& services, std::string tenant,
                       api::Tenant::AddImageParams::Reader params)
    : tenant_(std::move(tenant)),
      name_(params.getName()),
      source_(params.getSource()),
      worker_(worker_for(services, params)),
      most_bytes_(std::min(services.settings.max_image_bytes, services.storage_limit(tenant_))) {
  require_valid_image_name("an image's name", params.getName());
  if (services.find_own_guest(name_) != nullptr) {
    fail(ErrorCode::ALREADY_EXISTS, "the node has an image of its own with the name '", name_, "'");
  }
  require_valid_source(*source_);
  std::ignore = resolve_traits(services, tenant_, *worker_);
}

std::string ImageOrder::identity() const {
  return concat(tenant_, "/", name_, " ", sha256_hex(concat(view(source_.bytes()), view(worker_.bytes()))));
}

Message<msg::Create> ImageOrder::worker_request(const Services& services) const {
  const std::string hash = cache_hash(services);
  return Message<msg::Create>::build([&](auto root) {
    root.setSpec(*worker_);
    root.initResult().setTenant(tenant_);
    root.setCached(services.catalog.find_cached_step(tenant_, hash) ? hash : "");
  });
}

std::string ImageOrder::cache_hash(const Services& services) const {
  return sha256_hex(concat("images ", services.guests.front().edition(services.settings.cpu_kind()), " ",
                           worker_->getCpus().getCount(), " ", worker_->getMemory().getBytes(), " ",
                           worker_->getDisk().getBytes()));
}

std::string ImageOrder::to_json(const Services& services) const {
  const fs::path& authorities = services.settings.git_ca_file;
  Json order = {{"kind", "archive"},
                {"limit", most_bytes_},
                {"insecure", source_->getInsecure()},
                {"authorities", authorities.empty() ? "" : read_file(authorities)},
                {"logins", Json::array()}};
  for (const auto login : source_->getLogins()) {
    order["logins"].push_back({{"registry", view(login.getRegistry())},
                               {"username", view(login.getUsername())},
                               {"password", view(login.getPassword())}});
  }
  if (source_->isReference()) {
    order.update({{"kind", "reference"}, {"reference", view(source_->getReference())}});
  } else if (source_->isDockerfile()) {
    const auto dockerfile = source_->getDockerfile();
    order.update({{"kind", "dockerfile"},
                  {"path", view(dockerfile.getPath())},
                  {"target", view(dockerfile.getTarget())},
                  {"arguments", Json::array()}});
    for (const auto argument : dockerfile.getArguments()) {
      order["arguments"].push_back(Json::array({view(argument.getName()), view(argument.getValue())}));
    }
  }
  return order.dump(-1, ' ', true, Json::error_handler_t::replace);
}

ImageOrder::Prepared ImageOrder::parse_description(const std::string& text) const {
  try {
    const Json described = Json::parse(text);
    const Json& entrypoint = described.at("entrypoint");
    return {shown(described.at("id")), Message<api::ImageInfo>::build([&](auto info) {
              info.setName(name_);
              info.setReference(source_->isReference() ? source_->getReference() : "");
              info.setDigest(shown(described.at("digest")));
              info.setUser(shown(described.at("user")));
              info.setDirectory(shown(described.at("directory")));
              auto words = info.initEntrypoint(std::min(entrypoint.size(), kMaxShownWords));
              for (unsigned index = 0; index < words.size(); ++index) {
                words.set(index, shown(entrypoint.at(index)));
              }
            })};
  } catch (const Json::exception&) {
    fail(ErrorCode::STEP_FAILED, "the image's configuration is malformed, or larger than 1 MiB");
  }
}

}  // namespace ramet
