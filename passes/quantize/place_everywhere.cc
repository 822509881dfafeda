// For an NPU, which runs an operator only if all its inputs come from a DequantizeLinear and all its results go to a
// QuantizeLinear. Where a reader has another type than the value it reads, a second pair converts between them:
//
//   DQ -> Conv -> Q8 DQ8 -> Q16 DQ16 -> Add -> Q16 DQ16
#include "passes/half/slots.h"
#include "passes/quantize/placement.h"

namespace mpconvert {
namespace {

// The NPU has one grid for each of these: [0, 1) or [-1, 1), in steps of a power of two.
std::optional<Grid> fixed_grid(const Node& node, DType format) {
  const float levels = format_of(format).highest + 1;
  if (node.is("Tanh")) return Grid{format, {-1, 1}, 2 / levels, static_cast<int>(levels / 2)};
  if (node.is("Sigmoid") || node.is("Softmax")) return Grid{format, {0, 1}, 1 / levels, 0};
  return std::nullopt;
}

}  // namespace

Placement place_everywhere(const Model& model, const Plan& plan) {
  Placement placement;
  const auto read_grid = [&](const Value& value, DType format) {
    const auto held = placement.held.find(&value);
    if (held == placement.held.end()) return planned_grid(value, format, plan);
    const Grid& grid = held->second.grid;
    return std::optional(grid.dtype == format ? grid : static_grid(grid.range, format, value.dtype()));
  };
  for (Node* node : model.graph->all_nodes()) {
    const auto entry = plan.nodes.find(node->name);
    if (entry == plan.nodes.end() || !entry->second.scheme.is_quantized() || is_quantized_layer(*node)) continue;
    const DType format = entry->second.scheme.activations;
    const std::optional<LinearLayer> linear = find_linear_layer(*node);
    std::optional<Grid> first;
    for (size_t index = 0; index < node->inputs().size(); ++index) {
      if (input_slot(*node, index, model.opset()) == Slot::fixed || (index > 0 && node->is("Clip"))) continue;
      if (linear && linear->weight && linear->weight->use.index == index) continue;
      const Value& input = *node->input(index);
      if (input.constant) {
        placement.constants.emplace_back(Use{node, index}, format);
        if (index == 0 && has_trait(*node, kSelects)) first = constant_grid(*input.constant, format);
      } else if (const std::optional<Grid> grid = read_grid(input, format)) {
        placement.reads.emplace_back(Use{node, index}, *grid);
        if (index == 0) first = grid;
      }
    }
    for (const Value* output : node->outputs()) {
      const std::optional<Grid> own = output ? planned_grid(*output, format, plan) : std::nullopt;
      if (!own) continue;
      placement.held[output] = first && has_trait(*node, kSelects)
                                   ? Placement::Pair{*first}
                                   : Placement::Pair{fixed_grid(*node, format).value_or(*own), output};
    }
    if (!linear) placement.followers.emplace_back(node, format);
  }
  return placement;
}

}  // namespace mpconvert
