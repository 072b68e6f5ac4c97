// Reads the parts of multipart/form-data (RFC 7578) from a stream, and holds only a piece at a time. What is
// malformed is `invalidArgument`.
#pragma once

#include <kj/async-io.h>

#include <optional>

#include "ramet/schema/rpc/async.h"

namespace ramet::e2b {

// Reading from it gives the content of the present part.
class MultipartReader final : public kj::AsyncInputStream {
 public:
  struct Part {
    std::string field;
    std::string file_name;
  };

  MultipartReader(kj::AsyncInputStream& body, const std::string& content_type);

  // Skips what is left of the present one.
  Async<std::optional<Part>> next_part();

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override;

 private:
  // How much at the front of the buffer is surely content. 0 at the part's end.
  Async<size_t> await_content();
  Async<size_t> read(char* target, size_t min_bytes, size_t max_bytes);
  Async<void> fill();

  kj::AsyncInputStream& body_;
  std::string delimiter_;
  std::string buffer_ = "\r\n";  // So the first delimiter is like the others.
};

}  // namespace ramet::e2b
