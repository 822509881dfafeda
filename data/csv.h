// Tables in text: CSV, TSV and their kin.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

struct Record {
  std::vector<std::string> fields;  // without the spaces around them
  size_t line = 0;                  // where it starts, counted from 1
};

struct TableSyntax {
  bool has_comments = false;   // lines that start with "# "
  char usual_separator = ',';  // where the first lines show none
};

// RFC 4180, with any line ending. The first lines show whether tabs, commas or semicolons separate. Blank lines are
// dropped. Tabs need no quoting, so a table with tabs whose quotation marks break the rules is read without any.
// In other tables, a stray quotation mark that would join rows or columns is an InputError.
std::vector<Record> split_table(std::string_view text, TableSyntax syntax = {});

// Each line that is not blank, as one field.
std::vector<Record> split_lines(std::string_view text);

// A number in any of a spreadsheet's spellings.
bool is_numeral(std::string_view field);

// The column with the earliest of these lower-case titles.
std::optional<size_t> find_column(const Record& header, std::initializer_list<std::string_view> titles);

}  // namespace mpconvert
