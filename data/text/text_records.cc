#include "data/text/text_records.h"

#include <algorithm>

#include "core/file_kind.h"
#include "data/fill_inputs.h"
#include "data/json_text.h"
#include "data/sample_files.h"
#include "data/stored_array.h"
#include "data/text/text_columns.h"

namespace mpconvert {
namespace {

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
    return std::ranges::count(field, ' ') > kMostSpaces || is_numeral(field);
  });
}

std::vector<TextRecord> parse_table(std::string_view text, char usual_separator,
                                    const std::vector<std::string>& named) {
  const auto are_known = [&](const Record& record) {
    if (!named.empty()) return find_column(record, {lower_case(named[0])}).has_value();
    return holds_titles(record) && !titled_text_columns(record, {}).empty();
  };
  const Table table = find_table(split_table(text, {.usual_separator = usual_separator}), {are_known, holds_titles});
  if (table.rows.empty()) return {};
  const Record& header = table.header ? *table.header : table.rows[0];
  std::vector<size_t> columns =
      table.header || !named.empty() ? titled_text_columns(header, named) : std::vector<size_t>{};
  if (columns.empty()) columns = {only_text_column(table)};
  const std::optional<size_t> label = find_label_column(header);
  // Some writers leave out the empty fields at the end of a row. One that lacks all separators is of another table.
  const size_t fewest =
      std::max(std::ranges::max(columns) + 1, table.header ? 1 : std::min<size_t>(header.fields.size(), 2));
  std::vector<TextRecord> records;
  for (const auto& [fields, line] : table.rows) {
    const auto extra = std::span(fields).subspan(std::min(fields.size(), header.fields.size()));
    if (fields.size() < fewest || !std::ranges::all_of(extra, &std::string::empty)) {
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

bool is_word_list(const Json& value) {
  return value.is_array() && !value.empty() && std::ranges::all_of(value, &Json::is_string);
}

// CoNLL and its kin hold each text as a list of words.
std::optional<size_t> find_word_list(const Json& object, const Record& keys) {
  const std::optional<size_t> column = find_column(keys, {"tokens", "words"});
  return column && is_word_list(object[keys.fields[*column]]) ? column : std::nullopt;
}

Record keys_of(const Json& object, size_t line) {
  Record keys{{}, line};
  for (const auto& item : object.items()) keys.fields.push_back(item.key());
  return keys;
}

bool holds_nested_strings(const Json& value) {
  return value.is_structured() &&
         std::ranges::any_of(value, [](const Json& item) { return item.is_string() || holds_nested_strings(item); });
}

class JsonLinesReader {
 public:
  JsonLinesReader(std::string_view text, const std::vector<std::string>& named)
      : lines_(split_lines(text)), named_(named) {}

  std::vector<TextRecord> read() {
    std::vector<TextRecord> records;
    for (const Record& line : lines_) {
      const Json object = object_in(line);
      const Record keys = keys_of(object, line.line);
      std::vector<size_t> columns = titled_text_columns(keys, named_);
      if (const auto words = find_word_list(object, keys); words && columns.empty()) columns = {*words};
      if (columns.empty()) {
        // A line that lacks the others' key must not give its id or its source instead.
        if (records.empty()) untitled_key_ = find_untitled_key(object, keys);
        columns = untitled_key_ ? titled_text_columns(keys, {*untitled_key_}) : throw no_text_column(keys);
      }
      records.push_back(in_file(cat("line ", line.line), [&] { return record_of(object, keys, columns); }));
    }
    return records;
  }

 private:
  Json object_in(const Record& line) const {
    Json json = in_file(cat("line ", line.line), [&] { return parse_json_text(line.fields[0]); });
    return json.is_object() ? std::move(json) : Json{{named_.empty() ? "text" : named_[0], std::move(json)}};
  }

  std::string find_untitled_key(const Json& first, const Record& keys) const {
    constexpr size_t kSampled = 100;
    Table strings{keys};
    bool has_prose = false;
    for (const Record& line : std::span(lines_).first(std::min(lines_.size(), kSampled))) {
      const Json object = object_in(line);
      Record& row = strings.rows.emplace_back();
      for (const std::string& key : keys.fields) {
        const Json value = object.value(key, Json());
        row.fields.push_back(value.is_string() ? value.get<std::string>() : is_chat(value) ? "a chat" : "");
      }
    }
    const size_t column = only_text_column(strings);
    for (const Record& row : strings.rows) has_prose |= is_prose(row.fields[column]);
    // Beside a list or an object with strings in it, single words describe the text and are not the text.
    if (!has_prose && std::ranges::any_of(first, holds_nested_strings)) throw no_text_column(keys);
    return keys.fields[column];
  }

  static TextRecord record_of(const Json& object, const Record& keys, const std::vector<size_t>& columns) {
    TextRecord record{.line = keys.line};
    for (const size_t column : columns) {
      const Json& value = object[keys.fields[column]];
      if (is_chat(value) && columns.size() == 1) {
        record.chat = value.dump();
      } else if (value.is_string()) {
        record.texts.push_back(value.get<std::string>());
      } else if (is_word_list(value)) {
        record.texts.push_back(join(value.get<std::vector<std::string>>(), " "));
      } else {
        throw InputError("expected a text, or messages with a role and a content, in ", quote(keys.fields[column]),
                         ", found ", excerpt(value));
      }
    }
    check_filled(record, keys, columns);
    if (const auto label = find_label_column(keys)) {
      const Json& value = object[keys.fields[*label]];
      record.label = value.is_string() ? value.get<std::string>() : value.dump();
    }
    return record;
  }

  std::vector<Record> lines_;
  const std::vector<std::string>& named_;
  std::optional<std::string> untitled_key_;
};

}  // namespace

TextFormat text_format(const std::string& path) {
  const std::string name = lower_case(path);
  return name.ends_with(".txt")   ? TextFormat::lines
         : name.ends_with(".csv") ? TextFormat::table
         : name.ends_with(".tsv") ? TextFormat::tabbed_table
                                  : TextFormat::json_lines;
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
  if (format == TextFormat::json_lines) {
    records = JsonLinesReader(text, columns).read();
  } else if (format == TextFormat::lines && columns.empty()) {
    for (Record& line : split_lines(text)) records.push_back({.texts = std::move(line.fields), .line = line.line});
  } else {
    records = parse_table(text, format == TextFormat::tabbed_table ? '\t' : ',', columns);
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
  return std::ranges::any_of(first, is_text) || first.contains("text") || find_word_list(first, keys_of(first, 1));
}

}  // namespace mpconvert
