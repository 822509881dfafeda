#include "solver/knapsack.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include <array>
#include <cstdint>
#include <utility>
#include "solver/min_cut.h"

namespace mpconvert {
namespace {

// Each round at least halves the step of a price that has overshot, so these find it to a percent over 30 decades.
constexpr int kPriceRounds = 40;
// Exchanges are tried until they have looked at this many configs: all of them for a few hundred sites.
constexpr int64_t kMostExchangeWork = 20'000'000;
constexpr double kSlack = 1e-12;  // for the rounding of sums

// A cost as the objective sees it, and what it takes of each limit, of which there is 1.
struct Item {
  double price = 0;
  std::vector<std::pair<size_t, double>> uses;
  bool in_integers = false;
};

struct Move {
  size_t site, config;
};

struct State {
  Assignment configs;
  std::vector<double> used;
  double price = 0;

  double excess() const {
    double sum = 0;
    for (const double amount : used) sum += std::max(amount - 1 - kSlack, 0.0);
    return sum;
  }
  bool beats(const State& other) const {
    return std::pair(excess(), price + kSlack * std::abs(price)) < std::pair(other.excess(), other.price);
  }
};

class Knapsack {
 public:
  Knapsack(const CostTable& table, const CostLimits& limits, const CostPrices& prices)
      : table_(table), limits_(limits), prices_(prices), fixed_(item_of(table.fixed)), borders_of_(table.sites.size()) {
    for (const std::vector<Cost>& configs : table.sites) {
      std::vector<Item>& items = items_.emplace_back();
      for (const Cost& cost : configs) items.push_back(item_of(cost));
    }
    for (const Border& border : table.borders) {
      for (const size_t site : {border.first, border.second}) {
        if (border.first != border.second) borders_of_[site].push_back(border_items_.size());
      }
      border_items_.push_back(item_of(border.cost));
    }
  }

  Assignment run(Thoroughness thoroughness) {
    std::optional<State> best;
    for (State& state : relax()) {
      repair(state, kNoSite);
      improve(state, kNoSite);
      if (thoroughness == Thoroughness::full) exchange(state);
      if (!best || state.beats(*best)) best = std::move(state);
    }
    return best->configs;
  }

 private:
  static constexpr size_t kNoSite = SIZE_MAX;

  Item item_of(const Cost& cost) const {
    Item item{prices_.coverage * cost.coverage + prices_.bytes * cost.bytes + prices_.seconds * cost.seconds +
                  prices_.loaded_bytes * cost.loaded_bytes + prices_.changes * cost.changes,
              {},
              cost.in_integers};
    const auto use = [&](size_t resource, double amount, double limit) {
      if (amount != 0 && std::isfinite(limit)) item.uses.emplace_back(resource, amount / std::max(limit, 1e-300));
    };
    use(0, cost.bytes, limits_.bytes);
    use(1, cost.seconds, limits_.seconds);
    use(2, cost.loaded_bytes, limits_.loaded_bytes);
    for (const auto& [channel, error] : cost.errors) {
      item.price += prices_.error * error;
      use(3 + channel, error, limits_.error);
    }
    return item;
  }

  bool in_integers(const State& state, size_t site) const { return items_[site][state.configs[site]].in_integers; }

  static void add(State& state, const Item& item, double sign) {
    state.price += sign * item.price;
    for (const auto& [resource, amount] : item.uses) state.used[resource] += sign * amount;
  }

  State state_of(Assignment configs) const {
    State state{std::move(configs), std::vector<double>(3 + table_.channels)};
    add(state, fixed_, 1);
    for (size_t site = 0; site < items_.size(); ++site) add(state, items_[site][state.configs[site]], 1);
    for (size_t at = 0; at < border_items_.size(); ++at) {
      if (in_integers(state, table_.borders[at].first) != in_integers(state, table_.borders[at].second))
        add(state, border_items_[at], 1);
    }
    return state;
  }

