#include "ramet/console/json_codec.h"

#include <capnp/compat/json.h>
#include <kj/encoding.h>

#include "ramet/schema/error.h"

namespace ramet::console {
namespace {

using capnp::JsonValue;
using Codec = capnp::JsonCodec;

class Base64 final : public Codec::Handler<capnp::Data> {
  void encode(const Codec& /*codec*/, capnp::Data::Reader input, JsonValue::Builder output) const override {
    output.setString(kj::encodeBase64(input));
  }

  [[nodiscard]] capnp::Orphan<capnp::Data> decode(const Codec& /*codec*/, JsonValue::Reader input,
                                                  capnp::Orphanage orphanage) const override {
    return orphanage.newOrphanCopy(capnp::Data::Reader(kj::decodeBase64(input.getString())));
  }
};

template <typename Interface>
class AsNull final : public Codec::Handler<Interface> {
  void encode(const Codec& /*codec*/, typename Interface::Client /*input*/,
              JsonValue::Builder output) const override {
    output.setNull();
  }

  [[nodiscard]] typename Interface::Client decode(const Codec& /*codec*/,
                                                  JsonValue::Reader /*input*/) const override {
    return nullptr;
  }
};

}  // namespace

struct JsonCodec::State {
  Base64 data;
  std::tuple<AsNull<api::Vm>, AsNull<api::Snapshot>, AsNull<api::Repository>, AsNull<api::Process>,
             AsNull<api::ByteSink>, AsNull<api::ImageAddition>>
      capabilities;
  Codec codec;
};

JsonCodec::JsonCodec() : state_(std::make_unique<State>()) {
  state_->codec.setRejectUnknownFields(true);
  state_->codec.addTypeHandler(state_->data);
  std::apply([this](auto&... handlers) { (state_->codec.addTypeHandler(handlers), ...); },
             state_->capabilities);
}

JsonCodec::~JsonCodec() = default;

std::string JsonCodec::encode(capnp::DynamicStruct::Reader value) const {
  return state_->codec.encode(value, value.getSchema()).cStr();
}

std::string JsonCodec::quote(const std::string& text) const {
  return state_->codec.encode(capnp::Text::Reader(text), capnp::schema::Type::TEXT).cStr();
}

void JsonCodec::decode(std::string_view text, capnp::DynamicStruct::Builder value) const {
  try {
    state_->codec.decode(kj::arrayPtr(text.data(), text.size()), value);
  } catch (...) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "the request is not understood: ", printable(current_failure().message));
  }
}

}  // namespace ramet::console
