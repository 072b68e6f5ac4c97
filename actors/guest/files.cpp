#include "ramet/actors/guest/files.h"

#include <capnp/dynamic.h>
#include <sys/stat.h>

#include "ramet/actors/guest/process.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {
namespace {

using Worker = agent::FileWorker::Client;

// A full page of long paths fits. A worker makes no calls.
constexpr Connection::Limits kWorkerLimits{8 * kMiB, 0};

constexpr uint32_t kFirstVersionThatSyncs = 3;
constexpr uint32_t kFirstVersionWithOwners = 5;

// Adding a user changes the guest's accounts several times in a row.
constexpr unsigned kMaxWorkersPerCall = 8;
constexpr const char* kOutdated = "the guest's users or groups keep changing; try again";

// One worker, and the connection over its standard input and output.
class Session : public kj::Refcounted {
 public:
  Session(AgentLink& agent, const std::string& user) : agent_(kj::addRef(agent)) {
    auto stream = kj::heap<SinkStream>();
    auto started = start_file_worker(agent, user, stream->take_sink());
    auto connected = started.then(
        [this, stream = kj::mv(stream)](GuestProcess process) mutable {
          return connect(kj::mv(stream), process);
        },
        [this](kj::Exception&& failure) -> Worker { return kj::cp(failure_.emplace(kj::mv(failure))); });
    worker_ = starting_.wrap(kj::mv(connected));
  }

  [[nodiscard]] bool serves(const AgentLink& agent) const {
    return !failure_ && !is_outdated_ && agent_.get() == &agent;
  }

  // Its user's rights may have changed, so it has refused a call. What it has begun goes on.
  [[nodiscard]] bool is_outdated() const { return is_outdated_; }
  AgentLink& agent() { return *agent_; }
  Worker& worker() { return worker_; }

  // For a call to the worker, with the reading of its answer.
  template <typename Value>
  kj::Promise<Value> guard(kj::Promise<Value>&& call) {
    return call
        .catch_([this](kj::Exception&& failure) -> kj::Promise<Value> {
          if (!failure_ && is_ours(failure) && to_failure(failure).code == ErrorCode::UNAVAILABLE) {
            is_outdated_ = true;
            return to_exception({ErrorCode::UNAVAILABLE, kOutdated});
          }
          return failure_ ? kj::cp(*failure_) : distrust(failure);
        })
        .attach(kj::addRef(*this));
  }

  // Resolves when a change that the worker has made is on the guest's disk. A stored VM may have an agent
  // that doesn't see to that. Then the changes that wait together share one `sync`.
  kj::Promise<void> when_durable() {
    if (agent_->version() >= kFirstVersionThatSyncs) {
      return kj::READY_NOW;
    }
    if (!std::exchange(is_sync_due_, true)) {
      auto earlier = last_sync_.addBranch().catch_([](kj::Exception&& /*its_callers_know*/) {});
      last_sync_ = earlier.then([this] { return run_sync(); }).fork();
    }
    return last_sync_.addBranch().attach(kj::addRef(*this));
  }

 private:
  kj::Promise<void> run_sync() {
    is_sync_due_ = false;
    const auto command = Message<api::Command>::build([](auto root) { root.setArgv({"/bin/sync"}); });
    return start_guest_process(*agent_, *command, {}, {}).then([](GuestProcess started) {
      return done(started.process.waitRequest().send()).attach(kj::mv(started));
    });
  }

  Worker connect(kj::Own<SinkStream> stream, GuestProcess& process) {
    auto ended = process.process.waitRequest().send().then(
        [](auto&& /*exit*/) {
          return to_exception({ErrorCode::GUEST_FAILED, "the guest's file worker has died"});
        },
        [](kj::Exception&& failure) { return kj::mv(failure); });
    stream->join(process.input, ended.attach(kj::mv(process.process)).then([this](kj::Exception&& failure) {
      return kj::Promise<void>(kj::cp(failure_.emplace(kj::mv(failure))));
    }));
    connection_ = Connection::guarded(kj::mv(stream), agent_->timer(), nullptr, kWorkerLimits);
    return connection_->peer<agent::FileWorker>();
  }

  kj::Own<AgentLink> agent_;
  std::optional<kj::Exception> failure_;
  bool is_outdated_ = false;
  kj::Own<Connection> connection_;
  kj::Canceler starting_;  // A call that was given up can keep the start going for longer than this session.
  Worker worker_ = nullptr;
  bool is_sync_due_ = false;
  kj::ForkedPromise<void> last_sync_ = kj::Promise<void>(kj::READY_NOW).fork();
};

void require_valid_path(capnp::Text::Reader path) {
  require_no_nul("a path", path);
  if (path.size() == 0 || path.size() > api::MAX_PATH_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "a path must have from 1 to ", api::MAX_PATH_BYTES, " bytes");
  }
}

