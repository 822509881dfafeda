// A table as spreadsheets and pandas save it: finds its titles, and drops the rows around it that are no data.
#pragma once

#include <functional>

#include "data/csv.h"

namespace mpconvert {

struct Table {
  std::optional<Record> header;
  std::vector<Record> rows;

  // Whether the column is pandas' index, or numbers the rows in another way.
  bool is_index(size_t column) const;
  // Whether its values are 0, 1, 2 and so on, from `first`.
  bool counts_rows(size_t column, size_t first = 0) const;
};

struct TableTitles {
  std::function<bool(const Record&)> are_known;     // the record has a title that the reader looks for
  std::function<bool(const Record&)> are_possible;  // it has nothing that only data would have
};

// Dropped are a caption, comments and group names above the titles; the titles where they repeat; and a last row of
// totals.
Table find_table(std::vector<Record> records, const TableTitles& titles);

}  // namespace mpconvert
