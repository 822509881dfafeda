#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

struct LabelRow {
  std::vector<std::string> keys;  // its fields that may name a file, the likeliest first
  int64_t label = 0;
  size_t line = 0;
};

struct LabelTable {
  std::vector<LabelRow> rows;  // never empty
  bool is_numbered = false;    // a key counts the rows from 0
  size_t name_count = 0;       // of the keys; the others are indices
};

// Reads a class as its index, or as its name in any letter case.
class ClassNames {
 public:
  explicit ClassNames(const std::vector<std::string>& names = {});
  std::optional<int64_t> find(std::string_view text) const;

 private:
  std::map<std::string, int64_t> indices_;
};

// A file and a class on each line, separated by a tab, comma, semicolon or space; or the classes alone. The header
// is optional. InputErrors name the line.
LabelTable parse_label_table(std::string_view text, const ClassNames& names = ClassNames());

}  // namespace mpconvert
