// What the fuzzers share.
#pragma once

#include <algorithm>
#include <iostream>

#include "ramet/schema/error.h"
#include "ramet/schema/message.h"

namespace ramet::fuzz {

// A fuzzer's bytes, taken from the front. After their end come zeros.
class Input {
 public:
  explicit Input(Bytes bytes) : rest_(bytes) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  template <typename Value = uint8_t>
  Value take() {
    Value value{};
    std::ranges::copy(take_bytes(sizeof value), writable_object_bytes(value).begin());
    return value;
  }

  Bytes take_bytes(size_t most) {
    const Bytes taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  // Up to 255 bytes.
  Bytes take_some() { return take_bytes(take()); }

  template <typename Choices>
  auto pick(const Choices& choices) {
    return choices[take() % choices.size()];
  }

 private:
  Bytes rest_;
};

inline void require(bool holds, std::string_view promise) {
  if (!holds) {
    std::cerr << "broken: " << promise << "\n";
    std::abort();
  }
}

// Bad input may be refused, but never as a fault of Ramet's own. Returns whether it was taken.
template <typename Action>
bool tolerate(const Action& action) {
  try {
    action();
    return true;
  } catch (const kj::Exception& exception) {
    const Failure failure = to_failure(exception);
    require(failure.code != ErrorCode::INTERNAL, failure.message);
    return false;
  }
}

void fuzz_agent(Input& input);
void fuzz_balloon(Input& input);
void fuzz_block(Input& input);
void fuzz_entropy(Input& input);
void fuzz_mmio(Input& input);
void fuzz_net(Input& input);
void fuzz_serial(Input& input);
void fuzz_state(Input& input);
void fuzz_virtqueue(Input& input);
void fuzz_vsock(Input& input);

}  // namespace ramet::fuzz

// libFuzzer's entry points.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv);
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
