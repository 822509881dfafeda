#include "passes/quantize/ranges.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "calibration/headroom.h"
#include "core/error.h"
#include "core/parallel.h"
#include "core/text.h"
#include "graph/edit.h"
#include "graph/linear_layer.h"
#include "passes/quantize/grid.h"
#include "passes/simplify/patterns.h"
#include "passes/untaken_branches.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

constexpr Range kEverything{-INFINITY, INFINITY};
// The inputs beyond which an activation function no longer changes, to within a small part of one int8 step, and the
// results that it can have.
struct Saturating {
  std::string_view op_type;
  Range inputs, results;
};
constexpr Range kGeluInputs{-6, INFINITY};
constexpr Saturating kSaturating[] = {
    {"Sigmoid", {-12, 12}, {0, 1}},
    {"Tanh", {-6, 6}, {-1, 1}},
    {"Softmax", kEverything, {0, 1}},
    {"HardSwish", {-3, INFINITY}, {-0.375F, INFINITY}},
    {"Gelu", kGeluInputs, {-0.171F, INFINITY}},
    {"Mish", {-12, INFINITY}, {-0.309F, INFINITY}},
    {"Elu", {-12, INFINITY}, kEverything},
    {"Selu", {-12, INFINITY}, kEverything},
};

// If `gate` is a function of x that is 0 for all x below some point, that point.
std::optional<float> gate_opens_at(const Value& gate, const Value& x) {
  const Node* node = gate.producer();
  if (!node) return std::nullopt;
  if (has_trait(*node, kMultiplies) && scalar_constant(node->input(1))) return gate_opens_at(*node->input(0), x);
  if (node->is("Sigmoid") && node->input(0) == &x) return -12;
  if (node->is("HardSigmoid") && node->input(0) == &x && node->real("alpha", 0.2F) > 0) {
    return -node->real("beta", 0.5F) / node->real("alpha", 0.2F);
  }
  const std::optional<Range> bounds = clamp_bounds(*node);
  const Node* add = bounds && bounds->min == 0 ? node->input(0)->producer() : nullptr;
  if (!add || !add->is("Add") || add->input(0) != &x || !scalar_constant(add->input(1))) return std::nullopt;
  return static_cast<float>(-*scalar_constant(add->input(1)));
}

// Where a GELU that is written out, or is ONNX Runtime's own, reads its input.
using GeluReads = std::set<std::pair<const Node*, const Value*>>;

GeluReads find_gelu_reads(const Graph& graph) {
  GeluReads reads;
  for (const Pattern& pattern : find_patterns(graph, true)) {
    if (pattern.is_normalization()) continue;
    for (const Node* node : pattern.nodes) reads.emplace(node, pattern.input);
  }
  for (const Node* node : graph.all_nodes()) {
    if ((node->op_type == "Gelu" || node->op_type == "FastGelu") && !node->input(1))
      reads.emplace(node, node->input(0));
  }
  return reads;
}

Range useful_range(const Value& value, const GeluReads& gelus, int depth = 0);

Range useful_to(const Node& reader, const Value& value, const GeluReads& gelus, int depth) {
  if (gelus.contains({&reader, &value})) return kGeluInputs;
  if (const std::optional<Range> bounds = clamp_bounds(reader))
    return reader.input(0) == &value ? *bounds : kEverything;
  for (const Saturating& row : kSaturating) {
    if (reader.is(row.op_type)) return row.inputs;
  }
  if (reader.is("HardSigmoid")) return {gate_opens_at(*reader.output(), value).value_or(-INFINITY), INFINITY};
  if (reader.is("Mul")) {
    const Value* gate = reader.input(reader.input(0) == &value ? 1 : 0);
    return {gate_opens_at(*gate, value).value_or(-INFINITY), INFINITY};
  }
  if (reader.is("Add") && reader.input(0) == &value && scalar_constant(reader.input(1))) {
    const Range after = useful_range(*reader.output(), gelus, depth + 1);
    const auto offset = static_cast<float>(*scalar_constant(reader.input(1)));
    return {after.min - offset, after.max - offset};
  }
  if (has_trait(reader, kSelects) && reader.input(0) == &value && reader.outputs().size() == 1) {
    return useful_range(*reader.output(), gelus, depth + 1);
  }
  return kEverything;
}

