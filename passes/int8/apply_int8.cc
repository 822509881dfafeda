// Rewrites a graph by the int8 part of a plan:
//
//   y = Conv(x, w, b)   ->   y = DQ(Q(Conv(DQ(Q(x)), DQ(int8 w), DQ(int32 b))))
#include <algorithm>
#include <cmath>

#include "graph/edit.h"
#include "passes/int8/int8.h"
#include "passes/int8/layer_codes.h"
#include "passes/int8/ort_fusion.h"
#include "passes/int8/placement.h"
#include "passes/int8/qdq_writer.h"

namespace mpconvert {
namespace {

std::vector<float> times(std::vector<float> values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

// Absent if one does not fit, with room left for the sum of products.
std::optional<std::vector<int32_t>> bias_codes(const std::vector<float>& bias, const std::vector<float>& scales) {
  std::vector<int32_t> codes(bias.size());
  for (size_t channel = 0; channel < bias.size(); ++channel) {
    const double code = std::nearbyint(static_cast<double>(bias[channel]) / scales[channel % scales.size()]);
    if (!(std::abs(code) <= 0x1p30)) return std::nullopt;
    codes[channel] = static_cast<int32_t>(code);
  }
  return codes;
}

class Rewriter {
 public:
  Rewriter(Rewritten& rewritten, const PrecisionPlan& plan, const PassSettings& settings)
      : result_(rewritten),
        plan_(plan),
        settings_(settings),
        target_(target_profile(settings.target)),
        opset_(rewritten.model.opset()),
        writer_(opset_) {}

  void run() {
    Graph& graph = *result_.model.graph;
    const std::vector<Node*> nodes = graph.all_nodes();
    std::vector<Product> quantized, others;
    for (Node* node : nodes) {
      const std::optional<Product> product = find_product(*node);
      if (!product) continue;
      if (is_dequantized(*node->input(0)) && is_dequantized(*node->input(1))) {
        result_.outcomes[node->name].quantized = true;
      } else {
        (can_quantize(*product) ? quantized : others).push_back(*product);
      }
    }
    const Placement placement = place_pairs(result_.model, quantized, plan_, settings_);
    const std::map<const Node*, float> input_scales = write_pairs(nodes, placement);
    for (const Product& product : quantized) {
      const auto scale = input_scales.find(product.node);
      if (product.weight) write_operands(product, scale == input_scales.end() ? 0 : scale->second);
      if (target_.fuses_groups) protect_integer_product(*product.node);
    }
    for (const Product& product : others) {
      store_weights(product);
      if (target_.fuses_groups) protect_float_product(*product.node);
    }
    for (Node* node : nodes) store_tables(*node);
    remove_dead_nodes(graph);
    for (const Product& product : quantized) record(*product.node);
    for (const Node* node : placement.followers) {
      record(*node);
      if (entry(*node) && entry(*node)->pinned) continue;
      result_.outcomes[node->name].note =
          settings_.int8.quantize_all ? "--quantize-mode full" : "keeps a chain of products in integers";
    }
  }

 private:
  const NodePlan* entry(const Node& node) const {
    const auto found = plan_.nodes.find(node.name);
    return found == plan_.nodes.end() ? nullptr : &found->second;
  }

  const Int8Tuning* tuning(const Node& node) const {
    const auto found = plan_.int8_tuning.find(node.name);
    return found == plan_.int8_tuning.end() ? nullptr : found->second.get();
  }

  bool stores_int8(const Node& node) const {
    return entry(node) && (entry(node)->quantized || entry(node)->weights_dtype == DType::int8);
  }

  bool can_quantize(const Product& product) const {
    const Node& node = *product.node;
    if (!entry(node) || !entry(node)->quantized || (product.weight && !tuning(node))) return false;
    return std::all_of(product.activations.begin(), product.activations.end(), [&](size_t input) {
      return planned_grid(*node.input(input), plan_, settings_, opset_).has_value();
    });
  }

  void record(const Node& node) {
    if (node.is_erased()) return;
    NodeOutcome& outcome = result_.outcomes[node.name];
    outcome.quantized = true;
    if (target_.fuses_groups) outcome.fuses_as = expected_kernel(node);
    if (tuning(node)) outcome.saturation_loss_db = tuning(node)->saturation_loss_db;
  }

  void record(const Value& value, const Grid& grid) {
    result_.quantized_values.push_back({value.origin_name(),
                                        grid.dtype,
                                        {grid.range.min / value.scale, grid.range.max / value.scale},
                                        grid.scale,
                                        grid.zero_point});
  }

  // Returns the scale of each reader's first input.
  std::map<const Node*, float> write_pairs(const std::vector<Node*>& nodes, const Placement& placement) {
    for (const Node* node : nodes) {
      for (Value* output : std::vector(node->outputs())) {
        const auto found = placement.held.find(output);
        if (found == placement.held.end()) continue;
        if (found->second.source) record(*output, found->second.grid);
        writer_.quantize_at_source(*output, found->second.grid);
      }
    }
    std::map<const Node*, float> input_scales;
    for (const auto& [use, grid] : placement.reads) {
      const Value* value = use.node->input(use.index);
      if (writer_.quantize_for(use, grid) && !placement.held.contains(value)) record(*value, grid);
      if (use.index == 0) input_scales[use.node] = grid.scale;
    }
    return input_scales;
  }

  // Where the corrected bias goes, if anywhere. A convolution or Gemm that has none can be given one.
  static std::optional<Use> bias_place(const Product& product, const Int8Tuning& codes) {
    if (product.bias || codes.bias_shift.empty() || product.node->is("MatMul") || product.node->input(2))
      return product.bias;
    return Use{product.node, 2};
  }

  static std::vector<float> corrected_bias(const Product& product, const Int8Tuning& codes) {
    std::vector<float> bias = bias_values(product);
    const Node& node = *product.node;
    const float factor = node.real("alpha", 1) * node.input(0)->scale * product.weight->constant->scale;
    for (size_t channel = 0; channel < codes.bias_shift.size(); ++channel)
      bias[channel] += factor * codes.bias_shift[channel];
    return bias;
  }

  void write_operands(const Product& product, float input_scale) {
    Node& node = *product.node;
    const WeightOperand& weight = *product.weight;
    const DType dtype = node.output()->dtype();
    Int8Tuning codes = *tuning(node);
    codes.scales = times(codes.scales, weight.constant->scale);
    const float alpha = node.real("alpha", 1) > 0 ? node.real("alpha", 1) : 1;
    if (const std::optional<Use> place = bias_place(product, codes)) {
      const std::vector<float> bias = corrected_bias(product, codes);
      const auto bias_scales = [&] { return times(times(codes.scales, alpha), input_scale); };
      std::optional<std::vector<int32_t>> integers;
      if (wants_integer_bias(product, input_scale, dtype, settings_)) {
        integers = bias_codes(bias, bias_scales());
        if (!integers) {  // the input's range has been narrowed since the codes were made
          codes = nearest_codes(weight, code_rules(product, input_scale, dtype, settings_, opset_)).value_or(codes);
          integers = bias_codes(bias, bias_scales());
        }
      }
      if (integers) {
        writer_.dequantize_bias(*place, *integers, bias_scales());
      } else {
        writer_.set_float_bias(*place, bias);
      }
      node.attributes.erase("beta");
    }
    if (alpha != 1) node.attributes.erase("alpha");
    // ONNX Runtime has no kernel for a signed left operand and an unsigned right one.
    const bool as_unsigned = weight.input == 0 && target_.fuses_groups;
    writer_.dequantize_weight(node, weight, codes.codes, times(codes.scales, alpha), as_unsigned);
  }

  void store_weights(const Product& product) {
    Node& node = *product.node;
    if (!product.weight || !stores_int8(node) || !tuning(node)) return;
    const Int8Tuning& codes = *tuning(node);
    if (const std::optional<Use> place = bias_place(product, codes); place && !codes.bias_shift.empty()) {
      writer_.set_float_bias(*place, corrected_bias(product, codes));
      node.attributes.erase("beta");
    }
    writer_.expand_weight(node, *product.weight, codes.codes, times(codes.scales, product.weight->constant->scale));
  }

  void store_tables(Node& node) {
    if (!stores_int8(node)) return;
    if (const std::optional<WeightOperand> table = find_embedding(node); table && tuning(node)) {
      writer_.expand_rows(node, *table, tuning(node)->codes, times(tuning(node)->scales, table->constant->scale));
      result_.outcomes[node.name].quantized = entry(node)->quantized;
    }
    for (const auto& [reader, weight] : find_recurrent_weights(node)) {
      const CodeRules rules{settings_.int8.per_channel, Pairing::none, reader->input(weight.input)->dtype()};
      if (const std::optional<Int8Tuning> codes = nearest_codes(weight, rules)) {
        writer_.expand_weight(*reader, weight, codes->codes, codes->scales);
      }
    }
  }

  Rewritten& result_;
  const PrecisionPlan& plan_;
  const PassSettings& settings_;
  const TargetProfile& target_;
  const int64_t opset_;
  QdqWriter writer_;
};

}  // namespace

void apply_int8(Rewritten& rewritten, const PrecisionPlan& plan, const PassSettings& settings) {
  Rewriter(rewritten, plan, settings).run();
}

}  // namespace mpconvert
