#include "data/csv.h"

#include <algorithm>
#include <set>

#include "core/error.h"

namespace mpconvert {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kQuotingRule = "; put such a field in quotation marks, and double those inside it";

std::string trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == kNone ? "" : std::string(text.substr(first, text.find_last_not_of(" \t") + 1 - first));
}

// The first lines that are neither blank nor comments, without what they quote.
std::vector<std::string> first_lines(std::string_view text) {
  constexpr size_t kLines = 4;
  std::vector<std::string> lines;
  for (size_t start = 0, end = 0; start < text.size() && lines.size() < kLines; start = end + 1) {
    end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string_view line = text.substr(start, end - start);
    if (line.find_first_not_of(" \t") == kNone || line.starts_with("# ")) continue;
    std::string& unquoted = lines.emplace_back();
    bool in_quotes = false;
    for (const char character : line) {
      in_quotes ^= character == '"';
      if (!in_quotes) unquoted += character;
    }
  }
  return lines;
}

char find_separator(std::string_view text, char usual) {
  constexpr std::string_view kSeparators = "\t,;";
  const std::vector<std::string> lines = first_lines(text);
  if (lines.empty()) return usual;
  const auto is_in_all_others = [&](char separator) {
    return lines.size() > 2 && std::all_of(lines.begin() + 1, lines.end(), [&](const std::string& line) {
             return trimmed(line).find(separator) != kNone;
           });
  };
  std::string in_first(kSeparators);
  std::erase_if(in_first, [&](char separator) { return trimmed(lines[0]).find(separator) == kNone; });
  if (!in_first.empty()) {
    const auto everywhere = std::ranges::find_if(in_first, is_in_all_others);
    return everywhere == in_first.end() ? in_first[0] : *everywhere;
  }
  // The first line may be a caption; or pandas' titles, which start with the separator.
  if (lines[0].starts_with('\t') && lines.size() > 1 && trimmed(lines[1]).find('\t') != kNone) return '\t';
  const auto found = std::ranges::find_if(kSeparators, is_in_all_others);
  return usual == '\t' || found == kSeparators.end() ? usual : *found;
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
class RecordSplitter {
 public:
  RecordSplitter(std::string_view text, char separator, bool has_quotes, bool has_comments)
      : text_(text), separator_(separator), has_quotes_(has_quotes), has_comments_(has_comments) {}

  std::vector<Record> split() {
    std::vector<Record> records;
    for (; at_ < text_.size(); pass_line_end()) {
      if (text_.substr(at_).starts_with(kByteOrderMark)) at_ += kByteOrderMark.size();  // where files were joined
      const size_t start = at_;
      if (text_.substr(at_).starts_with("# ") && has_comments_) {
        at_ = std::min(text_.find_first_of("\r\n", at_), text_.size());
        continue;
      }
      Record record{.line = line_};
      record.fields.push_back(field());
      while (!is_line_end(at_)) {
        ++at_;
        record.fields.push_back(field());
      }
      if (separator_ == ' ') std::erase(record.fields, "");
      if (std::ranges::all_of(record.fields, &std::string::empty)) continue;
      if (record.line != line_) spanning.emplace_back(records.size(), text_.substr(start, at_ - start));
      records.push_back(std::move(record));
    }
    return records;
  }

  // The records of several lines: their indices, and their text.
  std::vector<std::pair<size_t, std::string_view>> spanning;

 private:
  static constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

  bool is_line_end(size_t at) const { return at >= text_.size() || text_[at] == '\n' || text_[at] == '\r'; }

  size_t field_end(size_t at) const {
    while (!is_line_end(at) && text_[at] != separator_) ++at;
    return at;
  }

  void pass_line_end() {
    at_ += at_ < text_.size() && text_.substr(at_).starts_with("\r\n") ? 2 : 1;
    ++line_;
  }

  std::string field() {
    size_t first = at_;
    while (separator_ != ' ' && first < text_.size() && text_[first] == ' ') ++first;
    if (has_quotes_ && text_.substr(first).starts_with('"')) return quoted_field(first);
    at_ = field_end(first);
    return trimmed(text_.substr(first, at_ - first));
  }

  std::string quoted_field(size_t first) {
    const size_t first_line = line_;
    std::string contents;
    for (at_ = first + 1;;) {
      if (at_ >= text_.size()) throw InputError("line ", first_line, " opens a quotation mark that is never closed");
      if (is_line_end(at_)) {
        pass_line_end();
        contents += '\n';
      } else if (text_[at_] != '"' || text_.substr(++at_).starts_with('"')) {
        contents += text_[at_++];
      } else {
        break;
      }
    }
    const size_t end = field_end(at_);
    const std::string rest = trimmed(text_.substr(at_, end - at_));
    at_ = end;
    if (rest.empty()) return trimmed(contents);
    // As in: "Go" he said. Nobody quoted this field, so the marks are part of it.
    if (field_end(first) == end && !rest.ends_with('"')) return trimmed(text_.substr(first, end - first));
    throw InputError("line ", first_line, " opens a quotation mark that closes in the middle of a field",
                     line_ == first_line ? "" : cat(" on line ", line_), kQuotingRule);
  }

  std::string_view text_;
  char separator_;
  bool has_quotes_, has_comments_;
  size_t at_ = 0, line_ = 1;
};

// Two stray quotation marks can look like one proper field. It shows where each of its lines is a whole row, with a
// number or a value of the other rows in the same column.
void check_for_joined_rows(const std::vector<Record>& records, const RecordSplitter& splitter, char separator) {
  std::set<std::pair<size_t, std::string_view>> values;
  for (const auto& [index, text] : splitter.spanning) {
    const std::vector<Record> lines = RecordSplitter(text, separator, false, false).split();
    const size_t width = records[index].fields.size();
    const auto is_whole = [&](const Record& line) { return line.fields.size() == width; };
    if (width < 2 || lines.size() < 2 || !std::ranges::all_of(lines, is_whole)) continue;
    if (values.empty()) {
      for (const Record& record : records) {
        for (size_t column = 0; column < record.fields.size(); ++column) values.emplace(column, record.fields[column]);
      }
    }
    for (size_t column = 0; column < width; ++column) {
      const auto fits = [&](const Record& line) {
        const std::string& field = line.fields[column];
        return !field.empty() && (is_numeral(field) || values.contains({column, field}));
      };
      if (!std::ranges::all_of(lines, fits)) continue;
      throw InputError("line ", records[index].line, " opens a quotation mark that joins it with the rows up to line ",
                       records[index].line + lines.back().line - 1, kQuotingRule);
    }
  }
}

}  // namespace

std::vector<Record> split_table(std::string_view text, TableSyntax syntax) {
  const bool names_separator = text.starts_with("sep=") && text.size() > 4;  // as Excel does
  const char separator = names_separator ? text[4] : find_separator(text, syntax.usual_separator);
  RecordSplitter splitter(text, separator, separator != '\t' || has_strict_quotes(text), syntax.has_comments);
  std::vector<Record> records = splitter.split();
  check_for_joined_rows(records, splitter, separator);
  if (names_separator && !records.empty()) records.erase(records.begin());
  return records;
}

bool is_numeral(std::string_view field) {
  return field.find_first_of("0123456789") != kNone && field.find_first_not_of("0123456789+-.,eE% ") == kNone;
}

std::vector<Record> split_lines(std::string_view text) { return RecordSplitter(text, '\n', false, false).split(); }

std::optional<size_t> find_column(const Record& header, std::initializer_list<std::string_view> titles) {
  for (const std::string_view title : titles) {
    for (size_t i = 0; i < header.fields.size(); ++i) {
      if (lower_case(header.fields[i]) == title) return i;
    }
  }
  return {};
}

}  // namespace mpconvert
