#include "graph/input_defaults.h"

#include <algorithm>
#include <utility>

#include "graph/edit.h"
#include "graph/proto.h"

namespace mpconvert {
namespace {

bool is_factor(const Value& input) {
  return is_float(input.dtype()) && input.default_value->shape().empty() &&
         std::ranges::all_of(input.uses(), [](const Use& use) { return use.node->is_any({"Mul", "Div"}); });
}

}  // namespace

void separate_defaults(Model& model) {
  if (model.ir_version < 4) return freeze_initializers(model);
  for (Value* input : model.graph->inputs()) {
    if (!input->constant) continue;
    input->default_value = std::exchange(input->constant, std::nullopt);
    // The declared shape may be wider than the default's.
    onnx::ValueInfoProto declared;
    if (declared.ParseFromString(input->extras) && read_type(declared.type()).dtype == input->dtype()) {
      input->type = read_type(declared.type());
    }
  }
}

std::vector<Value*> defaults_that_are_weights(const Model& model) {
  // What a conversion left as an input stays one, however small the weights have become beside it.
  if (std::ranges::any_of(model.metadata, [](const auto& entry) { return entry.first == "mpconvert.version"; }))
    return {};
  std::vector<Value*> weights;
  size_t listed_bytes = 0, other_bytes = 0;
  for (Value* input : model.graph->inputs()) {
    const bool is_open = input->type.shape && !input->type.static_shape();
    if (!input->default_value || is_open || is_factor(*input)) continue;
    weights.push_back(input);
    listed_bytes += input->default_value->byte_size();
  }
  for (const Graph* graph : model.graph->all_graphs()) {
    for (const Value* constant : graph->constants()) other_bytes += constant->constant->byte_size();
  }
  return listed_bytes > std::max(other_bytes, kSmallTensorBytes) ? weights : std::vector<Value*>();
}

void freeze_defaults(Model& model, const std::vector<Value*>& inputs) {
  for (Value* input : inputs) input->set_constant(*std::exchange(input->default_value, std::nullopt));
  freeze_initializers(model);
}

}  // namespace mpconvert
