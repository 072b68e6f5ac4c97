// The first line and the fields of an HTTP/1 message, for a proxy to change. Names match in any letter case.
#pragma once

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/split.hpp>
#include <string>
#include <vector>

#include "ramet/schema/error.h"

namespace ramet {

struct HttpHead {
  struct Field {
    std::string name;
    std::string value;
  };

  [[nodiscard]] std::vector<std::string> all(std::string_view name) const {
    std::vector<std::string> values;
    for (const Field& field : fields) {
      if (boost::iequals(field.name, name)) {
        values.push_back(field.value);
      }
    }
    return values;
  }

  [[nodiscard]] bool has(std::string_view name) const { return !all(name).empty(); }

  // The first of this name, or empty.
  std::string operator[](std::string_view name) const { return has(name) ? all(name).front() : ""; }

  [[nodiscard]] bool has_connection_option(std::string_view option) const {
    std::vector<std::string> options;
    boost::split(options, (*this)["Connection"], boost::is_any_of(", \t"));
    return std::ranges::any_of(options,
                               [&](const std::string& each) { return boost::iequals(each, option); });
  }

  void add(std::string name, std::string value) { fields.push_back({std::move(name), std::move(value)}); }

  void erase(std::string_view name) {
    std::erase_if(fields, [&](const Field& field) { return boost::iequals(field.name, name); });
  }

  void set(std::string name, std::string value) {
    erase(name);
    add(std::move(name), std::move(value));
  }

  // As HTTP/1.1.
  [[nodiscard]] std::string text() const {
    std::string text = method.empty() ? concat("HTTP/1.1 ", status, " ", reason, "\r\n")
                                      : concat(method, " ", target, " HTTP/1.1\r\n");
    for (const Field& field : fields) {
      text += concat(field.name, ": ", field.value, "\r\n");
    }
    return text + "\r\n";
  }

  std::string method{};  // Empty in an answer.
  std::string target{};
  unsigned status = 0;
  std::string reason{};
  bool is_http_1_0 = false;
  std::vector<Field> fields{};
};

}  // namespace ramet
