#include "data/label_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/error.h"
#include "core/file_kind.h"
#include "data/table.h"

namespace mpconvert {
namespace {

// Also 3.0 and 3e+00, as pandas and numpy.savetxt write them.
std::optional<int64_t> parse_index(std::string_view text) {
  double value = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (fault != std::errc() || end != text.data() + text.size()) return {};
  if (!(value >= 0 && value < 0x1p53) || value != std::floor(value)) return {};
  return static_cast<int64_t>(value);
}

bool is_header(const Record& record, const ClassNames& names) {
  const auto has_value = [&](const std::string& field) {
    const bool is_digit = !field.empty() && field.find_first_not_of("-.0123456789") == std::string::npos;
    return is_digit || names.find(field) || field.find('.') != std::string::npos;
  };
  return std::none_of(record.fields.begin(), record.fields.end(), has_value);
}

std::optional<size_t> titled_file_column(const Record& header) {
  return find_column(header, {"file", "filename", "file_name", "path", "filepath", "file_path", "image", "image_path",
                              "image_id", "sample"});
}

std::optional<size_t> titled_class_column(const Record& header) {
  return find_column(header, {"label_id", "class_id", "class_index", "label", "class", "target", "labels"});
}

size_t find_class_column(const Table& table, std::optional<size_t> file_column, const ClassNames& names) {
  if (const auto titled = table.header ? titled_class_column(*table.header) : std::nullopt) return *titled;
  const Record& example = table.rows[0];
  std::vector<size_t> columns;
  for (size_t column = 0; column < example.fields.size(); ++column) {
    const bool is_leading_index = column == 0 && example.fields.size() > 2 && table.is_index(0);
    if (column != file_column && !is_leading_index && !example.fields[column].empty()) columns.push_back(column);
  }
  if (columns.empty()) return example.fields.size() - 1;
  if (columns.size() > (file_column ? 1 : 2)) {
    throw InputError("line ", example.line, " has ", example.fields.size(),
                     " columns; keep two, or title them 'file' and 'label'");
  }
  return names.find(example.fields[columns[0]]) && !names.find(example.fields[columns.back()]) ? columns[0]
                                                                                               : columns.back();
}

}  // namespace

ClassNames::ClassNames(const std::vector<std::string>& names) {
  // A name may list synonyms, as in "tench, Tinca tinca". One that several classes have is no use.
  std::map<std::string, int64_t> synonyms;
  const auto add = [](auto& table, const std::string& name, int64_t index) {
    if (const auto [entry, is_new] = table.emplace(lower_case(name), index); entry->second != index) entry->second = -1;
  };
  for (int64_t index = 0; index < std::ssize(names); ++index) {
    add(indices_, names[index], index);
    for (size_t start = 0, end = 0; end != std::string::npos; start = end + 2) {
      end = names[index].find(", ", start);
      add(synonyms, names[index].substr(start, end - start), index);
    }
  }
  indices_.merge(synonyms);
}

std::optional<int64_t> ClassNames::find(std::string_view text) const {
  if (const std::optional<int64_t> index = parse_index(text)) return index;
  const auto found = indices_.find(lower_case(text));
  return text.empty() || found == indices_.end() || found->second < 0 ? std::nullopt : std::optional(found->second);
}

LabelTable parse_label_table(std::string_view text, const ClassNames& names) {
  if (const std::string mistake = mistaken_file(text); !mistake.empty()) {
    throw InputError("expected a CSV, TSV or .npy file of labels, but ", mistake);
  }
  // A list of names may have spaces and commas in them.
  std::vector<Record> records = split_lines(text);
  const auto is_class = [&](const Record& record) { return names.find(record.fields[0]).has_value(); };
  if (!std::ranges::all_of(records, is_class))
    records = split_table(text, {.has_comments = true, .usual_separator = ' '});
  const auto are_possible = [&](const Record& record) { return is_header(record, names); };
  const auto are_known = [&](const Record& record) { return are_possible(record) && titled_class_column(record); };
  const Table table = find_table(std::move(records), {are_known, are_possible});
  if (table.rows.empty()) throw InputError("it holds no labels");

  const std::vector<std::string>& example = table.rows[0].fields;
  const std::optional<size_t> file_column = table.header ? titled_file_column(*table.header) : std::nullopt;
  const size_t label_column = find_class_column(table, file_column, names);
  LabelTable result;
  std::vector<size_t> key_columns;
  for (size_t column = 0; column < std::max(example.size(), file_column.value_or(0) + 1); ++column) {
    const bool is_key = file_column ? column == file_column : column != label_column && !example[column].empty();
    if (!is_key) continue;
    key_columns.push_back(column);
    result.is_numbered |= table.counts_rows(column);
  }
  // Row numbers would match files such as 0.npz by chance.
  const auto indices =
      std::ranges::stable_partition(key_columns, [&](size_t column) { return !table.is_index(column); });
  std::ranges::reverse(indices);  // pandas puts its own before the user's
  result.name_count = key_columns.size() - indices.size();

  for (const auto& [fields, line] : table.rows) {
    const bool has_extra = !table.header && fields.size() > example.size() && !fields[example.size()].empty();
    if (fields.size() <= std::max(label_column, key_columns.empty() ? 0 : key_columns[0]) || has_extra) {
      throw InputError("line ", line, " has ", counted(fields.size(), "column"), " where others have ", example.size());
    }
    const auto label = names.find(fields[label_column]);
    if (!label) {
      throw InputError("line ", line,
                       ": expected the class as its index in the model's output, counted from 0, or as a name that "
                       "only it has in config.json's id2label, found ",
                       quote(fields[label_column].substr(0, 60)));
    }
    if (key_columns.size() == 1 && fields[key_columns[0]].empty()) throw InputError("line ", line, " names no file");
    LabelRow& row = result.rows.emplace_back(LabelRow{{}, *label, line});
    for (const size_t column : key_columns) row.keys.push_back(column < fields.size() ? fields[column] : "");
  }
  return result;
}

}  // namespace mpconvert
