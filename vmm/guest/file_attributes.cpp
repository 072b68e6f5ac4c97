#include "ramet/vmm/guest/file_attributes.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <array>

#include "ramet/schema/message.h"
#include "ramet/vmm/guest/file_worker.h"

namespace ramet::guest {
namespace {

constexpr std::string_view kNamespace = "user.";

// A filesystem that has no attributes lists none.
std::vector<std::string> names_at(const fs::path& path) {
  std::array<char, XATTR_LIST_MAX> buffer;
  const ssize_t size = ::listxattr(path.c_str(), buffer.data(), buffer.size());
  std::vector<std::string> names;
  for (std::string_view rest(buffer.data(), std::max<ssize_t>(size, 0)); !rest.empty();) {
    if (const std::string_view name = take_field(rest, '\0'); name.starts_with(kNamespace)) {
      names.emplace_back(name);
    }
  }
  return names;
}

}  // namespace

void describe_attributes(api::FileInfo::Builder info, const fs::path& path) {
  std::vector<Message<api::Label>> found;
  size_t total_bytes = 0;
  for (const std::string& name : names_at(path)) {
    std::string value(api::MAX_ATTRIBUTES_BYTES, '\0');
    const ssize_t size = ::getxattr(path.c_str(), name.c_str(), value.data(), value.size());
    if (size < 0 || total_bytes + name.size() + size > api::MAX_ATTRIBUTES_BYTES) {
      continue;
    }
    total_bytes += name.size() + size;
    value.resize(size);
    found.push_back(Message<api::Label>::build([&](auto root) {
      root.setKey(name.substr(kNamespace.size()));
      root.setValue(capnp::Text::Reader(value.c_str(), value.size()));
    }));
  }
  if (!found.empty()) {
    fill_structs(info.initAttributes(found.size()), found);
  }
}

void replace_attributes(const File& file, const fs::path& path, capnp::List<api::Label>::Reader attributes) {
  constexpr std::string_view kAction = "set the attributes of";
  for (const std::string& name : names_at(concat("/proc/self/fd/", file.get()))) {
    check_path(::fremovexattr(file.get(), name.c_str()), kAction, path.native());
  }
  for (const auto attribute : attributes) {
    const std::string name = concat(kNamespace, view(attribute.getKey()));
    const auto value = attribute.getValue();
    check_path(::fsetxattr(file.get(), name.c_str(), value.begin(), value.size(), 0), kAction, path.native());
  }
}

}  // namespace ramet::guest
