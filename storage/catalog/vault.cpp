#include "ramet/storage/catalog/vault.h"

#include <sodium.h>

#include <algorithm>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

namespace ramet::storage {
namespace {

constexpr size_t kOverheadBytes = crypto_secretbox_NONCEBYTES + crypto_secretbox_MACBYTES;

const uint8_t* bytes_in(std::string_view text) {
  return bytes_of(text).data();
}

}  // namespace

bool Vault::has_plain_password(records::Vm::Reader vm) {
  return std::ranges::any_of(items_of(vm.getGrants()),
                             [](auto grant) { return grant.getPassword().size() > 0; });
}

void Vault::seal(records::Vm::Builder vm) const {
  if (!has_plain_password(vm)) {
    return;
  }
  if (!fs::exists(key_path_)) {
    std::array<uint8_t, crypto_secretbox_KEYBYTES> fresh{};
    fill_random(fresh);
    replace_file(key_path_, view(Bytes(fresh)));
  }
  const std::string key = read_key();
  for (auto grant : vm.getGrants()) {
    const std::string_view password = view(grant.asReader().getPassword());
    if (password.empty()) {
      continue;
    }
    uint8_t* nonce = grant.initSealedPassword(kOverheadBytes + password.size()).begin();
    fill_random({nonce, crypto_secretbox_NONCEBYTES});
    check(::crypto_secretbox_easy(nonce + crypto_secretbox_NONCEBYTES, bytes_in(password), password.size(),
                                  nonce, bytes_in(key)),
          "encrypt a password");
    grant.setPassword("");
  }
}

std::string Vault::password_of(records::Grant::Reader grant) const {
  const Bytes sealed = bytes_of(grant.getSealedPassword());
  if (sealed.size() < kOverheadBytes) {
    return grant.getPassword();
  }
  const Bytes box = sealed.subspan(crypto_secretbox_NONCEBYTES);
  std::vector<uint8_t> password(sealed.size() - kOverheadBytes);
  if (!fs::exists(key_path_) || ::crypto_secretbox_open_easy(password.data(), box.data(), box.size(),
                                                             sealed.data(), bytes_in(read_key())) != 0) {
    fail(ErrorCode::CORRUPT, "the password for ", view(grant.getInfo().getGuestUrl()),
         " was stored under another passwords.key than the node has; put that back, or give the grant again");
  }
  return {password.begin(), password.end()};
}

void Vault::unseal(records::Vm::Builder vm) const {
  if (!vm.hasGrants()) {
    return;
  }
  for (auto grant : vm.getGrants()) {
    grant.setPassword(password_of(grant));
    grant.initSealedPassword(0);
  }
}

std::string Vault::read_key() const {
  std::string key = read_file(key_path_);
  if (::sodium_init() < 0 || key.size() != crypto_secretbox_KEYBYTES) {
    fail(ErrorCode::CORRUPT, key_path_, " is no key; put it back, or remove it and give the grants again");
  }
  return key;
}

}  // namespace ramet::storage