void require_valid_mode(uint16_t mode) {
  if (mode > ALLPERMS && mode != api::DEFAULT_MODE) {
    fail(ErrorCode::INVALID_ARGUMENT, "a mode must be from 0 to 07777");
  }
}

// A client may join these to a path of its own.
void require_plain_name(std::string_view name) {
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    fail(ErrorCode::GUEST_FAILED, "it names a file '", printable(name), "'");
  }
}

void copy_attributes(capnp::List<api::Label>::Reader from, capnp::List<api::Label>::Builder to) {
  for (unsigned index = 0; index < from.size(); ++index) {
    to[index].setKey(from[index].getKey());
    to[index].setValue(from[index].getValue());
  }
}

// Field by field, so that nothing else passes.
void copy_info(api::FileInfo::Reader told, api::FileInfo::Builder info) {
  info.setName(told.getName());
  info.setKind(told.getKind() > api::FileInfo::Kind::LINK ? api::FileInfo::Kind::OTHER : told.getKind());
  info.setMode(told.getMode() & ALLPERMS);
  info.setSizeBytes(told.getSizeBytes());
  info.setUid(told.getUid());
  info.setGid(told.getGid());
  info.setModifiedUnixNanos(told.getModifiedUnixNanos());
  info.setLinkTarget(told.getLinkTarget());
  if (told.hasAttributes()) {
    const auto attributes = told.getAttributes();
    if (attributes.size() > api::MAX_ATTRIBUTES_BYTES) {
      fail(ErrorCode::GUEST_FAILED, "it sent too many attributes");
    }
    copy_attributes(attributes, info.initAttributes(attributes.size()));
  }
}

void require_one_page(size_t count) {
  if (count > api::MAX_PAGE_SIZE) {
    fail(ErrorCode::GUEST_FAILED, "it sent more than a page");
  }
}

void copy_contents(capnp::List<api::Files::Content>::Reader told, api::Files::ListResults::Builder results) {
  require_one_page(told.size());
  auto contents = results.initContents(told.size());
  for (unsigned index = 0; index < told.size(); ++index) {
    if (told[index].getEntry() >= results.getEntries().size()) {
      fail(ErrorCode::GUEST_FAILED, "it sent the content of no entry");
    }
    contents[index].setEntry(told[index].getEntry());
    contents[index].setData(told[index].getData());
  }
}

kj::Promise<void> deliver(Session& session, agent::FileWorker::Reader::Client reader,
                          api::ByteSink::Client sink, uint64_t bytes_left) {
  const auto wanted = static_cast<uint32_t>(std::min<uint64_t>(bytes_left, agent::MAX_CHUNK_BYTES));
  auto request = reader.readRequest();
  request.setLimit(wanted);
  auto read = session.guard(request.send().dropPipeline());
  return read.then([=, &session](auto chunk) mutable -> kj::Promise<void> {
    const auto data = chunk.getData();
    if (data.size() > wanted) {
      fail(ErrorCode::GUEST_FAILED, "the guest's file worker sent more than was asked for");
    }
    if (data.size() == 0) {
      return end_sink(sink);
    }
    auto writing = sink.writeRequest(capnp::MessageSize{data.size() / sizeof(capnp::word) + 4, 0});
    writing.setData(data);
    return writing.send().then([=, &session, left = bytes_left - data.size()]() mutable {
      return deliver(session, reader, sink, left);
    });
  });
}

class ContentServer final : public CancellableServer<api::ByteSink> {
 public:
  ContentServer(Session& session, api::ByteSink::Client content)
      : session_(kj::addRef(session)), use_(session.agent().use()), content_(kj::mv(content)) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    auto request = content_.writeRequest();
    request.setData(context.getParams().getData());
    return session_->guard(request.send());
  }

  kj::Promise<void> end(EndContext /*context*/) override {
    return session_->guard(done(content_.endRequest().send()))
        .then([this] { return session_->when_durable(); })
        .attach(kj::mv(use_));
  }

  kj::Own<Session> session_;
  kj::Own<AgentLink::Use> use_;
  api::ByteSink::Client content_;
};

