#include "data/text/text_columns.h"

#include <algorithm>

namespace mpconvert {
namespace {

// The titles that public data sets use.
constexpr std::pair<std::string_view, std::string_view> kPairTitles[] = {
    {"sentence1", "sentence2"}, {"text1", "text2"},      {"text", "text_pair"},    {"premise", "hypothesis"},
    {"question1", "question2"}, {"question", "context"}, {"question", "sentence"}, {"query", "passage"}};
constexpr std::string_view kSingleTitles[] = {"messages", "conversation", "text", "sentence", "prompt", "content"};

std::string list_titles(const Record& header) {
  constexpr size_t kListed = 12, kLongest = 30;
  std::vector<std::string> titles;
  for (size_t i = 0; i < std::min(header.fields.size(), kListed); ++i)
    titles.push_back(quote(header.fields[i].substr(0, kLongest)));
  return join(titles) + (header.fields.size() > kListed ? ", ..." : "");
}

bool titles_ids(const std::string& title) {
  const std::string lower = lower_case(title);
  const std::string_view last_word = std::string_view(lower).substr(lower.find_last_of("_- .") + 1);
  constexpr std::string_view kWords[] = {"id",  "ids", "uid",  "uuid", "guid", "qid",  "docid",    "idx",      "index",
                                         "key", "url", "hash", "file", "path", "date", "filename", "timestamp"};
  return std::ranges::count(kWords, last_word) > 0 || title.ends_with("Id") || title.ends_with("ID");
}

// Ids, dates and paths have digits or punctuation where a text has spaces. A list of single words has neither.
bool holds_words(const Table& table, size_t column) {
  size_t prose = 0, words = 0, ids = 0, numbers = 0;
  for (const Record& row : table.rows) {
    if (column >= row.fields.size() || row.fields[column].empty()) continue;
    const std::string& field = row.fields[column];
    if (is_numeral(field)) {
      ++numbers;
    } else if (is_prose(field)) {
      ++prose;
    } else {
      ++(field.find_first_of("0123456789_/:@") == std::string::npos ? words : ids);
    }
  }
  return prose + words + ids >= numbers && (prose > 0 || words > ids);
}

}  // namespace

bool is_prose(std::string_view field) {
  const auto is_letter = [](unsigned char byte) { return std::isalpha(byte) != 0; };
  if (std::ranges::any_of(field, [](unsigned char byte) { return byte >= 0x80; })) return true;
  return field.find(' ') != std::string_view::npos && std::ranges::any_of(field, is_letter) && !is_numeral(field);
}

std::optional<size_t> find_label_column(const Record& header) {
  return find_column(header, {"label", "labels", "class", "target"});
}

std::vector<size_t> titled_text_columns(const Record& header, const std::vector<std::string>& named) {
  std::vector<size_t> columns;
  for (const std::string& name : named) {
    const std::optional<size_t> column = find_column(header, {lower_case(name)});
    if (!column)
      throw InputError("it has no column ", quote(name), ": line ", header.line, " has ", list_titles(header));
    columns.push_back(*column);
  }
  if (!columns.empty()) return columns;
  for (const auto& [first, second] : kPairTitles) {
    const auto left = find_column(header, {first}), right = find_column(header, {second});
    if (left && right) return {*left, *right};
  }
  for (const std::string_view title : kSingleTitles) {
    if (const auto column = find_column(header, {title})) return {*column};
  }
  return {};
}

size_t only_text_column(const Table& table) {
  const Record& first = table.header ? *table.header : table.rows.at(0);
  const std::optional<size_t> label = table.header ? find_label_column(first) : std::nullopt;
  std::vector<size_t> named, with_words;
  for (size_t column = 0; column < first.fields.size(); ++column) {
    if (column == label || table.is_index(column) || (table.header && titles_ids(first.fields[column]))) continue;
    named.push_back(column);
    if (holds_words(table, column)) with_words.push_back(column);
  }
  if (with_words.size() == 1) return with_words[0];
  const bool is_alone = first.fields.size() == 1 && named.size() == 1 && !is_numeral(table.rows.at(0).fields[0]);
  if (is_alone) return 0;
  throw no_text_column(first);
}

InputError no_text_column(const Record& header) {
  return InputError("can't tell which column holds the text: line ", header.line, " has ", list_titles(header),
                    "; the first line must hold the titles, and --text-column NAME chooses one");
}

}  // namespace mpconvert
