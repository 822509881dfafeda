#include "kernels/operators.h"

#include <map>

namespace mpconvert {

#define FAMILY(name) OperatorRows name##_operators();
#include "kernels/families.inc"
#undef FAMILY

namespace {

using Table = std::map<std::pair<std::string_view, std::string_view>, const Operator*>;

const Table& table() {
  static const Table rows = [] {
    const std::vector<OperatorRows> families = {
#define FAMILY(name) name##_operators(),
#include "kernels/families.inc"  // NOLINT(readability-duplicate-include)
#undef FAMILY
    };
    Table all;
    for (const OperatorRows family : families) {
      for (const Operator& row : family) {
        if (!all.emplace(std::pair(row.domain, row.name), &row).second) throw InternalError(row.name, " has two rows");
      }
    }
    return all;
  }();
  return rows;
}

}  // namespace

const Operator* find_operator(std::string_view domain, std::string_view op_type) {
  const auto found = table().find({domain, op_type});
  return found == table().end() ? nullptr : found->second;
}

std::vector<const Operator*> all_operators() {
  std::vector<const Operator*> rows;
  for (const auto& [key, row] : table()) rows.push_back(row);
  return rows;
}

}  // namespace mpconvert
