#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace mpconvert {

class TaskJudge;
struct Signature;

// A member for each row of validation/metrics.cc that a user can limit.
struct Limits {
  std::optional<double> min_sqnr_db, max_abs_error, max_kl, min_agreement, max_accuracy_drop;
  std::optional<double> min_cosine, max_perplexity_rise, max_edit_rate, max_spectral_distance, max_metric_drop;
  std::optional<double> min_recall, max_map_drop;

  bool any() const;
};

// Whatever the limits, an output that is non-finite where the original's is finite misses.
struct Budget {
  Limits all;                             // for every output that they make sense for
  std::map<std::string, Limits> outputs;  // by name; these replace `all`
  std::vector<std::string> ignored;       // globs of the outputs that are not judged
  Limits fallback;                        // for the outputs that no other limit fits
  std::shared_ptr<const TaskJudge> task;  // during a run: measures a limit of `all` on the whole model

  std::map<std::string, Limits> fallback_outputs;  // by name; these replace `fallback`
  int64_t top_k = 10;                              // of min_recall
  bool exhibits_sound = false;                     // a verdict keeps its worst waveform, which takes one more run

  bool stated() const { return all.any() || !outputs.empty(); }
  bool ignores(const std::string& output) const;
  const Limits& limits_of(const std::string& output) const;
  const Limits& fallback_of(const std::string& output) const;
};

// For the narrowest type that a model uses.
Budget default_budget(DType narrowest, const Signature& signature);
// The user's budget, with the default's limits wherever it states none.
Budget complete_budget(Budget stated, const Budget& by_default);

}  // namespace mpconvert
