#include "search/runtime_check.h"

#include <algorithm>
#include <cmath>

#include "core/compute_budget.h"
#include "core/log.h"
#include "data/domain_ends.h"
#include "passes/apply_plan.h"
#include "search/channels.h"
#include "search/compare_plans.h"
#include "search/culprits.h"
#include "search/sites.h"
#include "search/time_model.h"
#include "validation/proof.h"

namespace mpconvert {
namespace {

// In noise power, the runtime's over the interpreter's. Up to 4 dB is rounding that is spread over the model, which a
// lower target error removes more cheaply. Within 1.8 dB, or within 70% of the allowed noise, a fault counts as gone.
constexpr double kFault = 2.5, kAgreement = 1.5, kHarmlessRatio = 0.7;
// Enough to find five nodes among a thousand, and the rounds in which one fault may hide the next.
constexpr int kMostTrials = 80, kMostWorkarounds = 3;

// A model that does not load is as bad as one that gives no numbers.
double ratio_in_runtime(const Validation& there) {
  return there.verdict == Verdict::fail && there.outputs.empty() ? kRuinedNoise : worst_error_ratio(there);
}

// A task's score can turn on one near tie, which any other order of sums decides anew. A fault also shows in an output.
bool has_noisier_output(const Validation& there, const Validation& interpreted) {
  const auto agrees = [](const OutputResult& a, const OutputResult& b) {
    return a.error.sqnr_db >= b.error.sqnr_db - 10 * std::log10(kFault);
  };
  return !std::ranges::equal(there.outputs, interpreted.outputs, agrees);
}

}  // namespace

RuntimeCheck::RuntimeCheck(const SearchInput& input, const Reference& reference)
    : input_(input), reference_(reference), may_work_around_(input.options.search && !input.options.plan) {
  judge_on(choose_indices(reference.samples()->size(), reference.samples()->size(), 0));
}

void RuntimeCheck::judge_on(std::vector<size_t> samples) {
  samples_ = std::move(samples);
  runtime_samples_.clear();
  std::ranges::set_intersection(samples_, input_.runtime_samples, std::back_inserter(runtime_samples_));
  last_plan_.reset();
}

Plan RuntimeCheck::final_form(Plan plan) const {
  for (const auto& [name, entry] : promoted_) plan.nodes[name] = entry;
  plan.unfused.insert(unfused_.begin(), unfused_.end());
  if (input_.times && input_.options.objective == Objective::speed)
    input_.times->choose_forms(input_.prepared, plan, false);
  return plan;
}

Validation RuntimeCheck::in_runtime(const Plan& plan, const std::vector<size_t>& samples,
                                    const Validation& interpreted) {
  const bool is_whole = samples == runtime_samples_;
  if (is_whole && last_plan_ && is_same(plan, *last_plan_)) return last_verdict_;
  ++trials_;
  const Rewritten rewritten = apply_plan(input_.prepared, plan, input_.context.settings);
  last_plan_ = is_whole ? std::optional(plan) : std::nullopt;
  return last_verdict_ = input_.runtime->judge(reference_, rewritten.model, samples, interpreted);
}

Validation RuntimeCheck::judge(const Plan& plan, std::optional<Validation> interpreted) {
  for (int round = 0;; ++round) {
    const Plan whole = final_form(plan);
    if (!interpreted || !is_same(whole, plan)) {
      interpreted = reference_.judge(apply_plan(input_.prepared, whole, input_.context.settings).model, samples_);
    }
    if (!input_.runtime || worst_error_ratio(*interpreted) > 1 || interpreted->outputs.empty()) return *interpreted;
    const Validation there = in_runtime(whole, runtime_samples_, *interpreted);
    const auto is_estimated = [](const Check& check) { return check.estimated_ratio.has_value(); };
    const bool turns_on_ties = input_.budget.task || std::ranges::any_of(there.checks, is_estimated);
    const bool is_fault = ratio_in_runtime(there) > std::max(kFault * worst_error_ratio(*interpreted), 1.0) &&
                          (!turns_on_ties || has_noisier_output(there, *interpreted));
    if (!is_fault || !may_work_around_ || round == kMostWorkarounds || !work_around(whole, *interpreted, there)) {
      return worse_of(std::move(*interpreted), there);
    }
    std::vector<size_t> unused;
    // The ends of the domain have too few samples to spare one.
    const auto is_end = [&](size_t sample) { return end_of(*reference_.samples(), sample) != nullptr; };
    std::ranges::copy_if(samples_, std::back_inserter(unused),
                         [&](size_t sample) { return is_end(sample) || !steering_.contains(sample); });
    const size_t own = unused.size() - std::ranges::count_if(unused, is_end);
    if (input_.verdict_samples && !input_.budget.task && own >= kLeastSamplesOfProof) judge_on(unused);
  }
}

// Tries the remedies from the cheapest: a fusion barrier, which keeps the optimizer from fusing a node with its
// neighbours; one step toward float; float. The first that works on all nodes is then narrowed to those that need it.
bool RuntimeCheck::work_around(const Plan& plan, const Validation& interpreted, const Validation& there) {
  log_detail("working around the runtime: " + there.reason);
  std::vector<size_t> few;
  for (const size_t position : there.worst_samples) few.push_back(runtime_samples_[position]);
  if (few.empty()) few.push_back(runtime_samples_.front());
  const Model model = apply_plan(input_.prepared, plan, input_.context.settings).model;
  const Validation expected = reference_.judge(model, InterpreterRunner(model, input_.context.run), few);
  const double most_ratio = std::max(kAgreement * worst_error_ratio(expected), kHarmlessRatio);

  const Sites sites(input_.prepared, plan, input_.context, input_.multiply_adds, input_.times != nullptr);
  const std::vector<Node*> nodes = input_.prepared.graph->all_nodes();
  const std::vector<std::string> why(sites.all().size(), "the runtime got it wrong");
  constexpr int kBarrier = 0, kFloat = std::numeric_limits<int>::max();
  for (const int level : {kBarrier, 1, kFloat}) {
    const auto with = [&](const std::vector<size_t>& items) {
      Assignment configs = sites.defaults();
      for (const size_t item : level == kBarrier ? std::vector<size_t>{} : items)
        configs[item] = sites.all()[item].find({level}).value_or(sites.all()[item].exact());
      Plan trial = level == kBarrier ? plan : sites.plan(configs, why);
      for (const size_t item : level == kBarrier ? items : std::vector<size_t>{})
        trial.unfused.insert(nodes[item]->name);
      return trial;
    };
    const auto agrees = [&](const std::vector<size_t>& items) {
      return !ComputeBudget::is_out_of_time() &&
             ratio_in_runtime(in_runtime(with(items), few, interpreted)) <= most_ratio;
    };
    const size_t count = level == kBarrier ? nodes.size() : why.size();
    if (count == 0 || !agrees(choose_indices(count, count, 0))) continue;
    const Plan fixed = with(find_culprits(count, agrees, kMostTrials));
    std::vector<std::string> names;
    for (const Node* node : nodes) {
      const auto entry = fixed.nodes.find(node->name);
      const bool is_promoted = entry != fixed.nodes.end() && entry->second.reason != plan.nodes.at(node->name).reason;
      if (is_promoted) promoted_[node->name] = entry->second;
      if (is_promoted || (fixed.unfused.contains(node->name) && unfused_.insert(node->name).second))
        names.push_back(quote(node->name));
    }
    // A model that does not load fails on any sample.
    if (!there.outputs.empty()) steering_.insert(few.begin(), few.end());
    input_.context.notes.push_back(
        cat(level == kBarrier ? "Put fusion barriers around " : "Promoted ", join(names), ", as ", there.reason));
    return true;
  }
  input_.context.notes.emplace_back("No fusion barrier and no wider type works around what the runtime gets wrong.");
  return may_work_around_ = false;
}

void RuntimeCheck::conclude(SearchResult& result) {
  result.plan = final_form(std::move(result.plan));
  if (input_.runtime) {
    result.in_runtime = in_runtime(result.plan, runtime_samples_, result.validation);
    result.validation = worse_of(std::move(result.validation), result.in_runtime);
  }
  result.report.saw_verdict = std::ranges::any_of(samples_, [&](size_t sample) { return steering_.contains(sample); });
  result.report.runtime_trials = trials_;
  result.report.nodes_mended = std::ssize(unfused_) + std::ssize(promoted_);
  result.report.ran |= result.report.nodes_mended > 0;
}

}  // namespace mpconvert
