#include "search/raiser.h"

#include <algorithm>
#include <cmath>
#include <utility>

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

size_t parts_for(size_t units) { return units <= kSplitIntoSingles ? units : std::lround(std::sqrt(units)); }

}  // namespace

Raiser::Raiser(const Units& units, Prober& prober, const Effort& effort)
    : units_(units), prober_(prober), effort_(effort), floor_(prober.set_base(units.isolated({}, {}))) {}

void Raiser::follow(const Choices& choices) {
  std::erase_if(blocks_, [&](const Block& block) {
    return std::any_of(block.units.begin(), block.units.end(),
                       [&](size_t unit) { return choices[unit] != choices[block.units.front()]; });
  });
  std::vector<bool> covered(choices.size());
  for (Block& block : blocks_) {
    block.start = block.choice = choices[block.units.front()];
    for (const size_t unit : block.units) covered[unit] = true;
  }
  // Products cost share and the others don't, so the two are not mixed in a block. Nor are heads or stages.
  std::map<std::tuple<size_t, size_t, bool, Choice>, std::vector<size_t>> kinds;
  for (size_t unit = 0; unit < choices.size(); ++unit) {
    const Unit& own = units_.all()[unit];
    if (covered[unit] || own.passive) continue;
    const size_t stage = prober_.stages().of(*own.nodes.front());
    const size_t head = stage == Stages::kNone ? prober_.head_of(*own.nodes.front()) : Prober::kTrunk;
    kinds[{head, stage, own.has_product, choices[unit]}].push_back(unit);
  }
  for (const auto& [kind, members] : kinds) {
    const auto& [head, stage, has_product, choice] = kind;
    add_blocks(members, choice, head, stage, stage == Stages::kNone ? parts_for(members.size()) : 1);
  }
  measure({});
  followed_ = total_noise(&Block::choice);
}

void Raiser::add_blocks(const std::vector<size_t>& units, const Choice& choice, size_t head, size_t stage,
                        size_t count) {
  for (size_t part = 0; part < count; ++part) {
    const auto at = [&](size_t index) { return units.begin() + static_cast<ptrdiff_t>(units.size() * index / count); };
    blocks_.emplace_back(std::vector(at(part), at(part + 1)), choice, choice, head, stage);
  }
}

bool Raiser::is_exact(const Block& block, const Choice& choice) const {
  return std::all_of(block.units.begin(), block.units.end(),
                     [&](size_t unit) { return choice.level >= units_.top_level(unit); });
}

// Probes within a stage are too short to ration.
bool Raiser::may_measure(const Block& block) const {
  return block.stage == Stages::kNone ? !effort_.exhausted() : !effort_.is_late();
}

void Raiser::measure(std::vector<Step> steps) {
  for (size_t index = 0; index < blocks_.size(); ++index) {
    if (!blocks_[index].noise.contains(blocks_[index].choice)) steps.push_back({index, blocks_[index].choice});
  }
  std::map<Choice, std::vector<Block*>> wanted;
  for (const Step& step : steps) {
    Block& block = blocks_[step.block];
    block.noise[*step.choice].assign(prober_.channels_of(block.head).size(), 0);
    if (!is_exact(block, *step.choice)) wanted[*step.choice].push_back(&block);
  }
  for (const auto& [choice, blocks] : wanted) {
    std::vector<size_t> heads;
    for (const Block* block : blocks) heads.push_back(block->head);
    for (const std::vector<size_t>& run : Prober::share_runs(heads)) {
      if (effort_.timed_out()) return;
      std::vector<size_t> units;
      for (const size_t at : run) units.insert(units.end(), blocks[at]->units.begin(), blocks[at]->units.end());
      std::ranges::sort(units);
      const PerChannel noise = prober_.noise(units_.isolated(units, choice), blocks[run.front()]->stage);
      for (const size_t at : run) {
        std::ranges::transform(prober_.channels_of(heads[at]), blocks[at]->noise[choice].begin(),
                               [&](size_t channel) { return std::max(noise[channel] - floor_[channel], 0.0); });
      }
    }
  }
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
  for (double& value : noise) value *= exact ? 0 : may_measure(block) ? left.optimistic : left.cautious;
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
    const std::vector<size_t>& channels = prober_.channels_of(block.head);
    for (size_t at = 0; at < channels.size(); ++at) total[channels[at]] += noise[at];
  }
  return total;
}

std::optional<PerChannel> Raiser::growth(size_t unit, const Choice& choice) const {
  const auto block =
      std::ranges::find_if(blocks_, [&](const Block& each) { return each.units.size() == 1 && each.units[0] == unit; });
  if (block == blocks_.end() || !block->noise.contains(choice)) return std::nullopt;
  PerChannel growth(followed_.size());
  const std::vector<size_t>& channels = prober_.channels_of(block->head);
  for (size_t at = 0; at < channels.size(); ++at) {
    const double added = block->noise.at(choice)[at] - block->noise.at(block->choice)[at];
    if (followed_[channels[at]] > 0) growth[channels[at]] = added / followed_[channels[at]];
  }
  return growth;
}

