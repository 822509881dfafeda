#include "passes/quantize/qronos.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "calibration/language_model.h"
#include "calibration/rows.h"
#include "core/cast.h"
#include "core/compute_budget.h"
#include "core/log.h"
#include "core/parallel.h"
#include "kernels/gemm.h"

namespace mpconvert {
namespace {

constexpr int64_t kWidestSegment = 4096;
constexpr size_t kHeldOutEvery = 10;  // one sample of so many chooses α
// A token's error counts as at most this times the median energy, or the first token's would be all that is fitted.
constexpr float kMostErrorEnergy = 9;
// A layer with more channels than this for each input is the head, whose errors are too many to hold.
constexpr int64_t kMostCorrectedWidening = 8;
// GPTQ moves errors into the directions that a layer's inputs lack, but a lookup reads all directions alike. So a tied
// table's Hessian gets this part of the inputs' squared mean magnitude on its diagonal.
constexpr float kLookupDamping = 0.25F;

bool is_looked_up(const WeightOperand& weight) {
  return std::ranges::any_of(weight.constant->uses(), [](const Use& use) { return has_trait(*use.node, kLookup); });
}

// The value that the linear layer's result is added to; null if there is none.
const Value* residual_of(const Node& matmul) {
  if (matmul.real("alpha", 1) != 1) return nullptr;
  for (const Value* value = matmul.output(); const Node* reader = value->sole_reader(); value = reader->output()) {
    const bool adds = reader->is("Add") || (reader->op_type.starts_with("Skip") && !reader->domain.empty());
    if (!adds && !has_trait(*reader, kReshapes)) break;
    const Value* other = reader->input(reader->input(0) == value ? 1 : 0);
    if (adds && !other->constant) return other;
  }
  return nullptr;
}

void clip_rows(Tensor& rows) {
  const std::vector<float> energies = row_energies(rows);
  const float most = kMostErrorEnergy * median(energies);
  for (size_t row = 0; row < energies.size(); ++row) {
    if (energies[row] <= most) continue;
    const float factor = std::sqrt(most / energies[row]);
    for (float& error : rows.mutable_values<float>().subspan(row * rows.dim(1), rows.dim(1))) error *= factor;
  }
}

// All samples' runs through one model, halted at the same node.
struct Runs {
  Runs(Model own_model, const std::vector<Feed>& samples, const RunSettings& run, const WatchList& watched)
      : model(std::move(own_model)), interpreter(model, run, watched) {
    for (const Feed& feed : samples) frames.push_back(interpreter.start(feed, nullptr, frames.size()));
  }

  void advance(size_t position) {
    parallel_tasks(std::ssize(frames), [&](int64_t index) { interpreter.advance(frames[index], position); });
  }

  const Model model;
  const Interpreter interpreter;
  std::vector<Frame> frames;
};

class Fitter {
 public:
  Fitter(const Model& model, std::span<const CodedLayer> layers, const std::vector<Feed>& samples,
         const RunSettings& run, bool corrects)
      : layers_(layers), restored_(layers.size()) {
    std::set<std::string> needed;
    for (const CodedLayer& layer : layers) {
      needed.insert(layer.node->input(0)->name);
      if (const Value* residual = residual_of(*layer.node)) needed.insert(residual->name);
    }
    for (const Node* node : model.graph->nodes()) positions_.emplace(node, positions_.size());
    const WatchList watched = [&](const Value& value) { return needed.contains(value.name); };
    exact_.emplace(with_logits_alone(model), samples, run, watched);
    if (corrects && samples.size() > 1)
      rounded_.emplace(reading_codes(with_logits_alone(model)), samples, run, watched);
  }

  size_t run(WorkCuts& cuts) {
    Progress progress("fitting weights", std::ssize(layers_));
    std::set<const Value*> seen;
    for (const CodedLayer& layer : layers_) {
      progress.advance();
      if (!cuts.allows(Cut::weight_fitting, &layer - layers_.data()) || !seen.insert(layer.node->input(0)).second)
        continue;
      const size_t position = positions_.at(layer.node);
      exact_->advance(position);
      if (rounded_) rounded_->advance(position);
      drop_cached_weights();
      for (size_t index = 0; index < layers_.size(); ++index) {
        if (positions_.at(layers_[index].node) < position) restored_[index] = {};
      }
      fit_readers(layer);
    }
    return std::ranges::count_if(layers_, [&](const CodedLayer& layer) { return seen.contains(layer.node->input(0)); });
  }

