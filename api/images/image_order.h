// A request to add an image, and what follows from it for the VM that does the work. None of this has
// effects.
#pragma once

#include "ramet/actors/core/services.h"

namespace ramet {

class ImageOrder {
 public:
  // Throws unless the request is sound.
  ImageOrder(const Services& services, std::string tenant, api::Tenant::AddImageParams::Reader params);

  [[nodiscard]] const std::string& tenant() const { return tenant_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Message<api::ImageSource>& source() const { return source_; }

  // That the image, and its input, may have.
  [[nodiscard]] uint64_t most_bytes() const { return most_bytes_; }

  // It is the same only for equal requests.
  [[nodiscard]] std::string identity() const;

  // The VM carries on from the cached step of that hash, if there is one.
  [[nodiscard]] Message<msg::Create> worker_request(const Services& services) const;
  [[nodiscard]] std::string cache_hash(const Services& services) const;

  // What image_worker.py takes, and what it answers.
  struct Prepared {
    std::string local_id;
    Message<api::ImageInfo> info;
  };
  [[nodiscard]] std::string to_json(const Services& services) const;
  [[nodiscard]] Prepared parse_description(const std::string& text) const;

 private:
  std::string tenant_;
  std::string name_;
  Message<api::ImageSource> source_;
  Message<api::VmSpec> worker_;
  uint64_t most_bytes_;
};

}  // namespace ramet
