// Runs the functions of template_steps.sh in a guest.
#pragma once

#include <kj/async-io.h>

#include "ramet/api/e2b/sandbox.h"
#include "ramet/schema/rpc/async.h"

namespace ramet::e2b {

struct Script {
  explicit Script(const char* function, const std::vector<std::string>& arguments = {});

  [[nodiscard]] Message<api::Command> command() const;

  std::vector<std::string> argv;
  Defaults runner{"root", "/"};
  TextMap environment;
  bool outlives_client = false;
};

// The text of a spec's step that calls this function.
std::string as_spec_step(const char* function);

// Both of its streams go to `print`. Fails with `stepFailed` unless its status is 0. `input` may be null.
Async<void> run_script(api::Vm::Client vm, Script script, std::function<void(std::string_view)> print,
                       kj::AsyncInputStream* input);

// For one that is quick, and prints little.
Async<std::string> output_of(api::Vm::Client vm, Script script);

}  // namespace ramet::e2b
