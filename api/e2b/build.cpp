#include "ramet/api/e2b/build.h"

#include "ramet/api/e2b/uploads.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::e2b {
namespace {

// The SDKs' default image, for which the built-in template stands.
constexpr std::string_view kBaseImage = "e2bdev/base";

constexpr size_t kMaxSteps = 1024;

void take_login(Fields registry, api::ImageSource::Builder source) {
  const std::string type = registry.text("type");
  auto login = source.initLogins(1)[0];
  if (type == "registry") {
    login.setUsername(registry.text("username"));
    login.setPassword(registry.text("password"));
  } else if (type == "gcp") {
    login.setUsername("_json_key");
    login.setPassword(registry.text("serviceAccountJson"));
  } else {
    refuse_unoffered("a registry of the type " + printable(type) + "; give its user name and password");
  }
  registry.finish();
}

}  // namespace

void BuildLog::add_line(std::string_view line) {
  constexpr size_t kBytesPerLine = 64;
  if (bytes_ < kMaxBytes) {
    bytes_ += kBytesPerLine + line.size();
    lines_.emplace_back(unix_nanos_now(), bytes_ < kMaxBytes ? line : "the rest of the log is left out");
  }
}

void BuildLog::add_output(std::string_view text) {
  constexpr size_t kMaxLineBytes = 4 * kKiB;
  for (const char letter : text) {
    if (letter != '\n') {
      unfinished_ += letter;
    }
    if (letter == '\n' || unfinished_.size() == kMaxLineBytes) {
      end_line();
    }
  }
}

void BuildLog::end_line() {
  if (!unfinished_.empty()) {
    add_line(std::exchange(unfinished_, ""));
  }
}

Json BuildLog::entries_from(size_t offset) const {
  constexpr size_t kMaxEntries = 1000;
  Json entries = Json::array();
  for (size_t index = offset; index < lines_.size() && entries.size() < kMaxEntries; ++index) {
    entries.push_back({{"timestamp", format_time(lines_[index].first)},
                       {"level", "info"},
                       {"message", lines_[index].second}});
  }
  return entries;
}

Build::Build(Fields& request) {
  const std::string name = request.text("name");
  edition_.name = TemplateName::parse(name.empty() ? request.text("alias") : name);
  edition_.name.require_valid();
  edition_.build = new_build_id();
  tags_ = take_tags(request, edition_.name.name);
  if (!edition_.name.tag.empty() || tags_.empty()) {
    tags_.push_back(edition_.name.tag.empty() ? kDefaultTag : edition_.name.tag);
  }
  size_ = Message<api::VmSpec>::build([&](auto spec) { take_size(request, spec); });
  free_disk_bytes_ = request.number("minFreeDiskMb").value_or(0) * kMiB;
  request.finish();
}

void Build::take_origin(Fields& request) {
  const std::string image = request.text("fromImage");
  from_template_ = image == kBaseImage || image == concat(kBaseImage, ":latest")
                       ? kBaseTemplate
                       : request.text("fromTemplate");
  if (image.empty() && from_template_.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "a build needs fromImage or fromTemplate");
  }
  from_image_ = Message<api::ImageSource>::build([&](api::ImageSource::Builder source) {
    source.setReference(image);
    if (std::optional<Fields> registry = request.object("fromImageRegistry")) {
      take_login(std::move(*registry), source);
    }
  });
  pulls_anew_ = request.flag("force").value_or(false);
}

