// One value in a TOML file. Each way to read it throws if it isn't of that kind.
#pragma once

#include <toml++/toml.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ramet/schema/error.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

class TomlValue {
 public:
  using Reader = std::function<void(const TomlValue&)>;
  using Keys = std::map<std::string, Reader>;

  // Has `reader` read the root table of a file, or for "-" of the standard input. What any reader throws
  // becomes `invalidArgument`, and names the file, and the line and key of the innermost value being read.
  static void read_file(const fs::path& file, const Reader& reader);

  [[nodiscard]] bool is_table() const { return node_.is_table(); }
  [[nodiscard]] bool has(std::string_view key) const;
  [[nodiscard]] TomlValue at(std::string_view key) const;

  // Refuses any other key.
  void read_table(const Keys& keys) const;
  void require_key(std::string_view key) const;
  void require_one_key(std::string_view one, std::string_view other) const;

  // For a table whose keys are the user's.
  [[nodiscard]] size_t entry_count() const { return table().size(); }
  void for_each_entry(const std::function<void(const std::string& key, const TomlValue&)>& reader) const;

  // One value stands for a list of one.
  [[nodiscard]] size_t item_count() const;
  void for_each_item(const Reader& reader) const;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::vector<std::string> texts() const;
  [[nodiscard]] bool flag() const;
  [[nodiscard]] uint64_t size(uint64_t least = 0) const;
  [[nodiscard]] std::chrono::milliseconds deadline() const;
  [[nodiscard]] std::chrono::milliseconds idle_timeout() const;
  [[nodiscard]] uint16_t file_mode() const;

  // Relative to the file.
  [[nodiscard]] fs::path path() const;
  [[nodiscard]] fs::path existing_path() const;

  template <typename Number>
  [[nodiscard]] Number number(Number least, Number most) const {
    const auto value = node_.is_number() ? node_.value<Number>() : std::nullopt;
    if (!value || !(*value >= least && *value <= most)) {
      fail(ErrorCode::INVALID_ARGUMENT, "it must be a ", std::is_integral_v<Number> ? "whole " : "",
           "number from ", least, " to ", most);
    }
    return *value;
  }

  template <typename Choice>
  [[nodiscard]] Choice one_of(const std::map<std::string, Choice>& choices) const {
    if (const auto found = choices.find(text()); found != choices.end()) {
      return found->second;
    }
    std::string names;
    for (const auto& choice : choices) {
      names += concat(names.empty() ? "" : ", ", '"', choice.first, '"');
    }
    fail(ErrorCode::INVALID_ARGUMENT, "it must be one of ", names, ", not \"", printable(text()), '"');
  }

  // Ends the reading, with this value's line.
  [[noreturn]] void reject(const std::string& message) const;

 private:
  TomlValue(const toml::node& node, std::string name, fs::path directory)
      : node_(node), name_(std::move(name)), directory_(std::move(directory)) {}

  void read_with(const Reader& reader) const;
  [[nodiscard]] const toml::table& table() const;
  [[nodiscard]] std::string quantity() const;

  const toml::node& node_;
  std::string name_;  // Its keys from the root, joined by dots.
  fs::path directory_;
};

}  // namespace ramet
