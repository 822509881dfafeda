#include "data/table.h"

#include <algorithm>
#include <span>

#include "core/text.h"

namespace mpconvert {
namespace {

size_t filled_count(const Record& record) { return record.fields.size() - std::ranges::count(record.fields, ""); }

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> lower_case_words) {
  return std::ranges::count(lower_case_words, lower_case(text)) > 0;
}

// pandas writes no title for its index, and numbers the columns that have none.
bool holds_pandas_titles(const Record& record) {
  for (size_t column = 1; column < record.fields.size(); ++column) {
    if (record.fields[column] != cat(column - 1)) return false;
  }
  return record.fields.size() > 1 && record.fields[0].empty();
}

// Whether the record has a word in each column that has only numbers below it, and there is such a column.
bool titles_numbers(const Record& record, std::span<const Record> below) {
  bool has_numbers = false;
  for (size_t column = 0; column < record.fields.size() && below.size() > 1; ++column) {
    const auto is_numeric = [&](const Record& row) {
      return column < row.fields.size() && is_numeral(row.fields[column]);
    };
    if (!std::ranges::all_of(below, is_numeric)) continue;
    const std::string& field = record.fields[column];
    if (is_numeral(field) || is_one_of(field, {"", "-", "?", "na", "n/a", "nan", "inf", "none", "null", "unknown"}) ||
        field[0] == '#')
      return false;
    has_numbers = true;
  }
  return has_numbers;
}

// The row of the titles. They need evidence to stand below the first one.
std::optional<size_t> find_header(const std::vector<Record>& records, const TableTitles& titles) {
  constexpr size_t kMostAbove = 12;
  std::optional<size_t> header;
  for (size_t i = 0; i < std::min(records.size(), kMostAbove); ++i) {
    const Record& record = records[i];
    if (record.fields[0].starts_with("# ") && i + 1 < records.size() && !titles.are_known(record)) continue;
    const bool is_possible = titles.are_possible(record) || holds_pandas_titles(record);
    if (i == 0 && titles.are_known(record)) return 0;
    if (i == 0 && is_possible) header = 0;
    if (i > 0 && is_possible) {
      const Record& above = records[i - 1];
      const bool follows_comment = above.fields[0].starts_with("# ") && !header;
      const bool follows_gap = above.line + 1 < record.line, is_wide = filled_count(record) > 1;
      if (titles.are_known(record) && (is_wide || follows_gap || follows_comment)) return i;
      if (is_wide && (follows_comment || (follows_gap && filled_count(above) == 1) ||
                      titles_numbers(record, std::span(records).subspan(i + 1)))) {
        return i;
      }
    }
    const bool is_data = !is_possible && filled_count(record) > 1;
    if (is_data &&
        !(i + 1 < records.size() && record.line + 1 < records[i + 1].line && titles.are_known(records[i + 1])))
      break;
  }
  return header;
}

bool holds_totals(const Record& row) {
  size_t words = 0;
  for (std::string_view field : row.fields) {
    if (field.empty() || is_numeral(field)) continue;
    if (field.ends_with(':')) field.remove_suffix(1);
    if (!is_one_of(field, {"total", "totals", "grand total", "sum"})) return false;
    ++words;
  }
  // In a row of data, a number would stand before it.
  return words == 1 && filled_count(row) > 1 && !is_numeral(row.fields[0]);
}

}  // namespace

bool Table::counts_rows(size_t column, size_t first) const {
  for (size_t i = 0; i < rows.size(); ++i) {
    if (column >= rows[i].fields.size() || rows[i].fields[column] != cat(first + i)) return false;
  }
  return true;
}

bool Table::is_index(size_t column) const {
  if (header && column < header->fields.size()) {
    const std::string& title = header->fields[column];
    if (title.starts_with("Unnamed: ") || is_one_of(title, {"", "index", "idx", "level_0", "__index_level_0__"}))
      return true;
  }
  return counts_rows(column, 0) || counts_rows(column, 1);
}

Table find_table(std::vector<Record> records, const TableTitles& titles) {
  Table table;
  if (const std::optional<size_t> header = find_header(records, titles)) {
    table.header = records[*header];
    records.erase(records.begin(), records.begin() + static_cast<ptrdiff_t>(*header) + 1);
    // Files that were joined have their titles at each seam.
    if (table.header->fields.size() > 1 || titles.are_known(*table.header)) {
      std::erase_if(records, [&](const Record& row) { return row.fields == table.header->fields; });
    }
  }
  if (records.size() > 1 && holds_totals(records.back())) records.pop_back();
  table.rows = std::move(records);
  return table;
}

}  // namespace mpconvert
