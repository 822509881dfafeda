#include "targets/saturation/saturation.h"

#include <set>

#include "core/cast.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/domain_ends.h"
#include "targets/saturation/saturating_layer.h"
#include "validation/layer_errors.h"

namespace mpconvert {
namespace {

// Stops after each layer, and puts the saturated result in place of the exact one.
std::vector<Datum> run_saturating(const Interpreter& interpreter, const std::map<size_t, SaturatingLayer>& layers,
                                  const Feed& feed, size_t sample, std::vector<ErrorSums>& sums) {
  ValueRecorder recorder;
  Frame frame = interpreter.start(feed, &recorder, sample);
  for (const auto& [end, layer] : layers) {
    interpreter.advance(frame, end, &recorder);
    ErrorSums& error = sums.emplace_back();
    const auto live = frame.live.find(layer.node().output()->name);
    if (live == frame.live.end()) continue;
    const Tensor exact = cast(live->second.tensor, DType::fp32);
    live->second.tensor = layer.result(live->second.tensor, recorder.values);
    error = sum_errors(exact.data<float>(), cast(live->second.tensor, DType::fp32).data<float>(), exact.size());
  }
  return interpreter.finish(std::move(frame));
}

struct Saturation {
  // The layers that saturate on these samples, in running order, each with the error of that alone in its result.
  std::vector<LayerResult> layers;
  // Nodes in subgraphs whose weights can saturate. Their error is not part of the validation.
  std::vector<std::string> not_simulated;
  // Against the original. Absent if no weights can saturate.
  std::optional<Validation> validation;
};

Saturation simulate_saturation(const Model& converted, const TargetProfile& target, const Reference& reference,
                               const RunSettings& settings) {
  const Dataset& samples = *reference.samples();
  Saturation result;
  std::map<size_t, SaturatingLayer> layers;  // by the position after the node
  std::set<const Value*> watched;
  size_t end = 0;
  for (const Node* node : converted.graph->all_nodes()) {
    end += !node->graph().parent();
    std::optional<SaturatingLayer> layer = SaturatingLayer::find(*node, target);
    if (!layer) continue;
    if (node->graph().parent()) {
      result.not_simulated.push_back(node->name);
      continue;
    }
    for (const Value* value : layer->operands()) watched.insert(value);
    layers.emplace(end, std::move(*layer));
  }
  if (layers.empty()) return result;

  const Interpreter interpreter(converted, settings, [&](const Value& value) { return watched.contains(&value); });
  std::vector<SampleErrors> errors(samples.size());
  std::vector<std::vector<ErrorSums>> sums(samples.size());
  Progress progress("simulating saturation", static_cast<int64_t>(samples.size()));
  interpreter.for_each_sample(samples.size(), [&](size_t sample) {
    const Feed feed = feed_for(converted, samples.load(sample));
    std::vector<Datum> outputs;
    try {
      outputs = run_saturating(interpreter, layers, feed, sample, sums[sample]);
    } catch (const InputError&) {
      if (!end_of(samples, sample)) throw;
      sums[sample].resize(layers.size());  // the verdict says whether the original takes this stretched sample
    }
    errors[sample] = reference.compare(sample, converted, outputs);
    progress.advance();
  });
  result.validation = reference.conclude(errors);

  size_t index = 0;
  for (const auto& [position, layer] : layers) {
    ErrorSums all;
    for (const std::vector<ErrorSums>& sample : sums) all.add(sample[index]);
    ++index;
    const Node& node = layer.node();
    if (all.power.noise > 0) result.layers.push_back({node.name, node.op_type, node.output()->name, all.figures()});
  }
  return result;
}

}  // namespace

std::map<std::string, double> check_saturation(const Model& converted, const TargetProfile& target,
                                               const Reference& reference, const RunSettings& settings,
                                               Validation& validation, std::vector<std::string>& warnings) {
  Saturation found = simulate_saturation(converted, target, reference, settings);
  for (const std::string& node : found.not_simulated) {
    warnings.push_back(cat("without VNNI, the weights of ", quote(node),
                           " can saturate; it is in a subgraph, where that is not simulated"));
  }
  std::map<std::string, double> sqnr_db;
  for (const LayerResult& layer : found.layers) sqnr_db[layer.node] = layer.error.sqnr_db;
  if (sqnr_db.empty()) return sqnr_db;
  const std::string worst =
      describe_layer(std::ranges::min(found.layers, {}, [](const LayerResult& layer) { return layer.error.sqnr_db; }));
  warnings.push_back(cat("without VNNI, ", counted(found.layers.size(), "layer"), " would saturate, worst ", worst,
                         ", which takes the SQNR from ", fixed(*validation.min_sqnr_db(), 1), " to ",
                         fixed(*found.validation->min_sqnr_db(), 1),
                         " dB; if every CPU has VNNI, give --target ort-cpu-vnni"));
  if (validation.verdict != Verdict::fail && found.validation->verdict != Verdict::pass) {
    validation.outputs = std::move(found.validation->outputs);
    validation.checks = std::move(found.validation->checks);
    validation.fail(cat("without VNNI, ", worst, " saturates, and ", found.validation->reason));
  }
  return sqnr_db;
}

}  // namespace mpconvert
