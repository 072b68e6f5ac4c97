// Cap'n Proto structs that are well formed, and hold whatever the fuzzer likes.
#pragma once

#include <capnp/dynamic.h>

#include <functional>

#include "fuzzing.h"

namespace ramet::fuzz {

// Gives an object for a field that is a capability.
using CapabilityMaker = std::function<capnp::Capability::Client(capnp::InterfaceSchema)>;

inline uint64_t make_up_number(Input& input) {
  const uint8_t first = input.take();
  return first < 224 ? first : input.take<uint64_t>();
}

inline capnp::DynamicValue::Reader make_up_scalar(Input& input, capnp::Type type, std::string& storage) {
  using Type = capnp::schema::Type;
  switch (type.which()) {
    case Type::BOOL:
      return input.take() % 2 == 0;
    case Type::UINT8:
      return input.take();
    case Type::UINT16:
      return static_cast<uint16_t>(make_up_number(input));
    case Type::UINT32:
      return static_cast<uint32_t>(make_up_number(input));
    case Type::UINT64:
      return make_up_number(input);
    case Type::INT64:
      return static_cast<int64_t>(make_up_number(input));
    case Type::ENUM:
      return capnp::DynamicEnum(type.asEnum(), input.take());
    case Type::TEXT:
      storage = view(input.take_some());
      return capnp::Text::Reader(storage.c_str(), storage.size());
    case Type::DATA:
      return data_of(input.take_some());
    default:
      return capnp::VOID;
  }
}

inline void make_up(Input& input, capnp::DynamicStruct::Builder target,
                    const CapabilityMaker& make_capability = {}) {
  std::string storage;
  for (const auto field : target.getSchema().getFields()) {
    const capnp::Type type = field.getType();
    if (field.getProto().getDiscriminantValue() != capnp::schema::Field::NO_DISCRIMINANT &&
        input.take() % 2 == 0) {
      continue;
    }
    if (type.isStruct()) {
      make_up(input, target.init(field).as<capnp::DynamicStruct>(), make_capability);
    } else if (type.isInterface()) {
      target.set(field,
                 make_capability(type.asInterface()).castAs<capnp::DynamicCapability>(type.asInterface()));
    } else if (!type.isList()) {
      target.set(field, make_up_scalar(input, type, storage));
    } else {
      auto list = target.init(field, input.take() % 8).as<capnp::DynamicList>();
      for (unsigned index = 0; index < list.size(); ++index) {
        if (const capnp::Type item = type.asList().getElementType(); item.isStruct()) {
          make_up(input, list[index].as<capnp::DynamicStruct>(), make_capability);
        } else {
          list.set(index, make_up_scalar(input, item, storage));
        }
      }
    }
  }
}

}  // namespace ramet::fuzz
