// Encrypts the passwords of grants, so that a copy of the catalog gives none away. The key is in
// HOME/passwords.key, and is made with the first password. A sealed password is a nonce, followed by what
// libsodium's secretbox makes of the password.
#pragma once

#include "ramet/schema/message.h"
#include "ramet/schema/records.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet::storage {

class Vault {
 public:
  explicit Vault(const fs::path& home) : key_path_(home / "passwords.key") {}

  [[nodiscard]] static bool has_plain_password(records::Vm::Reader vm);

  // Only within a commit, so that no two threads make the key.
  void seal(records::Vm::Builder vm) const;

  // These throw `corrupt` if the key is missing, or is another. The second is for a VM that goes to another
  // node, which has a key of its own.
  [[nodiscard]] std::string password_of(records::Grant::Reader grant) const;
  void unseal(records::Vm::Builder vm) const;

 private:
  [[nodiscard]] std::string read_key() const;

  fs::path key_path_;
};

}  // namespace ramet::storage
