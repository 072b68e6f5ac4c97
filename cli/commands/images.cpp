// `ramet image`.

#include "ramet/actors/host/system/program.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/listing.h"
#include "ramet/node/host.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

constexpr const char* kAddHelp =
    "An image of the same name is replaced. VMs that came from the old one live on.";

struct AddOptions {
  std::string name;
  std::string source;
  std::string file;
  std::string target;
  std::vector<std::pair<std::string, std::string>> arguments;
  std::string registry;
  std::string username;
  std::string password;
  bool is_insecure = false;
  std::optional<Message<api::Egress>> egress;
  uint32_t cpus = 0;
  uint64_t memory_bytes = 0;
};

// The VM that builds would find that too, but only after a boot.
void require_dockerfile(const fs::path& folder, const std::string& given) {
  const auto is_there = [&](const std::string& name) { return fs::exists(folder / name); };
  if (given.empty() ? !is_there("Dockerfile") && !is_there("dockerfile") && !is_there("Containerfile")
                    : !is_there(given)) {
    fail(ErrorCode::INVALID_ARGUMENT, "the folder '", printable(folder.native()), "' has no ",
         given.empty() ? "Dockerfile" : printable(given));
  }
}

// A word that is no path is a reference, and one that is written as a path must be there.
void choose_source(api::ImageSource::Builder source, const AddOptions& options) {
  constexpr std::string_view kTransport = "docker://";
  const std::string& given = options.source;
  if (given.starts_with(kTransport)) {
    source.setReference(given.substr(kTransport.size()));
  } else if (fs::is_directory(given)) {
    require_dockerfile(given, options.file);
    auto dockerfile = source.initDockerfile();
    dockerfile.setPath(options.file);
    dockerfile.setTarget(options.target);
    auto arguments = dockerfile.initArguments(options.arguments.size());
    for (unsigned index = 0; index < arguments.size(); ++index) {
      arguments[index].setName(options.arguments[index].first);
      arguments[index].setValue(options.arguments[index].second);
    }
  } else if (given == "-" || fs::exists(given) || given.starts_with('.') || given.starts_with('/') ||
             given.ends_with(".tar") || given.ends_with(".tar.gz") || given.ends_with(".tgz")) {
    source.setArchive();
  } else if (given.find_first_of(":@") == std::string::npos) {
    // A misspelt folder must not fetch a stranger's image.
    fail(ErrorCode::INVALID_ARGUMENT, "there is no file or folder '", printable(given),
         "'; for a registry's image, give its tag, as in '", printable(given), ":latest'");
  } else {
    source.setReference(given);
  }
  if (!source.isDockerfile() &&
      !(options.file.empty() && options.target.empty() && options.arguments.empty())) {
    fail(ErrorCode::INVALID_ARGUMENT, "there is no folder '", printable(given),
         "', and --file, --target and --build-arg need one");
  }
}

// The archive is whole only if tar has succeeded.
void send_folder(Client& client, const std::string& folder, api::ByteSink::Client sink) {
  Pipe pipe = make_pipe();
  Program tar{{"tar", "--create", "--file=-", "--directory=" + fs::absolute(folder).string(), "."}};
  tar.output = pipe.write_end.get();
  tar.errors = STDERR_FILENO;
  const pid_t pid = tar.start();
  pipe.write_end = {};
  send_file(client, pipe.read_end, folder, kj::mv(sink));
  if (wait_for_process(pid) != 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot read all of the folder '", printable(folder), "'");
  }
}

void add_image(Client& client, const AddOptions& options, Format format) {
  auto request = client.tenant().addImageRequest();
  request.setName(options.name);
  auto source = request.initSource();
  choose_source(source, options);
  source.setInsecure(options.is_insecure);
  source.setCpus(options.cpus);
  source.setMemoryBytes(options.memory_bytes);
  if (options.username.empty() != options.password.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "--username and --password-env go together");
  }
  if (!options.username.empty()) {
    auto login = source.initLogins(1)[0];
    login.setRegistry(options.registry);
    login.setUsername(options.username);
    login.setPassword(options.password);
  }
  if (options.egress) {
    request.setEgress(**options.egress);
  }
  request.setOutput(line_sink([](std::string_view line) { std::cerr << plain_text(line) + "\n"; }));

  const auto kind = source.which();
  File archive;
  if (kind == api::ImageSource::ARCHIVE) {
    archive = options.source == "-" ? File::duplicate(STDIN_FILENO) : File::open(options.source);
  }
  const auto begun = client.call(request);
  if (kind != api::ImageSource::REFERENCE) {
    archive ? send_file(client, archive, options.source, begun.getInput())
            : send_folder(client, options.source, begun.getInput());
    client.call(begun.getInput().endRequest());
  }
  const auto added = client.call(begun.getAddition().waitRequest());
  if (format == Format::kJson) {
    print(to_json(added.getInfo()));
  } else {
    say(concat(options.name, " is ", view(added.getInfo().getDigest()), ", and takes ",
               format_bytes(added.getInfo().getStoredBytes())));
  }
}

