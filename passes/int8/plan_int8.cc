// Chooses the nodes to quantize and computes their weights' codes.
#include <algorithm>

#include "core/error.h"
#include "passes/int8/grid.h"
#include "passes/int8/input_moments.h"
#include "passes/int8/int8.h"
#include "passes/int8/layer_codes.h"
#include "passes/int8/needless_products.h"
#include "passes/int8/placement.h"
#include "passes/int8/ranges.h"

namespace mpconvert {
namespace {

// Whether int8 storage saves more than its scales and two more nodes take.
bool storage_pays(const WeightOperand& weight) {
  constexpr int64_t kNodeBytes = 256;
  const Weight& constant = *weight.constant->constant;
  return static_cast<int64_t>(constant.byte_size()) > constant.size() + 4 * weight.layout.channels + kNodeBytes;
}

void check_target(const PlanContext& context) {
  const TargetProfile& target = target_profile(context.settings.target);
  const Int8Settings& settings = context.settings.int8;
  if (target.symmetric_only && settings.out_type == Int8Settings::OutType::uint8) {
    throw InputError("--target ", target.name, " takes only symmetric int8, not --out-type uint8");
  }
  if (!target.run_time_ranges && (!context.real_data || settings.method == CalibrationMethod::none)) {
    throw InputError("--target ", target.name, " can't find ranges at run time: calibrate with --data or --stats");
  }
}

class Planner {
 public:
  Planner(const Model& model, const PlanContext& context, PrecisionPlan& plan)
      : model_(model), context_(context), settings_(context.settings), plan_(plan) {}

  void run() {
    const std::vector<Node*> nodes = model_.graph->all_nodes();
    for (Node* node : nodes) {
      if (const std::optional<Product> product = find_product(*node)) plan_product(*product);
    }
    fit_layers();
    for (Node* node : nodes) {
      NodePlan& entry = plan_.nodes[node->name];
      if (entry.pinned && !entry.quantized) continue;
      if (const std::optional<WeightOperand> table = find_embedding(*node)) plan_embedding(*node, *table, entry);
      const auto weights = find_recurrent_weights(*node);
      if (std::any_of(weights.begin(), weights.end(), [](const auto& found) { return storage_pays(found.second); })) {
        entry.quantized = false;
        entry.weights_dtype = DType::int8;
        entry.reason = "ONNX has no int8 recurrent cell, so only its weights are stored in int8";
      } else if (node->is_any({"LSTM", "GRU", "RNN", "Einsum", "Attention"})) {
        entry.quantized = false;
        entry.reason = cat("no runtime has an int8 ", node->op_type);
      } else if (entry.quantized && !find_product(*node) && !find_embedding(*node) && !can_follow(*node)) {
        entry.quantized = false;
        entry.reason = cat("--force has no effect: there is no int8 form of this ", node->op_type);
      }
    }
  }

 private:
  DType compute_dtype(const Node& node) const {
    const DType planned = plan_.nodes[node.name].float_dtype;
    return is_compute_float(planned) ? planned : node.input(0)->dtype();
  }

  float input_scale(const Product& product) const {
    const Value& input = *product.node->input(product.activations.front());
    const auto found = plan_.ranges.find(input.name);
    if (found == plan_.ranges.end() || found->second.method == CalibrationMethod::none) return 0;
    return static_grid(found->second.range, DType::fp32, settings_).scale;
  }

  CodeRules rules_for(const Product& product) const {
    return code_rules(product, input_scale(product), compute_dtype(*product.node), settings_, model_.opset());
  }

  // Empty if the product can be quantized.
  std::string find_obstacle(const Product& product) const {
    const Node& node = *product.node;
    const int64_t needed = is_half(node.input(0)->dtype()) ? kHalfQuantizeOpset : kQuantizeOpset;
    if (model_.opset() < needed) return cat("quantizing it needs opset ", needed);
    if (is_dequantized(*node.input(1))) return "its weights are already quantized, for a float input";
    for (const size_t input : product.activations) {
      if (!plan_.ranges.contains(node.input(input)->name)) return "no sample reached it, so its input has no range";
    }
    return plan_.nodes[node.name].pinned ? "" : std::string(needless_.reason(product));
  }

  void plan_product(const Product& product) {
    const Node& node = *product.node;
    NodePlan& entry = plan_.nodes[node.name];
    if (is_dequantized(*node.input(0)) && is_dequantized(*node.input(1))) {
      entry.quantized = entry.pinned = true;
      entry.reason = "already quantized";
      return;
    }
    if (entry.pinned && !entry.quantized) return;
    std::string obstacle = find_obstacle(product);
    if (obstacle.empty() && is_half(entry.float_dtype) && model_.opset() < kHalfQuantizeOpset) {
      entry.float_dtype = DType::fp32;
    }
    if (product.weight) {
      if (std::optional<Int8Tuning> tuning = nearest_codes(*product.weight, rules_for(product))) {
        plan_.int8_tuning[node.name] = std::make_shared<Int8Tuning>(std::move(*tuning));
        if (!obstacle.empty() && storage_pays(*product.weight)) entry.weights_dtype = DType::int8;
        products_.push_back(product);
      } else {
        obstacle = "its weights are not all finite";
      }
    }
    entry.quantized = obstacle.empty();
    if (!entry.quantized) {
      entry.reason = obstacle;
    } else if (!entry.pinned) {
      entry.reason = product.is_convolution() ? "convolution" : "matrix product";
    }
  }

