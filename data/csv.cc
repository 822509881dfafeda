#include "data/csv.h"

#include <algorithm>

#include "core/error.h"

namespace mpconvert {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::string trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == kNone ? "" : std::string(text.substr(first, text.find_last_not_of(" \t") + 1 - first));
}

char find_separator(std::string_view text, TableSyntax syntax) {
  size_t start = text.find_first_not_of(" \t\r\n");
  while (syntax.has_comments && start < text.size() && text.substr(start).starts_with("# ")) {
    start = text.find_first_not_of(" \t\r\n", text.find_first_of("\r\n", start));
  }
  std::string unquoted;
  bool in_quotes = false;
  for (size_t i = start; i < text.size() && text[i] != '\n' && text[i] != '\r'; ++i) {
    in_quotes ^= text[i] == '"';
    if (!in_quotes) unquoted += text[i];
  }
  for (const char separator : {'\t', ',', ';'}) {
    if (trimmed(unquoted).find(separator) != kNone) return separator;
  }
  return syntax.may_use_spaces ? ' ' : ',';
}

// Whether each field with a quotation mark at its start is one that a CSV writer has quoted.
bool has_strict_quotes(std::string_view text) {
  constexpr std::string_view kEnds = "\t\r\n";
  for (size_t at = 0; (at = text.find('"', at)) != kNone; ++at) {
    if (at > 0 && kEnds.find(text[at - 1]) == kNone) continue;
    const size_t start = at;
    while ((at = text.find('"', at + 1)) != kNone && text.substr(at + 1).starts_with('"')) ++at;
    // A quotation that one row opens and a later one closes spans both tabs and line ends, as a field hardly does.
    const std::string_view field = text.substr(start, at - start);
    if (field.find('\t') != kNone && field.find_first_of("\r\n") != kNone) return false;
    if (at == kNone || (at + 1 < text.size() && kEnds.find(text[at + 1]) == kNone)) return false;
  }
  return true;
}

// The separator '\n' leaves each line whole.
std::vector<Record> split_records(std::string_view text, char separator, bool has_quotes, bool has_comments) {
  std::vector<Record> records;
  Record record{{""}, 1};
  bool in_quotes = false, is_comment = false;
  size_t line = 1;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char character = i < text.size() ? text[i] : '\n', next = i + 1 < text.size() ? text[i + 1] : '\0';
    const bool ends_line = character == '\n' || (character == '\r' && next != '\n');
    std::string& field = record.fields.back();
    line += ends_line;
    is_comment |=
        has_comments && character == '#' && next == ' ' && !in_quotes && record.fields.size() == 1 && field.empty();
    if (ends_line && !in_quotes) {
      for (std::string& one : record.fields) one = trimmed(one);
      if (separator == ' ') std::erase(record.fields, "");
      const auto is_filled = [](const std::string& one) { return !one.empty(); };
      if (std::ranges::any_of(record.fields, is_filled)) records.push_back(std::move(record));
      record = {{""}, line};
      is_comment = false;
    } else if (is_comment || (character == '\r' && !ends_line)) {
      continue;
    } else if (character == '"' && in_quotes && next == '"') {
      field += text[i++];
    } else if (character == '"' && has_quotes && (in_quotes || field.find_first_not_of(' ') == kNone)) {
      in_quotes = !in_quotes;
    } else if (character == separator && !in_quotes) {
      record.fields.emplace_back();
    } else {
      field += ends_line ? '\n' : character;
    }
  }
  if (in_quotes) throw InputError("line ", record.line, " opens a quotation mark that is never closed");
  return records;
}

}  // namespace

std::vector<Record> split_table(std::string_view text, TableSyntax syntax) {
  const bool names_separator = text.starts_with("sep=") && text.size() > 4;  // as Excel does
  const char separator = names_separator ? text[4] : find_separator(text, syntax);
  std::vector<Record> records =
      split_records(text, separator, separator != '\t' || has_strict_quotes(text), syntax.has_comments);
  if (names_separator && !records.empty()) records.erase(records.begin());
  return records;
}

std::vector<Record> split_lines(std::string_view text) { return split_records(text, '\n', false, false); }

std::optional<size_t> find_column(const Record& header, std::initializer_list<std::string_view> titles) {
  for (const std::string_view title : titles) {
    for (size_t i = 0; i < header.fields.size(); ++i) {
      if (lower_case(header.fields[i]) == title) return i;
    }
  }
  return {};
}

}  // namespace mpconvert