  // Calls visit(item, sign) for all that the move adds or takes away.
  template <class Visit>
  void for_each_change(const State& state, Move move, const Visit& visit) const {
    const Item &before = items_[move.site][state.configs[move.site]], &after = items_[move.site][move.config];
    visit(before, -1);
    visit(after, 1);
    if (before.in_integers == after.in_integers) return;
    for (const size_t at : borders_of_[move.site]) {
      const size_t other = table_.borders[at].first + table_.borders[at].second - move.site;
      visit(border_items_[at], in_integers(state, other) == after.in_integers ? -1 : 1);
    }
  }

  // Summed anew, as one huge cost that is added and taken away would leave its rounding behind.
  void apply(State& state, Move move) const {
    state.configs[move.site] = move.config;
    state = state_of(std::move(state.configs));
  }

  // What a move changes: the price, the excess over the limits, and the use of them at their shadow prices.
  struct Effect {
    double price = 0, excess = 0, use = 0;
  };
  Effect effect_of(const State& state, Move move) {
    Effect effect;
    ++work_;
    for_each_change(state, move, [&](const Item& item, double sign) {
      effect.price += sign * item.price;
      for (const auto& [resource, amount] : item.uses) changes_[resource] += sign * amount;
    });
    for_each_change(state, move, [&](const Item& item, double) {
      for (const auto& entry : item.uses) {
        const double change = std::exchange(changes_[entry.first], 0), over = state.used[entry.first] - 1 - kSlack;
        effect.excess += over > 0 ? std::max(change, -over) : std::max(over + change, 0.0);
        effect.use += shadow_prices_[entry.first] * change;
      }
    });
    return effect;
  }

  // The move with the highest positive merit.
  template <class Merit>
  std::optional<Move> best_move(const State& state, size_t held_site, const Merit& merit_of) {
    std::optional<Move> best;
    double most = 0;
    for (size_t site = 0; site < items_.size(); ++site) {
      for (size_t config = 0; site != held_site && config < items_[site].size(); ++config) {
        if (config == state.configs[site]) continue;
        if (const double merit = merit_of(effect_of(state, {site, config})); merit > most)
          most = merit, best = {site, config};
      }
    }
    return best;
  }

  // Takes away the most excess for its price, until none is left or none can go.
  void repair(State& state, size_t held_site) {
    while (state.excess() > 0) {
      const double least_gain = kSlack * std::min(state.excess(), 1.0);
      const std::optional<Move> move = best_move(state, held_site, [&](const Effect& effect) {
        return -effect.excess > least_gain ? -effect.excess / std::max(effect.price, kSlack * scale_) : 0;
      });
      if (!move) return;
      apply(state, *move);
    }
  }

  // Spends what is left of the limits, where it saves the most for its use.
  void improve(State& state, size_t held_site) {
    const auto merit = [&](const Effect& effect) {
      const bool saves = effect.excess <= 0 && effect.price < -kSlack * std::abs(state.price);
      return saves ? -effect.price / (std::max(effect.use, 0.0) + kSlack * scale_) : 0;
    };
    while (const std::optional<Move> move = best_move(state, held_site, merit)) apply(state, *move);
  }

  // Forces one config, and mends the rest around it. Those that lose the least at the shadow prices come first.
  void exchange(State& state) {
    work_ = 0;
    for (bool has_gained = true; std::exchange(has_gained, false);) {
      std::vector<std::pair<double, Move>> moves;
      for (size_t site = 0; site < items_.size(); ++site) {
        for (size_t config = 0; config < items_[site].size(); ++config) {
          const Effect effect = effect_of(state, {site, config});
          moves.emplace_back(effect.price + effect.use, Move{site, config});
        }
      }
      std::ranges::stable_sort(moves, {}, [](const auto& entry) { return entry.first; });
      for (const auto& [loss, move] : moves) {
        if (work_ > kMostExchangeWork) return;
        if (state.configs[move.site] == move.config) continue;
        State trial = state;
        apply(trial, move);
        repair(trial, move.site);
        improve(trial, move.site);
        improve(trial, kNoSite);
        if (trial.beats(state)) state = std::move(trial), has_gained = true;
      }
    }
  }

