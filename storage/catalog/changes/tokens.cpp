#include "ramet/storage/catalog/changes/tokens.h"

#include "ramet/storage/catalog/changes/bucket.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Change = records::Notice::Change;

constexpr size_t kTokensForgottenAtOnce = 16;

// Where else a token is listed.
std::vector<std::string> index_keys_of(api::TokenInfo::Reader token) {
  std::vector<std::string> found;
  if (const auto scope = token.getScope(); scope.isVm() || scope.isRepository()) {
    found.push_back(keys::tokens_for(view(scope.isVm() ? scope.getVm() : scope.getRepository().getId())));
  }
  if (token.getMaker().size() > 0) {
    found.push_back(keys::tokens_for(view(token.getMaker())));
  }
  if (token.getExpiresUnixNanos() > 0) {
    found.push_back(keys::token_expiry(token.getExpiresUnixNanos()));
  }
  for (std::string& key : found) {
    key += view(token.getId());
  }
  return found;
}

}  // namespace

void add_token(Transaction& transaction, const Message<records::Token>& token) {
  const auto info = token->getInfo();
  const std::string_view tenant = view(info.getTenant());
  for (const auto& first : list_records<records::Reference>(transaction.batch(), keys::kTokenExpiries, "",
                                                            kTokensForgottenAtOnce)) {
    const TokenId id(first->getTarget());
    if (const auto old = transaction.find_token(id);
        old && (*old)->getInfo().getExpiresUnixNanos() <= info.getCreatedUnixNanos()) {
      delete_token(transaction, id);
    }
  }
  if (transaction.count_owned(tenant, TokenKind::kPrefix) >= api::MAX_TOKENS) {
    fail(ErrorCode::QUOTA_EXCEEDED, "tenant ", tenant, " has ", api::MAX_TOKENS,
         " tokens, which is the limit");
  }
  if (info.getMaker().size() > 0 && !transaction.find_token(TokenId(info.getMaker()))) {
    fail(ErrorCode::UNAUTHENTICATED, "the token has been revoked");
  }
  // Its subject may have gone since the request was checked.
  if (const auto scope = info.getScope(); scope.isVm()) {
    std::ignore = transaction.vm(VmId(scope.getVm()));
  } else if (scope.isRepository()) {
    std::ignore = transaction.repository(RepositoryId(scope.getRepository().getId()));
  }
  insert_token(transaction, token);
}

void insert_token(Transaction& transaction, const Message<records::Token>& token) {
  const auto info = token->getInfo();
  leave_notice(transaction, view(info.getId()), Change::PRESENT);
  note_change_of_rights(transaction);
  own(transaction, view(info.getTenant()), TokenKind::kPrefix, view(info.getId()));
  transaction.batch().put(keys::token(TokenId(info.getId())), encode(token));
  for (const std::string& key : index_keys_of(info)) {
    transaction.batch().put(key, encode_reference(view(info.getId())));
  }
}

void delete_token(Transaction& transaction, const TokenId& id) {
  const auto token = transaction.find_token(id);
  if (!token) {
    fail(ErrorCode::NOT_FOUND, "there is no token '", id, "'");
  }
  disown(transaction, view((*token)->getInfo().getTenant()), TokenKind::kPrefix, id.str());
  transaction.batch().erase(keys::token(id));
  for (const std::string& key : index_keys_of((*token)->getInfo())) {
    transaction.batch().erase(key);
  }
  transaction.notes.deleted_tokens.push_back(id);
  // The others also go with their VM or repository, on a node that may be cut off from etcd.
  if (const auto scope = (*token)->getInfo().getScope();
      transaction.notes.is_mirroring || !(scope.isVm() || scope.isRepository())) {
    note_change_of_rights(transaction);
  }
  leave_notice(transaction, id.str(), Change::DELETED);
  // This goes no deeper than api::MAX_TOKEN_DEPTH.
  delete_tokens(transaction, keys::tokens_for(id.str()));
}

void delete_tokens(Transaction& transaction, std::string_view index) {
  for (const auto& reference : list_records<records::Reference>(transaction.batch(), index)) {
    // It may have gone with its maker by now.
    if (const TokenId id(reference->getTarget()); transaction.find_token(id)) {
      delete_token(transaction, id);
    }
  }
}

}  // namespace ramet::storage
