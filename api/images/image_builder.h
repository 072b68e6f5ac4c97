// Adds tenants' OCI images. Each is fetched, built and unpacked in a VM of its own, and only its filesystem
// comes out. That VM's disk is then kept as a cached step, with the layers for the tenant's next image. It is
// for the I/O thread.
#pragma once

#include "ramet/api/specs/running.h"

namespace ramet {

class ImageBuilder {
 public:
  explicit ImageBuilder(Runtime& runtime) : runtime_(runtime) {}

  // Serves Tenant.addImage.
  void begin(const std::string& tenant, api::Tenant::AddImageParams::Reader params,
             api::Tenant::AddImageResults::Builder results);

  // One image's way. It ends when no caller holds it any more.
  class Addition;

 private:
  Runtime& runtime_;
  std::map<std::string, std::weak_ptr<Addition>> pulls_;  // Equal requests for a reference share one.
};

// Each call gives another reference to the sink that the caller has passed, if any.
template <typename Params>
OptionalSink output_of(Params params) {
  return params.hasOutput() ? OptionalSink(params.getOutput()) : std::nullopt;
}

// If the spec's image is a reference that is not known yet, this has `tenant` add it under that name.
Async<void> pull_if_new(const Services& services, std::string tenant_name, api::Tenant::Client tenant,
                        std::string image, OptionalSink output);

}  // namespace ramet
