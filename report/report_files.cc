#include "report/report_files.h"

#include <utility>

#include "options/config_file.h"
#include "options/paths.h"
#include "options/text_io.h"
#include "report/writers.h"

namespace mpconvert {
namespace {

std::string recipe_text(const Report& report) {
  Options recipe = without_default_paths(report.options);
  if (report.plan) recipe.plan = report.plan;
  return config_text(recipe);
}

}  // namespace

void decide_on_writing(Report& report, bool would_replace_a_pass) {
  const OnMiss on_miss = report.options.on_miss;
  // With --no-validate, the user has asked for a model that is not validated.
  report.spares_a_pass = would_replace_a_pass && on_miss != OnMiss::write && report.options.validate &&
                         report.validation.verdict != Verdict::pass;
  report.model_written = report.exit_code() == 0 || (on_miss != OnMiss::keep && !report.spares_a_pass);
}

StagedReports::StagedReports(const Report& report) {
  const auto stage = [&](const std::string& path, std::string (*render)(const Report&)) {
    if (path == "-") {
      standard_output_ = render(report);
    } else if (!path.empty()) {
      AtomicFile& file = *files_.emplace_back(std::make_unique<AtomicFile>(path));
      file.write(render(report));
      file.flush();
    }
  };
  stage(report.options.report, json_report);
  stage(report.options.html, html_report);
  stage(report.options.junit, junit_report);
  // The recipe belongs to the model: if the last good one stays, so does its recipe.
  if (report.model_written) stage(report.options.save_config, recipe_text);
}

void StagedReports::print() { print_to_standard_output(std::exchange(standard_output_, {})); }

void StagedReports::commit() {
  print();
  for (const auto& file : files_) file->commit();
}

}  // namespace mpconvert
