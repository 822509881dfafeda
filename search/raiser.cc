#include "search/raiser.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"

namespace mpconvert {
namespace {

// A block of n units is split into √n blocks, but with this few that would save no probe.
constexpr size_t kSplitIntoSingles = 6;
// Noises add up only roughly, so the plan is measured again after 15 dB less noise; after 40 dB if it was non-finite.
constexpr double kMostReduction = 30, kRuinReduction = 1e4;
// Aims 0.13 dB higher, as falling just short costs another round.
constexpr double kTargetLoad = 0.97;
// A repair must take this part of a unit's noise away; less may be chance, on so few samples.
constexpr double kLeastRepair = 0.15;
// The part of a block's noise that an unmeasured choice is taken to leave. The optimistic estimate makes the greedy
// step measure it before any costlier one; the cautious one serves once no effort is left for measuring.
struct Estimate {
  double optimistic, cautious;
};
constexpr Estimate kRaised{0, 0.4}, kNewRange{0.5, 1}, kFloatOutput{0.2, 0.6};

}  // namespace

Raiser::Raiser(const Units& units, Prober& prober, const Effort& effort)
    : units_(units), prober_(prober), effort_(effort) {
  const PrecisionPlan exact = units.isolated({}, {});
  prober.set_base(exact);
  floor_ = prober.noise(exact);
}

void Raiser::follow(const Choices& choices) {
  std::erase_if(blocks_, [&](const Block& block) {
    return std::any_of(block.units.begin(), block.units.end(),
                       [&](size_t unit) { return choices[unit] != choices[block.units.front()]; });
  });
  std::vector<bool> covered(choices.size());
  for (Block& block : blocks_) {
    block.start = block.choice = choices[block.units.front()];
    if (!block.noise.contains(block.choice)) measure(block, block.choice);
    for (const size_t unit : block.units) covered[unit] = true;
  }
  // Products cost share and the others don't, so the two are not mixed in a block.
  std::map<std::pair<bool, Choice>, std::vector<size_t>> kinds;
  for (size_t unit = 0; unit < choices.size(); ++unit) {
    const Unit& own = units_.all()[unit];
    if (!covered[unit] && !own.passive) kinds[{own.has_product, choices[unit]}].push_back(unit);
  }
  for (const auto& [kind, members] : kinds) add_blocks(members, kind.second);
}

void Raiser::add_blocks(const std::vector<size_t>& units, const Choice& choice) {
  const size_t count = units.size() <= kSplitIntoSingles ? units.size() : std::lround(std::sqrt(units.size()));
  for (size_t part = 0; part < count; ++part) {
    const auto at = [&](size_t index) { return units.begin() + static_cast<ptrdiff_t>(units.size() * index / count); };
    measure(blocks_.emplace_back(std::vector(at(part), at(part + 1)), choice, choice), choice);
  }
}

bool Raiser::is_exact(const Block& block, const Choice& choice) const {
  return std::all_of(block.units.begin(), block.units.end(),
                     [&](size_t unit) { return choice.level >= units_.top_level(unit); });
}

void Raiser::measure(Block& block, const Choice& choice) {
  const bool exact = is_exact(block, choice);
  PerChannel noise = exact || effort_.timed_out() ? floor_ : prober_.noise(units_.isolated(block.units, choice));
  for (size_t channel = 0; channel < noise.size(); ++channel) {
    noise[channel] = std::max(noise[channel] - floor_[channel], 0.0);
  }
  block.noise[choice] = noise;
}

std::vector<Choice> Raiser::raisings(const Block& block) const {
  std::vector<Choice> choices;
  for (const size_t unit : block.units) {
    for (const Choice& choice : units_.raisings(unit, block.choice)) {
      const bool is_new = std::find(choices.begin(), choices.end(), choice) == choices.end();
      if (is_new && (!choice.method || block.units.size() == 1)) choices.push_back(choice);
    }
  }
  return choices;
}

PerChannel Raiser::expected_noise(const Block& block, const Choice& choice) const {
  if (block.noise.contains(choice)) return block.noise.at(choice);
  const bool exact = is_exact(block, choice);
  const Estimate left = choice.level > 0 ? kRaised : choice.method != block.choice.method ? kNewRange : kFloatOutput;
  PerChannel noise = block.noise.at(block.choice);
  for (double& value : noise) value *= exact ? 0 : effort_.exhausted() ? left.cautious : left.optimistic;
  return noise;
}

double Raiser::cost(const Block& block, const Choice& choice) const {
  constexpr double kLeastCost = 1e-4;  // a tenth of the price of any change, so that no merit is infinite
  double sum = 0;
  for (const size_t unit : block.units) sum += units_.cost(unit, choice) - units_.cost(unit, block.choice);
  return std::max(sum, kLeastCost);
}

double Raiser::least_cost(const Block& block) const {
  double least = INFINITY;
  for (const size_t unit : block.units) {
    const Block single{{unit}, block.choice};
    for (const Choice& choice : raisings(single)) {
      if (!choice.method) least = std::min(least, cost(single, choice));
    }
  }
  return least;
}

PerChannel Raiser::total_noise(Choice Block::* choice) const {
  PerChannel total = floor_;
  for (const Block& block : blocks_) {
    const PerChannel& noise = block.noise.at(block.*choice);
    for (size_t channel = 0; channel < total.size(); ++channel) total[channel] += noise[channel];
  }
  return total;
}

std::optional<PerChannel> Raiser::growth(size_t unit, const Choice& choice) const {
  const auto block =
      std::find_if(blocks_.begin(), blocks_.end(), [&](const Block& each) { return each.units == std::vector{unit}; });
  if (block == blocks_.end() || !block->noise.contains(choice)) return std::nullopt;
  PerChannel growth = total_noise(&Block::choice);
  for (size_t at = 0; at < growth.size(); ++at) {
    const double added = block->noise.at(choice)[at] - block->noise.at(block->choice)[at];
    growth[at] = growth[at] > 0 ? added / growth[at] : 0;
  }
  return growth;
}

std::optional<Raiser::Step> Raiser::best_step(const PerChannel& weights, const PerChannel& excess) const {
  std::optional<Step> best;
  for (size_t index = 0; index < blocks_.size(); ++index) {
    const Block& block = blocks_[index];
    const PerChannel& now = block.noise.at(block.choice);
    // How much of the excess goes if the block's noise becomes `after`.
    const auto gain = [&](const PerChannel& after) {
      double sum = 0;
      for (size_t at = 0; at < now.size(); ++at) {
        sum += std::max(excess[at], 0.0) - std::max(excess[at] - weights[at] * (now[at] - after[at]), 0.0);
      }
      return sum;
    };
    const auto consider = [&](const std::optional<Choice>& choice, double merit) {
      if (merit > (best ? best->merit : 0)) best = Step{index, choice, merit};
    };
    const double most = gain(PerChannel(now.size()));
    if (most <= 0) continue;
    if (block.units.size() > 1 && !effort_.exhausted()) {
      consider(std::nullopt, most / least_cost(block));
      continue;
    }
    for (const Choice& choice : raisings(block)) {
      const double gained = gain(expected_noise(block, choice));
      if (choice.level > 0 || gained > kLeastRepair * most) consider(choice, gained / cost(block, choice));
    }
  }
  return best;
}

bool Raiser::raise(const PerChannel& loads, Choices& choices, std::vector<std::string>& why) {
  follow(choices);
  const double worst = highest(loads);
  const bool ruined = highest(total_noise(&Block::start)) >= kRuinedNoise;
  const double target = std::max(kTargetLoad, worst / (ruined ? kRuinReduction : kMostReduction));
  bool changed = false;
  while (!effort_.timed_out()) {
    // Scaled so that the noises account for the loads that were really measured.
    const PerChannel before = total_noise(&Block::start), now = total_noise(&Block::choice);
    PerChannel weights(loads.size()), excess(loads.size());
    for (size_t at = 0; at < loads.size(); ++at) {
      weights[at] = before[at] > 0 ? loads[at] / before[at] : 0;
      excess[at] = weights[at] * now[at] - target;
    }
    const std::optional<Step> step = best_step(weights, excess);
    if (!step) break;
    Block& block = blocks_[step->block];
    if (!step->choice) {
      const Block whole = std::move(block);
      blocks_.erase(blocks_.begin() + static_cast<ptrdiff_t>(step->block));
      add_blocks(whole.units, whole.choice);
    } else if (!block.noise.contains(*step->choice) && !effort_.exhausted()) {
      measure(block, *step->choice);
    } else {
      const size_t channel = std::max_element(excess.begin(), excess.end()) - excess.begin();
      const double caused = block.noise.at(block.choice)[channel];
      const std::string subject = block.units.size() > 1 ? "it and its neighbours" : "it";
      const std::string blame =
          caused >= kRuinedNoise ? " made an output non-finite or misshapen"
                                 : cat(" caused ", fixed(100 * caused / now[channel], 1), "% of the remaining error");
      block.noise[*step->choice] = expected_noise(block, *step->choice);
      block.choice = *step->choice;
      for (const size_t unit : block.units) {
        choices[unit] = block.choice;
        if (why[unit].empty()) why[unit] = subject + blame;
      }
      changed = true;
    }
  }
  return changed;
}

}  // namespace mpconvert
