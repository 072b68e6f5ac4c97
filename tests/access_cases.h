// What terminals, files and previews promise. These run against the agent on this host, and scaled down in a
// Debian guest.
#pragma once

#include <pty.h>
#include <sys/stat.h>

#include "ramet/api/client/blocking_io.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {

// A program whose controlling terminal the test types on.
class OnTerminal {
 public:
  explicit OnTerminal(const Words& argv, uint16_t columns = 100) {
    const winsize size{30, columns, 0, 0};
    std::array<int, 2> ends{};
    check(::openpty(ends.data(), &ends[1], nullptr, nullptr, &size), "open a terminal");
    master_ = File(ends[0]);
    slave_ = File(ends[1]);
    master_.set_nonblocking();
    Words wrapped = {"setsid", "--ctty"};
    wrapped.insert(wrapped.end(), argv.begin(), argv.end());
    pid_ = Program{wrapped, slave_.get(), slave_.get(), slave_.get()}.start();
  }
  OnTerminal(const OnTerminal&) = delete;

  ~OnTerminal() {
    if (pid_ != 0) {
      ::kill(pid_, SIGKILL);
      wait_for_process(pid_);
    }
  }

  void type(std::string_view keys) const { write_all(master_.get(), bytes_of(keys)); }

  void resize(uint16_t columns) const {
    const winsize size{30, columns, 0, 0};
    check(::ioctl(master_.get(), TIOCSWINSZ, &size), "resize the terminal");
  }

  // Waits until the screen has shown this, and forgets all up to there.
  void expect(const std::string& text) {
    eventually("the terminal showed " + text, [&] {
      std::array<char, 4096> buffer{};
      const bool has_ended = !is_alive(pid_);
      const ssize_t count = ::read(master_.get(), buffer.data(), buffer.size());
      screen_.append(buffer.data(), std::max<ssize_t>(0, count));
      return screen_.find(text) != std::string::npos || (count <= 0 && has_ended);
    });
    REQUIRE(screen_ == containing(text));
    screen_.erase(0, screen_.find(text) + text.size());
  }

  [[nodiscard]] bool is_raw() const {
    termios settings{};
    check(::tcgetattr(slave_.get(), &settings), "read the terminal's settings");
    return (settings.c_lflag & ICANON) == 0;
  }

  int wait() { return WEXITSTATUS(wait_for_process(std::exchange(pid_, 0))); }

 private:
  File master_;
  File slave_;
  pid_t pid_ = 0;
  std::string screen_;
};

// `argv` runs its last argument with bash, on a terminal.
inline void check_terminal_works(Words argv) {
  argv.push_back(
      "trap 'echo resized $(stty size)' WINCH; trap 'echo interrupted; exit 3' INT; echo size $(stty size); "
      "read -r line; echo \"got $line\"; while :; do sleep 0.1; done");
  OnTerminal terminal(argv);
  terminal.expect("size 30 100");
  eventually("the terminal was raw", [&] { return terminal.is_raw(); });
  terminal.type("hellx\x7fo\r");
  terminal.expect("got hello");
  terminal.resize(132);
  terminal.expect("resized 30 132");
  terminal.type("\x03");
  terminal.expect("interrupted");
  CHECK(terminal.wait() == 3);
  CHECK(!terminal.is_raw());
}

inline void check_file_goes_both_ways(const TestNode& node, const std::string& place, size_t size) {
  const TemporaryDirectory here;
  const std::string content = random_text(size, size);
  std::ofstream(here / "there") << content;
  node.ramet({"cp", here / "there", place});
  node.ramet({"cp", place, here / "back"});
  CHECK((read_file(here / "back") == content));
}

