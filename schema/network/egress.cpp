#include "ramet/schema/network/egress.h"

#include <algorithm>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

constexpr size_t kMaxNameBytes = 253;
constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyz0123456789-_.";

// In lower case, and without the root's dot.
std::string normal_form(std::string_view name) {
  std::string normal(name.ends_with('.') ? name.substr(0, name.size() - 1) : name);
  std::ranges::transform(normal, normal.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return normal;
}

bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && !name.starts_with('.') && !name.ends_with('.') &&
         name.find("..") == std::string_view::npos &&
         name.find_first_not_of(kNameLetters) == std::string_view::npos;
}

bool looks_like_range(std::string_view rule) {
  return rule.find_first_not_of(rule.find(':') == std::string_view::npos
                                    ? "0123456789./"
                                    : "0123456789abcdef:./") == std::string_view::npos;
}

}  // namespace

EgressRules::EgressRules(api::Egress::Reader egress) : open_(egress.isOpen()) {
  if (egress.isOpen() || egress.isNone()) {
    return;
  }
  if (!egress.isAllow()) {
    fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that kind of egress policy");
  }
  if (egress.getAllow().size() > api::MAX_EGRESS_RULES) {
    fail(ErrorCode::INVALID_ARGUMENT, "an egress policy may have at most ", api::MAX_EGRESS_RULES, " rules");
  }
  for (const auto text : egress.getAllow()) {
    const std::string rule = normal_form(view(text));
    const bool has_wildcard = rule.starts_with("*.");
    if (view(text) == "*") {
      open_ = true;
    } else if (rule.starts_with('!') && looks_like_range(rule.substr(1))) {
      exceptions_.push_back(IpRange::parse(rule.substr(1)));
    } else if (looks_like_range(rule)) {
      ranges_.push_back(IpRange::parse(rule));
    } else if (is_name(rule.substr(has_wildcard ? 2 : 0)) && rule != "open" && rule != "none") {
      names_.push_back(rule.substr(has_wildcard ? 1 : 0));
    } else {
      fail(ErrorCode::INVALID_ARGUMENT, "'", printable(view(text)),
           "' is no egress rule: give an address, a range, or a name such as example.com or *.example.com");
    }
  }
  if (!exceptions_.empty() && !open_) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "an egress rule with a \"!\" is an exception to the rule \"*\", which is missing");
  }
}

bool EgressRules::allows(const IpAddress& address) const {
  const auto has_it = [&](const IpRange& range) { return range.contains(address); };
  return (open_ && std::ranges::none_of(exceptions_, has_it)) || std::ranges::any_of(ranges_, has_it);
}

bool EgressRules::allows_name(std::string_view name) const {
  const std::string normal = normal_form(name);
  return (open_ && exceptions_.empty()) ||
         (is_name(normal) && std::ranges::any_of(names_, [&](const std::string& rule) {
            return rule.starts_with('.') ? normal.ends_with(rule) : normal == rule;
          }));
}

Message<api::Egress> parse_egress(const std::vector<std::string>& words) {
  const std::string only = words.size() == 1 ? normal_form(words.front()) : "";
  return Message<api::Egress>::build([&](api::Egress::Builder root) {
    if (only == "open") {
      root.setOpen();
    } else if (only != "none") {
      fill_texts(root.initAllow(words.size()), words);
    }
    std::ignore = EgressRules(root);
  });
}

std::vector<std::string> to_words(api::Egress::Reader egress) {
  if (!egress.isAllow()) {
    return {egress.isOpen() ? "open" : "none"};
  }
  const auto rules = items_of(egress.getAllow());
  return {rules.begin(), rules.end()};
}

}  // namespace ramet
