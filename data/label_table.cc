#include "data/label_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/error.h"
#include "core/file_kind.h"
#include "data/csv.h"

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

std::vector<LabelRow> parse_label_table(std::string_view text, const ClassNames& names) {
  if (const std::string mistake = mistaken_file(text); !mistake.empty()) {
    throw InputError("expected a CSV, TSV or .npy file of labels, but ", mistake);
  }
  // A list of names may have spaces and commas in them.
  std::vector<Record> records = split_lines(text);
  const auto is_class = [&](const Record& record) { return names.find(record.fields[0]).has_value(); };
  if (!std::ranges::all_of(records, is_class))
    records = split_table(text, {.has_comments = true, .may_use_spaces = true});
  const size_t first = !records.empty() && is_header(records[0], names) ? 1 : 0;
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
    label_column = example.size() == 2 && names.find(example[0]) && !names.find(example[1]) ? 0 : example.size() - 1;
  if (!file_column && example.size() > 1) file_column = *label_column == 0 ? 1 : 0;

  std::vector<LabelRow> rows;
  for (size_t i = first; i < records.size(); ++i) {
    const auto& [fields, line] = records[i];
    const bool has_extra = first == 0 && fields.size() > example.size() && !fields[example.size()].empty();
    if (fields.size() <= std::max(*label_column, file_column.value_or(0)) || has_extra) {
      throw InputError("line ", line, " has ", counted(fields.size(), "column"), " where others have ", example.size());
    }
    const auto label = names.find(fields[*label_column]);
    if (!label) {
      throw InputError("line ", line,
                       ": expected the class as its index in the model's output, counted from 0, or as a name that "
                       "only it has in config.json's id2label, found ",
                       quote(fields[*label_column].substr(0, 60)));
    }
    if (file_column && fields[*file_column].empty()) throw InputError("line ", line, " names no file");
    rows.push_back({file_column ? fields[*file_column] : "", *label, line});
  }
  return rows;
}

}  // namespace mpconvert
