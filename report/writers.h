// The forms that a report takes. In each, text from a user's file stays text.
#pragma once

#include "report/report.h"

namespace mpconvert {

// Rises when a key of the JSON report changes its meaning or goes away. New keys don't raise it.
inline constexpr int kReportSchemaVersion = 1;

std::string json_report(const Report& report);
std::string html_report(const Report& report);
std::string junit_report(const Report& report);
// About ten lines for a terminal.
std::string summary_report(const Report& report);

}  // namespace mpconvert
