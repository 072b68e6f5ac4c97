#include "ramet/vmm/net/dns.h"

#include <arpa/nameser.h>

namespace ramet::vmm::net {

std::optional<DnsMessage> DnsMessage::parse(Bytes bytes) {
  ns_msg parser{};
  ns_rr record{};
  if (::ns_initparse(bytes.data(), static_cast<int>(bytes.size()), &parser) < 0 ||
      ns_msg_count(parser, ns_s_qd) != 1 || ::ns_parserr(&parser, ns_s_qd, 0, &record) < 0) {
    return std::nullopt;
  }
  DnsMessage message{record.name, {}};
  for (int index = 0; ::ns_parserr(&parser, ns_s_an, index, &record) == 0; ++index) {
    if ((record.type == ns_t_a && record.rdlength == NS_INADDRSZ) ||
        (record.type == ns_t_aaaa && record.rdlength == NS_IN6ADDRSZ)) {
      message.addresses.emplace_back(Bytes(record.rdata, record.rdlength));
    }
  }
  return message;
}

}  // namespace ramet::vmm::net