  double relaxed_price(const Item& item) const {
    double price = item.price;
    for (const auto& [resource, amount] : item.uses) price += shadow_prices_[resource] * amount;
    return price;
  }

  // The cheapest assignment when limits have prices instead. With borders that is a minimum cut.
  Assignment respond() const {
    std::vector<std::array<size_t, 2>> cheapest;  // in float, and in integers
    std::vector<double> gains;
    for (const std::vector<Item>& items : items_) {
      std::array<double, 2> least{1e300, 1e300};
      std::array<size_t, 2>& configs = cheapest.emplace_back();
      for (size_t config = 0; config < items.size(); ++config) {
        const size_t kind = items[config].in_integers;
        if (const double price = relaxed_price(items[config]); price < least[kind])
          least[kind] = price, configs[kind] = config;
      }
      gains.push_back(least[0] - least[1]);
    }
    std::vector<CutEdge> edges;
    for (size_t at = 0; at < border_items_.size(); ++at)
      edges.push_back({table_.borders[at].first, table_.borders[at].second, relaxed_price(border_items_[at])});
    const std::vector<bool> region = edges.empty() ? std::vector<bool>() : best_region(gains, edges);
    Assignment configs;
    for (size_t site = 0; site < items_.size(); ++site)
      configs.push_back(cheapest[site][edges.empty() ? gains[site] > 0 : region[site]]);
    return configs;
  }

  // Raises the price of each limit that is exceeded, and lowers the others'. Returns where local search should start:
  // the best response that was seen, and the last ones on either side of the limits.
  std::vector<State> relax() {
    for (const std::vector<Item>& items : items_) {
      const auto [least, most] = std::ranges::minmax_element(items, {}, &Item::price);
      scale_ += most->price - least->price;
    }
    if (scale_ == 0) scale_ = 1;
    if (State free = state_of(respond()); free.excess() == 0) return {std::move(free)};
    std::ranges::fill(shadow_prices_, scale_);
    std::vector<double> steps(shadow_prices_.size(), 1);  // of the logarithm, with the sign of the last one
    std::optional<State> best, over, within;
    for (int round = 0; round < kPriceRounds; ++round) {
      const State state = state_of(respond());
      for (size_t resource = 0; resource < steps.size(); ++resource) {
        double& step = steps[resource];
        step *= (state.used[resource] > 1) == (step > 0) ? 1.2 : -0.5;
        step = std::clamp(step, -4.0, 4.0);
        shadow_prices_[resource] *= std::exp(step);
      }
      if (!best || state.beats(*best)) best = state;
      (state.excess() > 0 ? over : within) = state;
    }
    std::vector<State> starts{*best};
    for (const std::optional<State>& state : {over, within}) {
      if (state && state->configs != best->configs) starts.push_back(*state);
    }
    return starts;
  }

  const CostTable& table_;
  CostLimits limits_;
  CostPrices prices_;
  Item fixed_;
  std::vector<std::vector<Item>> items_;
  std::vector<Item> border_items_;
  std::vector<std::vector<size_t>> borders_of_;  // by site
  // By limit: bytes, seconds, loaded bytes, then each channel's error. `changes_` is scratch, and all 0 between calls.
  std::vector<double> shadow_prices_ = std::vector<double>(3 + table_.channels), changes_ = shadow_prices_;
  double scale_ = 0;  // of the objective
  int64_t work_ = 0;
};

}  // namespace

Assignment solve_knapsack(const CostTable& table, const CostLimits& limits, const CostPrices& prices,
                          Thoroughness thoroughness) {
  return Knapsack(table, limits, prices).run(thoroughness);
}

}  // namespace mpconvert
