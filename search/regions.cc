#include "search/regions.h"

#include <utility>

#include "core/log.h"
#include "passes/apply_plan.h"
#include "passes/quantize/ladder.h"
#include "search/search.h"
#include "solver/min_cut.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

// Seconds for each element that is quantized or dequantized and changes its layout: about 1 ns on one x86 core.
constexpr double kBorders[] = {1e-9, 0.25e-9, 4e-9};
constexpr double kKernelStart = 2e-6;  // seconds, for the kernels that a border adds
// Another form must beat the plain one by more than a kernel's time varies between profiles.
constexpr double kFormGain = 0.9;
constexpr RoundLimits kProfiling{.least = 4, .most = 12, .seconds = 1},
    kTiming{.least = 5, .most = 300, .seconds = 1.5};

bool computes_in_float(const Scheme& scheme) {
  return !scheme.is_quantized() && !is_half(scheme.compute) && (!has_scales(scheme.weights) || scheme.expanded);
}

void raise_to_float(const Node& node, PrecisionPlan& plan, const std::string& why) {
  const auto found = plan.nodes.find(node.name);
  if (found == plan.nodes.end() || found->second.pinned) return;
  while (!computes_in_float(found->second.scheme) && raise(found->second, node, plan)) found->second.reason = why;
}

// The runtime has no fast kernel for a Conv with a float result or a range found at run time.
bool is_unfused(const Node& node, const PrecisionPlan& plan) {
  const auto range = plan.ranges.find(node.input(0)->name);
  const bool is_dynamic = range != plan.ranges.end() && range->second.method == CalibrationMethod::none;
  const NodePlan& entry = plan.nodes.at(node.name);
  return has_trait(node, kConvolution) && entry.scheme.is_quantized() && (entry.float_output || is_dynamic);
}

using Runners = std::vector<std::unique_ptr<OrtRunner>>;

std::vector<Speed> time_all(RuntimeJudge& runtime, const Runners& runners, const Feed& feed, RoundLimits limits) {
  std::vector<const OrtRunner*> all;
  for (const auto& runner : runners) all.push_back(runner.get());
  return runtime.time(all, feed, limits);
}

std::vector<const Node*> products_of(const Model& prepared, const PrecisionPlan& plan) {
  std::vector<const Node*> products;
  for (const Node* node : prepared.graph->all_nodes()) {
    if (has_trait(*node, kProduct) && plan.nodes.contains(node->name)) products.push_back(node);
  }
  return products;
}

}  // namespace

PrecisionPlan in_float(const Model& prepared, PrecisionPlan plan, const std::string& why) {
  for (const Node* node : prepared.graph->all_nodes()) {
    // A table is only storage.
    const bool is_table = has_trait(*node, kLookup) && ladder_of(plan, node->name);
    if (!is_table) raise_to_float(*node, plan, why);
  }
  return plan;
}

Regions::Regions(const Model& prepared, const PrecisionPlan& first, const PlanContext& context, RuntimeJudge& runtime,
                 const Feed& feed, bool contrib_ops) {
  profile(prepared, first, context, runtime, feed, contrib_ops);
  std::vector<PrecisionPlan> plans{settle_float(prepared, in_float(prepared, first, ""))};
  std::vector<std::optional<double>> borders{std::nullopt};
  const auto add = [&](std::optional<double> border) {
    PrecisionPlan plan = settle(prepared, first, border);
    if (std::ranges::any_of(plans, [&](const PrecisionPlan& other) { return is_same(plan, other); })) return;
    plans.push_back(std::move(plan));
    borders.push_back(border);
  };
  for (const double border : kBorders) add(border);
  add(std::nullopt);
  Runners runners;
  for (const PrecisionPlan& plan : plans)
    runners.push_back(runtime.load(apply_plan(prepared, plan, context.settings).model));
  const std::vector<Speed> speeds = time_all(runtime, runners, feed, kTiming);
  float_speedup_ = speeds[0].speedup;
  for (size_t at = 0; at < plans.size(); ++at) {
    const auto is_reduced = [&](const Node* node) { return !computes_in_float(plans[at].nodes.at(node->name).scheme); };
    log_detail(cat("speed: ", fixed(speeds[at].speedup, 2), "x with ",
                   counted(std::ranges::count_if(products_of(prepared, first), is_reduced), "reduced product"), " and ",
                   counted(plans[at].kernel_forms.size(), "other form")));
    if (at > 0 && speeds[at].speedup > speedup_ * (at > 1 ? std::sqrt(kSpeedNoise) : 1))
      speedup_ = speeds[at].speedup, border_ = borders[at];
  }
}