 private:
  // Each weight is read only after it is fitted. The lookup runs first, so a tied table stays float.
  Model reading_codes(Model model) {
    std::map<std::string, size_t> indices;
    for (size_t index = 0; index < layers_.size(); ++index) {
      if (!is_looked_up(layers_[index].weight)) indices.emplace(layers_[index].weight.constant->name, index);
    }
    for (Value* value : model.graph->constants()) {
      const auto found = indices.find(value->name);
      if (found == indices.end()) continue;
      value->set_constant(Weight::deferred(value->dtype(), value->constant->shape(),
                                           [this, index = found->second, exact = *value->constant] {
                                             return restored_[index].defined() ? restored_[index] : exact.load();
                                           }));
    }
    return model;
  }

  // Fits all layers that read the same input as `first`.
  void fit_readers(const CodedLayer& first) {
    input_ = first.node->input(0);
    depth_ = first.weight.matrix.columns();
    Hessian hessian(depth_, kWidestSegment);
    double magnitude = 0;
    const bool is_tied = is_looked_up(first.weight);
    for (size_t sample = 0; sample < exact_->frames.size(); ++sample) {
      if (is_held_out(sample)) continue;
      const Tensor rows = inputs(sample);
      for (int64_t row = 0; row < rows.dim(0); ++row) hessian.add(rows.data<float>() + row * depth_);
      for (const float input : is_tied ? rows.values<float>() : std::span<const float>()) magnitude += std::abs(input);
    }
    if (hessian.rows() == 0) return;
    magnitude /= static_cast<double>(hessian.rows() * depth_);
    hessian.factorize(kLookupDamping * static_cast<float>(magnitude * magnitude));
    input_map_ = {};
    for (size_t index = 0; index < layers_.size(); ++index) {
      const CodedLayer& layer = layers_[index];
      if (layer.node->input(0) != input_) continue;
      const bool is_head = is_looked_up(layer.weight) || layer.weight.matrix.channels > kMostCorrectedWidening * depth_;
      const bool corrects = rounded_ && !is_head && !hessian.segments().empty();
      layer.codes->fit(layer.weight, {&hessian, 1}, corrects ? corrected(layer, hessian) : Tensor());
      if (rounded_ && &layer != &layers_.back()) {
        restored_[index] = cast(layer.codes->dequantized(), layer.weight.constant->dtype());
      }
    }
  }

  bool is_held_out(size_t sample) const { return rounded_ && sample % kHeldOutEvery == 1; }

  // Z
  Tensor inputs(size_t sample) const {
    return rows_of((rounded_ ? rounded_ : exact_)->frames[sample], *input_, depth_);
  }

  Tensor drift(size_t sample, const Value& value, int64_t width) const {
    return difference(rows_of(exact_->frames[sample], value, width), rows_of(rounded_->frames[sample], value, width));
  }

  // The least-squares map from Z to `target`, which gives a sample's rows.
  Tensor regress(const Hessian& hessian, int64_t width, FunctionRef<Tensor(size_t)> target) const {
    Tensor moments = Tensor::zeros(DType::fp32, {depth_, width});
    for (size_t sample = 0; sample < exact_->frames.size(); ++sample) {
      if (is_held_out(sample) || inputs(sample).size() == 0) continue;
      Tensor rows = target(sample);
      clip_rows(rows);
      add_to(moments, times(transpose(inputs(sample), {1, 0}), rows), 1 / static_cast<float>(hessian.rows()));
    }
    hessian.solve(moments.mutable_data<float>(), width);
    return moments;
  }

