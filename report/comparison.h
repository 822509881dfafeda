// What `mpconvert compare` found, and the forms that it takes.
#pragma once

#include "report/report.h"

namespace mpconvert {

struct ComparedStrategy {
  std::string name, command;  // the command converts with this strategy alone
  std::string refusal;        // why it could not be tried; else `report` holds the result
  Report report;
};

struct ComparisonTable {
  std::string model;
  std::vector<ComparedStrategy> strategies;

  // 0 if any strategy passes, else 1.
  int exit_code() const;
};

std::string comparison_text(const ComparisonTable& table);
std::string comparison_json(const ComparisonTable& table);
// The table, and charts of the error against speed and against size.
std::string comparison_html(const ComparisonTable& table);

}  // namespace mpconvert
