// GET and POST /files. Content passes through piece by piece, at the slower side's pace.

#include <kj/encoding.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <regex>

#include "ramet/api/e2b/envd.h"
#include "ramet/api/e2b/multipart.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::e2b {
namespace {

constexpr size_t kMaxFilesPerUpload = 10'000;
constexpr size_t kMaxTrailingBytes = 4 * kKiB;

// The answer begins with the first piece, so a file that can't be opened still gets an error.
struct Download {
  void begin_once() {
    if (!exchange->has_answered()) {
      exchange->add_field("Accept-Ranges", "bytes");
      exchange->add_field("Content-Disposition",
                          concat("inline; filename*=UTF-8''",
                                 kj::encodeUriComponent(kj::StringPtr(name.c_str()).asArray()).cStr()));
      if (!range.empty()) {
        exchange->add_field("Content-Range", range);
      }
      exchange->begin_stream(range.empty() ? 200 : 206, "application/octet-stream");
    }
  }

  Exchange* exchange;  // Null once the request is over.
  std::string name;
  std::string range;
};

class DownloadSink final : public CancellableServer<api::ByteSink> {
 public:
  explicit DownloadSink(std::shared_ptr<Download> download) : download_(std::move(download)) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    if (download_->exchange == nullptr) {
      fail(ErrorCode::UNAVAILABLE, "the client has left");
    }
    download_->begin_once();
    return download_->exchange->write(view(bytes_of(context.getParams().getData())));
  }

  kj::Promise<void> end(EndContext /*context*/) override { return kj::READY_NOW; }

  std::shared_ptr<Download> download_;
};

// The first byte and the end of a single range. HTTP lets a server answer any other with the whole file.
std::optional<std::pair<uint64_t, uint64_t>> range_in(const std::string& header, uint64_t size) {
  constexpr size_t kMaxBytes = 48;
  static const std::regex form(R"(bytes=(\d{0,18})-(\d{0,18}))");
  std::smatch found;
  if (header.size() > kMaxBytes || !std::regex_match(header, found, form) ||
      found.length(1) + found.length(2) == 0) {
    return std::nullopt;
  }
  if (found.length(1) == 0) {
    return std::pair(size - std::min<uint64_t>(size, std::stoull(found[2])), size);
  }
  return std::pair<uint64_t, uint64_t>(
      std::stoull(found[1]),
      found.length(2) == 0 ? size : std::min<uint64_t>(size, std::stoull(found[2]) + 1));
}

TextMap metadata_in(const HttpHead& head) {
  constexpr std::string_view kPrefix = "X-Metadata-";
  TextMap metadata;
  for (const HttpHead::Field& field : head.fields) {
    if (boost::istarts_with(field.name, kPrefix)) {
      metadata.emplace(boost::to_lower_copy(field.name.substr(kPrefix.size())), field.value);
    }
  }
  return metadata;
}

Async<api::ByteSink::Client> open_for_writing(GuestFiles& files, Place place, TextMap metadata) {
  TextMap attributes;
  for (const auto& [name, value] : metadata) {
    attributes.emplace(concat(kMetadataPrefix, name), value);
  }
  auto request = files.client().writeRequest();
  request.setPath(place.path);
  request.setMethod(api::Files::Method::IN_PLACE);
  if (place.owner) {
    request.setOwner(**place.owner);
  }
  fill_labels(request.initAttributes(attributes.size()), attributes);
  auto opened = co_await request.send();
  co_return opened.getContent();
}

Async<Json> upload(Exchange& exchange, GuestFiles& files, std::string path, kj::AsyncInputStream& content) {
  if (path.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "an upload needs a path, in the query or as its part's file name");
  }
  const std::string user = exchange.query("username");
  const Place place = co_await files.locate(user, path);
  const TextMap metadata = metadata_in(exchange.head());
  auto opening = if_present<api::ByteSink::Client>(open_for_writing(files, place, metadata));
  std::optional<api::ByteSink::Client> sink = co_await kj::mv(opening);
  if (!sink) {
    const Place parent{parent_of(place.path), place.owner};
    co_await files.make_directory(parent);
    sink = co_await open_for_writing(files, place, metadata);
  }
  auto pumping = pump_and_end(content, *sink);
  co_await kj::mv(pumping);
  Json written;
  written["name"] = place.path.substr(place.path.rfind('/') + 1);
  written["path"] = place.path;
  written["type"] = "file";
  if (!metadata.empty()) {
    written["metadata"] = metadata;
  }
  co_return written;
}

Async<Json> upload_parts(Exchange& exchange, GuestFiles& files) {
  const std::string only_path = exchange.query("path");
  MultipartReader parts(exchange.body(), exchange.head()["Content-Type"]);
  Json written = Json::array();
  for (;;) {
    const std::optional<MultipartReader::Part> part = co_await parts.next_part();
    if (!part) {
      break;
    }
    if (part->field != "file") {
      refuse_unoffered("the form field " + printable(part->field));
    }
    if (written.size() == (only_path.empty() ? kMaxFilesPerUpload : 1)) {
      fail(ErrorCode::INVALID_ARGUMENT, "an upload may have ", kMaxFilesPerUpload,
           " files, and one if the query has a path");
    }
    const std::string path = only_path.empty() ? part->file_name : only_path;
    Json file = co_await upload(exchange, files, path, parts);
    written.push_back(std::move(file));
  }
  // The connection serves another request only if this one was read to its end.
  std::vector<char> trailing(kMaxTrailingBytes);
  co_await exchange.body().tryRead(trailing.data(), trailing.size(), trailing.size());
  co_return written;
}

}  // namespace

Async<void> download_file(Exchange& exchange, Session& session) {
  const std::string user = exchange.query("username");
  const std::string path = exchange.query("path");
  const Place place = co_await session.files.locate(user, path);
  const auto download =
      std::make_shared<Download>(Download{&exchange, place.path.substr(place.path.rfind('/') + 1), ""});
  KJ_DEFER(download->exchange = nullptr);
  auto request = session.files.client().readRequest();
  if (exchange.head().has("Range")) {
    const Message<api::FileInfo> info = co_await session.files.stat(place.path, api::Files::Links::FOLLOW);
    const auto range = range_in(exchange.head()["Range"], info->getSizeBytes());
    if (range && range->first >= range->second) {
      exchange.add_field("Content-Range", concat("bytes */", info->getSizeBytes()));
      const Json nothing;
      co_await exchange.answer(416, nothing);
      co_return;
    }
    if (range) {
      request.setOffset(range->first);
      request.setLimit(range->second - range->first);
      download->range = concat("bytes ", range->first, "-", range->second - 1, "/", info->getSizeBytes());
    }
  }
  request.setPath(place.path);
  request.setContent(kj::heap<DownloadSink>(download));
  co_await request.send();
  download->begin_once();
  co_await exchange.end_stream();
}

Async<void> upload_files(Exchange& exchange, Session& session) {
  Json written = Json::array();
  if (boost::istarts_with(exchange.head()["Content-Type"], "multipart/")) {
    written = co_await upload_parts(exchange, session.files);
  } else {
    const std::string path = exchange.query("path");
    Json file = co_await upload(exchange, session.files, path, exchange.body());
    written.push_back(std::move(file));
  }
  co_await exchange.answer(200, written);
}

}  // namespace ramet::e2b
