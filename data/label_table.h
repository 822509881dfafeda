#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

struct LabelRow {
  std::string file;  // empty in a plain list of classes
  int64_t label = 0;
  size_t line = 0;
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
// is optional. Never empty. InputErrors name the line.
std::vector<LabelRow> parse_label_table(std::string_view text, const ClassNames& names = ClassNames());

}  // namespace mpconvert