// All variants run in turn, so that a busy machine slows them alike. The nth has each product's nth form.
void Regions::profile(const Model& prepared, const PrecisionPlan& first, const PlanContext& context,
                      RuntimeJudge& runtime, const Feed& feed, bool contrib_ops) {
  const TargetProfile& target = target_profile(context.settings.target);
  const bool is_cpu = target.runs_on_ort_cpu && runtime.process().provider() == "CPU";
  const std::vector<const Node*> products = products_of(prepared, first);
  for (const Node* node : products) {
    if (const auto form = target.contrib_form(*node); form && is_cpu && contrib_ops) fused_[node->name] = *form;
  }
  struct Variant {
    std::map<std::string, Form>* best;
    std::map<std::string, int> forms;
    Model model;
  };
  std::vector<Variant> variants;
  Runners runners;
  for (auto* best : {&reduced_, &float_}) {
    PrecisionPlan plan = best == &float_ ? in_float(prepared, first, "") : first;
    for (size_t index = 0;; ++index) {
      PrecisionPlan whole = plan;
      if (best == &reduced_) whole.kernel_forms.insert(fused_.begin(), fused_.end());
      Rewritten rewritten = apply_plan(prepared, whole, context.settings);
      if (variants.empty() && context.statistics) links_ = find_integer_links(prepared, rewritten, *context.statistics);
      runners.push_back(runtime.load(rewritten.model, {.profile = true}));
      variants.push_back({best, std::exchange(plan.kernel_forms, {}), std::move(rewritten.model)});
      for (const Node* node : is_cpu ? products : std::vector<const Node*>{}) {
        const Scheme& scheme = plan.nodes.at(node->name).scheme;
        if (plan.nodes.at(node->name).pinned) continue;
        const std::vector<int> forms = target.kernel_forms(*node, scheme, contrib_ops);
        if (index < forms.size()) plan.kernel_forms[node->name] = forms[index];
      }
      if (plan.kernel_forms.empty()) break;
    }
  }
  time_all(runtime, runners, feed, kProfiling);
  for (size_t at = 0; at < variants.size(); ++at) {
    const Variant& variant = variants[at];
    for (const auto& [name, seconds] : time_products(prepared, variant.model, runners[at]->end_profile())) {
      const auto form = variant.forms.find(name);
      Form& best = (*variant.best)[name];
      if (variant.forms.empty()) best.seconds = seconds;
      if (form != variant.forms.end() && seconds < best.seconds * (best.form == 0 ? kFormGain : 1))
        best = {seconds, form->second};
    }
  }
}

// 0 for a product that did not run.
double Regions::gain(const std::string& product) const {
  const auto reduced = reduced_.find(product), in_float = float_.find(product);
  const double gain =
      reduced == reduced_.end() || in_float == float_.end() ? 0 : in_float->second.seconds - reduced->second.seconds;
  return std::isfinite(gain) ? gain : 0;
}

PrecisionPlan Regions::settle(const Model& prepared, PrecisionPlan plan, std::optional<double> border) const {
  constexpr double kCertain = 1e6;  // seconds: more than any model takes
  const std::vector<const Node*> products = products_of(prepared, plan);
  std::map<std::string, size_t> index;
  std::vector<double> gains;
  for (const Node* node : products) {
    const NodePlan& entry = plan.nodes.at(node->name);
    const bool is_lost = computes_in_float(entry.scheme) || (is_unfused(*node, plan) && !entry.pinned);
    index[node->name] = gains.size();
    gains.push_back(is_lost ? -kCertain : entry.pinned || !border ? kCertain : gain(node->name));
  }
  std::vector<CutEdge> borders;
  for (const IntegerLink& link : border ? links_ : std::vector<IntegerLink>{}) {
    borders.push_back({index.at(link.source), index.at(link.reader), kKernelStart + *border * link.elements});
  }
  const std::vector<bool> chosen = best_region(gains, borders);
  plan.kernel_forms.clear();
  for (size_t at = 0; at < products.size(); ++at) {
    const std::string& name = products[at]->name;
    if (!chosen[at]) raise_to_float(*products[at], plan, "it is faster in float, as measured in the runtime");
    if (fused_.contains(name) && plan.nodes.at(name).scheme.is_quantized()) plan.kernel_forms[name] = 1;
    const auto& forms = plan.nodes.at(name).scheme.is_quantized() ? reduced_ : float_;
    if (const auto best = forms.find(name); best != forms.end() && best->second.form != 0)
      plan.kernel_forms[name] = best->second.form;
  }
  return plan;
}

PrecisionPlan Regions::settle_float(const Model& prepared, PrecisionPlan plan) const {
  plan = settle(prepared, std::move(plan), std::nullopt);
  for (const Node* node : prepared.graph->all_nodes()) {
    if (has_trait(*node, kRecurrent)) plan.kernel_forms.erase(node->name);
  }
  return plan;
}

Prices Regions::prices() const {
  constexpr double kNanoseconds = 1e9;
  // Bytes only break ties. A run-time range slows a matrix product by about a fifth of its gain.
  Prices prices{.bytes = 0.1, .unfused_product = 0.2, .unfused_convolution = 1};
  for (const auto& [name, form] : reduced_) prices.gains[name] = std::llround(kNanoseconds * std::max(gain(name), 0.0));
  return prices;
}

}  // namespace mpconvert
