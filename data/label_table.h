#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

struct LabelRow {
  std::string file;  // empty in a plain list of classes
  int64_t label = 0;
  size_t line = 0;
};

// A file and a class on each line, separated by a tab, comma, semicolon or space; or the classes alone. The header
// is optional. Never empty. InputErrors name the line.
std::vector<LabelRow> parse_label_table(std::string_view text);

}  // namespace mpconvert
