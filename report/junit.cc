// A test case for each output and limit. The file fails exactly when the exit code is 1.
#include <algorithm>

#include "core/text.h"
#include "report/wording.h"
#include "report/writers.h"

namespace mpconvert {
namespace {

struct TestCase {
  enum Outcome : uint8_t { passed, failed, skipped };
  std::string name, message;
  Outcome outcome;
};

std::vector<TestCase> test_cases(const Report& report) {
  std::vector<TestCase> cases;
  bool any_failed = false;
  for (const Check& check : report.validation.checks) {
    // Names hold no figures, so that a CI server can follow a case from run to run.
    cases.push_back({check.output.empty() ? check.metric : cat(check.output, ": ", check.metric),
                     cat("wanted ", limit_text(check), ", measured ", measured_text(check)),
                     check.passed ? TestCase::passed : TestCase::failed});
    any_failed |= !check.passed;
  }
  if (report.exit_code() != 0 && !any_failed) {
    cases.push_back({"validation", verdict_sentence(report), TestCase::failed});
  } else if (report.validation.verdict == Verdict::not_validated) {
    cases.push_back({"validation", verdict_sentence(report), TestCase::skipped});
  }
  return cases;
}

std::string property(std::string_view name, std::string_view value) {
  return cat("      <property name=\"", name, "\" value=\"", escape_markup(value), "\"/>\n");
}

}  // namespace

std::string junit_report(const Report& report) {
  const std::vector<TestCase> cases = test_cases(report);
  const auto count = [&](TestCase::Outcome outcome) {
    return std::count_if(cases.begin(), cases.end(), [&](const TestCase& test) { return test.outcome == outcome; });
  };
  const std::string totals =
      cat("tests=\"", cases.size(), "\" failures=\"", count(TestCase::failed), "\" errors=\"0\"");
  const std::string suite = escape_markup(report.converted.path.empty() ? report.options.model : report.converted.path);

  std::string xml = cat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"mpconvert\" ", totals, ">\n",
                        "  <testsuite name=\"", suite, "\" ", totals, " skipped=\"", count(TestCase::skipped), "\">\n",
                        "    <properties>\n", property("verdict", verdict_sentence(report)));
  for (const auto& facts : {conversion_facts(report), evidence_facts(report)}) {
    for (const Fact& fact : facts) xml += property(fact.label, fact.text);
  }
  xml += "    </properties>\n";
  for (const TestCase& test : cases) {
    const std::string message = escape_markup(test.message);
    xml += cat("    <testcase classname=\"", suite, "\" name=\"", escape_markup(test.name), "\">\n      ");
    if (test.outcome == TestCase::passed) xml += cat("<system-out>", message, "</system-out>");
    if (test.outcome == TestCase::skipped) xml += cat("<skipped message=\"", message, "\"/>");
    if (test.outcome == TestCase::failed) {
      xml += cat("<failure message=\"", message, "\">", escape_markup(verdict_sentence(report)), "</failure>");
    }
    xml += "\n    </testcase>\n";
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace mpconvert