// Clamping the value to this range changes nothing that its readers compute.
Range useful_range(const Value& value, const GeluReads& gelus, int depth) {
  constexpr int kDeepest = 6;  // nodes: longer than any written-out activation
  if (value.is_output() || depth > kDeepest) return kEverything;
  Range hull{0, 0};
  for (const Use& use : value.uses()) {
    if (use.node->is("Shape")) continue;
    const Range range = useful_to(*use.node, value, gelus, depth);
    hull = {std::min(hull.min, range.min), std::max(hull.max, range.max)};
  }
  return hull;
}

bool looks_masked(const TensorStatistics& statistics) {
  constexpr float kWeakestMask = -9000;  // older exports add -10000
  const Range range = statistics.range();
  return statistics.mask_count() + statistics.infinity_count() + statistics.nan_count() > 0 ||
         (range.min < kWeakestMask && range.min < -100 * range.max);
}

// Whether the value turns into an integer or steers a shape, where the least error would count in full.
bool must_be_exact(const Value& value) {
  return std::any_of(value.uses().begin(), value.uses().end(), [](const Use& use) {
    if (use.node->is("Cast")) return !is_float(use.node->output()->dtype());
    return has_trait(*use.node, kRounds | kExactInputs) || use.node->is("Equal") ||
           (use.index > 0 && has_trait(*use.node, kSamples));
  });
}

struct Roles {
  std::set<const Value*> operands;     // of linear layers
  std::set<const Value*> activations;  // floats computed from a linear layer's result
  std::set<const Value*> hidden;       // a linear layer is computed from them
  GeluReads gelus;
};

Roles find_roles(const Graph& graph) {
  Roles roles{.gelus = find_gelu_reads(graph)};
  const std::vector<Node*> nodes = graph.all_nodes();
  for (Node* node : nodes) {
    const std::optional<LinearLayer> linear = find_linear_layer(*node);
    if (linear) {
      for (const size_t input : linear->activations) roles.operands.insert(node->input(input));
    }
    const auto is_activation = [&](const Value* input) { return roles.activations.contains(input); };
    if (!linear && std::none_of(node->inputs().begin(), node->inputs().end(), is_activation)) continue;
    for (const Value* output : node->outputs()) {
      if (output && is_compute_float(output->dtype())) roles.activations.insert(output);
    }
  }
  roles.hidden = roles.operands;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const auto is_hidden = [&](const Value* output) { return roles.hidden.contains(output); };
    if ((*node)->is("Shape") || std::none_of((*node)->outputs().begin(), (*node)->outputs().end(), is_hidden)) continue;
    roles.hidden.insert((*node)->inputs().begin(), (*node)->inputs().end());
  }
  return roles;
}

// Two of 16 bits: the other 14 are still far finer than 8-bit weights, whereas one clipped value costs more than those.
constexpr float kWideHeadroom = 4;

// An NPU narrows the second operand of a product of two activations to 8 bits.
bool is_narrowed(const Value& value) {
  return std::ranges::any_of(value.uses(), [](const Use& use) {
    if (use.index == 1) return has_trait(*use.node, kMatMulOrGemm | kConvolution);
    const auto passes_on = [](const Value* output) { return output && is_narrowed(*output); };
    return use.index == 0 && has_trait(*use.node, kSelects) && std::ranges::any_of(use.node->outputs(), passes_on);
  });
}

// The largest values tend to matter most, so they are clipped only for a far smaller error, and never in a head's
// result, where they are the detections.
CalibratedRange automatic_range(const TensorStatistics& statistics, QuantizationGrid levels, bool may_clip) {
  constexpr double kLeastClippingGain = 4;  // in squared error: one bit
  CalibratedRange whole = choose_range(statistics, CalibrationMethod::naive, levels);
  if (!whole.note.empty()) return whole;
  if (may_clip) {
    CalibratedRange best = choose_range(statistics, CalibrationMethod::automatic, levels);
    if (quantization_error(statistics, best.range, levels) * kLeastClippingGain <
        quantization_error(statistics, whole.range, levels))
      return best;
  }
  const Range roomy = range_with_headroom(statistics);
  if (roomy.min >= whole.range.min && roomy.max <= whole.range.max) return whole;
  return {{std::min(roomy.min, whole.range.min), std::max(roomy.max, whole.range.max)},
          whole.method,
          "widened for values that the samples were too few to show"};
}

