#include "passes/quantize/sensitivity.h"

#include <cmath>
#include <set>

#include "calibration/language_model.h"
#include "calibration/rows.h"
#include "core/cast.h"
#include "core/compute_budget.h"
#include "core/log.h"
#include "core/parallel.h"
#include "kernels/gemm.h"
#include "kernels/microsoft/quantized_weights.h"
#include "kernels/quantized/quantize_linear.h"

namespace mpconvert {
namespace {

Tensor logits_of(const Interpreter& interpreter, Frame frame) {
  const Tensor logits = cast(interpreter.finish(std::move(frame))[0].tensor, DType::fp32);
  return logits.reshaped({logits.size() / logits.dim(-1), logits.dim(-1)});
}

// A run just after a layer that has read its codes.
struct Probe {
  Frame frame;
  std::map<int64_t, double> input_noise;  // by block size, relative to the noise of the codes
};

Probe start_probe(const Interpreter& interpreter, Frame frame, const CodedLayer& layer,
                  std::span<const int64_t> blocks) {
  const WeightMatrix& matrix = layer.weight.matrix;
  const Tensor codes = layer.codes->codes.load(), scales = layer.codes->scales.load();
  const auto weights = [&](int64_t first, int64_t count) { return channel_rows(layer.weight, first, count); };
  const auto errors = [&](int64_t first, int64_t count) {
    const auto rows = [&](const Tensor& all) { return all.part(first * all.dim(1), {count, all.dim(1)}); };
    return difference(dequantize(rows(codes), rows(scales), nullptr, {1, layer.codes->rules.form.block}),
                      weights(first, count));
  };
  Tensor change;
  Probe probe;
  if (layer.weight.role == WeightRole::table) {
    const Value& ids = *layer.node->input(1);
    const std::vector<int64_t> rows = to_integers(ids.constant ? ids.constant->load() : frame.live.at(ids.name).tensor);
    change = Tensor(DType::fp32, {std::ssize(rows), matrix.columns()});
    float* next = change.mutable_data<float>();
    for (const int64_t row : rows)
      next = std::copy_n(errors((row + matrix.channels) % matrix.channels, 1).data<float>(), matrix.columns(), next);
  } else {
    const Tensor inputs = rows_of(frame, *layer.node->input(0), matrix.columns());
    change = times_strips(inputs, matrix.channels, errors);
    const double noise = median(row_energies(change));
    for (const int64_t block : blocks) {
      const Tensor lost = times_strips(difference(rounded_in_blocks(inputs, block), inputs), matrix.channels, weights);
      probe.input_noise[block] = noise > 0 ? median(row_energies(lost)) / noise : 0;
    }
  }
  interpreter.advance(frame, frame.position + 1);
  if (const auto found = frame.live.find(layer.node->output()->name); found != frame.live.end()) {
    Tensor& result = found->second.tensor;
    add_to(change, cast(result, DType::fp32));
    result = cast(change, result.dtype()).reshaped(result.shape());
  }
  probe.frame = std::move(frame);
  return probe;
}

}  // namespace

std::vector<Sensitivity> measure_sensitivities(const Model& model, std::span<const CodedLayer> layers,
                                               const std::vector<Feed>& samples, std::span<const int64_t> blocks,
                                               const RunSettings& run) {
  constexpr size_t kAtOnce = 8;
  const double start = now_seconds();
  std::set<std::string> needed;
  for (const CodedLayer& layer : layers) needed.insert({layer.node->input(0)->name, layer.node->output()->name});
  std::map<const Node*, size_t> positions;
  for (const Node* node : model.graph->nodes()) positions.emplace(node, positions.size());
  const Model scorer = with_logits_alone(model);
  const Interpreter interpreter(scorer, run, [&](const Value& value) { return needed.contains(value.name); });

  std::vector<Sensitivity> found(layers.size());
  Progress progress("measuring sensitivities", std::ssize(samples) * std::ssize(layers));
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    Frame frame = interpreter.start(samples[sample], nullptr, sample);
    const Tensor expected = logits_of(interpreter, frame);
    for (size_t first = 0; first < layers.size(); first += kAtOnce) {
      if (ComputeBudget::is_out_of_time()) return {};
      std::vector<Probe> probes;
      for (const CodedLayer& layer : layers.subspan(first, std::min(kAtOnce, layers.size() - first))) {
        interpreter.advance(frame, positions.at(layer.node));
        probes.push_back(start_probe(interpreter, frame, layer, blocks));
        progress.advance();
      }
      parallel_tasks(std::ssize(probes), [&](int64_t index) {
        const double kl = mean_kl(expected, logits_of(interpreter, std::move(probes[index].frame))) /
                          static_cast<double>(samples.size());
        found[first + index].of_codes += kl;
        for (const auto& [block, ratio] : probes[index].input_noise)
          found[first + index].of_inputs[block] += kl * ratio;
      });
    }
  }
  drop_cached_weights();
  log_detail(cat("measured the sensitivity of ", counted(layers.size(), "layer"), ": ", fixed(now_seconds() - start, 1),
                 " s"));
  return found;
}

}  // namespace mpconvert
