#include "search/units.h"

#include <algorithm>
#include <cmath>

#include "calibration/methods.h"
#include "core/text.h"
#include "graph/product.h"
#include "passes/quantize/grid.h"
#include "passes/quantize/ladder.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

bool is_activation(const Node& node) { return has_trait(node, kClamps); }

bool fuses_into_product(const Node& node) {
  const bool bias = node.is("Add") && (node.constant_input(0) || node.constant_input(1));
  return bias || is_activation(node) || node.is("BatchNormalization");
}

// The values before `value` that would share its integers: it, and those that it is a selection of.
std::vector<const Value*> integer_trail(const Value* value) {
  std::vector<const Value*> trail{value};
  for (size_t at = 0; at < trail.size(); ++at) {
    const Node* node = trail[at]->producer();
    if (!node || !(has_trait(*node, kMovesData) || fuses_into_product(*node))) continue;
    for (const Value* input : node->inputs()) {
      const bool activation = input && !input->constant && is_float(input->dtype());
      if (activation && std::find(trail.begin(), trail.end(), input) == trail.end()) trail.push_back(input);
    }
  }
  return trail;
}

std::string describe(const NodePlan& before, const NodePlan& after, const Choice& choice) {
  if (after.scheme.is_quantized() && after.scheme == before.scheme) {
    if (choice.method == CalibrationMethod::none) return "the search left its input's range to run time";
    return choice.method ? "the search chose another range for its input" : "the search left its result in float";
  }
  if (after.scheme.format() != before.scheme.format())
    return cat("the search raised it from ", format_name(before.scheme.format()));
  return after.scheme.weights == before.scheme.weights ? "the search kept it from the kernel that rounds its input"
                                                       : "the search stored its weights more finely";
}

}  // namespace

Units::Units(const Model& prepared, const PrecisionPlan& first, const PlanContext& context,
             const WorkTable& multiply_adds, Prices prices)
    : prepared_(prepared), first_(first), context_(context), prices_(std::move(prices)) {
  form_units();
  link_quantized();
  price_levels(prices_.gains.empty() ? multiply_adds : prices_.gains);
}

void Units::form_units() {
  size_t last_product = 0;  // cheap nodes join only units that were formed since
  std::map<std::pair<const Value*, bool>, const Node*> by_weight;
  for (const Node* node : prepared_.graph->all_nodes()) {
    const bool product = has_trait(*node, kProduct);
    if (product) last_product = units_.size();
    const auto entry = first_.nodes.find(node->name);
    if (entry == first_.nodes.end() || entry->second.pinned) continue;
    if (NodePlan trial = entry->second; !raise(trial, *node, first_)) continue;

    std::optional<size_t> home;
    if (const Ladder* ladder = ladder_of(first_, node->name); ladder && ladder->weight_readers > 1) {
      const auto [twin, is_new] = by_weight.emplace(std::pair(ladder->weights[0].constant, product), node);
      if (!is_new && are_twins(*node, *twin->second)) home = unit_of_.at(twin->second);
    }
    for (const Value* input : node->inputs()) {
      const auto source = product || !input ? unit_of_.end() : unit_of_.find(input->producer());
      if (source == unit_of_.end()) continue;
      const bool joins = units_[source->second].has_product ? fuses_into_product(*node) && input->sole_reader()
                                                            : source->second >= last_product;
      if (joins) home = std::max(home.value_or(0), source->second);
    }
    if (!home) {
      home = units_.size();
      units_.push_back({.has_product = product, .passive = true});
    }
    Unit& unit = units_[unit_of_[node] = *home];
    unit.nodes.push_back(node);
    unit.quantized |= product && entry->second.scheme.is_quantized();
    unit.passive &= has_trait(*node, kMovesData | kReadsShape) && !node->is("Concat") &&
                    weight_bytes(*node, {}, first_) == 0 && !entry->second.scheme.is_quantized();
  }
}

void Units::link_quantized() {
  for (Unit& unit : units_) {
    std::vector<Value*> operands;
    for (const Node* node : unit.nodes) {
      if (unit.quantized && has_trait(*node, kProduct))
        operands.insert(operands.end(), node->inputs().begin(), node->inputs().end());
    }
    for (const Value* input : operands) {
      if (!input || input->constant) continue;
      for (const Value* value : integer_trail(input)) {
        const auto range = first_.ranges.find(value->name);
        if (range != first_.ranges.end() && range->second.method != CalibrationMethod::none &&
            !context_.settings.int8.ranges.contains(value->name)) {
          unit.ranges.push_back(value);
        }
        const auto source = unit_of_.find(value->producer());
        if (source == unit_of_.end() || !units_[source->second].quantized) continue;
        units_[source->second].feeds_quantized = true;
        unit.quantized_sources.push_back(source->second);
      }
    }
  }
}

