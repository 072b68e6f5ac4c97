#include "ramet/storage/bucket/recovery.h"

#include "ramet/storage/bucket/entries.h"
#include "ramet/storage/bucket/own_log.h"
#include "ramet/storage/bucket/protocol/sweep.h"
#include "ramet/storage/bucket/rescue.h"
#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/changes/tokens.h"
#include "ramet/storage/catalog/changes/usage.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

constexpr size_t kRescuedAtOnce = 256;

// What all the logs have together.
struct Findings {
  Entries things;
  Entries tenants;  // As the latest log that has each says, with the meters of all.

  // Every node has a copy of all tenants and tokens, and this log has the most recent.
  std::optional<Log> latest;

  void add(Log log) {
    const bool is_latest = !latest || log.last->getUnixNanos() > latest->last->getUnixNanos();
    std::erase_if(log.entries, [&](const auto& each) {
      if (each.second->hasTenant()) {
        add_tenant(each.second, is_latest);
      } else if (is_thing(each.first)) {
        keep_latest(things, each.second);
      }
      return is_thing(each.first);
    });
    if (is_latest) {
      latest = std::move(log);
    }
  }

  void add_tenant(const Entry& entry, bool is_latest) {
    Entry& known = tenants[entry->getSubject()];
    known = (is_latest || !known->hasTenant() ? entry : known).with([&](auto root) {
      const auto one = known->getMeter();
      const auto other = entry->getMeter();
      root.getMeter().setCpuSeconds(one.getCpuSeconds() + other.getCpuSeconds());
      root.getMeter().setMemoryByteSeconds(one.getMemoryByteSeconds() + other.getMemoryByteSeconds());
    });
  }
};

// Returns the marker of this home's era, which the bucket then has.
Marker take_over(Catalog& catalog, const std::string& url, Bucket& bucket, const DamagePolicy& on_damage) {
  const Marker found = require_marker(bucket);
  if (!attachment_of(catalog)->hasMarker()) {
    if (std::ranges::any_of(all_subjects(catalog), is_thing)) {
      fail(ErrorCode::WRONG_STATE, catalog.home(),
           " has VMs, snapshots or repositories; recover into an empty home");
    }
    const std::string latest = latest_era(bucket);
    const bool is_overwritten = is_older(found, latest);
    if (is_overwritten) {
      on_damage({ErrorCode::CORRUPT,
                 "the logs here are from a later recovery than the marker, as when a bucket is copied over "
                 "a rehearsal (copy it to an empty prefix instead); only that recovery's state can be had "
                 "here, and its marker is missing"});
    }
    const Marker last = is_overwritten ? found.with([&](auto root) { root.setEra(latest); }) : found;
    catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
      change_attachment(transaction, [&](auto root) {
        root.setUrl(url);
        root.setMarker(*next_marker(last));
        root.setIsRecovering(true);
        root.setNeedsSweep(true);
        root.disownWriter();
      });
    });
  }
  Marker own(attachment_of(catalog)->getMarker());
  if (found->getId() != own->getId() ||
      (found->getEra() != own->getEra() && !is_older(found, view(own->getEra())))) {
    fail(ErrorCode::WRONG_STATE,
         "the bucket was recovered elsewhere since this recovery began; begin anew in an empty home");
  }
  bucket.put(kMarkerName, own.bytes());
  return own;
}

// The node gets the id of one that the bucket had.
void record_identity(Catalog& catalog, const Findings& findings) {
  if (attachment_of(catalog)->hasWriter()) {
    return;
  }
  const std::string id = findings.latest ? findings.latest->writer.node() : catalog.node_id();
  if (const Bytes key = findings.latest ? bytes_of(findings.latest->last->getPreviewKey()) : Bytes();
      !key.empty()) {
    replace_file(catalog.home() / "preview.key", view(key));
  }
  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    const auto node = find_record<records::Node>(transaction.source(), keys::kNode).value();
    transaction.batch().put(keys::kNode, encode(node.with([&](auto root) { root.setId(id); })));
    change_attachment(transaction, [&](auto root) { root.setWriter(new_writer_name(id)); });
  });
}

void record_tenants_and_tokens(Transaction& transaction, const Findings& findings) {
  const Entries none;
  const Entries& shared = findings.latest ? findings.latest->entries : none;
  std::set<std::string> owners;
  for (const auto& thing : findings.things) {
    owners.insert(tenant_in(*thing.second));
  }
  for (const auto& [subject, entry] : findings.tenants) {
    if (const std::string name = entry->getTenant().getName();
        shared.contains(subject) || owners.contains(name)) {
      put_tenant(transaction, Message<api::TenantInfo>(entry->getTenant()));
      transaction.batch().put(keys::meter(name), encode(Message<records::Meter>(entry->getMeter())));
      put_entry(transaction, entry);
    }
  }
  for (const std::string& name : owners) {
    if (!transaction.find_tenant(name)) {
      put_tenant(transaction, Message<api::TenantInfo>::build([&](auto root) { root.setName(name); }));
    }
  }
  for (const auto& [subject, entry] : shared) {
    if (entry->hasToken() && !transaction.find_token(TokenId(subject)) &&
        transaction.find_tenant(view(entry->getToken().getInfo().getTenant()))) {
      insert_token(transaction, Message<records::Token>(entry->getToken()));
      put_entry(transaction, entry);
    }
  }
}

// The newest come first, and so keep a name that two have.
void record_things(Catalog& catalog, Bucket& bucket, Entries things, const DamagePolicy& on_damage) {
  while (!things.empty()) {
    std::vector<Entry> some;
    while (!things.empty() && some.size() < kRescuedAtOnce) {
      some.push_back(std::move(things.extract(std::prev(things.end())).mapped()));
    }
    Pins pins(catalog);
    const std::vector<Entry> prepared = prepare_rescue(catalog, bucket, some, on_damage, pins);
    catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
      for (const Entry& entry : prepared) {
        record_rescue(transaction, entry);
      }
    });
  }
}

}  // namespace

Marker require_marker(Bucket& bucket) {
  const auto marker = bucket.find_record<records::Marker>(kMarkerName);
  if (!marker) {
    fail(ErrorCode::NOT_FOUND, "there is nothing to recover at bucket.url: it has no object ", kMarkerName);
  }
  return *marker;
}

void recover(const fs::path& home, const std::string& url, Bucket& bucket, const DamagePolicy& on_damage) {
  Catalog catalog(home);
  if (const Attachment attachment = attachment_of(catalog);
      attachment->hasMarker() && !attachment->getIsRecovering()) {
    return;
  }
  const Marker marker = take_over(catalog, url, bucket, on_damage);
  Findings findings;
  read_logs(bucket, on_damage, [&](Log log) { findings.add(std::move(log)); });
  record_identity(catalog, findings);
  catalog.commit(Durability::kSynced,
                 [&](Transaction& transaction) { record_tenants_and_tokens(transaction, findings); });
  record_things(catalog, bucket, std::move(findings.things), on_damage);

  // Until this log is whole, the earlier era's count.
  OwnLog(catalog, bucket).rewrite();
  sweep_logs(bucket, marker, writer_of(catalog).name);
  catalog.commit(Durability::kSynced, [](Transaction& transaction) {
    change_attachment(transaction, [](auto root) { root.setIsRecovering(false); });
  });
}

}  // namespace ramet::storage
