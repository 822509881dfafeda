#include "search/search.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/log.h"
#include "core/text.h"
#include "passes/half/range_scaling.h"
#include "search/lowering.h"
#include "search/raiser.h"
#include "search/referee.h"
#include "search/room.h"
#include "validation/proof.h"

namespace mpconvert {
namespace {

// Effort, in estimated seconds: one probe, one evaluation, and all probes of a stage. They keep a search within about a
// minute on two cores.
constexpr double kProbeSeconds = 0.02, kEvaluationSeconds = 2, kRankingSeconds = 20, kLoweringSeconds = 8;
// An evaluation that takes longer than that must promise this much for each further second: 2% of the share, up to 5%.
constexpr double kSavingPerSecond = 0.02, kMostSavingLeft = 0.05;
// The parts of what is left of --time-limit that ranking and lowering may take.
constexpr double kRankingPart = 0.6, kLoweringPart = 0.7;
// A probe only ranks. An evaluation needs 16 samples for a usable interval; at 256, that is within the least margin.
constexpr size_t kMostProbeSamples = 16, kLeastEvaluationSamples = 16, kMostEvaluationSamples = 256;
// A first plan that is 4 dB better than the aim on a few samples goes straight to the verdict.
constexpr size_t kGlanceSamples = 4;
constexpr double kComfortableLoad = 0.4;
// Bounds on loops that usually end in two or three rounds.
constexpr int kMostRounds = 24, kMostRetries = 6, kMostBackOffs = 4;
constexpr size_t kCacheDivisor = 8;  // the part of the cache limit that samples may fill

// A plan as measured on the search samples.
struct Evaluation {
  Choices choices;
  std::vector<SampleErrors> errors;
  Validation validation;
};

// Unlike a failed verdict, this leaves out limits that could not be checked, which no plan would mend.
bool misses(const Validation& validation) { return worst_load(validation) > 1; }
bool falls_short(const Validation& validation) { return lacks_margin(worst_load(validation)); }
double load_against_aim(const Validation& validation) { return highest(Channels(validation).loads(validation, {})); }

// The held-out samples in two halves. The forms of one picture share a name, and stay together.
struct Reserve {
  explicit Reserve(const Dataset& samples) {
    bool is_kept = false;
    for (size_t index = 0; index < samples.size(); ++index) {
      if (index == 0 || samples.name(index) != samples.name(index - 1)) count += is_kept = !is_kept;
      (is_kept ? kept : steering).push_back(index);
    }
  }

  std::vector<size_t> kept, steering;
  size_t count = 0;  // of the distinct samples that are kept
};

class Search {
 public:
  Search(const SearchInput& input, PrecisionPlan first)
      : input_(input),
        first_(std::move(first)),
        effort_(input),
        samples_(cached(input.search_samples, cache_limit() / kCacheDivisor)),
        reference_(input.original, samples_, input.context.run, input.budget),
        trials_(input.prepared, input.context.settings, input.context.run, reference_, samples_) {
    const size_t most = effort_.samples_for(kEvaluationSeconds, kLeastEvaluationSamples, kMostEvaluationSamples);
    working_ = choose_indices(samples_->size(), input.verdict_samples ? most : samples_->size(), 0);
    if (input.verdict_samples)
      held_out_.emplace(input.original, input.verdict_samples, input.context.run, input.budget);
    referee_.emplace(input, held_out_ ? *held_out_ : reference_, effort_);
  }

  SearchResult run() {
    SearchResult result = find_plan();
    referee_->conclude(result);
    return result;
  }

 private:
  SearchResult find_plan() {
    if (!input_.options.search || input_.only_mends) return {first_, judge(first_)};
    std::optional<Validation> verdict;
    if (held_out_ && looks_comfortable()) verdict = judge(first_);
    if (verdict && !falls_short(*verdict)) return {first_, *verdict};
    current_ = measure(first_);
    // Synthetic samples say nothing about the spread of real ones.
    if (input_.context.real_data ? load_against_aim(current_.validation) <= 1 : !misses(current_.validation)) {
      if (!verdict) verdict = held_out_ ? judge(first_) : referee_->judge(first_, current_.validation);
      if (held_out_ ? !falls_short(*verdict) : !misses(*verdict)) return {first_, *verdict};
    } else {
      verdict.reset();
    }
    return repair(std::move(verdict));
  }

  Validation judge(const PrecisionPlan& plan) {
    Validation verdict = referee_->judge(plan);
    log_detail(cat("verdict: SQNR ", fixed(verdict.min_sqnr_db().value_or(0), 2), " dB, ",
                   fixed(worst_load(verdict), 2), " of the noise allowed"));
    return verdict;
  }

