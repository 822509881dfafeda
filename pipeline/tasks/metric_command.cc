#include "pipeline/tasks/metric_command.h"

#include <charconv>
#include <cmath>
#include <filesystem>

#include "core/interrupts.h"
#include "core/subprocess.h"
#include "pipeline/run_model.h"
#include "validation/compare.h"

namespace mpconvert {
namespace {

// The last word that it prints is the score.
double run_command(const std::string& command, const std::string& folder) {
  constexpr size_t kKeptBytes = 4096;
  Subprocess child({"/bin/sh", "-c", command + " \"$1\"", "sh", folder});
  const std::string printed = child.read_to_end(kKeptBytes);
  if (const int status = child.wait(); status != 0) {
    const std::string cause = child.last_error_line();
    throw TaskError("--metric-command ended with exit ", status, cause.empty() ? "" : ": ", printable(cause));
  }
  const std::string_view line = last_line(printed), word = line.substr(line.find_last_of(" \t=:") + 1);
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
    const TemporaryPath folder(std::filesystem::temp_directory_path().string() + '/');
    std::error_code error;
    if (!std::filesystem::create_directory(folder.path(), error)) {
      throw SystemError("can't write ", quote(folder.path()), ": ", error.message());
    }
    write_outputs(model, runner, *samples_, folder.path());
    return run_command(command_, folder.path());
  }

  std::string command_;
  RunSettings settings_;
  const Model& original_;
  DatasetPtr samples_;
  mutable std::optional<double> original_score_;
};

}  // namespace

std::shared_ptr<const TaskJudge> metric_command_judge(const Options& options, const Model& original,
                                                      DatasetPtr samples) {
  return std::make_shared<MetricCommand>(options, original, std::move(samples));
}

}  // namespace mpconvert
