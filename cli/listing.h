// How the commands fetch and show lists.
#pragma once

#include <unistd.h>

#include <algorithm>

#include "ramet/api/client/client.h"
#include "ramet/cli/json.h"

namespace ramet::cli {

// The first `most` items of a paged list. `items_in` finds them in a page.
template <typename Item, typename MakeRequest, typename ItemsIn>
std::vector<Message<Item>> fetch_all(Client& client, const MakeRequest& make_request, const ItemsIn& items_in,
                                     size_t most = SIZE_MAX) {
  std::vector<Message<Item>> items;
  std::string cursor;
  do {
    auto request = make_request();
    request.setCursor(cursor);
    request.setLimit(std::min<size_t>(api::MAX_PAGE_SIZE, most - items.size()));
    const auto page = client.call(request);
    for (const auto item : items_in(page)) {
      items.emplace_back(item);
    }
    cursor = view(page.getNextCursor());
  } while (!cursor.empty() && items.size() < most);
  return items;
}

// A table on a terminal, or else its first column.
template <typename Item>
void print_list(const std::vector<Message<Item>>& items, const Row& heading,
                Row (*row_of)(typename Item::Reader), Format format) {
  if (format == Format::kJson) {
    print(to_json_array(items));
  } else if (::isatty(STDOUT_FILENO) == 1) {
    std::vector<Row> rows = {heading};
    for (const auto& item : items) {
      rows.push_back(row_of(*item));
    }
    print_table(rows);
  } else {
    for (const auto& item : items) {
      std::cout << plain_line(row_of(*item).front()) << "\n";
    }
  }
}

}  // namespace ramet::cli
