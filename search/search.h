// Judges a precision plan, and repairs it until it meets the budget.
#pragma once

#include "options/options.h"
#include "passes/plan.h"
#include "search/prices.h"
#include "search/search_report.h"
#include "validation/runtime_judge.h"

namespace mpconvert {

struct SearchInput {
  const Model& original;
  const Model& prepared;  // the fp32 graph that plans are keyed on
  const Options& options;
  const PlanContext& context;
  Budget budget;
  DatasetPtr search_samples;
  DatasetPtr verdict_samples;           // null: judge on search_samples
  WorkTable multiply_adds;              // of `prepared` for one sample, by node name
  RuntimeJudge* runtime = nullptr;      // which has the last word
  std::vector<size_t> runtime_samples;  // among those of the verdict
  Prices prices;
  bool only_mends = false;  // the plan is given; only what the runtime gets wrong may change
  // Gives a plan its last form before each verdict, and may only raise nodes. It may be empty.
  std::function<PrecisionPlan(PrecisionPlan)> settle;
};

struct SearchResult {
  PrecisionPlan plan;
  Validation validation;  // of apply_plan(prepared, plan) against `original`, without layers: the worse runner's
  Validation in_runtime;  // that plan is the last that the runtime judged
  SearchReport report;
};

// With options.search off, this only judges `first`. Pinned nodes are never changed.
SearchResult meet_budget(const SearchInput& input, PrecisionPlan first);

// Whether two plans of one graph give the same model.
bool is_same(const PrecisionPlan& a, const PrecisionPlan& b);
int64_t count_raised(const PrecisionPlan& first, const PrecisionPlan& found);

}  // namespace mpconvert
