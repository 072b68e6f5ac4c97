#include "ramet/storage/layers/launch.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

constexpr size_t kBatchSize = control::MAX_FILES_PER_MESSAGE;

// One byte, and the descriptors that ride on it.
struct Batch {
  Batch() = default;
  Batch(const Batch&) = delete;

  [[nodiscard]] int* descriptors() { return reinterpret_cast<int*>(CMSG_DATA(CMSG_FIRSTHDR(&header))); }

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kBatchSize * sizeof(int))> control{};
  msghdr header{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

// Returns false if the other end has closed.
bool send_batch(const File& socket, std::span<const File> files) {
  Batch batch;
  batch.header.msg_controllen = CMSG_SPACE(files.size() * sizeof(int));
  *CMSG_FIRSTHDR(&batch.header) = {CMSG_LEN(files.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  std::ranges::transform(files, batch.descriptors(), &File::get);
  const ssize_t sent = ::sendmsg(socket.get(), &batch.header, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent < 0 && errno == EPIPE) {
    return false;
  }
  check(sent, "hand a VMM its files");
  return true;
}

bool receive_batch(const File& socket, std::vector<File>& files) {
  Batch batch;
  if (check(TEMP_FAILURE_RETRY(::recvmsg(socket.get(), &batch.header, MSG_CMSG_CLOEXEC)),
            "wait for a VM's files") == 0) {
    return false;
  }
  if ((batch.header.msg_flags & MSG_CTRUNC) != 0 || batch.header.msg_controllen == 0) {
    fail(ErrorCode::NO_CAPACITY, "a descriptor did not arrive; the limit of open files may be too low");
  }
  const size_t count = (CMSG_FIRSTHDR(&batch.header)->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  for (const int descriptor : std::span(batch.descriptors(), count)) {
    files.emplace_back(descriptor);
  }
  return true;
}

}  // namespace

int32_t OutgoingLaunch::add(File file) {
  files_.push_back(std::move(file));
  return static_cast<int32_t>(files_.size() - 1);
}

void OutgoingLaunch::send(File socket, const Message<control::Launch>& message) && {
  files_.front() = make_memory_file("launch");
  files_.front().write_at(0, message.bytes());
  // A VMM that has ended already has said why in its last words.
  for (std::span rest(files_); !rest.empty();) {
    const auto batch = rest.first(std::min(rest.size(), kBatchSize));
    rest = send_batch(socket, batch) ? rest.subspan(batch.size()) : std::span<File>();
  }
  end_launch(socket);
}

void end_launch(const File& socket) {
  // Closing is not enough, if a program that embeds the node has forked.
  ::shutdown(socket.get(), SHUT_WR);
}

bool is_prepared(const File& socket) {
  pollfd state{socket.get(), POLLRDHUP, 0};
  check(::poll(&state, 1, 0), "look at a spare VMM");
  return state.revents == POLLRDHUP;
}

std::optional<IncomingLaunch> IncomingLaunch::await(File socket) {
  check(::shutdown(socket.get(), SHUT_WR), "report to the node");
  std::vector<File> files;
  while (receive_batch(socket, files)) {
  }
  return files.empty() ? std::nullopt : std::optional(IncomingLaunch(std::move(files)));
}

IncomingLaunch::IncomingLaunch(std::vector<File> files)
    : files_(std::move(files)),
      message_(Message<control::Launch>::parse(bytes_of(std::string_view(take(0).read_all())))) {}

}  // namespace ramet