  // The weights to round, laid out as the constant is.
  Tensor corrected(const CodedLayer& layer, const Hessian& hessian) {
    const WeightMatrix& matrix = layer.weight.matrix;
    const Tensor stored = cast(layer.weight.constant->constant->load(), DType::fp32);
    const Tensor weights = matrix.outer == 1 ? transpose(stored, {1, 0}) : stored;  // [depth, channels]
    const Value* residual = residual_of(*layer.node);
    const auto has_residual = [&](size_t sample) {
      const auto& live = exact_->frames[sample].live;
      const auto found = residual ? live.find(residual->name) : live.end();
      return found != live.end() && found->second.tensor.size() == inputs(sample).dim(0) * matrix.channels;
    };
    const auto errors = [&](size_t sample) {
      Tensor rows = times(drift(sample, *input_, depth_), weights);
      if (has_residual(sample)) add_to(rows, drift(sample, *residual, matrix.channels));
      return rows;
    };
    Tensor shift;
    if (has_residual(0) || 2 * matrix.channels < depth_) {
      shift = regress(hessian, matrix.channels, errors);
    } else {
      // Mapping the inputs is cheaper here, and serves their other readers too.
      if (!input_map_.defined()) {
        input_map_ = regress(hessian, depth_, [&](size_t sample) { return drift(sample, *input_, depth_); });
      }
      shift = times(input_map_, weights);
    }
    const float trust = held_out_trust(shift, errors);
    if (trust == 0) return {};
    Tensor result = weights.clone();
    add_to(result, shift, trust);
    return matrix.outer == 1 ? transpose(result, {1, 0}) : result;
  }

  // α, from 0 to 1: the part of the shift that cancels most of the held-out errors. The rest fits chance.
  float held_out_trust(const Tensor& shift, FunctionRef<Tensor(size_t)> errors) const {
    double agreement = 0, energy = 0;
    for (size_t sample = 0; sample < exact_->frames.size(); ++sample) {
      if (!is_held_out(sample) || inputs(sample).size() == 0) continue;
      const Tensor wanted = errors(sample), made = times(inputs(sample), shift);
      const std::vector<float> before = row_energies(wanted), after = row_energies(difference(wanted, made)),
                               moved = row_energies(made);
      const double most = kMostErrorEnergy * median(before);
      for (size_t row = 0; row < before.size(); ++row) {
        const double weight = before[row] > most ? most / before[row] : 1;
        agreement += weight * (before[row] + moved[row] - after[row]) / 2;
        energy += weight * moved[row];
      }
    }
    return std::isfinite(agreement / energy) ? static_cast<float>(std::clamp(agreement / energy, 0.0, 1.0)) : 0;
  }

  std::span<const CodedLayer> layers_;
  std::map<const Node*, size_t> positions_;
  std::vector<Tensor> restored_;  // the dequantized weights that are fitted and yet to run
  std::optional<Runs> exact_, rounded_;
  const Value* input_ = nullptr;  // of the layers being fitted
  int64_t depth_ = 0;
  Tensor input_map_;
};

}  // namespace

int64_t affordable_tokens(std::span<const CodedLayer> layers) {
  constexpr size_t kLeastTokens = 4096, kMostTokens = 65536;
  double weights = 0, widest = 0, narrowest = INFINITY;
  for (const CodedLayer& layer : layers) {
    weights += static_cast<double>(layer.codes->codes.size());
    widest = std::max(widest, static_cast<double>(layer.weight.matrix.columns()));
    narrowest = std::min(narrowest, static_cast<double>(layer.weight.matrix.columns()));
  }
  // Each of the two models holds the widest input, the residual stream and one more value like it.
  const double token_bytes = 2 * sizeof(float) * (widest + 2 * narrowest);
  const size_t fitting = std::clamp(static_cast<size_t>(kMostActivationBytes / token_bytes), kLeastTokens, kMostTokens);
  return static_cast<int64_t>(ComputeBudget::affordable(Task::weight_fitting, weights, kLeastTokens, fitting));
}

size_t fit_in_order(const Model& model, std::span<const CodedLayer> layers, const std::vector<Feed>& samples,
                    const RunSettings& run, bool corrects, WorkCuts& cuts) {
  const double start = now_seconds();
  const size_t count = Fitter(model, layers, samples, run, corrects).run(cuts);
  log_detail(cat("fitted weights on ", counted(samples.size(), "sample"), ": ", fixed(now_seconds() - start, 1), " s"));
  return count;
}

}  // namespace mpconvert