std::optional<ValueRange> calibrated_range(const Value& value, const Roles& roles, const PlanContext& context) {
  const Int8Settings& settings = context.settings.int8;
  const bool operand = roles.operands.contains(&value);
  const bool everywhere = target_profile(context.settings.target).pairs == PairPlacement::everywhere;
  const bool is_activation =
      everywhere ? is_compute_float(value.dtype()) && !value.constant : roles.activations.contains(&value);
  if (!operand && (!is_activation || must_be_exact(value))) return std::nullopt;
  if (!context.real_data || !context.statistics || settings.method == CalibrationMethod::none) {
    if (!operand) return std::nullopt;
    return ValueRange{.method = CalibrationMethod::none};
  }
  // Only what passes a clamp needs to be told apart.
  const Node* reader = value.sole_reader();
  const bool clamped = reader && clamp_bounds(*reader) && reader->input(0) == &value;
  const TensorStatistics* statistics = clamped ? context.statistics->find(reader->output()->name) : nullptr;
  if (!statistics) statistics = context.statistics->find(value.name);
  if (!statistics || (!operand && looks_masked(*statistics))) return std::nullopt;

  const QuantizationGrid levels = activation_levels(context.settings);
  // Only 8-bit integers gain by clipping.
  const DType format = requested_scheme(context.settings).activations;
  const bool is_coarse = is_integer(format) && info(format).bits == 8;
  CalibratedRange chosen = settings.method == CalibrationMethod::automatic
                               ? automatic_range(*statistics, levels, is_coarse && roles.hidden.contains(&value))
                               : choose_range(*statistics, settings.method, levels, settings.percentile);
  const Node* source = producer_through(&value, kSelects);
  if (settings.method == CalibrationMethod::automatic && source && source->is("Softmax"))
    chosen = {{0, 1}, CalibrationMethod::naive, "a Softmax can always reach 1"};
  if (settings.method == CalibrationMethod::automatic && format == DType::uint16 && !(everywhere && is_narrowed(value)))
    chosen.range = {chosen.range.min * kWideHeadroom, chosen.range.max * kWideHeadroom};
  const Range useful = useful_range(value, roles.gelus);
  const Range possible = possible_range(value);
  const Range narrowed{std::max({chosen.range.min, useful.min, std::min(possible.min, 0.F)}),
                       std::min({chosen.range.max, useful.max, std::max(possible.max, 0.F)})};
  // If hardly anything is inside, the function's flat tail is all the signal there is.
  const bool overlaps = narrowed.min < narrowed.max && statistics->range().max > useful.min / 2;
  return ValueRange{overlaps ? narrowed : chosen.range, chosen.method, chosen.note};
}

// What the graph says that a value which varies stays within. Absent if it says nothing.
std::optional<Range> graph_bound(const Value& value, const Dependence& dependence, const ModelStatistics& statistics) {
  if (dependence.is_weights) return Range{0, 1};
  if (const Range possible = possible_range(value); std::isfinite(possible.max - possible.min)) return possible;
  if (!dependence.terms) return std::nullopt;
  // A mean of one term is that term. Constant factors may lie between the mean and the value.
  const TensorStatistics *own = statistics.find(value.name), *mean = statistics.find(dependence.mean->name),
                         *terms = statistics.find(dependence.terms->name);
  if (!own || !mean || !terms || mean->max_magnitude() == 0) return std::nullopt;
  const float reach = own->max_magnitude() * std::max(terms->max_magnitude() / mean->max_magnitude(), 1.F);
  return Range{std::min(own->range().min, terms->range().min) < 0 ? -reach : 0, reach};
}