  bool looks_comfortable() {
    for (const size_t position : choose_indices(working_.size(), kGlanceSamples, 0)) {
      glanced_samples_.push_back(working_[position]);
    }
    glanced_ = trials_.run(first_, glanced_samples_);
    return load_against_aim(reference_.conclude(glanced_)) <= kComfortableLoad;
  }

  // The first call, which is for the first plan, reuses the glance.
  Evaluation measure(const PrecisionPlan& plan, Choices choices = {}) {
    std::vector<size_t> rest;
    std::set_difference(working_.begin(), working_.end(), glanced_samples_.begin(), glanced_samples_.end(),
                        std::back_inserter(rest));
    std::vector<SampleErrors> errors = rest.empty() ? std::vector<SampleErrors>{} : trials_.run(plan, rest);
    for (size_t at = 0; at < glanced_samples_.size(); ++at) {
      const auto position = std::find(working_.begin(), working_.end(), glanced_samples_[at]) - working_.begin();
      errors.insert(errors.begin() + position, glanced_[at]);
    }
    glanced_samples_.clear();
    effort_.spend(static_cast<double>(rest.size()));
    Validation validation = reference_.conclude(errors);
    return {std::move(choices), std::move(errors), std::move(validation)};
  }

  PerChannel loads(const Evaluation& evaluation) const { return channels_->loads(evaluation.validation, floors_); }

  double cost(const Choices& choices) const {
    double sum = 0;
    for (size_t unit = 0; unit < choices.size(); ++unit) sum += units_->cost(unit, choices[unit]);
    return sum;
  }

  // Plans that meet the aim come first, then those that meet the budget; the cheapest of them, or else the closest.
  std::pair<int, double> rank(const Evaluation& evaluation) const {
    const double load = highest(loads(evaluation));
    if (load <= 1) return {0, cost(evaluation.choices)};
    if (misses(evaluation.validation)) return {2, load};
    return {1, floors_.empty() ? cost(evaluation.choices) : load};
  }

  Evaluation evaluate(const Choices& choices) {
    Evaluation evaluation = measure(units_->plan(choices), choices);
    log_detail(cat("search: SQNR ", fixed(evaluation.validation.min_sqnr_db().value_or(0), 2), " dB, ",
                   fixed(highest(loads(evaluation)), 2), " of the noise aimed at, cost ", fixed(cost(choices), 4), ", ",
                   counted(effort_.trials(), "trial")));
    if (rank(evaluation) < rank(best_)) best_ = evaluation;
    return evaluation;
  }

  DatasetPtr probe_samples() const {
    const size_t count = is_ruined(current_.validation) ? 1 : effort_.samples_for(kProbeSeconds, 2, kMostProbeSamples);
    std::vector<size_t> samples = telling_samples(current_.errors, *channels_, loads(current_), count);
    for (size_t& sample : samples) sample = working_[sample];
    return subset(samples_, samples);
  }

  void raise_until_met() {
    effort_.allow(kRankingSeconds, kRankingPart);
    for (int round = 0; highest(loads(current_)) > 1 && !effort_.timed_out(); ++round) {
      // Non-finite values hide all other errors, and may show on any one sample, so each round looks afresh.
      const bool ruined = is_ruined(current_.validation);
      if (!raiser_ || ruined) {
        prober_.emplace(input_, *channels_, probe_samples(), effort_);
        raiser_.emplace(*units_, *prober_, effort_);
      }
      Choices choices = current_.choices;
      const bool raised = round < kMostRounds && raiser_->raise(loads(current_), choices, why_);
      if (ruined) raiser_.reset();
      if (!raised && effort_.timed_out()) return;
      current_ = evaluate(raised ? choices : units_->all_raised());
      if (!raised) return;
    }
  }

  // Leaves the best plan that it finds as the current one.
  void meet_aim() {
    const Choices before = current_.choices;
    raise_until_met();
    current_ = best_;
    if (current_.choices == before || highest(loads(current_)) > 1 || effort_.timed_out()) return;
    // Under --min-share, the least saving may decide the verdict.
    const double spare_seconds = effort_.seconds_for(working_.size()) - kEvaluationSeconds;
    const double least_saving =
        input_.options.min_share ? 0 : std::min(kSavingPerSecond * spare_seconds, kMostSavingLeft);
    if (cost(current_.choices) < least_saving) return;
    effort_.allow(kLoweringSeconds, kLoweringPart);
    Prober prober(input_, *channels_, probe_samples(), effort_);
    if (raiser_) raiser_->follow(current_.choices);
    lower_needless(*units_, raiser_ ? &*raiser_ : nullptr, prober, effort_, current_.choices, loads(current_),
                   least_saving, [&](const Choices& choices) { return loads(evaluate(choices)); });
    current_ = best_;
  }

