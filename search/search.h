// Judges a precision plan, and repairs it until it meets the budget.
#pragma once

#include "options/options.h"
#include "passes/plan.h"
#include "search/search_report.h"
#include "validation/runtime_judge.h"

namespace mpconvert {

class TimeModel;

struct SearchInput {
  const Model& original;
  const Model& prepared;  // the fp32 graph that plans are keyed on
  const Options& options;
  const PlanContext& context;
  Budget budget;
  DatasetPtr search_samples;
  DatasetPtr verdict_samples;                 // null: judge on search_samples
  WorkTable multiply_adds;                    // of `prepared` for one sample, by node name
  RuntimeJudge* runtime = nullptr;            // which has the last word
  std::vector<size_t> runtime_samples;        // among those of the verdict
  std::function<uint64_t(const Plan&)> size;  // of the written files
  const TimeModel* times = nullptr;           // where speed is the objective or a limit
  bool is_given = false;                      // the plan is given; only what the runtime gets wrong may change
};

struct SearchResult {
  Plan plan;
  Validation validation;  // of apply_plan(prepared, plan) against `original`, without layers: the worse runner's
  Validation in_runtime;  // that plan is the last that the runtime judged
  SearchReport report;
};

// With options.search off, this only judges `first`. Pinned nodes are never changed.
SearchResult meet_budget(const SearchInput& input, Plan first);

}  // namespace mpconvert