// The step with the most gain for its cost. If that is in a head, so is the best of each other head that beats the
// trunk's, as none of those changes what the others gain.
std::vector<Raiser::Step> Raiser::best_steps(const PerChannel& weights, const PerChannel& excess,
                                             double allowance) const {
  std::map<size_t, Step> best;  // by head
  for (size_t index = 0; index < blocks_.size(); ++index) {
    const Block& block = blocks_[index];
    const PerChannel& now = block.noise.at(block.choice);
    const std::vector<size_t>& channels = prober_.channels_of(block.head);
    // How much of the excess goes if the block's noise becomes `after`.
    const auto gain = [&](const PerChannel& after) {
      double sum = 0;
      for (size_t at = 0; at < now.size(); ++at) {
        const double over = excess[channels[at]];
        sum += std::max(over, 0.0) - std::max(over - weights[channels[at]] * (now[at] - after[at]), 0.0);
      }
      return sum;
    };
    const auto consider = [&](const std::optional<Choice>& choice, double gained, double price) {
      if (price <= allowance && gained / price > best[block.head].merit)
        best[block.head] = {index, choice, gained / price};
    };
    const double most = gain(PerChannel(now.size()));
    if (most <= 0) continue;
    if (block.units.size() > 1 && may_measure(block)) {
      consider(std::nullopt, most, least_cost(block));
      continue;
    }
    for (const Choice& choice : raisings(block)) {
      const double gained = gain(expected_noise(block, choice));
      if (choice.level > 0 || gained > kLeastRepair * most) consider(choice, gained, cost(block, choice));
    }
  }
  const Step trunk = best[Prober::kTrunk];
  std::vector<Step> steps;
  for (const auto& [head, step] : best) {
    if (step.merit > trunk.merit) steps.push_back(step);
  }
  if (steps.empty() && trunk.merit > 0) return {trunk};
  std::ranges::stable_sort(steps, std::greater(), &Step::merit);
  // With an allowance, the heads compete for it.
  if (allowance < INFINITY) steps.resize(std::min<size_t>(steps.size(), 1));
  return steps;
}

std::string Raiser::blame(const Block& block, const PerChannel& excess, const PerChannel& total) const {
  const std::vector<size_t>& channels = prober_.channels_of(block.head);
  const auto worst = std::ranges::max_element(channels, {}, [&](size_t channel) { return excess[channel]; });
  const double caused = block.noise.at(block.choice)[worst - channels.begin()];
  return cat(block.units.size() > 1 ? "it and its neighbours" : "it",
             caused >= kRuinedNoise
                 ? " made an output non-finite or misshapen"
                 : cat(" caused ", fixed(100 * caused / total[*worst], 1), "% of the remaining error"));
}

bool Raiser::raise(const PerChannel& loads, Choices& choices, std::vector<std::string>& why, double allowance) {
  follow(choices);
  const bool ruined = highest(followed_) >= kRuinedNoise;
  const double target = std::max(kTargetLoad, highest(loads) / (ruined ? kRuinReduction : kMostReduction));
  bool changed = false;
  while (!effort_.timed_out()) {
    // Scaled so that the noises account for the loads that were really measured.
    const PerChannel before = total_noise(&Block::start), now = total_noise(&Block::choice);
    PerChannel weights(loads.size()), excess(loads.size());
    for (size_t at = 0; at < loads.size(); ++at) {
      weights[at] = before[at] > 0 ? loads[at] / before[at] : 0;
      excess[at] = weights[at] * now[at] - target;
    }
    const std::vector<Step> steps = best_steps(weights, excess, allowance);
    if (steps.empty()) break;
    std::vector<Step> unmeasured;
    for (const Step& step : steps) {
      Block& block = blocks_[step.block];
      if (!step.choice) {
        const Block whole = std::exchange(block, {.choice = block.choice, .noise = {{block.choice, {}}}});
        const size_t count = whole.stage == Stages::kNone ? parts_for(whole.units.size()) : whole.units.size();
        add_blocks(whole.units, whole.choice, whole.head, whole.stage, count);
      } else if (!block.noise.contains(*step.choice) && may_measure(block)) {
        unmeasured.push_back(step);
      } else {
        const std::string reason = blame(block, excess, now);
        allowance -= cost(block, *step.choice);
        block.noise[*step.choice] = expected_noise(block, *step.choice);
        block.choice = *step.choice;
        for (const size_t unit : block.units) {
          choices[unit] = block.choice;
          if (why[unit].empty()) why[unit] = reason;
        }
        changed = true;
      }
    }
    measure(std::move(unmeasured));
    std::erase_if(blocks_, [](const Block& block) { return block.units.empty(); });
  }
  return changed;
}

}  // namespace mpconvert
