// Cap'n Proto's own JSON, with Data in base64 and the API's capabilities as null.
#pragma once

#include <capnp/dynamic.h>

#include <memory>
#include <string>

namespace ramet::console {

class JsonCodec {
 public:
  JsonCodec();
  ~JsonCodec();

  [[nodiscard]] std::string encode(capnp::DynamicStruct::Reader value) const;
  [[nodiscard]] std::string quote(const std::string& text) const;

  // Throws `invalidArgument`.
  void decode(std::string_view text, capnp::DynamicStruct::Builder value) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace ramet::console
