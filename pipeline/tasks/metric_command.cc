#include "pipeline/tasks/metric_command.h"

#include <charconv>
#include <cmath>

#include "core/log.h"
#include "core/patience.h"
#include "core/subprocess.h"
#include "core/temporary_folder.h"
#include "validation/compare.h"
#include "validation/write_outputs.h"

namespace mpconvert {
namespace {

std::string last_line_of_command(const std::string& command, const std::string& folder, double patience) {
  // After a line end, as from a YAML block, the folder would be a command of its own.
  const std::string script = command.substr(0, command.find_last_not_of(" \t\r\n") + 1) + " \"$1\"";
  Subprocess child("--metric-command", {"/bin/sh", "-c", script, "sh", folder}, Subprocess::Replies::on_input);
  child.set_timeout(command_patience(patience), "--command-timeout");
  try {
    return child.finish();
  } catch (const ChildFailed& failure) {
    throw TaskError("--metric-command ended with ", failure.what());
  }
}

// The last word is the score.
double parse_score(std::string_view line) {
  const std::string_view word = line.substr(line.find_last_of(" \t=:") + 1);
  double score = 0;
  const auto [end, fault] = std::from_chars(word.data(), word.data() + word.size(), score);
  if (fault != std::errc() || end != word.data() + word.size()) {
    throw TaskError("--metric-command must print its score last, but its last line is ", quote(line));
  }
  return score;
}

class MetricCommand : public TaskJudge {
 public:
  MetricCommand(const Options& options, const Model& original, DatasetPtr samples)
      : command_(options.metric_command),
        settings_(strict(options.run)),
        original_(original),
        samples_(std::move(samples)) {}

  const Metric& metric() const override { return find_metric("max_metric_drop"); }

  TaskScore score(const Model& candidate, const Runner& runner) const override {
    if (!original_score_) original_score_ = score_of(original_, InterpreterRunner(original_, settings_));
    if (!std::isfinite(*original_score_)) throw TaskError("--metric-command scores the original as ", *original_score_);
    const double drop = *original_score_ - score_of(candidate, runner);
    return {{std::isfinite(drop) ? drop : std::numeric_limits<float>::max()}};
  }

 private:
  double score_of(const Model& model, const Runner& runner) const {
    const TemporaryFolder folder;
    write_outputs(model, runner, *samples_, folder.path());
    const double begin = now_seconds(), patience = pace_ ? patience_at_pace(*pace_) : patience_without_pace();
    const double score = parse_score(last_line_of_command(command_, folder.path(), patience));
    if (!pace_) pace_ = now_seconds() - begin;
    return score;
  }

  std::string command_;
  RunSettings settings_;
  const Model& original_;
  DatasetPtr samples_;
  mutable std::optional<double> original_score_;
  mutable std::optional<double> pace_;  // the seconds that scoring the original took
};

}  // namespace

std::shared_ptr<const TaskJudge> metric_command_judge(const Options& options, const Model& original,
                                                      DatasetPtr samples) {
  return std::make_shared<MetricCommand>(options, original, std::move(samples));
}

}  // namespace mpconvert