void Build::take_steps(Fields& request, const FindUpload& find_upload) {
  static const std::map<std::string, size_t> kLeastArguments = {{"RUN", 1}, {"COPY", 2},    {"ENV", 2},
                                                                {"ARG", 2}, {"WORKDIR", 1}, {"USER", 1}};
  steps_.clear();
  for (Fields& fields : request.objects("steps")) {
    Step step{fields.text("type"), fields.texts("args"), find_upload(fields.text("filesHash"))};
    if (!kLeastArguments.contains(step.type)) {
      refuse_unoffered("a step of the type " + printable(step.type));
    }
    if (step.arguments.size() < kLeastArguments.at(step.type) || steps_.size() == kMaxSteps) {
      fail(ErrorCode::INVALID_ARGUMENT, "a ", step.type, " step lacks its arguments, or there are more than ",
           kMaxSteps, " steps");
    }
    if (step.type == "COPY" && !step.upload) {
      fail(ErrorCode::INVALID_ARGUMENT, "the files of '", printable(step.arguments[0]),
           "' were not uploaded to this node");
    }
    // No step is cached, and the others concern the SDK's upload.
    for (const char* name : {"force", "forceUpload", "resolveSymlinks", "gzip"}) {
      fields.skip(name);
    }
    fields.finish();
    steps_.push_back(std::move(step));
  }
}

void Build::start(Options options, api::Tenant::Client tenant, Fields& request,
                  const FindUpload& find_upload) {
  if (state_ != State::kWaiting) {
    fail(ErrorCode::WRONG_STATE, "this build has been started before");
  }
  take_origin(request);
  take_steps(request, find_upload);
  start_command_ = request.text("startCmd");
  ready_command_ = request.text("readyCmd");
  request.finish();
  tenant_ = kj::mv(tenant);
  state_ = State::kBuilding;
  running_ = failure_in(run(std::move(options)))
                 .then([this](const std::optional<Failure>& failure) {
                   log_->end_line();
                   state_ = failure ? State::kError : State::kReady;
                   failure_ = failure ? failure->message : "";
                   steps_.clear();
                   from_image_ = {};
                 })
                 .eagerlyEvaluate(nullptr);
}

Json Build::describe(size_t log_offset) const {
  static constexpr std::array kStates = {"waiting", "building", "ready", "error"};
  Json status = {{"templateID", name()},
                 {"buildID", id()},
                 {"status", kStates.at(static_cast<size_t>(state_))},
                 {"logs", Json::array()},
                 {"logEntries", log_->entries_from(log_offset)}};
  if (state_ == State::kError) {
    status["reason"] = {{"message", failure_}, {"step", step_}};
  }
  return status;
}

std::function<void(std::string_view)> Build::printer() const {
  return [log = log_](std::string_view text) { log->add_output(text); };
}

Script Build::script(const char* function, const std::vector<std::string>& arguments,
                     const std::string& user) const {
  Script script(function, arguments);
  script.runner = {user.empty() ? edition_.defaults.user : user, edition_.defaults.directory};
  script.environment = environment_;
  return script;
}

Async<Template> Build::find_origin(Options options) {
  if (!from_template_.empty()) {
    co_return co_await find_template(options, tenant_, from_template_);
  }
  const std::string reference = from_image_->getReference();
  const auto present = co_await find_image(tenant_, reference);
  // An image that the tenant has made by other means is never replaced.
  if (!present || (pulls_anew_ && view((*present)->getReference()) == reference)) {
    auto request = tenant_.addImageRequest();
    request.setName(reference);
    request.setSource(*from_image_);
    request.setOutput(sink_to(printer()));
    auto begun = co_await request.send();
    co_await begun.getAddition().waitRequest().send();
  }
  co_return template_of_image(reference);
}

Async<void> Build::run(Options options) {
  log_->add_line("FROM " +
                 (from_template_.empty() ? std::string(from_image_->getReference()) : from_template_));
  const Template origin = co_await find_origin(options);
  edition_.defaults = origin.defaults;
  auto request = tenant_.createRequest();
  request.setSpec(*origin.spec);
  auto spec = request.getSpec();
  make_temporary(spec);
  if (size_->getCpus().isCount()) {
    spec.getCpus().setCount(size_->getCpus().getCount());
  }
  if (size_->getMemory().isBytes()) {
    spec.getMemory().setBytes(size_->getMemory().getBytes());
  }
  request.setOutput(sink_to(printer()));
  auto created = co_await request.send();
  api::Vm::Client vm = created.getVm();
  co_await then_delete(vm, fill(vm));
}

