// A metric that no single sample shows, as the model must do its whole task: generate texts, or earn a user's score.
#pragma once

#include "core/error.h"
#include "runtime/runner.h"
#include "validation/metrics.h"

namespace mpconvert {

struct TaskScore {
  Measured measured;
  // As Metric::error_ratio, from a smoother measure than the metric itself. Absent: the metric's own.
  std::optional<double> error_ratio;
};

class TaskJudge {
 public:
  virtual ~TaskJudge() = default;
  virtual const Metric& metric() const = 0;
  // An InputError if the candidate fails.
  virtual TaskScore score(const Model& candidate, const Runner& runner) const = 0;
};

// The user's own command fails. Unlike a failure of the candidate, this ends the run.
class TaskError : public InputError {
 public:
  using InputError::InputError;
};

// Adds the score of budget.task to the main outputs, and holds it against its limit if it has one.
void judge_task(const Budget& budget, const Model& candidate, const Runner& runner, Validation& validation);

}  // namespace mpconvert
