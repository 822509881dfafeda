#include <algorithm>

#include "core/text.h"
#include "report/wording.h"
#include "report/writers.h"

namespace mpconvert {
namespace {

constexpr size_t kOutputsShown = 3;

std::string output_text(const OutputResult& output) {
  std::string text = cat(output.name, ": ", sqnr_text(output.error.sqnr_db));
  if (output.error.max_abs_error != 0) text += cat(", largest error ", brief(output.error.max_abs_error));
  if (output.error.non_finite) text += cat(", ", output.error.non_finite, " non-finite");
  if (output.agreement) text += cat(", agreement ", percent(*output.agreement));
  if (output.accuracy && output.original_accuracy) {
    text += cat(", accuracy ", percent(*output.original_accuracy), " -> ", percent(*output.accuracy));
  }
  return text;
}

void add_worst_outputs(std::vector<Fact>& facts, std::vector<OutputResult> outputs) {
  std::stable_sort(outputs.begin(), outputs.end(), [](const OutputResult& left, const OutputResult& right) {
    return left.error.sqnr_db < right.error.sqnr_db;
  });
  for (size_t i = 0; i < std::min(outputs.size(), kOutputsShown); ++i)
    facts.push_back({"output", output_text(outputs[i])});
  if (outputs.size() > kOutputsShown) {
    facts.push_back({"", cat("and ", outputs.size() - kOutputsShown, " more, none below ",
                             decibels(outputs[kOutputsShown].error.sqnr_db))});
  }
}

}  // namespace

std::string summary_report(const Report& report) {
  const Options& options = report.options;
  std::vector<Fact> facts = conversion_facts(report);
  add_worst_outputs(facts, report.validation.outputs);
  for (Fact& fact : evidence_facts(report)) facts.push_back(std::move(fact));
  std::vector<std::string> files;
  for (const std::string& path : {options.report, options.html, options.junit}) {
    if (!path.empty() && path != "-") files.push_back(path);
  }
  if (!files.empty()) facts.push_back({"report", join(files)});
  if (report.model_written && !options.save_config.empty()) facts.push_back({"recipe", options.save_config});
  if (options.verbose) {
    for (const std::string& note : report.notes) facts.push_back({"note", note});
  }
  for (const std::string& warning : report.warnings) facts.push_back({"warning", warning});
  if (!options.stats_only) facts.push_back({"verdict", verdict_sentence(report)});

  std::string text = printable(headline(report)) + '\n';
  for (const Fact& fact : facts) {
    text += cat("  ", fact.label, std::string(9 - fact.label.size(), ' '), printable(fact.text), '\n');
  }
  return text;
}

}  // namespace mpconvert
