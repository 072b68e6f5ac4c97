// Lists, a page at a time. A cursor is the id of the last record that was looked at.
#pragma once

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/page_budget.h"

namespace ramet {

// A filter that few records pass must not occupy the node for long.
constexpr size_t kMaxRecordsPerPage = 10'000;

// A few large records fill a page, so not many more are read.
constexpr size_t kRecordsPerFetch = 64;

inline void require_valid_page_size(uint32_t limit) {
  if (limit < 1 || limit > api::MAX_PAGE_SIZE) {
    fail(ErrorCode::INVALID_ARGUMENT, "a page holds from 1 to ", api::MAX_PAGE_SIZE, " entries, not ", limit);
  }
}

[[noreturn]] inline void fail_for_cursor(std::string_view cursor) {
  fail(ErrorCode::INVALID_ARGUMENT, "'", printable(cursor), "' is not a cursor that this node gave out");
}

template <typename Record>
struct Page {
  std::vector<Record> records;
  std::string next_cursor;
};

// The request has a `cursor` and a `limit`, and `fetch` takes the same two.
template <typename Kind, typename Request, typename Fetch, typename Filter>
auto fetch_page(Request request, const Fetch& fetch, const Filter& passes) {
  const uint32_t limit = request.getLimit();
  require_valid_page_size(limit);
  std::string cursor(view(request.getCursor()));
  if (!cursor.empty() && !is_id(Kind::kPrefix, cursor)) {
    fail_for_cursor(cursor);
  }
  Page<typename decltype(fetch(cursor, limit))::value_type> page;
  PageBudget budget(limit);
  size_t seen = 0;
  for (auto batch = fetch(cursor, std::min<size_t>(limit + 1, kRecordsPerFetch)); !batch.empty();
       batch = fetch(cursor, kRecordsPerFetch)) {
    for (const auto& record : batch) {
      if (budget.is_spent() || seen++ == kMaxRecordsPerPage) {
        page.next_cursor = cursor;
        return page;
      }
      if (passes(*record)) {
        page.records.push_back(record);
        budget.add(*record);
      }
      cursor = view(record->getId());
    }
  }
  return page;
}

template <typename Kind, typename Request, typename Fetch>
auto fetch_page(Request request, const Fetch& fetch) {
  return fetch_page<Kind>(request, fetch, [](auto /*record*/) { return true; });
}

}  // namespace ramet
