#include "report/describe_plan.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/text.h"
#include "graph/traits.h"
#include "validation/layer_errors.h"

namespace mpconvert {
namespace {

constexpr size_t kWorstLayers = 8;
constexpr int kHistogramBins = 64;

bool is_narrow(DType dtype) { return dtype != DType::undefined && dtype != DType::fp32; }

// Of the bytes of float weights, the part that is now quantized, or if that was not asked, stored in under 32 bits.
double reduced_weight_share(const Model& prepared, const Model& rewritten, const Scheme& wanted) {
  const bool is_weight_only = has_scales(wanted.weights) && !wanted.is_quantized();
  std::unordered_set<std::string_view> still_wide;
  for (const Value* value : rewritten.graph->all_values()) {
    const bool is_wide = is_weight_only ? is_compute_float(value->dtype()) : value->dtype() == DType::fp32;
    if (value->constant && is_wide) still_wide.insert(value->origin_name());
  }
  double all = 0, reduced = 0;
  for (const Value* value : prepared.graph->all_values()) {
    if (!value->constant || !is_compute_float(value->dtype())) continue;
    all += static_cast<double>(value->constant->byte_size());
    if (!still_wide.contains(value->name)) reduced += static_cast<double>(value->constant->byte_size());
  }
  return all > 0 ? reduced / all : 0;
}

void describe_nodes(const Model& prepared, const Plan& plan, const Rewritten& rewritten, const WorkTable& work,
                    Report& report) {
  double all = 0, reduced = 0;
  const Scheme wanted = requested_scheme(report.options.passes);
  for (const Node* node : prepared.graph->all_nodes()) {
    NodeReport& described = report.nodes.emplace_back(
        NodeReport{.name = node->name, .op_type = node->op_type, .reason = "handles no floats"});
    if (const auto entry = plan.nodes.find(node->name); entry != plan.nodes.end()) {
      const Scheme& scheme = entry->second.scheme;
      described.format = scheme.format();
      if (scheme.weights != described.format || !scheme.is_quantized()) described.weights_dtype = scheme.weights;
      described.reason = entry->second.reason;
    }
    if (const auto outcome = rewritten.outcomes.find(node->name); outcome != rewritten.outcomes.end()) {
      described.format = Scheme{.activations = outcome->second.activations}.format();
      if (!outcome->second.note.empty()) described.reason = outcome->second.note;
      described.fuses_as = outcome->second.fuses_as;
      described.saturation_loss_db = outcome->second.saturation_loss_db;
    }
    if (const auto found = work.find(node->name); found != work.end()) described.multiply_adds = found->second;
    all += static_cast<double>(described.multiply_adds);
    if (wanted.is_quantized() ? has_scales(described.format) : is_narrow(described.format))
      reduced += static_cast<double>(described.multiply_adds);
  }
  report.multiply_add_share = all > 0 ? reduced / all : 0;
  report.weight_share = reduced_weight_share(prepared, rewritten.model, wanted);
  const bool is_weight_only = !wanted.is_quantized() && (has_scales(wanted.weights) || wanted.compute == DType::fp32) &&
                              wanted.weights != DType::fp32;
  report.share = is_weight_only || all == 0 ? report.weight_share : report.multiply_add_share;
}

std::vector<uint64_t> even_histogram(const TensorStatistics& statistics) {
  const double low = statistics.range().min, width = (statistics.range().max - low) / kHistogramBins;
  if (width <= 0) return {statistics.count()};
  const auto bin_of = [&](double number) {
    return std::clamp(static_cast<int>((number - low) / width), 0, kHistogramBins - 1);
  };
  std::vector<uint64_t> counts(kHistogramBins);
  counts[bin_of(0)] = statistics.zero_count();
  for (const HistogramBin& bin : statistics.histogram()) counts[bin_of((double{bin.low} + bin.high) / 2)] += bin.count;
  return counts;
}

void describe_values(const Plan& plan, const Rewritten& rewritten, const ModelStatistics* statistics, Report& report) {
  std::map<std::string, ValueReport> values;
  for (const QuantizedValue& quantized : rewritten.quantized_values) {
    ValueReport& value = values[quantized.name];
    value.dtype = quantized.dtype;
    value.scale = quantized.scale;
    value.zero_point = quantized.zero_point;
    value.method = CalibrationMethod::none;
    const auto chosen = plan.ranges.find(quantized.name);
    if (chosen != plan.ranges.end()) value.note = chosen->second.note;
    if (quantized.scale == 0) continue;
    value.range = quantized.range;
    value.method = chosen == plan.ranges.end() ? CalibrationMethod::naive : chosen->second.method;
  }
  for (const Value* value : rewritten.model.graph->all_values()) {
    if (value->scale != 1 && !value->constant) values[value->origin_name()].range_scale = value->scale;
  }
  for (const LayerResult* layer : noisiest_layers(report.validation.layers, kWorstLayers)) {
    const TensorStatistics* observed = statistics ? statistics->find(layer->value) : nullptr;
    if (observed && observed->count() > 0) values[layer->value].histogram = even_histogram(*observed);
  }
  for (auto& [name, value] : values) {
    value.name = name;
    if (const TensorStatistics* observed = statistics ? statistics->find(name) : nullptr)
      value.observed = observed->range();
    report.values.push_back(std::move(value));
  }
}

}  // namespace

WorkTable work_per_sample(const Model& prepared, const ModelStatistics* statistics) {
  WorkTable work;
  if (statistics && statistics->sample_count > 0) {
    for (const auto& [name, total] : statistics->multiply_adds)
      work[name] = total / static_cast<int64_t>(statistics->sample_count);
    return work;
  }
  for (const Node* node : prepared.graph->all_nodes()) {
    if (has_trait(*node, kLinearLayer)) work[node->name] = static_multiply_adds(*node, 1).value_or(0);
  }
  return work;
}

void describe_plan(const Model& prepared, const Plan& plan, const Rewritten& rewritten, const WorkTable& work,
                   const ModelStatistics* statistics, Report& report) {
  describe_nodes(prepared, plan, rewritten, work, report);
  describe_values(plan, rewritten, statistics, report);
}

void warn_if_unreduced(Report& report) {
  const auto is_reduced = [](const NodeReport& node) {
    return node.format != DType::undefined && node.format != DType::fp32;
  };
  if (report.multiply_add_share + report.weight_share == 0 && std::ranges::none_of(report.nodes, is_reduced))
    report.warnings.emplace_back("NOTHING was converted; each node's reason is in the report");
}

void check_share(Report& report) {
  const std::optional<double>& least = report.options.min_share;
  Validation& validation = report.validation;
  if (validation.verdict == Verdict::pass && report.search.nodes_raised > 0 && report.share < kAlmostNoShare &&
      !least && report.options.objective == Objective::share && !report.options.max_size) {
    report.warnings.push_back(cat("the budget is met only by converting ALMOST NOTHING: the share is ",
                                  fixed(report.share, 3), "; --min-share makes this a failure"));
  }
  if (!least) return;
  const bool enough = report.share >= *least;
  validation.checks.push_back({.metric = "min_share", .limit = *least, .measured = report.share, .passed = enough});
  if (enough || validation.verdict == Verdict::fail) return;
  validation.verdict = Verdict::fail;
  validation.reason = cat("the share is ", fixed(report.share, 3), ", below --min-share ", *least);
}

}  // namespace mpconvert
