// The uploads that some entries need together. Their layers are pinned meanwhile, so no merge changes them.
#pragma once

#include "ramet/storage/bucket/entries.h"
#include "ramet/storage/bucket/parcels.h"

namespace ramet::storage {

class Shipment {
 public:
  Shipment(Catalog& catalog, Bucket& bucket) : catalog_(catalog), bucket_(bucket), pins_(catalog) {}

  // Throws `unavailable` if the thing has changed since its draft, and `corrupt` if it is damaged.
  void add(const Entry& draft);

  // Whether it has enough to keep all connections busy, and few enough that their entries come soon.
  [[nodiscard]] bool is_full() const;

  // Takes holds on the copies that are in the bucket already, and uploads the rest.
  void send(Uploader& uploader);

  // Afterwards: the entry with its blobs. Throws if one of its files could not be sent.
  [[nodiscard]] Entry completed(const Entry& draft) const;

 private:
  [[nodiscard]] bool lacks_copy(records::Layer::Reader layer) const;
  [[nodiscard]] std::optional<Blob> copy_of_boot_file(const std::string& id) const;
  std::vector<Upload> open_files();
  void record_copies();

  Catalog& catalog_;
  Bucket& bucket_;
  Pins pins_;
  std::set<std::string> layers_;
  std::set<std::string> boot_files_;
  std::map<std::string, std::vector<Parcel>> parcels_;          // By repository.
  std::map<std::string, std::string> upload_keys_;              // By layer, boot file or repository.
  std::map<std::string, std::variant<Blob, Failure>> results_;  // By the key of its upload.
  std::vector<Claim> known_copies_;
  uint64_t bytes_ = 0;
};

}  // namespace ramet::storage