class WatchServer final : public CancellableServer<api::FileWatch> {
 public:
  WatchServer(Session& session, api::FileWatch::Client watch)
      : session_(kj::addRef(session)), watch_(kj::mv(watch)) {}

 private:
  kj::Promise<void> next(NextContext context) override { return answer(context, watch_.nextRequest()); }

  kj::Promise<void> poll(PollContext context) override {
    return session_->agent()
        .require_version(kFirstVersionWithOwners, "polling a watch")
        .then([this, context] { return answer(context, watch_.pollRequest()); });
  }

  template <typename Context, typename Request>
  kj::Promise<void> answer(Context context, Request request) {
    return session_->guard(request.send().then([context](auto response) mutable {
      const auto told = response.getChanges();
      require_one_page(told.size());
      auto changes = context.getResults().initChanges(told.size());
      for (unsigned index = 0; index < told.size(); ++index) {
        const std::string path(view(told[index].getPath()));
        for (const fs::path& part : fs::path(path)) {
          require_plain_name(part.native());
        }
        changes[index].setKind(told[index].getKind());
        changes[index].setPath(path);
        changes[index].setByRename(told[index].getByRename());
        changes[index].setOnlyStatus(told[index].getOnlyStatus());
      }
    }));
  }

  kj::Own<Session> session_;
  api::FileWatch::Client watch_;
};

class FilesServer final : public CancellableServer<api::Files> {
 public:
  FilesServer(Waker when_awake, std::string user)
      : when_awake_(std::move(when_awake)), user_(std::move(user)) {}

 private:
  kj::Promise<void> read(ReadContext context) override {
    return in_session(context.getParams().getPath(), [context](Session& session) mutable {
      auto request = session.worker().openRequest();
      request.setPath(context.getParams().getPath());
      request.setOffset(context.getParams().getOffset());
      auto opened = session.guard(request.send().then([context](auto response) mutable {
        copy_info(response.getInfo(), context.getResults().initInfo());
        return response.getReader();
      }));
      return opened.then([context, &session](auto reader) mutable {
        return deliver(session, reader, context.getParams().getContent(), context.getParams().getLimit());
      });
    });
  }

  kj::Promise<void> write(WriteContext context) override {
    const auto params = context.getParams();
    require_valid_mode(params.getMode());
    if (params.getMethod() > api::Files::Method::IN_PLACE) {
      fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that method of writing a file");
    }
    if (params.totalSize().wordCount * sizeof(capnp::word) >
        api::MAX_PATH_BYTES + 2 * api::MAX_ATTRIBUTES_BYTES) {
      fail(ErrorCode::INVALID_ARGUMENT, "a file's attributes may take ",
           format_bytes(api::MAX_ATTRIBUTES_BYTES));
    }
    const bool is_plain =
        params.getMethod() == api::Files::Method::REPLACE && !params.hasOwner() && !params.hasAttributes();
    return unless_ignored(!is_plain, [this, context] {
      return ask(context, &Worker::writeRequest,
                 [context = context](Session& session, auto& response) mutable {
                   context.getResults().setContent(kj::heap<ContentServer>(session, response.getContent()));
                 });
    });
  }

  kj::Promise<void> stat(StatContext context) override {
    return ask(context, &Worker::statRequest, [context](Session& /*session*/, auto& response) mutable {
      copy_info(response.getInfo(), context.getResults().initInfo());
    });
  }

  kj::Promise<void> list(ListContext context) override {
    if (const uint32_t limit = context.getParams().getLimit(); limit < 1 || limit > api::MAX_PAGE_SIZE) {
      fail(ErrorCode::INVALID_ARGUMENT, "a page has from 1 to ", api::MAX_PAGE_SIZE, " entries, not ", limit);
    }
    return ask(context, &Worker::listRequest, [context](Session& /*session*/, auto& response) mutable {
      const auto told = response.getEntries();
      require_one_page(told.size());
      auto entries = context.getResults().initEntries(told.size());
      for (unsigned index = 0; index < told.size(); ++index) {
        copy_info(told[index], entries[index]);
        require_plain_name(view(entries[index].getName()));
      }
      context.getResults().setNextCursor(response.getNextCursor());
      copy_contents(response.getContents(), context.getResults());
    });
  }

  kj::Promise<void> makeDirectory(MakeDirectoryContext context) override {
    require_valid_mode(context.getParams().getMode());
    return unless_ignored(context.getParams().hasOwner(),
                          [this, context] { return change(context, &Worker::makeDirectoryRequest); });
  }