void Units::price_levels(const WorkTable& multiply_adds) {
  double all_work = 0;
  for (const auto& [name, work] : multiply_adds) all_work += static_cast<double>(work);
  for (const Node* node : prepared_.graph->all_nodes()) {
    const Ladder* ladder = ladder_of(first_, node->name);
    all_weights_ += weight_bytes(*node, {}, first_) / static_cast<double>(ladder ? ladder->weight_readers : 1);
  }
  const auto work_of = [&](const Node& node) {
    const auto work = multiply_adds.find(node.name);
    return work == multiply_adds.end() ? 0 : static_cast<double>(work->second) / std::max(all_work, 1.0);
  };
  for (Unit& unit : units_) {
    std::vector<NodePlan> plans;
    for (const Node* node : unit.nodes) {
      plans.push_back(first_.nodes.at(node->name));
      unit.work += work_of(*node);
    }
    const auto is_twin = [&](const Node* node) { return are_twins(*node, *unit.nodes.front()); };
    const int64_t readers = 1 + std::ranges::count_if(unit.nodes, is_twin);
    unit.level_costs = {0};
    for (bool raised = true; raised;) {
      raised = false;
      double cost = prices_.change * static_cast<double>(unit.level_costs.size());
      for (size_t at = 0; at < plans.size(); ++at) {
        const Node& node = *unit.nodes[at];
        const NodePlan& before = first_.nodes.at(node.name);
        raised |= raise(plans[at], node, first_);
        const Scheme& scheme = plans[at].scheme;
        const bool loses_kernel = !prices_.gains.empty() && (scheme.expanded || !has_scales(scheme.weights)) &&
                                  has_scales(before.scheme.weights) && !before.scheme.expanded;
        if (scheme.format() != before.scheme.format() || loses_kernel) {
          cost += prices_.work * work_of(node) * (scheme.is_quantized() ? 0.5 : 1);  // a wider format keeps half
        }
        if (!is_twin(&node)) cost += cost_of_bytes(added_bytes(node, before.scheme, scheme, first_, readers));
      }
      if (raised) unit.level_costs.push_back(cost);
    }
  }
}

double Units::cost(size_t unit, const Choice& choice) const {
  if (choice.level > 0) return units_[unit].level_costs[std::min(choice.level, top_level(unit))];
  const bool convolves = has_trait(*units_[unit].nodes.front(), kConvolution);
  const double unfused = prices_.change / 2 + prices_.work * units_[unit].work *
                                                  (convolves ? prices_.unfused_convolution : prices_.unfused_product);
  return (choice.float_output ? unfused : 0) + (choice.method ? prices_.change / 4 : 0) +
         (choice.method == CalibrationMethod::none ? unfused : 0);
}

const ValueRange& Units::range_by(const Value& value, CalibrationMethod method) const {
  const auto [entry, fresh] = ranges_.try_emplace({value.name, method}, first_.ranges.at(value.name));
  if (!fresh) return entry->second;
  // Only what passes an activation needs to be told apart.
  const Node* reader = value.sole_reader();
  const auto* statistics =
      context_.statistics->find((reader && is_activation(*reader) ? *reader->output() : value).name);
  if (method == CalibrationMethod::none) {
    entry->second = {{}, method, "the search left it to run time"};
  } else if (statistics) {
    const PassSettings& settings = context_.settings;
    entry->second = {choose_range(*statistics, method, activation_levels(settings), settings.int8.percentile).range,
                     method, "chosen by the search"};
  }
  return entry->second;
}

// Those that would give the unit's inputs clearly other ranges.
std::vector<CalibrationMethod> Units::other_methods(size_t unit) const {
  // Ratios to the planned width. Clipping must gain over a bit, or it only overfits the calibration samples.
  constexpr double kWider = 1.15, kNarrower = 2.5;
  std::vector<CalibrationMethod> methods;
  const bool clipping_matters = is_integer(requested_scheme(context_.settings).activations);
  if (!context_.statistics || !clipping_matters || context_.settings.int8.method != CalibrationMethod::automatic)
    return methods;
  const auto width = [&](std::optional<CalibrationMethod> method) {
    double sum = 0;
    for (const Value* value : units_[unit].ranges) {
      const Range range = (method ? range_by(*value, *method) : first_.ranges.at(value->name)).range;
      sum += std::log(range.max - range.min) / static_cast<double>(units_[unit].ranges.size());
    }
    return sum;
  };
  const double planned = width(std::nullopt);
  if (width(CalibrationMethod::naive) > planned + std::log(kWider)) methods.push_back(CalibrationMethod::naive);
  if (width(CalibrationMethod::percentile) < planned - std::log(kNarrower)) {
    methods.push_back(CalibrationMethod::percentile);
  }
  if (!units_[unit].ranges.empty() && target_profile(context_.settings.target).run_time_ranges) {
    methods.push_back(CalibrationMethod::none);
  }
  return methods;
}

