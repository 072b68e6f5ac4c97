// What the API's servers share. It is for the I/O thread, and must outlive them and their calls.
#pragma once

#include "ramet/api/git/git_server.h"
#include "ramet/api/images/image_builder.h"
#include "ramet/api/specs/builder.h"

namespace ramet {

struct Backend {
  // `on_end` is called when the node is to end, and its caller has had the answer.
  Backend(Runtime& node, std::function<void()> on_end)
      : runtime(node),
        catalog(node.services().catalog),
        deadlines(node.services().settings.deadlines),
        timer(node.timer()),
        on_shut_down(std::move(on_end)),
        logins(node, timer),
        repositories(node),
        git_server(node, logins, repositories),
        builder(node, repositories),
        images(node) {}

  Runtime& runtime;
  storage::Catalog& catalog;
  const Deadlines& deadlines;
  kj::Timer& timer;
  std::function<void()> on_shut_down;
  Logins logins;
  Repositories repositories;
  GitServer git_server;
  Builder builder;
  ImageBuilder images;

  // The previews' streams that are open, by tenant.
  static constexpr size_t kMaxPreviewStreams = 8192;
  FairLimit preview_streams{kMaxPreviewStreams};
};

}  // namespace ramet
