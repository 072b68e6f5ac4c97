// Chains of layers: their records together with their files. A chain is named by its top layer's id, and an
// empty name is an empty chain.
#pragma once

#include "ramet/storage/catalog/catalog.h"
#include "ramet/storage/layers/layer_stack.h"

namespace ramet::storage {

// Changes when the host boots, and with it what its page cache held.
const std::string& host_boot();

// A mapping can't check a page as it is read, so the catalog notes when a sealed layer was last checked
// whole. From the most to the least:
enum class Trust {
  kVerified,
  kBeforeBoot,  // The check was before the host's boot, and so the pages will come from the disk anew.
  kChanged,     // The file has changed since.
  kDamaged,     // It has failed the check.
};

struct OpenFile {
  FileId id;
  File file;
  Trust trust;
};

// Oldest first. A missing file is `corrupt`, and a dropped layer `unavailable`.
std::vector<OpenFile> open_chain(const Catalog::View& view, std::string_view top);
LayerStack stack_of(std::vector<OpenFile> files);

// Who is charged for a layer.
struct Owner {
  std::string tenant;
  std::string vm;
};

// Records a file that this host has just sealed as a new layer, and returns its id.
std::string add_sealed_layer(Transaction& transaction, const FileStore& files, const FileId& file,
                             std::string_view parent, const Owner& owner = {});

// The record with another file, which this host has just sealed.
LayerRecord with_sealed_file(const LayerRecord& record, const FileStore& files, const FileId& file);

// Records that the files of a whole chain are sealed.
void mark_sealed(Transaction& transaction, const FileStore& files, std::string_view top);

// That of the chain's least trusted layer.
Trust trust_in(const std::vector<OpenFile>& chain);

// Checks the layers that are not verified, and notes the outcome. Throws `corrupt` for a damaged one. After
// the host's boot, many VMs may want the same template at once, so their checks take turns and only the first
// reads it.
void verify_chain(Catalog& catalog, std::string_view top);

// The same for one layer.
void verify_layer(Catalog& catalog, const LayerId& id);

// The same, but no other check ever waits for this one.
void verify_chain_in_background(Catalog& catalog, std::string_view top, const std::stop_token& stop);

// Passes the VM's top layer to its disk, and returns the changed record. The next layer takes its place.
VmRecord shift_layers(Transaction& transaction, const FileStore& files, const VmRecord& record);

// Seals all that a VM's last VMM had flushed, as the VM's `disk`. That VMM must have ended, and nothing else
// may change the VM's disk meanwhile.
void salvage_disk(Catalog& catalog, const VmId& vm);

}  // namespace ramet::storage
