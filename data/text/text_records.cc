#include "data/text/text_records.h"

#include <algorithm>

#include "core/file_kind.h"
#include "data/csv.h"
#include "data/fill_inputs.h"
#include "data/json_text.h"
#include "data/sample_files.h"
#include "data/stored_array.h"

namespace mpconvert {
namespace {

// The titles that public data sets use.
constexpr std::pair<std::string_view, std::string_view> kPairTitles[] = {
    {"sentence1", "sentence2"}, {"text1", "text2"},      {"text", "text_pair"},    {"premise", "hypothesis"},
    {"question1", "question2"}, {"question", "context"}, {"question", "sentence"}, {"query", "passage"}};
constexpr std::string_view kSingleTitles[] = {"messages", "conversation", "text", "sentence", "prompt", "content"};

bool is_wordy(const std::string& field) { return field.find_first_not_of("0123456789+-.,eE% ") != std::string::npos; }

std::string list_titles(const Record& header) {
  constexpr size_t kListed = 12, kLongest = 30;
  std::vector<std::string> titles;
  for (size_t i = 0; i < std::min(header.fields.size(), kListed); ++i)
    titles.push_back(quote(header.fields[i].substr(0, kLongest)));
  return join(titles) + (header.fields.size() > kListed ? ", ..." : "");
}

std::optional<size_t> find_label_column(const Record& header) {
  return find_column(header, {"label", "labels", "class", "target"});
}

// `is_text` says for each column whether the first row has words in it.
std::vector<size_t> choose_columns(const Record& header, std::vector<bool> is_text,
                                   const std::vector<std::string>& named) {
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
  is_text.resize(header.fields.size());
  if (const auto label = find_label_column(header)) is_text[*label] = false;
  if (std::ranges::count(is_text, true) == 1)
    return {static_cast<size_t>(std::ranges::find(is_text, true) - is_text.begin())};
  throw InputError("can't tell which column holds the text: line ", header.line, " has ", list_titles(header),
                   "; the first line must hold the titles, and --text-column NAME chooses one");
}

void check_filled(const TextRecord& record, const Record& header, const std::vector<size_t>& columns) {
  for (size_t i = 0; i < record.texts.size(); ++i) {
    if (record.texts[i].find_first_not_of(" \t\r\n") != std::string::npos) continue;
    throw InputError("line ", record.line, ": the text in ", quote(header.fields[columns[i]]), " is empty");
  }
}

// Titles are a word or two. A first line with a number or a sentence in it is data.
bool holds_titles(const Record& record) {
  constexpr int kMostSpaces = 2;
  return std::ranges::none_of(record.fields, [](const std::string& field) {
    return std::ranges::count(field, ' ') > kMostSpaces || (!field.empty() && !is_wordy(field));
  });
}

std::vector<TextRecord> parse_table(std::string_view text, const std::vector<std::string>& named) {
  std::vector<Record> rows = split_table(text);
  if (rows.empty()) return {};
  const bool has_titles = !named.empty() || holds_titles(rows[0]);
  const Record header = rows[0];
  if (has_titles) rows.erase(rows.begin());
  if (rows.empty()) return {};
  std::vector<bool> is_text;
  for (const std::string& field : rows[0].fields) is_text.push_back(is_wordy(field));
  const std::vector<size_t> columns = choose_columns(header, is_text, named);
  const std::optional<size_t> label = find_label_column(header);
  std::vector<TextRecord> records;
  for (const auto& [fields, line] : rows) {
    const auto extra = std::span(fields).subspan(std::min(fields.size(), header.fields.size()));
    if (fields.size() <= std::ranges::max(columns) || !std::ranges::all_of(extra, &std::string::empty)) {
      throw InputError("line ", line, " has ", counted(fields.size(), "column"), " where line ", header.line, " has ",
                       header.fields.size(), "; a text with the separator in it needs quotation marks");
    }
    TextRecord& record =
        records.emplace_back(TextRecord{.label = label && *label < fields.size() ? fields[*label] : "", .line = line});
    for (const size_t column : columns) record.texts.push_back(fields[column]);
    check_filled(record, header, columns);
  }
  return records;
}

bool is_chat(const Json& value) {
  return value.is_array() && !value.empty() && std::ranges::all_of(value, [](const Json& message) {
           return message.contains("role") && message.contains("content");
         });
}

TextRecord parse_json_record(const Record& line, const std::vector<std::string>& named) {
  Json json = parse_json_text(line.fields[0]);
  if (!json.is_object()) json = {{named.empty() ? "text" : named[0], json}};
  Record header{{}, line.line};
  std::vector<bool> is_text;
  for (const auto& item : json.items()) {
    header.fields.push_back(item.key());
    is_text.push_back(item.value().is_string() || is_chat(item.value()));
  }
  const std::vector<size_t> columns = choose_columns(header, is_text, named);
  TextRecord record{.line = line.line};
  for (const size_t column : columns) {
    const Json& value = json[header.fields[column]];
    if (is_chat(value) && columns.size() == 1) {
      record.chat = value.dump();
    } else if (value.is_string()) {
      record.texts.push_back(value.get<std::string>());
    } else {
      throw InputError("expected a text, or messages with a role and a content, in ", quote(header.fields[column]),
                       ", found ", excerpt(value));
    }
  }
  check_filled(record, header, columns);
  if (const auto label = find_label_column(header)) {
    const Json& value = json[header.fields[*label]];
    record.label = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return record;
}

}  // namespace

TextFormat text_format(const std::string& path) {
  const std::string name = lower_case(path);
  return name.ends_with(".txt") ? TextFormat::lines : name.ends_with("sv") ? TextFormat::table : TextFormat::json_lines;
}

void check_text(std::string_view text) {
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) throw InputError("it holds no text");
  const size_t bad = std::min(find_invalid_utf8(text), text.find('\0'));
  const std::string mistake = mistaken_file(text);
  if (!mistake.empty() && (bad != std::string_view::npos || text.starts_with("version https://git-lfs"))) {
    throw InputError("expected text, but ", mistake);
  }
  if (bad == std::string_view::npos) return;
  throw InputError("line ", 1 + std::ranges::count(text.substr(0, bad), '\n'),
                   text[bad] == 0 ? " has a NUL byte" : " is not UTF-8", "; save the file as UTF-8");
}

std::vector<TextRecord> parse_texts(std::string_view text, TextFormat format, const std::vector<std::string>& columns) {
  check_text(text);
  if (columns.size() > 2) throw InputError("--text-column names one column, or two for pairs");
  std::vector<TextRecord> records;
  if (format == TextFormat::table || (format == TextFormat::lines && !columns.empty())) {
    records = parse_table(text, columns);
  } else {
    for (Record& line : split_lines(text)) {
      if (format == TextFormat::lines) {
        records.push_back({.texts = std::move(line.fields), .line = line.line});
      } else {
        records.push_back(in_file(cat("line ", line.line), [&] { return parse_json_record(line, columns); }));
      }
    }
  }
  if (records.empty()) throw InputError("it holds no text");
  return records;
}

const ModelInput* text_input(const std::vector<ModelInput>& inputs) {
  if (const ModelInput* ids = find_input(inputs, "input_ids")) return ids;
  const auto found = std::ranges::find_if(inputs, [](const ModelInput& input) {
    const bool takes_ids = input.role == InputRole::index || mentions(input.name, {"input_ids", "tokens"});
    return !can_be_filled(input) && (input.dtype() == DType::string || (takes_ids && is_integer(input.dtype())));
  });
  return found == inputs.end() ? nullptr : &*found;
}

bool holds_text(const std::string& path, const std::vector<ModelInput>& inputs) {
  if (!takes_text(inputs)) return false;
  const TextFile file = in_file(quote(path), [&] { return TextFile(path); });
  const std::string_view text =
      file.text().substr(std::min(file.text().find_first_not_of(" \t\r\n"), file.text().size()));
  Json first;
  try {
    first = parse_json_text(text.substr(0, text.find_first_of("\r\n")));
  } catch (const InputError&) {
    return false;  // the reader of arrays names the fault
  }
  const auto is_text = [](const Json& value) { return value.is_string() || is_chat(value); };
  if (!first.is_object()) return is_text(first);
  const auto names_input = [&](const auto& item) {
    return std::ranges::any_of(inputs, [&](const ModelInput& input) { return same_name(input.name, item.key()); });
  };
  for (const auto& item : first.items()) {
    if (names_input(item)) return false;
  }
  return std::ranges::any_of(first, is_text) || first.contains("text");
}

}  // namespace mpconvert
