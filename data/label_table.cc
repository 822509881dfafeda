#include "data/label_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/error.h"
#include "core/file_kind.h"

namespace mpconvert {
namespace {

struct Record {
  std::vector<std::string> fields;
  size_t line = 0;
};

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

// The first line of data decides.
char find_separator(std::string_view text) {
  size_t start = text.find_first_not_of(" \t\r\n");
  while (start < text.size() && text.substr(start).starts_with("# ")) {
    start = text.find_first_not_of(" \t\r\n", text.find_first_of("\r\n", start));
  }
  std::string unquoted;
  bool in_quotes = false;
  for (size_t i = start; i < text.size() && text[i] != '\n' && text[i] != '\r'; ++i) {
    in_quotes ^= text[i] == '"';
    if (!in_quotes) unquoted += text[i];
  }
  for (const char separator : {'\t', ',', ';'}) {
    if (trimmed(unquoted).find(separator) != std::string::npos) return separator;
  }
  return ' ';
}

// RFC 4180, with any line ending. Blank lines and comments are dropped.
std::vector<Record> split_records(std::string_view text, char separator) {
  std::vector<Record> records;
  Record record{{""}, 1};
  bool in_quotes = false, is_comment = false;
  size_t line = 1;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char character = i < text.size() ? text[i] : '\n', next = i + 1 < text.size() ? text[i + 1] : '\0';
    const bool ends_line = character == '\n' || (character == '\r' && next != '\n');
    std::string& field = record.fields.back();
    line += ends_line;
    is_comment |= character == '#' && next == ' ' && !in_quotes && record.fields.size() == 1 && field.empty();
    if (ends_line && !in_quotes) {
      for (std::string& one : record.fields) one = trimmed(one);
      if (separator == ' ') std::erase(record.fields, "");
      const auto is_filled = [](const std::string& one) { return !one.empty(); };
      if (std::any_of(record.fields.begin(), record.fields.end(), is_filled)) records.push_back(std::move(record));
      record = {{""}, line};
      is_comment = false;
    } else if (is_comment || character == '\r') {
      continue;
    } else if (character == '"' && in_quotes && next == '"') {
      field += text[i++];
    } else if (character == '"' && (in_quotes || field.find_first_not_of(' ') == std::string::npos)) {
      in_quotes = !in_quotes;
    } else if (character == separator && !in_quotes) {
      record.fields.emplace_back();
    } else {
      field += character;
    }
  }
  if (in_quotes) throw InputError("line ", record.line, " opens a quotation mark that is never closed");
  return records;
}

// Also 3.0 and 3e+00, as pandas and numpy.savetxt write them.
std::optional<int64_t> parse_class(std::string_view text) {
  double value = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (fault != std::errc() || end != text.data() + text.size()) return {};
  if (!(value >= 0 && value < 0x1p53) || value != std::floor(value)) return {};
  return static_cast<int64_t>(value);
}

// The column with the earliest of the titles.
std::optional<size_t> find_column(const Record& header, std::initializer_list<std::string_view> titles) {
  for (const std::string_view title : titles) {
    for (size_t i = 0; i < header.fields.size(); ++i) {
      if (lower_case(header.fields[i]) == title) return i;
    }
  }
  return {};
}

bool is_header(const Record& record) {
  const auto has_value = [](const std::string& field) {
    const bool is_digit = !field.empty() && field.find_first_not_of("-.0123456789") == std::string::npos;
    return is_digit || parse_class(field) || field.find('.') != std::string::npos;
  };
  return std::none_of(record.fields.begin(), record.fields.end(), has_value);
}

}  // namespace

std::vector<LabelRow> parse_label_table(std::string_view text) {
  if (const std::string mistake = mistaken_file(text); !mistake.empty()) {
    throw InputError("expected a CSV, TSV or .npy file of labels, but ", mistake);
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  // Excel's way of naming the separator.
  const bool names_separator = text.starts_with("sep=") && text.size() > 4;
  std::vector<Record> records = split_records(text, names_separator ? text[4] : find_separator(text));
  if (names_separator && !records.empty()) records.erase(records.begin());
  const size_t first = !records.empty() && is_header(records[0]) ? 1 : 0;
  if (records.size() == first) throw InputError("it holds no labels");

  const std::vector<std::string>& example = records[first].fields;
  std::optional<size_t> file_column, label_column;
  if (first == 1) {
    file_column = find_column(records[0], {"file", "filename", "file_name", "path", "filepath", "file_path", "image",
                                           "image_path", "image_id", "sample"});
    label_column =
        find_column(records[0], {"label_id", "class_id", "class_index", "label", "class", "target", "labels"});
  }
  if (!label_column && example.size() > 2) {
    throw InputError("line ", records[first].line, " has ", example.size(),
                     " columns; keep two, or title them 'file' and 'label'");
  }
  if (!label_column)
    label_column = example.size() == 2 && parse_class(example[0]) && !parse_class(example[1]) ? 0 : example.size() - 1;
  if (!file_column && example.size() > 1) file_column = *label_column == 0 ? 1 : 0;

  std::vector<LabelRow> rows;
  for (size_t i = first; i < records.size(); ++i) {
    const auto& [fields, line] = records[i];
    const bool has_extra = first == 0 && fields.size() > example.size() && !fields[example.size()].empty();
    if (fields.size() <= std::max(*label_column, file_column.value_or(0)) || has_extra) {
      throw InputError("line ", line, " has ", counted(fields.size(), "column"), " where others have ", example.size());
    }
    const auto label = parse_class(fields[*label_column]);
    if (!label) {
      throw InputError("line ", line, ": expected the class as its index in the model's output, counted from 0, found ",
                       quote(fields[*label_column].substr(0, 60)));
    }
    if (file_column && fields[*file_column].empty()) throw InputError("line ", line, " names no file");
    rows.push_back({file_column ? fields[*file_column] : "", *label, line});
  }
  return rows;
}

}  // namespace mpconvert