// `place` is a folder in the VM, as VM:PATH.
inline void check_folder_goes_both_ways(const TestNode& node, const std::string& place) {
  const TemporaryDirectory here;
  const std::string odd = "a 'b' $(c)\n\xff";
  fs::create_directories(here / "tree/deep/empty");
  std::ofstream(here / "tree/deep" / odd) << "odd";
  std::ofstream(here / "tree/run") << "script";
  fs::create_symlink("/nowhere", here / "tree/dangling");
  fs::create_symlink("deep", here / "tree/link");
  fs::permissions(here / "tree/run", fs::perms(0751));
  fs::permissions(here / "tree/deep/empty", fs::perms(0510));
  fs::create_directory(here / "back");
  for (int time = 0; time < 2; ++time) {
    node.ramet({"cp", here / "tree", place});
    node.ramet({"cp", place + "/tree", here / "back"});
  }
  CHECK(read_file(here / "back/tree/deep" / odd) == "odd");
  CHECK(fs::status(here / "back/tree/run").permissions() == fs::perms(0751));
  CHECK(fs::status(here / "back/tree/deep/empty").permissions() == fs::perms(0510));
  CHECK(fs::read_symlink(here / "back/tree/dangling") == "/nowhere");
  CHECK(fs::read_symlink(here / "back/tree/link") == "deep");
  CHECK(std::distance(fs::recursive_directory_iterator(here / "back"), {}) == 7);
}

// A port on which tests/rig/web_server.py listens.
struct Preview {
  Preview(const TestNode& node, const std::string& vm, const std::string& port, Words options = {}) {
    options.insert(options.begin(), {"url", "--json", vm, port});
    const auto described = nlohmann::json::parse(node.ramet(options));
    url = described["url"];
    origin = described["origin"];
    token = described["token"];
  }

  static Words curl(const Words& arguments) {
    Words argv = {"curl", "--silent", "--show-error", "--no-buffer", "--noproxy", "*"};
    argv.insert(argv.end(), arguments.begin(), arguments.end());
    return argv;
  }

  static std::string status(Words arguments) {
    arguments.insert(arguments.end(), {"--output", "/dev/null", "--write-out", "%{http_code}"});
    return Background(curl(arguments)).wait().out;
  }

  [[nodiscard]] std::string at(const std::string& path) const {
    return concat(origin, path, "?ramet_token=", token);
  }
  [[nodiscard]] std::string host() const { return origin.substr(origin.find("//") + 2); }

  [[nodiscard]] Result get(const std::string& path, Words options = {}, std::string_view input = "") const {
    options.push_back(at(path));
    return Background(curl(options), input).wait();
  }

  std::string url;
  std::string origin;
  std::string token;
};

inline void check_upload_arrives_whole(const Preview& preview, size_t size) {
  const std::string body = random_text(size, 3);
  const std::string hash = Background({"sha256sum"}, body).wait().out.substr(0, 64);
  CHECK(preview.get("/hash", {"--data-binary", "@-"}, body).out == hash);
  CHECK(preview.get("/hash", {"--upload-file", "-"}, body).out == hash);  // In chunks.
}

inline void check_events_arrive_one_by_one(const Preview& preview) {
  Background listener(Preview::curl({preview.at("/events")}));
  eventually("the first event came", [&] { return listener.output_so_far() == "data: first\n\n"; });
  CHECK(preview.get("/release").code == 0);
  const Result result = listener.wait();
  CHECK(result.code == 0);
  CHECK(result.out == "data: first\n\ndata: second\n\n");
}

inline void check_websocket_is_like_http(const Preview& preview) {
  const auto upgrade = [&](const std::string& cookie) {
    return Background(
               Preview::curl({"--include", "-H", "Connection: Upgrade", "-H", "Upgrade: websocket", "-H",
                              "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==", "-H", "X-Only-Greet: 1", "-H",
                              "Origin: " + preview.origin, "--cookie", cookie, preview.origin + "/socket"}))
        .wait()
        .out;
  };
  CHECK(upgrade("ramet_token=wrong") == containing("HTTP/1.1 401"));
  const std::string answer = upgrade("ramet_token=" + preview.token);
  CHECK(answer == containing("HTTP/1.1 101"));
  CHECK(answer == containing("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
  CHECK(answer.ends_with(preview.host()));
  CHECK(preview.get("/head").out == containing("\nHost: " + preview.host() + "\n"));
}

}  // namespace ramet::testing