std::optional<ValueRange> planned_range(const Value& value, const Dependence& dependence, const Roles& roles,
                                        const PlanContext& context) {
  // An adapter that is empty in the samples does no work there, and may have no element to find a range in.
  if (dependence.unseen_input && !dependence.is_signal) {
    const TensorStatistics* input = context.statistics->find(dependence.unseen_input->name);
    if (!input || input->largest_size() == 0) return std::nullopt;
  }
  if (dependence.needs_all_digits()) return std::nullopt;
  const std::optional<ValueRange> calibrated = calibrated_range(value, roles, context);
  if (!calibrated || !dependence.varies()) return calibrated;
  const std::string note = cat("it ", dependence.why());
  const ValueRange at_run_time{.method = CalibrationMethod::none, .note = note, .by_row = dependence.degree != 0};
  if (calibrated->method == CalibrationMethod::none) return at_run_time;
  const bool may_find = roles.operands.contains(&value) && target_profile(context.settings.target).run_time_ranges;
  // A bound leaves few codes to what shrinks with the length. Attention's result takes one even so, for its speed.
  const bool shrinks =
      dependence.degree < 0 || (dependence.mean && !has_trait(*dependence.mean->producer(), kLinearLayer));
  const std::optional<Range> bound = graph_bound(value, dependence, *context.statistics);
  if (may_find && (shrinks || !bound)) return at_run_time;
  if (!bound || (shrinks && !dependence.is_weights && !roles.operands.contains(&value))) return std::nullopt;
  return ValueRange{.range = *bound, .note = cat("a bound from the graph, as ", note), .is_bound = true};
}

void apply_stated_ranges(const std::vector<Value*>& values, const PlanContext& context, Plan& plan) {
  for (const auto& [name, stated] : context.settings.int8.ranges) {
    const auto named = [&name](const Value* value) { return value->name == name && is_compute_float(value->dtype()); };
    if (std::none_of(values.begin(), values.end(), named)) {
      throw InputError("a calibration range is set for ", quote(name), ", but the model has no such float tensor; ",
                       "if it was folded away, use --opt-level O0");
    }
    const auto known = plan.ranges.find(name);
    const bool calibrated = known != plan.ranges.end() && known->second.method != CalibrationMethod::none;
    if (!calibrated && !(stated.min && stated.max)) {
      throw InputError(quote(name), " has no calibrated range, so it needs both min_calib_range and max_calib_range");
    }
    const Range base = calibrated ? known->second.range : Range{};
    const Range range{static_cast<float>(stated.min.value_or(base.min)),
                      static_cast<float>(stated.max.value_or(base.max))};
    if (!(range.min < range.max) || !std::isfinite(range.min) || !std::isfinite(range.max)) {
      throw InputError("the calibration range of ", quote(name), ", ", range.min, " to ", range.max,
                       ", is empty or not finite");
    }
    plan.ranges[name] = {range, CalibrationMethod::naive, "set by the configuration"};
  }
}

}  // namespace

Range possible_range(const Value& value) {
  const Node* node = producer_through(&value, kSelects | kCasts);
  if (!node) return kEverything;
  if (const std::optional<RowScaling> rows = find_row_scaling(*node)) return {rows->is_signed ? -1 : -INFINITY, 1};
  for (const Saturating& row : kSaturating) {
    if (node->is(row.op_type)) return row.results;
  }
  if (has_trait(*node, kPeriodic)) return {-1, 1};
  return node->is("HardSigmoid") ? Range{0, 1} : clamp_bounds(*node).value_or(kEverything);
}

void plan_ranges(const Model& prepared, const Dependences& dependences, const PlanContext& context, Plan& plan) {
  plan.has_batch = dependences.axes.has_batch();
  const Roles roles = find_roles(*prepared.graph);
  const std::vector<Value*> values = prepared.graph->all_values();
  std::vector<std::optional<ValueRange>> ranges(values.size());
  parallel_tasks(static_cast<int64_t>(values.size()), [&](int64_t index) {
    ranges[index] = planned_range(*values[index], dependences.of(values[index]), roles, context);
  });
  for (size_t index = 0; index < values.size(); ++index) {
    if (ranges[index]) plan.ranges[values[index]->name] = *ranges[index];
  }
  for (const Value* value : UntakenBranches(prepared, context.statistics).unbounded_values(kNormalization)) {
    const auto range = plan.ranges.find(value->name);
    if (range == plan.ranges.end() || range->second.method == CalibrationMethod::none) continue;
    range->second = {.method = CalibrationMethod::none, .note = "it depends on a branch that no sample takes"};
    if (!roles.operands.contains(value) || !target_profile(context.settings.target).run_time_ranges)
      plan.ranges.erase(range);
  }
  apply_stated_ranges(values, context, plan);
}

}  // namespace mpconvert
