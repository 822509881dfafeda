#include "validation/task_judge.h"
#include <algorithm>

namespace mpconvert {

void judge_task(const Budget& budget, const Model& candidate, const Runner& runner, Validation& validation) {
  const Metric& metric = budget.task->metric();
  TaskScore score;
  try {
    score = budget.task->score(candidate, runner);
  } catch (const TaskError&) {
    throw;
  } catch (const InputError& error) {
    return validation.fail(cat("the converted model fails at its task: ", error.what()));
  }
  const std::optional<double>& limit = budget.all.*metric.limit;
  const auto is_main = [](const OutputResult& output) {
    return output.standing != Standing::ignored && !output.is_state;
  };
  // The score is the whole model's, so it holds even if no output is judged by itself.
  const bool has_main = std::ranges::any_of(validation.outputs, is_main);
  for (OutputResult& output : validation.outputs) {
    if (has_main && !is_main(output)) continue;
    output.measurements.insert(output.measurements.begin(),
                               {std::string(metric.name), score.measured.value, score.measured.interval});
    if (!limit) continue;
    if (has_main) output.standing = Standing::judged;
    Check& check = validation.checks.emplace_back(metric.check(output.name, *limit, score.measured));
    check.estimated_ratio = score.error_ratio;
    if (!check.passed) {
      validation.fail(cat("the ", metric.label, " is ", check.measured, "; the budget is at most ", *limit));
    }
  }
}

}  // namespace mpconvert