  bool may_back_off() const { return input_.context.settings.half.scaling == HalfSettings::Scaling::dynamic; }

  // Smaller range scales cost nothing, so they are tried first, and kept if they end the overflow.
  PrecisionPlan backed_off() {
    PrecisionPlan plan = first_;
    for (int step = 0; step < kMostBackOffs && is_ruined(current_.validation) && may_back_off(); ++step) {
      if (!back_off_scales(plan)) break;
      Evaluation evaluation = measure(plan);
      if (is_ruined(evaluation.validation)) continue;
      current_ = std::move(evaluation);
      ++report_.repairs;
      return plan;
    }
    return first_;
  }

  void rebase(PrecisionPlan plan, Choices choices) {
    raiser_.reset();
    base_ = std::move(plan);
    units_.emplace(input_.prepared, base_, input_.context, input_.multiply_adds, input_.prices);
    choices.resize(units_->all().size());
    why_.resize(choices.size());
    current_.choices = std::move(choices);
  }

  // A held-out miss with twice the noise of the search samples comes from clipping or overflow of values beyond those
  // seen, and calls for wider ranges, not for precision. They are kept if they take a fifth of the noise away.
  bool make_room(Validation& verdict) {
    constexpr double kSurprise = 2, kHelps = 0.8;
    if (!room_helps_ || worst_load(verdict) < kSurprise * worst_load(current_.validation)) return false;
    // The search samples don't show a task's score, so its miss is no surprise.
    if (input_.budget.task && worst_load(current_.validation) == 0 && !is_ruined(verdict)) return false;
    const PassSettings& settings = input_.context.settings;
    std::optional<PrecisionPlan> plan;
    bool is_freeing = false;
    if (is_ruined(verdict)) {
      if (plan = base_; !may_back_off() || !back_off_scales(*plan)) return false;
    } else if (settings.int8.method == CalibrationMethod::automatic) {
      // A convolution with a run-time range has no fast kernel.
      if (!input_.settle && !std::exchange(tried_freeing_, true)) plan = free_small_ranges(*units_);
      is_freeing = plan.has_value();
      if (!plan) plan = widen_ranges(input_.prepared, settings, base_);
    }
    if (!plan) return false;
    const PrecisionPlan old_base = base_;
    const Evaluation old = current_;
    rebase(std::move(*plan), old.choices);
    best_ = current_ = measure(units_->plan(old.choices), old.choices);
    meet_aim();
    Validation roomy = judge(units_->plan(current_.choices));
    const bool helps = !misses(current_.validation) && worst_load(roomy) < std::max(kHelps * worst_load(verdict), 1.0);
    room_helps_ = helps || is_freeing;
    if (helps) {
      verdict = std::move(roomy);
      ++report_.repairs;
    } else {
      rebase(old_base, old.choices);
      best_ = current_ = old;
    }
    return true;
  }

  // Raises the aim of each output that fell short: by its miss, up to 4 dB, plus a step that grows with each retry.
  // False if that changes nothing.
  bool tighten(Validation& verdict) {
    constexpr double kStepDb = 0.5, kMostDb = 4;
    // A count of flips says little about how much less noise is needed. A task's own estimate says more.
    constexpr double kMostEstimatedDb = 40;
    const bool is_estimated =
        std::ranges::any_of(verdict.checks, [](const Check& check) { return check.estimated_load.has_value(); });
    const double most_db = is_estimated ? kMostEstimatedDb : kMostDb;
    ++tightenings_;
    const std::vector<double> loads = output_loads(verdict);
    for (size_t output = 0; output < loads.size(); ++output) {
      const double load = loads[output];
      if (!lacks_margin(load)) continue;
      floors_[output] = current_.validation.outputs[output].error.sqnr_db +
                        std::clamp(10 * std::log10(load), 0.0, most_db) +
                        kStepDb * tightenings_ * (is_estimated ? 1 : tightenings_);
    }
    const Choices judged = current_.choices;
    meet_aim();
    if (current_.choices == judged) return false;
    verdict = judge(units_->plan(current_.choices));
    return true;
  }