Async<void> Build::fill(api::Vm::Client vm) {
  const auto print = printer();
  if (from_template_.empty()) {
    const Script installing("install_tools");
    co_await run_script(vm, installing, print, nullptr);
  }
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step step = steps_[index];
    const std::string title = concat(step.type, " ", printable(step.arguments[0]));
    step_ = std::to_string(index + 1);
    log_->end_line();
    log_->add_line(concat("[", step_, "/", steps_.size(), "] ", title));
    if (const std::optional<Failure> failure = co_await failure_in(run_step(vm, step)); failure) {
      fail(failure->code, "the step '", title, "' has failed: ", failure->message);
    }
  }
  step_ = "finalize";
  if (free_disk_bytes_ > 0) {
    auto inspected = co_await vm.infoRequest().send();
    auto request = vm.resizeRequest();
    request.setDiskBytes(inspected.getInfo().getSize().getDiskBytes() + free_disk_bytes_);
    co_await request.send();
  }
  if (const std::optional<Failure> failure = co_await failure_in(start_service(vm)); failure) {
    fail(failure->code, "the start command or the ready command has failed: ", failure->message);
  }
  co_await store_under_tags(tenant_, vm, edition_, tags_);
}

// Root's own default would be another.
Async<std::string> Build::working_directory(api::Vm::Client vm) {
  const Script asking("home_of", std::vector<std::string>(1, edition_.defaults.user));
  if (edition_.defaults.directory.empty()) {
    co_return co_await output_of(vm, asking);
  }
  co_return edition_.defaults.directory;
}

Async<void> Build::run_step(api::Vm::Client vm, Step step) {
  std::vector<std::string>& words = step.arguments;
  const auto print = printer();
  const auto with = [](auto... arguments) { return std::vector<std::string>{arguments...}; };
  if (step.type == "RUN") {
    words.resize(2);
    const Script running = script("run_as_written", with(words[0]), words[1]);
    co_await run_script(vm, running, print, nullptr);
  } else if (step.type == "COPY") {
    words.resize(4);
    const std::string owner = words[2].empty() ? edition_.defaults.user : words[2];
    Script copying = script("copy", with(words[0], words[1], owner, words[3]), "root");
    copying.runner.directory = co_await working_directory(vm);
    kj::Own<kj::AsyncInputStream> archive = read_from_start(step.upload);
    co_await run_script(vm, copying, print, archive.get());
  } else if (step.type == "WORKDIR") {
    Script entering = script("enter", with(words[0], edition_.defaults.user), "root");
    entering.runner.directory = co_await working_directory(vm);
    edition_.defaults.directory = co_await output_of(vm, entering);
  } else if (step.type == "USER") {
    const Script adding = script("add_user", with(words[0]), "root");
    co_await run_script(vm, adding, print, nullptr);
    edition_.defaults.user = words[0];
  } else {
    for (size_t index = 0; index + 1 < words.size(); index += 2) {
      const Script expanding = script("expand", with(words[index + 1]), "");
      const std::string value = co_await output_of(vm, expanding);
      environment_[words[index]] = value;
    }
  }
}

// The start command runs on in the snapshot, and so in every sandbox.
Async<void> Build::start_service(api::Vm::Client vm) {
  const auto print = printer();
  kj::Promise<void> failing = kj::NEVER_DONE;
  if (!start_command_.empty()) {
    Script starting = script("run_as_written", std::vector<std::string>(1, start_command_), "");
    starting.outlives_client = true;
    failing = run_script(vm, starting, print, nullptr).then([] { return kj::Promise<void>(kj::NEVER_DONE); });
    // This is E2B's default.
    ready_command_ = ready_command_.empty() ? "sleep 20" : ready_command_;
  }
  if (!ready_command_.empty()) {
    const Script waiting = script("wait_until", std::vector<std::string>(1, ready_command_), "");
    auto ready = run_script(vm, waiting, print, nullptr).exclusiveJoin(kj::mv(failing));
    co_await kj::mv(ready);
  }
}

}  // namespace ramet::e2b