  void plan_embedding(const Node& node, const WeightOperand& table, NodePlan& entry) {
    std::shared_ptr<const Int8Tuning> tuning;
    // A table that is tied to a product takes that one's codes, so that it is stored once.
    for (const Product& product : products_) {
      if (product.weight->constant == table.constant && product.weight->layout.outer == 1) {
        tuning = plan_.int8_tuning.at(product.node->name);
      }
    }
    if (!tuning) {
      if (!storage_pays(table) && !entry.pinned) return;
      std::optional<Int8Tuning> own =
          nearest_codes(table, {settings_.int8.per_channel, Pairing::none, compute_dtype(node)});
      if (!own) return;
      tuning = std::make_shared<Int8Tuning>(std::move(*own));
    }
    plan_.int8_tuning[node.name] = tuning;
    entry.quantized = true;
    if (!entry.pinned) entry.reason = "embedding table";
  }

  // Replaces the nearest codes by fitted ones, and measures what is left for the biases to correct.
  void fit_layers() {
    // Fitted codes can't be computed again when they are written, so they stay in memory.
    constexpr int64_t kMostFittedWeights = 200'000'000;
    const Int8Settings& settings = settings_.int8;
    std::vector<Product> layers;
    int64_t weights = 0;
    std::map<const Value*, int> readers;
    for (const Product& product : products_) {
      ++readers[product.weight->constant];
      if (!plan_.nodes[product.node->name].quantized || !can_measure_inputs(product)) continue;
      layers.push_back(product);
      weights += product.weight->constant->constant->size();
    }
    if (layers.empty() || !(settings.optimize_weights || settings.bias_correction)) return;
    if (!context_.samples || !context_.statistics) {
      context_.notes.emplace_back("Weight fitting and bias correction were skipped: they need to run samples.");
      return;
    }
    const bool fit = settings.optimize_weights && weights <= kMostFittedWeights;
    if (settings.optimize_weights && !fit)
      context_.notes.emplace_back("Weight fitting was skipped: the model is too large.");
    // Time grows with the weights times the block.
    const int64_t block = !fit ? 0 : weights < 4'000'000 ? 512 : 144;
    std::vector<InputMoments> all_moments = measure_inputs(model_, layers, block, context_);
    for (size_t index = 0; index < layers.size(); ++index) {
      const Product& layer = layers[index];
      const InputMoments moments = std::move(all_moments[index]);
      if (moments.rows == 0) continue;
      std::shared_ptr<const Int8Tuning>& slot = plan_.int8_tuning[layer.node->name];
      const float step = input_scale(layer);
      // Codes that several layers share can't suit the inputs of one.
      Int8Tuning tuning = fit && readers[layer.weight->constant] == 1
                              ? fitted_codes(*layer.weight, rules_for(layer), moments, step * step / 12)
                              : *slot;
      if (settings.bias_correction) tuning.bias_shift = mean_output_error(*layer.weight, tuning, moments.means);
      slot = std::make_shared<Int8Tuning>(std::move(tuning));
    }
  }

  const Model& model_;
  const PlanContext& context_;
  const PassSettings& settings_;
  PrecisionPlan& plan_;
  const NeedlessProducts needless_{model_, context_};
  std::vector<Product> products_;  // those that have codes
};

}  // namespace

int64_t int8_opset(const Model& model, const PassSettings& settings) {
  bool half = is_half(settings.float_dtype);
  for (Node* node : model.graph->all_nodes()) half = half || (find_product(*node) && is_half(node->input(0)->dtype()));
  // ONNX Runtime's integer kernels for pooling and resizing start at 12 and 11, so per-tensor scales gain by 13 too.
  for (const int64_t opset :
       {half ? kHalfQuantizeOpset : kPerChannelOpset, kPerChannelOpset, kDynamicQuantizeOpset, kQuantizeOpset}) {
    if (settings.max_opset == 0 || opset <= settings.max_opset) return std::max(model.opset(), opset);
  }
  return model.opset();
}

void plan_int8(const Model& prepared, const PlanContext& context, PrecisionPlan& plan) {
  check_target(context);
  plan_ranges(prepared, context, plan);
  if (context.settings.int8.per_channel && prepared.opset() < kPerChannelOpset) {
    context.notes.push_back(
        cat("Weights have one scale each: a scale for each channel needs opset ", kPerChannelOpset, "."));
  }
  Planner(prepared, context, plan).run();
}

}  // namespace mpconvert
