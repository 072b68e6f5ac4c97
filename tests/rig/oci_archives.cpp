#include "ramet/tests/rig/oci_archives.h"

namespace ramet::testing {

OciArchives::OciArchives()
    : parts_(lines_of(output_of({RAMET_SOURCE_DIR "/tests/debian/fetch-image-parts"})).at(0)) {}

std::string OciArchives::make(const std::string& name) const {
  output_of({"python3", "-B", concat(RAMET_SOURCE_DIR, "/tests/debian/make_images.py"), parts_,
             folder_.path(), name});
  return folder_ / (name + ".tar");
}

}  // namespace ramet::testing