  kj::Promise<void> makeLink(MakeLinkContext context) override {
    require_valid_path(context.getParams().getTarget());
    return change(context, &Worker::makeLinkRequest);
  }

  kj::Promise<void> setMode(SetModeContext context) override {
    if (context.getParams().getMode() > ALLPERMS) {
      fail(ErrorCode::INVALID_ARGUMENT, "a mode must be from 0 to 07777");
    }
    return change(context, &Worker::setModeRequest);
  }

  kj::Promise<void> rename(RenameContext context) override {
    require_valid_path(context.getParams().getTo());
    return change(context, context.getParams().getFrom(), &Worker::renameRequest);
  }

  kj::Promise<void> remove(RemoveContext context) override { return change(context, &Worker::removeRequest); }

  kj::Promise<void> watch(WatchContext context) override {
    return ask(context, &Worker::watchRequest, [context](Session& session, auto& response) mutable {
      context.getResults().setWatch(kj::heap<WatchServer>(session, response.getWatch()));
    });
  }

  // An old agent would do the work, but without its options.
  kj::Promise<void> unless_ignored(bool has_options, const std::function<kj::Promise<void>()>& work) {
    if (!has_options) {
      return work();
    }
    const auto checking = [](AgentLink& agent) {
      return agent.require_version(kFirstVersionWithOwners, "a file's owner, attributes or method")
          .attach(kj::addRef(agent));
    };
    return when_awake_(checking).then(kj::cp(work));
  }

  template <typename Context, typename Method>
  kj::Promise<void> change(Context context, Method method) {
    return change(context, context.getParams().getPath(), method);
  }

  template <typename Context, typename Method>
  kj::Promise<void> change(Context context, capnp::Text::Reader path, Method method) {
    return in_session(path, [=](Session& session) mutable {
      return session.guard(done(pass_on(session, context, method))).then([&session] {
        return session.when_durable();
      });
    });
  }

  template <typename Context, typename Method, typename Answer>
  kj::Promise<void> ask(Context context, Method method, Answer answer) {
    return in_session(context.getParams().getPath(), [=](Session& session) mutable {
      return session.guard(pass_on(session, context, method).then([&session, answer](auto response) mutable {
        answer(session, response);
      }));
    });
  }

  // Makes the same call to the worker.
  template <typename Context, typename Method>
  static auto pass_on(Session& session, Context& context, Method method) {
    auto request = (session.worker().*method)(nullptr);
    copy_known_fields(context.getParams(), request);
    return request.send();
  }

  // A client could hide a capability in a field that we don't know, and the guest must get none.
  template <typename Params>
  static void copy_known_fields(Params params, typename Params::Reads::Builder request) {
    const capnp::DynamicStruct::Reader from = params;
    for (const auto field : from.getSchema().getFields()) {
      if (!from.has(field)) {
        continue;
      }
      const capnp::DynamicValue::Reader value = from.get(field);
      const capnp::Type type = field.getType();
      if ((type.isStruct() && value.as<capnp::DynamicStruct>().totalSize().capCount > 0) ||
          (type.isList() && value.as<capnp::List<api::Label>>().totalSize().capCount > 0)) {
        fail(ErrorCode::INVALID_ARGUMENT, "a capability stands where only data may");
      }
      capnp::toDynamic(request).set(field, value);
    }
  }

  kj::Promise<void> in_session(capnp::Text::Reader path, std::function<kj::Promise<void>(Session&)> work) {
    require_valid_path(path);
    return with_current_rights(std::move(work), kMaxWorkersPerCall);
  }

  kj::Promise<void> with_current_rights(std::function<kj::Promise<void>(Session&)> work,
                                        unsigned workers_left) {
    return when_awake_([=, this](AgentLink& agent) {
      if (session_.get() == nullptr || !session_->serves(agent)) {
        session_ = kj::refcounted<Session>(agent, user_);
      }
      return work(*session_)
          .catch_([=, this, &session = *session_](kj::Exception&& failure) -> kj::Promise<void> {
            const bool did_nothing = session.is_outdated() && to_failure(failure).message == kOutdated;
            return did_nothing && workers_left > 1 ? with_current_rights(work, workers_left - 1)
                                                   : kj::mv(failure);
          })
          .attach(kj::addRef(*session_), agent.use());
    });
  }

  Waker when_awake_;
  std::string user_;
  kj::Own<Session> session_;
};

}  // namespace

api::Files::Client serve_guest_files(Waker when_awake, std::string user) {
  return kj::heap<FilesServer>(std::move(when_awake), std::move(user));
}

}  // namespace ramet