  // `verdict` is the first plan's, if that missed on the held-out samples alone. Those never rank a node: they say only
  // whether more room helps, and how much less noise is wanted on each output.
  SearchResult repair(std::optional<Validation> verdict) {
    report_.ran = true;
    report_.first_sqnr_db = (verdict ? *verdict : current_.validation).min_sqnr_db();
    rebase(backed_off(), {});
    channels_.emplace(current_.validation);
    best_ = current_;
    if (!verdict) {
      meet_aim();
      if (misses(current_.validation) && !effort_.was_hurried()) {
        input_.context.notes.emplace_back("No plan meets the budget, not even with every node raised that may be.");
        return finish(Choices(why_.size()), judge(base_));
      }
      verdict = judge(units_->plan(current_.choices));
    }
    if (!held_out_ || !falls_short(*verdict) || effort_.timed_out()) return retry(std::move(*verdict));
    const Reserve reserve(*held_out_->samples());
    if (!input_.budget.task && reserve.count >= kLeastSamplesOfProof) {
      if (std::optional<SearchResult> result = retry_beside(reserve)) return std::move(*result);
      verdict = judge(units_->plan(current_.choices));
    }
    // A wider margin is not worth the independence of the verdict.
    const bool is_independent =
        verdict->sample_count >= kLeastSamplesOfProof && report_.retries == 0 && !input_.budget.task;
    return is_independent && !misses(*verdict) ? finish(current_.choices, std::move(*verdict))
                                               : retry(std::move(*verdict));
  }

  // Half of the held-out samples steer the retries, and the others give the verdict. Absent if that is a miss, or the
  // first half shows nothing to mend.
  std::optional<SearchResult> retry_beside(const Reserve& reserve) {
    referee_->judge_on(reserve.steering);
    SearchResult result = retry(judge(units_->plan(current_.choices)));
    if (report_.retries > 0) {
      referee_->judge_on(reserve.kept);
      result.validation = judge(result.plan);
      if (!misses(result.validation)) return result;
    }
    referee_->judge_on(choose_indices(held_out_->samples()->size(), held_out_->samples()->size(), 0));
    return std::nullopt;
  }

  SearchResult retry(Validation verdict) {
    std::optional<SearchResult> passed;  // narrowly, which is still better than a later miss
    const int64_t most_retries = report_.retries + kMostRetries;
    while ((held_out_ || misses(verdict)) && falls_short(verdict) && report_.retries < most_retries &&
           !effort_.timed_out()) {
      if (!misses(verdict)) passed = finish(current_.choices, verdict);
      ++report_.retries;
      referee_->note_steering();
      if (!make_room(verdict) && !tighten(verdict)) break;
    }
    SearchResult result = finish(current_.choices, std::move(verdict));
    return passed && misses(result.validation) ? std::move(*passed) : std::move(result);
  }

  SearchResult finish(const Choices& choices, Validation verdict) {
    PrecisionPlan plan = units_->plan(choices, why_);
    SearchReport report = report_;
    report.nodes_raised = count_raised(first_, plan);
    report.ran_out = effort_.ran_out();
    for (const Choice& choice : choices) report.repairs += choice.float_output + choice.method.has_value();
    report.plans_tried = effort_.trials();
    report.timed_out = effort_.was_hurried();
    return {std::move(plan), std::move(verdict), {}, report};
  }

  const SearchInput& input_;
  const PrecisionPlan first_;
  Effort effort_;
  DatasetPtr samples_;
  Reference reference_;
  std::optional<Reference> held_out_;
  std::optional<Referee> referee_;
  Trials trials_;
  std::vector<size_t> working_, glanced_samples_;
  std::vector<SampleErrors> glanced_;

  PrecisionPlan base_;  // the first, with more room in its ranges and scales if it needs that
  std::optional<Channels> channels_;
  std::optional<Units> units_;
  std::optional<Prober> prober_;
  std::optional<Raiser> raiser_;
  std::map<size_t, double> floors_;  // the least SQNR of outputs that missed on the held-out samples
  std::vector<std::string> why_;
  Evaluation current_, best_;
  bool room_helps_ = true, tried_freeing_ = false;
  int tightenings_ = 0;
  SearchReport report_;
};

}  // namespace

SearchResult meet_budget(const SearchInput& input, PrecisionPlan first) {
  return Search(input, std::move(first)).run();
}

bool is_same(const PrecisionPlan& a, const PrecisionPlan& b) {
  const auto same_node = [](const auto& x, const auto& y) {
    return x.second.scheme == y.second.scheme && x.second.float_output == y.second.float_output;
  };
  const auto same_range = [](const auto& x, const auto& y) {
    return x.second.range.min == y.second.range.min && x.second.range.max == y.second.range.max;
  };
  return std::ranges::equal(a.nodes, b.nodes, same_node) && std::ranges::equal(a.ranges, b.ranges, same_range) &&
         a.scale_exponents == b.scale_exponents && a.fenced == b.fenced && a.kernel_forms == b.kernel_forms;
}

int64_t count_raised(const PrecisionPlan& first, const PrecisionPlan& found) {
  return std::ranges::count_if(
      found.nodes, [&](const auto& node) { return node.second.scheme != first.nodes.at(node.first).scheme; });
}

}  // namespace mpconvert
