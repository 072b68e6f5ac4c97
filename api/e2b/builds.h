// The builds of templates that were asked for at this node.
#pragma once

#include <list>

#include "ramet/api/e2b/build.h"
#include "ramet/api/e2b/node.h"
#include "ramet/api/e2b/uploads.h"

namespace ramet::e2b {

class Builds {
 public:
  // Of one tenant. Beyond the second, the oldest that doesn't run is forgotten.
  static constexpr size_t kMaxRunning = 16;
  static constexpr size_t kMaxKept = 64;
  static constexpr auto kKeptTime = 3 * kj::HOURS;

  explicit Builds(Node& node)
      : timer_(node.timer), uploads_(node.timer, node.home), sweeping_(sweep().eagerlyEvaluate(nullptr)) {}

  Build& add(const std::string& tenant, Fields& request);

  // Null if it is unknown.
  Build* find(const std::string& tenant, const std::string& id);

  void require_room_to_run(const std::string& tenant);
  Uploads& uploads() { return uploads_; }

 private:
  struct Kept {
    Kept(Fields& request, kj::TimePoint now) : build(request), made(now) {}

    Build build;
    kj::TimePoint made;
  };

  Async<void> sweep();

  kj::Timer& timer_;
  Uploads uploads_;
  std::map<std::string, std::list<Kept>> of_tenants_;
  kj::Promise<void> sweeping_;
};

}  // namespace ramet::e2b