std::vector<Choice> Units::raisings(size_t unit, const Choice& from) const {
  std::vector<Choice> choices;
  for (int level = from.level + 1; level <= top_level(unit); ++level) choices.push_back({level});
  if (from.level > 0 || !units_[unit].quantized) return choices;
  if (target_profile(context_.settings.target).pairs != PairPlacement::everywhere && !from.float_output &&
      !units_[unit].feeds_quantized && units_[unit].nodes.front()->is("Conv")) {
    choices.push_back({0, true, from.method});
  }
  for (const CalibrationMethod method : other_methods(unit)) {
    if (method != from.method && from.method != CalibrationMethod::none)
      choices.push_back({0, from.float_output, method});
  }
  return choices;
}

void Units::edit(PrecisionPlan& plan, size_t unit, const Choice& choice, const std::string& why) const {
  for (const Node* node : units_[unit].nodes) {
    const NodePlan& before = first_.nodes.at(node->name);
    NodePlan& after = plan.nodes[node->name] = before;
    for (int step = 0; step < choice.level; ++step) raise(after, *node, first_);
    const bool quantized = after.scheme.is_quantized();
    after.float_output |= quantized && choice.float_output && node->is("Conv");
    const bool changed =
        after.scheme != before.scheme || after.float_output != before.float_output || (quantized && choice.method);
    if (changed) after.reason = cat(describe(before, after, choice), why.empty() ? "" : ": ", why);
  }
  if (!choice.method || choice.level > 0) return;
  for (const Value* value : units_[unit].ranges) plan.ranges[value->name] = range_by(*value, *choice.method);
}

// Cheap 16-bit nodes between raised ones would round the very values that those were raised to keep.
void Units::raise_islands(PrecisionPlan& plan, const Choices& choices) const {
  for (size_t index = 0; index < units_.size(); ++index) {
    const Unit& unit = units_[index];
    const bool computes_in_half = is_half(plan.nodes.at(unit.nodes.front()->name).scheme.format());
    if (unit.has_product || !computes_in_half) continue;
    bool beside_raised = false, beside_half = false;
    const auto look_at = [&](const Node* neighbour) {
      const auto entry = neighbour ? plan.nodes.find(neighbour->name) : plan.nodes.end();
      const auto home = unit_of_.find(neighbour);
      if (entry == plan.nodes.end() || has_trait(*neighbour, kReadsShape)) return;
      if (home != unit_of_.end() && home->second == index) return;
      beside_half |= is_half(entry->second.scheme.compute);
      beside_raised |= home != unit_of_.end() && choices[home->second].level > 0;
    };
    for (const Node* node : unit.nodes) {
      for (const Value* input : node->inputs()) {
        if (input && is_float(input->dtype())) look_at(input->producer());
      }
      for (const Value* output : node->outputs()) {
        if (!output || !is_float(output->dtype())) continue;
        for (const Use& use : output->uses()) look_at(use.node);
      }
    }
    if (beside_raised && !beside_half) edit(plan, index, {1}, "all of its neighbours compute in fp32");
  }
}

PrecisionPlan Units::plan(const Choices& choices, const std::vector<std::string>& why) const {
  PrecisionPlan plan = first_;
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    if (choices[unit] != Choice{}) edit(plan, unit, choices[unit], unit < why.size() ? why[unit] : "");
  }
  // A raised product gains little while the one before it still rounds its result to 8 bits.
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    for (const size_t source : choices[unit].level > 0 ? units_[unit].quantized_sources : std::vector<size_t>{}) {
      if (choices[source].level > 0) continue;
      edit(plan, source, {0, true, choices[source].method}, "a raised node reads it");
    }
  }
  raise_islands(plan, choices);
  return plan;
}

PrecisionPlan Units::isolated(const std::vector<size_t>& units, const Choice& choice) const {
  PrecisionPlan plan = first_;
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    Choice own = std::binary_search(units.begin(), units.end(), unit) ? choice : Choice{top_level(unit)};
    own.float_output |= units_[unit].feeds_quantized;  // that rounding is charged to the reader
    edit(plan, unit, own, {});
  }
  return plan;
}

Choices Units::all_raised() const {
  Choices choices;
  for (size_t unit = 0; unit < units_.size(); ++unit) choices.push_back({top_level(unit)});
  return choices;
}

}  // namespace mpconvert
