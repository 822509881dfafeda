#include "validation/task_judge.h"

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
  for (OutputResult& output : validation.outputs) {
    if (output.standing == Standing::ignored || output.is_state) continue;
    output.measurements.insert(output.measurements.begin(),
                               {std::string(metric.name), score.measured.value, score.measured.interval});
    if (!limit) continue;
    output.standing = Standing::judged;
    Check& check = validation.checks.emplace_back(metric.check(output.name, *limit, score.measured));
    check.estimated_load = score.load;
    if (!check.passed) {
      validation.fail(cat("the ", metric.label, " is ", check.measured, "; the budget is at most ", *limit));
    }
  }
}

}  // namespace mpconvert
