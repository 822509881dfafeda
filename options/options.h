// Everything that a flag, the environment or a configuration can set.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/data_settings.h"
#include "passes/pass_settings.h"
#include "passes/recipe_plan.h"
#include "runtime/ort/ort_settings.h"
#include "runtime/run_settings.h"
#include "validation/budget.h"

namespace mpconvert {

struct FolderContext;

// What the search seeks within the limits. resolve_options() replaces `automatic`: by `accuracy` if there is a
// max_size, and else by `share`.
enum class Objective : uint8_t { share, speed, size, accuracy, automatic };
enum class Switch : uint8_t { automatic, on, off };
// Whether a model that missed its budget is written: unless one that passed is there, never, or always.
enum class OnMiss : uint8_t { automatic, keep, write };

struct Options {
  // Paths. The outputs that are left empty take their default names.
  std::string model, output, report, html, junit, profile, save_config;
  std::string data, eval_data, labels, stats;

  PassSettings passes;
  bool simplify = true;  // --opt-level O1
  bool fix_shapes = false;
  std::string external_data = "auto";  // auto, one or many

  bool calibrate = false;  // the calibrate command: statistics are written, not read
  bool stats_only = false;
  int64_t max_examples = 0;  // 0: all
  int64_t shard_index = 0, shard_count = 1;
  ImageSettings images;
  SyntheticSettings synthetic;
  bool synthetic_stated = false;

  Budget budget;
  bool search = true, validate = true;
  std::optional<double> min_share, time_limit;
  OnMiss on_miss = OnMiss::automatic;
  std::optional<PinnedPlan> plan;

  RunSettings run;
  size_t max_memory = size_t{768} * 1000 * 1000;
  int threads = 0;  // 0: all cores
  bool quiet = false, verbose = false, trace = false;

  std::vector<std::string> warnings;  // about these options; already logged, and kept for the report

  OrtSettings runtime;
  bool require_proof = false;
  std::optional<double> min_speedup;
  std::optional<double> total_time;  // seconds
  Objective objective = Objective::automatic;
  std::optional<uint64_t> max_size;  // bytes
  Switch contrib_ops = Switch::automatic;
  std::vector<std::string> configs_read, reports_read;  // the files that these options came from

  InputSettings inputs;
  std::string metric_command;
  std::optional<double> command_timeout;  // seconds, for the metric command and for Python
  std::shared_ptr<FolderContext> folder;  // no option: set for each model of a folder
};

}  // namespace mpconvert
