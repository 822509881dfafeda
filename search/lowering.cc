#include "search/lowering.h"

#include <algorithm>

namespace mpconvert {
namespace {

// With more changed units than this, neighbours are tried together.
constexpr size_t kMostScreened = 48;
constexpr int kMostMisses = 5;            // each halves the batch, and costs an evaluation
constexpr double kNegligibleLoad = 1e-3;  // 0.004 dB
// After a miss, a saving below the price of one change is not worth another evaluation.
constexpr double kLeastSaving = 9e-4;

// Takes some neighbouring units back by one kind of change.
struct Retreat {
  std::vector<std::pair<size_t, Choice>> choices;
  double saving = 0;
  PerChannel added;  // to the loads
};

std::vector<Choice> lowerings(const Choice& from) {
  std::vector<Choice> choices{{}};
  if (from.level > 1) choices.push_back({1});
  if (from.float_output && from.method) choices.insert(choices.end(), {{0, true}, {0, false, from.method}});
  return choices;
}

class Lowerer {
 public:
  Lowerer(const Units& units, const Raiser* raiser, Prober& prober, const Effort& effort, Choices choices,
          PerChannel loads, double least_saving, FunctionRef<PerChannel(const Choices&)> evaluate)
      : units_(units),
        raiser_(raiser),
        prober_(prober),
        effort_(effort),
        evaluate_(evaluate),
        choices_(std::move(choices)),
        loads_(std::move(loads)),
        least_saving_(least_saving) {}

  void run() {
    std::vector<Retreat> open = screen(list_retreats());
    for (int misses = 0; misses < kMostMisses && !effort_.timed_out();) {
      std::stable_sort(open.begin(), open.end(), [](const Retreat& a, const Retreat& b) {
        return a.saving / (highest(a.added) + kNegligibleLoad) > b.saving / (highest(b.added) + kNegligibleLoad);
      });
      const std::vector<size_t> batch = fitting(open);
      Choices trial = choices_;
      double saving = 0;
      for (const size_t index : batch) saving += take(open[index], trial) ? open[index].saving : 0;
      if (batch.empty() || saving < least_saving_ || (misses > 0 && saving < kLeastSaving)) break;
      const PerChannel loads = evaluate_(trial);
      if (highest(loads) <= 1) {
        choices_ = trial;
        loads_ = loads;
      } else {
        ++misses;
        charge(open, batch, loads);
      }
    }
  }

 private:
  // False if a cheaper choice has been made meanwhile.
  bool take(const Retreat& retreat, Choices& choices) const {
    bool taken = false;
    for (const auto& [unit, choice] : retreat.choices) {
      if (units_.cost(unit, choice) >= units_.cost(unit, choices[unit])) continue;
      choices[unit] = choice;
      taken = true;
    }
    return taken;
  }

  std::vector<Retreat> list_retreats() const {
    const auto changed = static_cast<size_t>(
        std::count_if(choices_.begin(), choices_.end(), [](const Choice& choice) { return choice != Choice{}; }));
    std::vector<Retreat> retreats;
    std::optional<size_t> cheap;  // the retreat that the next cheap unit may join
    for (size_t unit = 0; unit < choices_.size(); ++unit) {
      if (choices_[unit] == Choice{}) continue;
      for (const Choice& choice : lowerings(choices_[unit])) {
        const bool joins = !units_.all()[unit].has_product && choice == Choice{};
        const bool has_room = cheap && retreats[*cheap].choices.size() * kMostScreened < changed;
        Retreat& retreat = joins && has_room ? retreats[*cheap] : retreats.emplace_back();
        if (joins && !has_room) cheap = retreats.size() - 1;
        retreat.choices.emplace_back(unit, choice);
        retreat.saving += units_.cost(unit, choices_[unit]) - units_.cost(unit, choice);
      }
    }
    return retreats;
  }

  // Then the isolated noises must do, as each probe in company would run half of the model.
  bool is_costly() const { return raiser_ && prober_.stages().size() > 0; }

