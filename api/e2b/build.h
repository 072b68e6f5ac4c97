// One build of a template. Its steps run in a VM of the tenant's, whose snapshot is then the template.
#pragma once

#include "ramet/api/e2b/scripts.h"
#include "ramet/api/e2b/templates.h"
#include "ramet/schema/size.h"
#include "ramet/storage/layers/file.h"

namespace ramet::e2b {

// What a build prints, line by line.
class BuildLog {
 public:
  static constexpr size_t kMaxBytes = 4 * kMiB;

  void add_line(std::string_view line);
  void add_output(std::string_view text);
  void end_line();

  [[nodiscard]] Json entries_from(size_t offset) const;

 private:
  std::vector<std::pair<int64_t, std::string>> lines_;
  std::string unfinished_;
  size_t bytes_ = 0;
};

class Build {
 public:
  using FindUpload = std::function<std::shared_ptr<const File>(const std::string& hash)>;

  // From the request for it, which has its name and its size.
  explicit Build(Fields& request);

  // From the request that starts it, which has its steps. It then goes on by itself.
  void start(Options options, api::Tenant::Client tenant, Fields& request, const FindUpload& find_upload);

  [[nodiscard]] const std::string& id() const { return edition_.build; }
  [[nodiscard]] const std::string& name() const { return edition_.name.name; }
  [[nodiscard]] const std::vector<std::string>& tags() const { return tags_; }
  [[nodiscard]] bool is_running() const { return state_ == State::kBuilding; }
  [[nodiscard]] Json describe(size_t log_offset) const;

 private:
  enum class State { kWaiting, kBuilding, kReady, kError };

  struct Step {
    std::string type;
    std::vector<std::string> arguments;
    std::shared_ptr<const File> upload;
  };

  void take_origin(Fields& request);
  void take_steps(Fields& request, const FindUpload& find_upload);

  Async<void> run(Options options);
  Async<Template> find_origin(Options options);
  Async<void> fill(api::Vm::Client vm);
  Async<std::string> working_directory(api::Vm::Client vm);
  Async<void> run_step(api::Vm::Client vm, Step step);
  Async<void> start_service(api::Vm::Client vm);

  // With the variables and the directory of the steps so far. An empty user is that of those steps.
  [[nodiscard]] Script script(const char* function, const std::vector<std::string>& arguments,
                              const std::string& user) const;
  [[nodiscard]] std::function<void(std::string_view)> printer() const;

  Edition edition_;
  std::vector<std::string> tags_;
  Message<api::VmSpec> size_;
  uint64_t free_disk_bytes_ = 0;

  api::Tenant::Client tenant_ = nullptr;
  std::string from_template_;
  Message<api::ImageSource> from_image_;
  bool pulls_anew_ = false;
  std::vector<Step> steps_;
  std::string start_command_;
  std::string ready_command_;

  TextMap environment_;
  std::shared_ptr<BuildLog> log_ = std::make_shared<BuildLog>();
  State state_ = State::kWaiting;
  std::string step_ = "base";  // As the SDKs name them: this, a number from 1, or "finalize".
  std::string failure_;
  kj::Promise<void> running_ = nullptr;
};

}  // namespace ramet::e2b
