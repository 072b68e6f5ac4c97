#include "ramet/cli/output.h"

#include <algorithm>
#include <iomanip>

#include "ramet/cli/json.h"
#include "ramet/schema/error.h"

namespace ramet::cli {
namespace {

template <typename Info>
void print_id_or_json(Info info, Format format) {
  if (format == Format::kJson) {
    print(to_json(info));
  } else {
    std::cout << view(info.getId()) << "\n";
  }
}

// Each character of UTF-8 is taken for one column.
size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

void say(const std::string& line) {
  std::cerr << "ramet: " + plain_text(line) + "\n";
}

void print(const Json& value) {
  std::cout << value.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
}

std::string on_one_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void print_table(std::vector<Row> rows) {
  constexpr size_t kGap = 2;
  std::vector<size_t> widths(rows.front().size());
  for (Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = plain_line(row[column]);
      widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  for (const Row& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column) {
      std::cout << row[column] << std::string(widths[column] - width_of(row[column]) + kGap, ' ');
    }
    std::cout << row.back() << "\n";
  }
}

void print_new(api::VmInfo::Reader vm, Format format) {
  print_id_or_json(vm, format);
}

void print_new(api::SnapshotInfo::Reader snapshot, Format format) {
  print_id_or_json(snapshot, format);
}

void print_new(api::RepositoryInfo::Reader repository, Format format) {
  print_id_or_json(repository, format);
}

std::string format_time(int64_t unix_nanos) {
  const time_t seconds = unix_nanos / 1'000'000'000;
  tm parts{};
  return concat(std::put_time(::gmtime_r(&seconds, &parts), "%FT%TZ"));
}

std::string format_age(std::chrono::nanoseconds age) {
  using namespace std::chrono_literals;
  if (age < 2min) {
    return concat(std::max(age, 0ns) / 1s, " s");
  }
  return age < 2h    ? concat(age / 1min, " min")
         : age < 48h ? concat(age / 1h, " h")
                     : concat(age / 24h, " days");
}

std::string format_pause(uint64_t nanos) {
  return concat(std::fixed, std::setprecision(2), static_cast<double>(nanos) / 1e6, " ms");
}

std::string short_commit(capnp::Text::Reader id) {
  constexpr size_t kDigits = 12;
  return std::string(view(id).substr(0, kDigits));
}

std::string_view kind_of(api::Scope::Reader scope) {
  switch (scope.which()) {
    case api::Scope::TENANT:
      return "tenant";
    case api::Scope::ADMIN:
      return "admin";
    case api::Scope::VM:
      return "vm";
    case api::Scope::REPOSITORY:
      return "repository";
  }
  return "unknown";
}

std::string format_scope(api::Scope::Reader scope) {
  if (scope.isRepository()) {
    const auto repository = scope.getRepository();
    return concat(kind_of(scope), " ", view(repository.getId()), ":", enum_name(repository.getAccess()));
  }
  return scope.isVm() ? concat(kind_of(scope), " ", view(scope.getVm())) : concat(kind_of(scope));
}

std::string describe_new(api::TokenInfo::Reader token) {
  const int64_t expiry = token.getExpiresUnixNanos();
  return concat("token ", view(token.getId()), "; tenant: ", view(token.getTenant()),
                ", scope: ", format_scope(token.getScope()),
                ", expires: ", expiry == 0 ? "never" : format_time(expiry));
}

}  // namespace ramet::cli
