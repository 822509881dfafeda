// What `mpconvert compare` found, and the forms that it takes.
#pragma once

#include "report/report.h"

namespace mpconvert {

struct ComparedWay {
  std::string name, command;  // the command converts in this way alone
  std::string refusal;        // why it could not be tried; else `report` holds the result
  Report report;
};

struct ComparisonTable {
  std::string model;
  std::vector<ComparedWay> ways;

  // 0 if any way passes, else 1.
  int exit_code() const;
};

std::string comparison_text(const ComparisonTable& table);
std::string comparison_json(const ComparisonTable& table);
// The table, and charts of the error against speed and against size.
std::string comparison_html(const ComparisonTable& table);

}  // namespace mpconvert
