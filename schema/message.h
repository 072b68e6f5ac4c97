// `Message`, which makes a Cap'n Proto struct a value, and small helpers for bytes, text and lists.
#pragma once

#include <capnp/message.h>
#include <capnp/schema.h>
#include <capnp/serialize.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ramet {

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

inline std::string_view view(capnp::Text::Reader text) {
  return {text.cStr(), text.size()};
}

inline std::string_view view(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline Bytes bytes_of(capnp::Data::Reader data) {
  return {data.begin(), data.size()};
}

inline capnp::Data::Reader data_of(Bytes bytes) {
  return {bytes.data(), bytes.size()};
}

// Takes the text up to the next separator, and that, off the front.
inline std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

// The bytes of a plain structure.
template <typename Value>
Bytes object_bytes(const Value& value) {
  static_assert(std::is_trivially_copyable_v<Value>);
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

template <typename Value>
MutableBytes writable_object_bytes(Value& value) {
  static_assert(std::is_trivially_copyable_v<Value>);
  return {reinterpret_cast<uint8_t*>(&value), sizeof value};
}

template <typename Value>
MutableBytes writable_array_bytes(std::span<Value> values) {
  static_assert(std::is_trivially_copyable_v<Value>);
  return {reinterpret_cast<uint8_t*>(values.data()), values.size_bytes()};
}

// An enumerant's name in its schema.
template <typename Enum>
std::string_view enum_name(Enum value) {
  const auto known = capnp::Schema::from<Enum>().getEnumerants();
  const auto ordinal = static_cast<uint16_t>(value);
  return ordinal < known.size() ? view(known[ordinal].getProto().getName()) : "unknown";
}

// A Cap'n Proto struct as a value: owned, immutable, cheap to copy, and safe to read from any thread. Actors
// exchange these, and the catalog stores their bytes. It holds no capabilities.
template <typename Struct>
class Message {
 public:
  using Reader = typename Struct::Reader;
  using Builder = typename Struct::Builder;

  Message() : Message(Reader()) {}

  // The copy visits every pointer, so what it yields can be read without further checks.
  explicit Message(Reader source) {
    const capnp::MessageSize size = source.totalSize();
    // Reading one without a table of capabilities would crash.
    if (size.capCount > 0) {
      throw kj::Exception(kj::Exception::Type::FAILED, "", 0,
                          kj::str("ramet:invalidArgument: a capability stands where only data may"));
    }
    const size_t word_count = size.wordCount + 1;
    auto words = std::make_shared<kj::Array<capnp::word>>(kj::heapArray<capnp::word>(1 + word_count));
    std::memset(words->asBytes().begin(), 0, words->asBytes().size());
    const uint64_t segment_table = word_count << 32;
    std::memcpy(words->asBytes().begin(), &segment_table, sizeof segment_table);
    capnp::copyToUnchecked(source, words->slice(1, words->size()));
    root_ = capnp::readMessageUnchecked<Struct>(words->begin() + 1);
    words_ = std::move(words);
  }

  template <typename Fill>
  static Message build(Fill&& fill) {
    capnp::MallocMessageBuilder builder;
    fill(builder.initRoot<Struct>());
    return Message(builder.getRoot<Struct>().asReader());
  }

  // Reads untrusted bytes in the standard serialization, and throws if they are malformed.
  static Message parse(Bytes bytes) {
    std::vector<uint64_t> aligned(bytes.size() / sizeof(uint64_t) + 1);
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<uint8_t*>(aligned.data()));
    capnp::ReaderOptions options;
    options.traversalLimitInWords = 4 * aligned.size();
    capnp::FlatArrayMessageReader reader(
        kj::arrayPtr(reinterpret_cast<const capnp::word*>(aligned.data()), aligned.size() - 1), options);
    return Message(reader.getRoot<Struct>());
  }

  // A changed copy.
  template <typename Change>
  [[nodiscard]] Message with(Change&& change) const {
    capnp::MallocMessageBuilder builder;
    builder.setRoot(root_);
    change(builder.getRoot<Struct>());
    return Message(builder.getRoot<Struct>().asReader());
  }

  const Reader& operator*() const { return root_; }
  const Reader* operator->() const { return &root_; }

  [[nodiscard]] Bytes bytes() const { return {words_->asBytes().begin(), words_->asBytes().size()}; }

 private:
  std::shared_ptr<const kj::Array<capnp::word>> words_;
  Reader root_;
};

// For the standard algorithms, which Cap'n Proto 0.9's iterators don't suit.
template <typename List>
auto items_of(List list) {
  std::vector<decltype(list[0])> items;
  items.reserve(list.size());
  for (const auto item : list) {
    items.push_back(item);
  }
  return items;
}

// Fills a List(Text) from a range of strings or ids.
template <typename Range>
void fill_texts(capnp::List<capnp::Text>::Builder list, const Range& items) {
  unsigned index = 0;
  for (const auto& item : items) {
    list.set(index++, item.c_str());
  }
}

// Fills a list of structs from a range of messages.
template <typename List, typename Range>
void fill_structs(List list, const Range& messages) {
  unsigned index = 0;
  for (const auto& message : messages) {
    list.setWithCaveats(index++, *message);
  }
}

}  // namespace ramet
