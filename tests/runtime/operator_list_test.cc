// Holds the lists in docs/operators.md against the table of operators.
#include <gmock/gmock.h>

#include <fstream>

#include "kernels/operators.h"

namespace mpconvert {
namespace {

// The words in backticks under one heading.
std::vector<std::string> listed_under(std::string_view heading) {
  std::ifstream page(MPCONVERT_SOURCE_DIR "/docs/operators.md");
  std::vector<std::string> names;
  bool inside = false;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("## ")) inside = line.substr(3) == heading;
    for (size_t open = line.find('`'); inside && open != std::string::npos;) {
      const size_t close = line.find('`', open + 1);
      names.push_back(line.substr(open + 1, close - open - 1));
      open = line.find('`', close + 1);
    }
  }
  return names;
}

std::vector<std::string> rows_of(std::string_view domain, std::vector<std::string> names = {}) {
  for (const Operator* row : all_operators()) {
    if (row->domain == domain) names.emplace_back(row->name);
  }
  return names;
}

TEST(OperatorList, NamesEveryRowOfTheTable) {
  EXPECT_THAT(listed_under("Built in"), testing::UnorderedElementsAreArray(rows_of("", {"If", "Loop", "Scan"})));
  EXPECT_THAT(listed_under("Domain com.microsoft"), testing::UnorderedElementsAreArray(rows_of("com.microsoft")));
}

}  // namespace
}  // namespace mpconvert