  // A lower bound on a retreat's added load. Any change draws all later rounding errors anew, which on a few samples
  // can hide a small rise; a quantized unit's noise in isolation is steadier. For 16-bit units that figure is too high,
  // as their neighbours round the same values.
  PerChannel least_added(const Retreat& retreat) const {
    const double trust = is_costly() ? 1 : 0.6;  // as noises add up only to within about 2 dB
    const auto& [unit, choice] = retreat.choices.front();
    const auto growth = raiser_ && units_.all()[unit].quantized ? raiser_->growth(unit, choice) : std::nullopt;
    PerChannel least(loads_.size());
    for (size_t at = 0; growth && at < least.size(); ++at)
      least[at] = trust * std::max((*growth)[at], 0.0) * loads_[at];
    return least;
  }

  // Measures what each retreat adds, in the company of all other changes.
  std::vector<Retreat> screen(std::vector<Retreat> retreats) {
    std::erase_if(retreats, [&](Retreat& retreat) {
      retreat.added = least_added(retreat);
      return !std::ranges::equal(retreat.added, loads_, [](double added, double load) { return added + load <= 1; });
    });
    double saving = 0;
    for (const Retreat& retreat : retreats) saving += retreat.saving;
    if (retreats.empty() || saving < least_saving_) return {};
    if (is_costly()) return retreats;
    const PerChannel now = prober_.set_base(units_.plan(choices_));
    std::vector<size_t> heads;
    for (const Retreat& retreat : retreats) {
      const Node& node = *units_.all()[retreat.choices[0].first].nodes.front();
      heads.push_back(retreat.choices.size() == 1 ? prober_.head_of(node) : Prober::kTrunk);
    }
    std::vector<Retreat> screened;
    for (const std::vector<size_t>& run : Prober::share_runs(heads)) {
      if (effort_.exhausted()) break;
      Choices trial = choices_;
      for (const size_t index : run) take(retreats[index], trial);
      const PerChannel noise = prober_.noise(units_.plan(trial));
      for (const size_t index : run) {
        PerChannel& added = screened.emplace_back(std::move(retreats[index])).added;
        for (const size_t at : prober_.channels_of(heads[index])) {
          const double growth = now[at] > 0 ? std::max(noise[at] / now[at] - 1, 0.0) : 0;
          added[at] = std::max(added[at], noise[at] >= kRuinedNoise ? noise[at] : growth * loads_[at]);
        }
      }
    }
    return screened;
  }

  // Shares out the load that the batch added beyond its prediction, so that the next batch is smaller or another.
  void charge(std::vector<Retreat>& open, const std::vector<size_t>& batch, const PerChannel& loads) const {
    constexpr double kOvercharge = 1.3;  // so that the next batch does not miss narrowly again
    for (size_t at = 0; at < loads.size(); ++at) {
      const auto blame = [&](size_t index) { return open[index].added[at] + kNegligibleLoad + open[index].saving; };
      double unforeseen = loads[at] - loads_[at], total = 0;
      for (const size_t index : batch) unforeseen -= open[index].added[at], total += blame(index);
      // A few retreats may be all to blame for a ruined output, so each gets only enough to halve the batch.
      unforeseen = std::clamp(kOvercharge * unforeseen, 0.0, 2 * std::max(1 - loads_[at], kNegligibleLoad));
      for (const size_t index : batch) open[index].added[at] += unforeseen * blame(index) / total;
    }
  }

  // What is predicted to fit, and has not been taken yet.
  std::vector<size_t> fitting(const std::vector<Retreat>& open) const {
    std::vector<size_t> batch;
    Choices trial = choices_;
    PerChannel loads = loads_;
    for (size_t index = 0; index < open.size(); ++index) {
      PerChannel after = loads;
      for (size_t at = 0; at < after.size(); ++at) after[at] += open[index].added[at];
      if (highest(after) > 1 || !take(open[index], trial)) continue;
      loads = after;
      batch.push_back(index);
    }
    return batch;
  }

  const Units& units_;
  const Raiser* raiser_;
  Prober& prober_;
  const Effort& effort_;
  FunctionRef<PerChannel(const Choices&)> evaluate_;
  Choices choices_;
  PerChannel loads_;
  double least_saving_;
};

}  // namespace

void lower_needless(const Units& units, const Raiser* raiser, Prober& prober, const Effort& effort, Choices choices,
                    PerChannel loads, double least_saving, FunctionRef<PerChannel(const Choices&)> evaluate) {
  Lowerer(units, raiser, prober, effort, std::move(choices), std::move(loads), least_saving, evaluate).run();
}

}  // namespace mpconvert