Row row_of(api::ImageInfo::Reader image) {
  constexpr size_t kShortDigestBytes = 19;
  return {image.getName(),
          image.getTenant(),
          std::string(view(image.getDigest()).substr(0, kShortDigestBytes)),
          format_bytes(image.getStoredBytes()),
          format_time(image.getCreatedUnixNanos()),
          image.getReference()};
}

void list_images(Client& client, Format format) {
  const auto images = fetch_all<api::ImageInfo>(
      client, [&] { return client.tenant().listImagesRequest(); },
      [](const auto& page) { return page.getImages(); });
  print_list(images, {"NAME", "TENANT", "DIGEST", "STORED", "ADDED", "REFERENCE"}, row_of, format);
}

int remove_images(Client& client, const std::vector<std::string>& names, Format format) {
  return remove_each(names, format, [&](const std::string& name) {
    auto request = client.tenant().deleteImageRequest();
    request.setName(name);
    client.call(request);
  });
}

void renew_images(const Target& target, const fs::path& config_file) {
  std::ranges::for_each(configs_of_recipes(load_config(target.home, config_file)), renew_image);
  say("new VMs get it from the node's next start; existing ones keep theirs");
}

}  // namespace

void add_images(Parser& parser) {
  Command group = parser.add("image", "Add Docker and OCI images, and renew this host's own");
  auto& options = parser.hold<AddOptions>();
  group.add("add", "Pull, load or build an image, in a VM")
      .footer(kAddHelp)
      .argument("NAME", options.name, "The name for `create --image`")
      .argument("SOURCE", options.source,
                "A registry's reference, an archive from `docker save` or skopeo, - for one on the standard "
                "input, or a folder with a Dockerfile")
      .option("--file", "PATH", options.file, parse_word, "The Dockerfile, within the folder")
      .option("--target", "STAGE", options.target, parse_word, "The stage to build (default: the last)")
      .repeated(
          "--build-arg", "NAME=VALUE", options.arguments,
          [](const std::string& text) { return split_assignment("it takes NAME=VALUE", text); },
          "For an ARG line; may be repeated")
      .option("--username", "NAME", options.username, parse_word, "For a private registry")
      .option("--password-env", "NAME", options.password, required_environment,
              "The environment variable with that user's password or token")
      .option("--registry", "HOST", options.registry, parse_word,
              "Where that user logs in (default: the reference's, or else docker.io)")
      .needs("--username")
      .flag("--insecure", options.is_insecure,
            "Let registries speak plain HTTP, and check no certificate. To trust a private authority "
            "instead, set the node's git.ca_file")
      .option("--egress", "POLICY", options.egress, parse_egress_option,
              "Where the pull and the build may connect to (default: open)")
      .option("--cpus", "N", options.cpus, parse_count, "Of the VM that does the work")
      .option("--memory", "SIZE", options.memory_bytes, parse_size, "The same (default: 2G for a Dockerfile)")
      .calls([&](Client& client, Format format) { add_image(client, options, format); });
  group.add("ls", "List the images: a table on a terminal, or else their names").calls(list_images);
  auto& names = parser.hold<std::vector<std::string>>();
  group.add("rm", "Delete images; VMs that came from them live on")
      .arguments("NAME", names, "Their names")
      .calls([&](Client& client, Format format) { return remove_images(client, names, format); });
  auto& config = parser.hold<std::string>();
  group.add("renew", "Build this host's own images again, with today's packages and security updates")
      .text("--config", "FILE", config, kConfigHelp)
      .runs([&] { renew_images(parser.target(), config); });
}

}  // namespace ramet::cli
