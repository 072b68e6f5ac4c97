#include "ramet/node/certificates.h"

#include <arpa/inet.h>

#include <regex>

#include "ramet/actors/host/system/program.h"
#include "ramet/cluster/peers/cluster_settings.h"
#include "ramet/node/host.h"
#include "ramet/schema/error.h"

namespace ramet {
namespace {

constexpr const char* kAuthorityKeyFile = "authority-key.pem";
constexpr const char* kAuthorityDays = "7300";
constexpr const char* kCertificateDays = "3650";

std::string alternative_name(const std::string& host) {
  constexpr size_t kMaxNameBytes = 253;
  std::array<uint8_t, sizeof(in6_addr)> address{};
  if (::inet_pton(AF_INET, host.c_str(), address.data()) == 1 ||
      ::inet_pton(AF_INET6, host.c_str(), address.data()) == 1) {
    return "IP:" + host;
  }
  static const std::regex name("[A-Za-z0-9][A-Za-z0-9.-]*");
  if (host.size() > kMaxNameBytes || !std::regex_match(host, name)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(host), "' is neither a host's name nor an address");
  }
  return "DNS:" + host;
}

void make_folder(const fs::path& path) {
  if (std::error_code error; !fs::create_directories(path, error) && error) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot make the folder ", path, ": ", error.message());
  }
}

void make_certificate(const fs::path& certificate, const fs::path& key,
                      const std::vector<std::string>& options) {
  const File errors = make_memory_file("errors");
  Program openssl{{"openssl", "req", "-x509", "-config", "/dev/null", "-newkey", "ec", "-pkeyopt",
                   "ec_paramgen_curve:P-256", "-noenc", "-keyout", key, "-out", certificate}};
  openssl.argv.insert(openssl.argv.end(), options.begin(), options.end());
  openssl.errors = errors.get();
  try {
    std::ignore = openssl.run();
  } catch (const kj::Exception&) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot make ", certificate, ": ", printable(errors.read_all()));
  }
}

}  // namespace

fs::path certify(const fs::path& directory, const std::vector<std::string>& hosts) {
  if (find_program("openssl").empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "certificates are made with openssl: install it");
  }
  std::string names = concat("subjectAltName=DNS:", kClusterName);
  for (const std::string& host : hosts) {
    names += "," + alternative_name(host);
  }
  const fs::path root = fs::absolute(directory);
  const fs::path authority = root / kAuthorityFile;
  const fs::path authority_key = root / kAuthorityKeyFile;
  if (fs::exists(authority) != fs::exists(authority_key)) {
    fail(ErrorCode::INVALID_ARGUMENT, root, " must have both ", kAuthorityFile, " and ", kAuthorityKeyFile,
         ", or neither");
  }
  if (!fs::exists(authority)) {
    make_folder(root);
    make_certificate(authority, authority_key,
                     {"-days", kAuthorityDays, "-subj", "/CN=Ramet cluster authority", "-addext",
                      "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=critical,keyCertSign"});
  }

  fs::path folder = root / hosts.at(0);
  make_folder(folder);
  fs::permissions(folder, fs::perms::owner_all);
  // With a common name, etcd's JSON gateway would take it for a user's.
  make_certificate(folder / kCertificateFile, folder / kKeyFile,
                   {"-days", kCertificateDays, "-subj", "/O=Ramet", "-CA", authority, "-CAkey", authority_key,
                    "-addext", "basicConstraints=critical,CA:FALSE", "-addext",
                    "extendedKeyUsage=serverAuth,clientAuth", "-addext", names});
  fs::copy_file(authority, folder / kAuthorityFile, fs::copy_options::overwrite_existing);
  return folder;
}

}  // namespace ramet
